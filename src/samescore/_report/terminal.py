"""Entries as tables for a terminal. Whatever users wrote is shown as text: never as markup or escape codes."""

import math
from collections.abc import Iterable, Sequence

from samescore._core.display import printable, rounded_text
from samescore._core.inference import Interval
from samescore._core.result import Result
from samescore._files.table import counted
from samescore._report.entry import Entry, Intervals, numbers

_LARGEST_MATRIX = 20


class Screen:
    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 100_000  # In a pipe or a log, a row stays on its line.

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


def show(entries: Sequence[Entry], workers: int) -> None:
    screen = Screen()
    (_show_one if len(entries) == 1 else _show_several)(screen, entries)
    for column in entries[0].by:
        _show_slices(screen, entries, column)
    _show_comparisons(screen, entries)
    screen.line()
    for line in _footer(entries, workers):
        screen.line(line, "dim")
    notes = dict.fromkeys(note for entry in entries for note in entry.all_notes)
    for note in notes:
        owners = [entry.model for entry in entries if note in entry.all_notes]
        screen.line(
            f"Note: {note}" if len(owners) == len(entries) else f"Note on {', '.join(owners)}: {note}"
        )


def _show_one(screen: Screen, entries: Sequence[Entry]) -> None:
    (entry,) = entries
    screen.line(entry.model if entry.dataset == entry.model else f"{entry.model} on {entry.dataset}", "bold")
    screen.line()
    rows = [
        [
            key,
            "undefined" if math.isnan(score) else f"{score:.10g}",
            _bounds(entry.intervals.get(key)),
            _tally(entry.result, key),
        ]
        for key, score in numbers(entry.result).items()
    ]
    screen.table(["metric", "score", "95% interval", ""], rows)
    _show_matrices(screen, entry, "")


def _show_several(screen: Screen, entries: Sequence[Entry]) -> None:
    keys = _keys(entries)
    rows = [
        [entry.model, f"{entry.result.count:,}", *_cells(entry.result, entry.intervals, keys)]
        for entry in entries
    ]
    screen.table(["model", "count", *keys], rows, right=[1])
    for entry in entries:
        _show_matrices(screen, entry, f" of {entry.model}")


def _show_matrices(screen: Screen, entry: Entry, owner: str) -> None:
    for key, matrix in entry.result.items():
        if isinstance(matrix, float):
            continue
        screen.line()
        classes = [str(name) for name in entry.result.details.get(key, {}).get("classes", [])]
        if matrix.shape != (len(classes),) * 2 or len(classes) > _LARGEST_MATRIX:
            screen.line(f"{key}{owner} has the shape {matrix.shape}. --json gives it, under details.")
            continue
        screen.line(f"{key}{owner}: a row for each target, a column for each prediction", "bold")
        rows = [
            [name, *(f"{count:,}" for count in row)]
            for name, row in zip(classes, matrix.round(4).tolist(), strict=True)
        ]
        screen.table(["", *classes], rows, right=range(1, len(classes) + 1))


def _show_slices(screen: Screen, entries: Sequence[Entry], column: str) -> None:
    keys = _keys(entries)
    values = dict.fromkeys(value for entry in entries for value in entry.result.by(column))
    parts = [(entry, entry.result.by(column)) for entry in entries]
    rows = [
        [
            str(value) or "(empty)",
            entry.model if len(entries) > 1 else "",
            f"{results[value].count:,}",
            *_cells(results[value], entry.slice_intervals.get((column, value), {}), keys),
        ]
        for value in values
        for entry, results in parts
        if value in results
    ]
    screen.line()
    screen.table([column, "model", "count", *keys], rows, right=[2])


def _show_comparisons(screen: Screen, entries: Sequence[Entry]) -> None:
    compared = [entry for entry in entries if entry.comparisons]
    if not compared:
        return
    rows = [
        [
            key,
            entry.model,
            _signed(each.difference),
            f"[{_signed(each.low)}, {_signed(each.high)}]",
            f"{each.p_value:.3g}",
            each.method,
        ]
        for key in compared[0].comparisons
        for entry in compared
        for each in [entry.comparisons[key]]
    ]
    screen.line()
    screen.table(
        ["metric", "model", f"against {compared[0].baseline}", "95% interval", "p", "test"], rows, right=[2]
    )


def _footer(entries: Sequence[Entry], workers: int) -> list[str]:
    first = entries[0]
    counts = f"{counted(first.result.count, 'sample')}; " if len(entries) == 1 else ""
    stages = ", ".join(f"{stage} on {device}" for stage, device in first.devices.items())
    lines = [f"{counts}{stages}; {counted(workers, 'worker')} with {counted(first.threads, 'thread')} each"]
    methods: dict[str, list[str]] = {}
    for key, interval in first.intervals.items():
        methods.setdefault(interval.method, []).append(key)
    if methods:
        lines.append(
            "95% intervals: " + "; ".join(f"{method} ({', '.join(keys)})" for method, keys in methods.items())
        )
    return lines + list(dict.fromkeys(each for entry in entries for each in entry.result.signatures.values()))


def _keys(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(key for entry in entries for key in numbers(entry.result)))


def _cells(result: Result, intervals: Intervals, keys: Sequence[str]) -> list[str]:
    scores = numbers(result)
    return [
        f"{rounded_text(scores[key])} {_bounds(intervals.get(key))}".strip() if key in scores else ""
        for key in keys
    ]


def _bounds(interval: Interval | None) -> str:
    if interval is None or math.isnan(interval.low):
        return ""
    return f"[{rounded_text(interval.low)}, {rounded_text(interval.high)}]"


def _tally(result: Result, key: str) -> str:
    correct, total = (result.details.get(key, {}).get(name) for name in ("correct", "total"))
    return f"{correct:,} of {total:,} correct" if isinstance(correct, int) and isinstance(total, int) else ""


def _signed(number: float) -> str:
    return ("+" if number > 0 else "") + rounded_text(number)
