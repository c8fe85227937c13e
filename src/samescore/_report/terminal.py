"""Results as tables for a terminal. Whatever users wrote is shown as text: never as markup or escape codes."""

import io
import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from samescore._files.table import counted
from samescore._report.document import Bounds, Difference, ModelResult, Scores, Tested, slice_order
from samescore._results.display import printable, rounded_text

_LARGEST_MATRIX = 20


class Screen:
    def __init__(self) -> None:
        from rich.console import Console

        escape_unencodable()
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 100_000  # In a pipe or a log, a row stays on its line.

    @property
    def width(self) -> int:
        return self._console.width

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(printable(text), style=style or None, soft_wrap=True)

    def table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        *,
        right: Iterable[int] = (),
        labels: int | None = None,
    ) -> None:
        """Columns without any content are left out. Those numbered in `right` are aligned right.

        Only the first `labels` columns may fold. The others hold numbers, and go into further tables if they must.
        """
        cells = list(rows)
        widths = {at: _width([header[at], *(row[at] for row in cells)]) for at in range(len(header))}
        shown = [at for at in widths if any(row[at] for row in cells)]
        folding = [at for at in shown if labels is None or at < labels]
        room = self.width + 2 - min(sum(widths[at] for at in folding), self.width * 2 // 5)
        parts: list[list[int]] = [[]]
        for at in (at for at in shown if at not in folding):
            if parts[-1] and sum(widths[each] for each in [*parts[-1], at]) > room:
                parts.append([])
            parts[-1].append(at)
        for number, part in enumerate(parts if shown else ()):
            if number:
                self.line()
            self._draw(header, cells, [*folding, *part], set(right), set(part))

    def fits(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
        return sum(map(_width, zip(header, *rows, strict=True))) <= self.width + 2

    def _draw(
        self,
        header: Sequence[str],
        cells: Sequence[Sequence[str]],
        shown: Sequence[int],
        right: set[int],
        whole: set[int],
    ) -> None:
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False)
        for place in shown:
            table.add_column(
                Text(printable(header[place])),
                justify="right" if place in right else "left",
                overflow="fold",
                no_wrap=place in whole,
            )
        for row in cells:
            table.add_row(*(Text(printable(row[place])) for place in shown))
        with self._console.capture() as captured:
            self._console.print(table)
        self._console.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def escape_unencodable() -> None:
    """From now on, a character that stdout cannot encode is written as an escape."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def show(results: Sequence[ModelResult], workers: int) -> None:
    screen = Screen()
    (_show_one if len(results) == 1 else _show_several)(screen, results)
    for column in results[0].slices:
        _show_slices(screen, results, column)
    show_comparisons(screen, [("", each.model, each) for each in results])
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
    intervals = keys_by_method(methods)
    signatures = dict.fromkeys(each for result in results for each in result.signatures.values())
    return [*([f"95% intervals: {intervals}"] if intervals else []), *signatures]


def keys_by_method(methods: Iterable[tuple[str, str]]) -> str:
    """Given pairs of key and method.

    >>> keys_by_method([("f1", "bootstrap"), ("accuracy", "Wilson"), ("mcc", "bootstrap")])
    'bootstrap (f1, mcc); Wilson (accuracy)'
    """
    keys: dict[str, list[str]] = {}
    for key, method in dict.fromkeys(methods):
        keys.setdefault(method, []).append(key)
    return "; ".join(f"{method} ({', '.join(names)})" for method, names in keys.items())


def tokens_used(results: Sequence[ModelResult]) -> list[str]:
    """A line for each model that counts its tokens."""
    totals: dict[str, Counter[str]] = {}
    for result in (each for each in results if each.tokens):
        totals.setdefault(result.model, Counter()).update(result.tokens)
    return [
        f"Tokens used by {model}: {', '.join(f'{count:,} {kind}' for kind, count in counts.items())}"
        for model, counts in totals.items()
    ]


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
    screen.table(["model", "count", *keys], rows, right=[1], labels=2)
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
        for value in slice_order(value for _, parts in slices for value in parts)
        for model, parts in slices
        if value in parts
    ]
    screen.line()
    screen.table([column, "model", "count", *keys], rows, right=[2], labels=3)


def show_comparisons(screen: Screen, scored: Sequence[tuple[str, str, Tested]]) -> None:
    """The tests against the baseline, given each dataset, model and their scores."""
    order = {
        place: at
        for at, place in enumerate(
            dict.fromkeys((d, key) for d, _, each in scored for key in each.comparisons)
        )
    }
    tests = [
        (dataset, key, model, test)
        for dataset, model, each in scored
        for key, test in each.comparisons.items()
    ]
    if not tests:
        return
    rows = [
        [*labels, *difference_cells(test)] for *labels, test in sorted(tests, key=lambda row: order[row[:2]])
    ]
    header = ["dataset", "metric", "model", f"against {tests[0][3].baseline}", "95% interval", "p", "test"]
    screen.line()
    if screen.fits(header, rows):
        screen.table(header, rows, right=[3], labels=3)
    else:
        screen.table(header[:-1], [row[:-1] for row in rows], right=[3], labels=3)
        screen.line(f"Tests: {keys_by_method((key, test.method) for _, key, _, test in tests)}", "dim")


def difference_cells(test: Difference) -> list[str]:
    """The difference, its interval, the p-value and the test's name."""
    bounds = "" if math.isnan(test.low) else f"[{_signed(test.low)}, {_signed(test.high)}]"
    return [
        _signed(test.difference),
        bounds,
        "" if math.isnan(test.p_value) else f"{test.p_value:.3g}",
        test.method,
    ]


def _footer(results: Sequence[ModelResult], workers: int) -> list[str]:
    first = results[0]
    counts = f"{counted(first.count, 'sample')}; " if len(results) == 1 else ""
    processes = f"{counted(workers, 'worker')} with {counted(first.threads, 'thread')} each"
    return [
        f"{counts}{stages_text(first)}; {processes}",
        *tokens_used(results),
        *definitions(results, first.interval_methods.items()),
    ]


def _width(cells: Iterable[str]) -> int:
    """Of a column, with the gap after it."""
    from rich.cells import cell_len

    return 2 + max(cell_len(printable(cell)) for cell in cells)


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
