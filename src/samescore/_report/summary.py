"""A suite's summary: a row for each dataset and metric, and a column for each model."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from samescore._report.document import Bounds, Document, Failure, Group, ModelResult, Scores, plain
from samescore._report.terminal import Screen, bounds_text, definitions, stages_text
from samescore._results.display import printable, rounded_text
from samescore._results.result import strict_json
from samescore._store.writing import spreadsheet_cell

FORMAT = 1
SUMMARIES = ("summary.json", "summary.csv", "summary.md")

_HEADER = ("dataset", "version", "metric", "mode")
_FAILED = "failed"
# What Markdown, GitHub's tables or its formulas would obey. An underscore within a word is plain.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


@dataclass
class _Row:
    labels: tuple[str, ...]
    #: These are by model.
    scores: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Bounds] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)

    def text(self, model: str, *, interval: bool = False) -> str:
        if model not in self.scores:
            return _FAILED if model in self.failed else ""
        bounds = bounds_text(self.intervals.get(model)) if interval else ""
        return f"{rounded_text(self.scores[model])} {bounds}".strip()

    def exact(self, model: str) -> float | str:
        score = self.scores.get(model)
        return self.text(model) if score is None or math.isnan(score) else score


def show_summary(document: Document) -> None:
    screen, results, models = Screen(), document.results, document.models
    rows = _rows(document)
    has_intervals = _show_table(screen, _HEADER, rows, models)
    for column in dict.fromkeys(column for result in results for column in result.slices):
        screen.line()
        has_intervals |= _show_table(
            screen, ("dataset", column, "metric"), _slice_rows(results, column), models
        )
    methods = [item for result in results for item in result.interval_methods.items()]
    if results:
        screen.line()
    for line in [*_facts(results), *definitions(results, methods if has_intervals else ())]:
        screen.line(line, "dim")
    if not has_intervals and any(row.intervals for row in rows):
        screen.line("The intervals do not fit into this window. --json gives them.", "dim")
    for line in _notes(document):
        screen.line(line)
    for failure in document.failures:
        screen.line()
        screen.line(_headline(failure), "bold red")
        for line in _cause(failure):
            screen.line(f"  {line}")


def summary_files(document: Document) -> dict[str, bytes]:
    """The content of each of the `SUMMARIES`. All numbers in JSON and CSV keep every bit."""
    models, rows = document.models, _rows(document)
    texts = (_json(document, models, rows), _csv(models, rows), _markdown(document, models, rows))
    return {name: text.encode(errors="backslashreplace") for name, text in zip(SUMMARIES, texts, strict=True)}


def _rows(document: Document) -> list[_Row]:
    """The datasets, each with its rows together, and then the groups."""
    failed: dict[str, set[str]] = {}
    datasets: dict[str, dict[tuple[str, ...], _Row]] = {}
    for result in document.results:
        rows = datasets.setdefault(result.dataset, {})
        for key in result.scores:
            _enter(
                rows,
                (result.dataset, result.version, key, result.mode),
                result.model,
                result,
                key,
            )
    for failure in document.failures:
        name = failure.dataset
        failed.setdefault(name, set()).add(failure.model)
        if not datasets.get(name):
            datasets[name] = {(): _Row((name, "", "", ""))}
    for name, rows in datasets.items():
        for row in rows.values():
            row.failed = failed.get(name, set()) - row.scores.keys()
    groups: dict[str, dict[tuple[str, ...], _Row]] = {}
    for group in document.groups:
        rows = groups.setdefault(group.group, {})
        modes = {"pooled": group.pooled, "mean": group.mean}
        for key in group.pooled | group.mean:
            for mode in (mode for mode in modes if key in modes[mode]):
                part = Scores(scores=modes[mode], count=group.count)
                row = _enter(rows, (group.group, group.version, key, mode), group.model, part, key)
                row.failed.update(*(failed.get(name, ()) for name in group.datasets))
                row.failed -= row.scores.keys()
    for planned in document.planned.groups if document.planned else ():
        name, members = planned.group, planned.datasets
        if name not in groups and (models := {model for each in members for model in failed.get(each, ())}):
            groups[name] = {(): _Row((name, "", "", ""), failed=models)}
    return [row for rows in (*datasets.values(), *groups.values()) for row in rows.values()]


def _slice_rows(results: Sequence[ModelResult], column: str) -> list[_Row]:
    datasets: dict[str, dict[tuple[str, ...], _Row]] = {}
    for result in results:
        rows = datasets.setdefault(result.dataset, {})
        for value, part in result.slices.get(column, {}).items():
            for key in part.scores:
                labels = (result.dataset, f"{value or '(empty)'} ({part.count:,})", key)
                _enter(rows, labels, result.model, part, key)
    return [row for rows in datasets.values() for row in rows.values()]


def _enter(
    rows: dict[tuple[str, ...], _Row], labels: tuple[str, ...], model: str, part: Scores, key: str
) -> _Row:
    row = rows.setdefault(labels, _Row(labels))
    row.scores[model], row.counts[model] = part.scores[key], part.count
    if key in part.intervals:
        row.intervals[model] = part.intervals[key]
    return row


def _show_table(screen: Screen, header: Sequence[str], rows: Sequence[_Row], models: Sequence[str]) -> bool:
    """Whether the intervals had room. Models that have none go into further tables, as no number may fold."""
    from rich.cells import cell_len

    def width(cells: Sequence[str]) -> int:
        return 2 + max(cell_len(printable(cell)) for cell in cells)

    def widths(interval: bool) -> dict[str, int]:
        return {
            model: width([model, *(row.text(model, interval=interval) for row in rows)]) for model in models
        }

    models = [model for model in models if any(row.text(model) for row in rows)]
    room = screen.width + 2 - sum(map(width, zip(header, *(row.labels for row in rows), strict=True)))
    interval = sum(widths(True).values()) <= room
    tables: list[list[str]] = []
    left = 0
    for model, needed in widths(interval).items():
        if needed > left:
            tables.append([])
            left = room
        tables[-1].append(model)
        left -= needed
    for number, shown in enumerate(tables):
        if number:
            screen.line()
        cells = [[*row.labels, *(row.text(model, interval=interval) for model in shown)] for row in rows]
        screen.table([*header, *shown], cells)
    return interval


def _facts(results: Sequence[ModelResult]) -> Iterator[str]:
    """How many samples there were, and where the work ran."""
    if counts := dict.fromkeys(f"{result.dataset} {result.count:,}" for result in results):
        yield f"Samples: {', '.join(counts)}"
    pairs = [(result.model, result.dataset) for result in results]
    for stages, owners in _owners(pairs, [[stages_text(result)] for result in results]).items():
        yield f"Devices{owners}: {stages}"


def _notes(document: Document) -> list[str]:
    parts: list[ModelResult | Group] = [*document.results, *document.groups]
    pairs = [(part.model, part.group if isinstance(part, Group) else part.dataset) for part in parts]
    owners = _owners(pairs, [part.notes for part in parts])
    return [f"Note{who}: {note}" for note, who in owners.items()]


def _owners(pairs: Sequence[tuple[str, str]], remarks: Sequence[Sequence[str]]) -> dict[str, str]:
    """Each remark with the fewest words that say which pairs of model and dataset made it.

    >>> pairs = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    >>> _owners(pairs, [["all", "row", "column"], ["all", "column"], ["all", "row"], ["all", "cell"]])
    {'all': '', 'row': ' for x', 'column': ' for a', 'cell': ' for b on y'}
    """
    makers: dict[str, list[tuple[str, str]]] = {}
    for pair, made in zip(pairs, remarks, strict=True):
        for remark in filter(None, made):
            makers.setdefault(remark, []).append(pair)

    def words(own: list[tuple[str, str]]) -> str:
        if set(own) == set(pairs):
            return ""
        for side in (1, 0):
            names = dict.fromkeys(pair[side] for pair in own)
            if set(own) == {pair for pair in pairs if pair[side] in names}:
                return f" for {', '.join(names)}"
        return " for " + ", ".join(f"{model} on {dataset}" for model, dataset in own)

    return {remark: words(own) for remark, own in makers.items()}


def _headline(failure: Failure) -> str:
    return f"Failed: {failure.model} on {failure.dataset}, at the stage {failure.stage}"


def _cause(failure: Failure) -> list[str]:
    return [*failure.error.splitlines(), *([f"Log: {failure.log}"] if failure.log else [])]


def _json(document: Document, models: list[str], rows: Sequence[_Row]) -> str:
    records = [
        {name: label or None for name, label in zip(_HEADER, row.labels, strict=True)}
        | {"scores": row.scores, "intervals": row.intervals, "counts": row.counts}
        | {"failed": [model for model in models if model in row.failed]}
        for row in rows
    ]
    summary = {"format": FORMAT, "models": models, "rows": records, "failures": plain(document.failures)}
    return json.dumps(strict_json(summary), indent=2, allow_nan=False) + "\n"


def _csv(models: list[str], rows: Sequence[_Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_cell, [*_HEADER, *models]))
    writer.writerows([*map(spreadsheet_cell, row.labels), *map(row.exact, models)] for row in rows)
    # Excel needs a BOM to know UTF-8. Other readers trip over one, so plain ASCII goes without.
    return ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue()


def _markdown(document: Document, models: list[str], rows: Sequence[_Row]) -> str:
    def escaped(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", printable(text))

    header, *body = (
        [escaped(cell) for cell in cells]
        for cells in ([*_HEADER, *models], *([*row.labels, *map(row.text, models)] for row in rows))
    )
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * (width - 1) + ("-" if place < len(_HEADER) else ":") for place, width in enumerate(widths)]
    blocks = [
        "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in (header, rule, *body))
    ]
    blocks += map(escaped, _notes(document))
    for failure in document.failures:
        blocks += [
            escaped(_headline(failure)),
            "\n".join(f"    {printable(line)}" for line in _cause(failure)),
        ]
    return "\n\n".join(blocks) + "\n"
