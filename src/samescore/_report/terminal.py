"""Results as tables for a terminal. Whatever users wrote is shown as text: never as markup or escape codes."""

import io
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from samescore._files.table import counted
from samescore._report.document import Bounds, ModelResult, Scores
from samescore._results.display import printable, rounded_text

_LARGEST_MATRIX = 20


class Screen:
    def __init__(self) -> None:
        from rich.console import Console

        # A character that the stream cannot encode is written as an escape.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 100_000  # In a pipe or a log, a row stays on its line.

    @property
    def width(self) -> int:
        return self._console.width

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(printable(text), style=style or None, soft_wrap=True)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], *, right: Iterable[int] = ()
    ) -> None:
        """Columns without any content are left out. Those numbered in `right` are aligned right."""
        from rich.table import Table
        from rich.text import Text

        cells = list(rows)
        shown = [place for place in range(len(header)) if any(row[place] for row in cells)]
        table = Table(box=None, pad_edge=False)
        for place in shown:
            table.add_column(
                Text(printable(header[place])), justify="right" if place in right else "left", overflow="fold"
            )
        for row in cells:
            table.add_row(*(Text(printable(row[place])) for place in shown))
        with self._console.capture() as captured:
            self._console.print(table)
        self._console.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def show(results: Sequence[ModelResult], workers: int) -> None:
    screen = Screen()
    (_show_one if len(results) == 1 else _show_several)(screen, results)
    for column in results[0].slices:
        _show_slices(screen, results, column)
    _show_comparisons(screen, results)
    screen.line()
    for line in _footer(results, workers):
        screen.line(line, "dim")
    for note in dict.fromkeys(note for result in results for note in result.notes):
        owners = [result.model for result in results if note in result.notes]
        screen.line(
            f"Note: {note}" if len(owners) == len(results) else f"Note on {', '.join(owners)}: {note}"
        )


def bounds_text(interval: Bounds | None) -> str:
    if interval is None or math.isnan(interval[0]):
        return ""
    return f"[{rounded_text(interval[0])}, {rounded_text(interval[1])}]"


def definitions(results: Sequence[ModelResult], methods: Iterable[tuple[str, str]]) -> list[str]:
    """Lines that say how each key's interval was made, and then the signatures."""
    keys: dict[str, list[str]] = {}
    for key, method in dict.fromkeys(methods):
        keys.setdefault(method, []).append(key)
    intervals = "; ".join(f"{method} ({', '.join(names)})" for method, names in keys.items())
    signatures = dict.fromkeys(each for result in results for each in result.signatures.values())
    return [*([f"95% intervals: {intervals}"] if intervals else []), *signatures]


def stages_text(result: ModelResult) -> str:
    return ", ".join(f"{stage} on {device}" for stage, device in result.devices.items())


def _show_one(screen: Screen, results: Sequence[ModelResult]) -> None:
    (result,) = results
    model, dataset = result.model, result.dataset
    screen.line(model if dataset == model else f"{model} on {dataset}", "bold")
    screen.line()
    rows = [
        [
            key,
            "undefined" if math.isnan(score) else f"{score:.10g}",
            bounds_text(result.intervals.get(key)),
            _correct_text(result.details.get(key, {})),
        ]
        for key, score in result.scores.items()
    ]
    screen.table(["metric", "score", "95% interval", ""], rows)
    _show_matrices(screen, result, "")


def _show_several(screen: Screen, results: Sequence[ModelResult]) -> None:
    keys = _keys(results)
    rows = [[result.model, f"{result.count:,}", *_cells(result, keys)] for result in results]
    screen.table(["model", "count", *keys], rows, right=[1])
    for result in results:
        _show_matrices(screen, result, f" of {result.model}")


def _show_matrices(screen: Screen, result: ModelResult, owner: str) -> None:
    for key in result.signatures:
        if key in result.scores:
            continue
        details = result.details[key]
        matrix = np.array(details["value"])
        if matrix.dtype == object:
            matrix = matrix.astype(float)
        screen.line()
        classes = [str(name) for name in details.get("classes", [])]
        if matrix.shape != (len(classes),) * 2 or len(classes) > _LARGEST_MATRIX:
            screen.line(f"{key}{owner} has the shape {matrix.shape}. --json gives it, under details.")
            continue
        screen.line(f"{key}{owner}: a row for each target, a column for each prediction", "bold")
        rows = [
            [name, *(f"{count:,}" for count in row)]
            for name, row in zip(classes, matrix.round(4).tolist(), strict=True)
        ]
        screen.table(["", *classes], rows, right=range(1, len(classes) + 1))


def _show_slices(screen: Screen, results: Sequence[ModelResult], column: str) -> None:
    keys = _keys(results)
    slices = [(result.model, result.slices.get(column, {})) for result in results]
    rows = [
        [
            value or "(empty)",
            model if len(results) > 1 else "",
            f"{parts[value].count:,}",
            *_cells(parts[value], keys),
        ]
        for value in dict.fromkeys(value for _, parts in slices for value in parts)
        for model, parts in slices
        if value in parts
    ]
    screen.line()
    screen.table([column, "model", "count", *keys], rows, right=[2])


def _show_comparisons(screen: Screen, results: Sequence[ModelResult]) -> None:
    compared = [result for result in results if result.comparisons]
    if not compared:
        return
    first = compared[0].comparisons
    rows = [
        [
            key,
            result.model,
            _signed(each.difference),
            f"[{_signed(each.low)}, {_signed(each.high)}]",
            f"{each.p_value:.3g}",
            each.method,
        ]
        for key in first
        for result in compared
        for each in [result.comparisons[key]]
    ]
    baseline = next(iter(first.values())).baseline
    screen.line()
    screen.table(["metric", "model", f"against {baseline}", "95% interval", "p", "test"], rows, right=[2])


def _footer(results: Sequence[ModelResult], workers: int) -> list[str]:
    first = results[0]
    counts = f"{counted(first.count, 'sample')}; " if len(results) == 1 else ""
    processes = f"{counted(workers, 'worker')} with {counted(first.threads, 'thread')} each"
    return [
        f"{counts}{stages_text(first)}; {processes}",
        *definitions(results, first.interval_methods.items()),
    ]


def _keys(results: Sequence[ModelResult]) -> list[str]:
    return list(dict.fromkeys(key for result in results for key in result.scores))


def _cells(part: Scores, keys: Sequence[str]) -> list[str]:
    scores = part.scores
    return [
        f"{rounded_text(scores[key])} {bounds_text(part.intervals.get(key))}".strip() if key in scores else ""
        for key in keys
    ]


def _correct_text(details: Mapping[str, Any]) -> str:
    correct, total = details.get("correct"), details.get("total")
    return f"{correct:,} of {total:,} correct" if isinstance(correct, int) and isinstance(total, int) else ""


def _signed(number: float) -> str:
    return ("+" if number > 0 else "") + rounded_text(number)
