"""The table of scores as Markdown, CSV, LaTeX and JSON. Users' text stays text in each."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from samescore._report.document import Document, by_dataset, plain
from samescore._report.leaderboard import Board
from samescore._report.score_table import (
    HEADER,
    Row,
    failure_cause,
    failure_headline,
    notes_of,
    score_rows,
    slice_rows,
    standing_table,
)
from samescore._report.standing import verdict_of
from samescore._report.terminal import bounds_text, difference_cells
from samescore._results.display import printable, rounded_text
from samescore._results.result import strict_json
from samescore._store.writing import encodable, spreadsheet_cell

FORMAT = 1
SUMMARIES = ("summary.json", "summary.csv", "summary.md")

# What Markdown, GitHub's tables or its formulas would obey. An underscore within a word is plain.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# A bracket or a star after the end of a row would be read as its argument. Dashes and quotes would join up.
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "#$%&_{}"}
    | {each: f"{{{each}}}" for each in "[]*"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}"}
)


def summary_files(document: Document) -> dict[str, bytes]:
    """The content of each of the `SUMMARIES`. All numbers in JSON and CSV keep every bit."""
    document = _side_by_side(document)
    models, rows = document.models, score_rows(document)
    table = _csv([[*HEADER, *models], *([*row.labels, *map(row.exact, models)] for row in rows)])
    # Excel needs a BOM to know UTF-8. Other readers trip over one, so plain ASCII goes without.
    table = ("" if table.isascii() else "\ufeff") + table
    blocks = [_markdown_scores(HEADER, rows, models, interval=False), *_markdown_remarks(document)]
    texts = (_json(document, models, rows), table, "\n\n".join(blocks) + "\n")
    return {name: encodable(text).encode() for name, text in zip(SUMMARIES, texts, strict=True)}


def as_markdown(document: Document) -> str:
    """All that the terminal shows as tables, with the notes and failures."""
    document = _side_by_side(document)
    rows, models = score_rows(document), document.models
    blocks = [_markdown_scores(header, own, models, interval=True) for header, own in _tables(document)]
    if tests := _comparisons(rows):
        header = [*HEADER, "model", f"against {document.baseline}", "95% interval", "p", "test"]
        blocks.append(_markdown_table(header, tests, len(HEADER) + 1))
    if document.standing:
        blocks += [
            _markdown_table(*standing_table(document.standing), 2),
            _markdown(verdict_of(document.standing)),
        ]
    return "\n\n".join([*blocks, *_markdown_remarks(document)]) + "\n"


def as_csv(document: Document) -> str:
    """A row for each score, a slice's included, in which all numbers keep every bit."""
    tests = ["baseline", "difference", "difference_low", "difference_high", "p_value"]
    lines: list[list[Any]] = [[*HEADER, "slice", "value", "model", "count", "score", "low", "high", *tests]]
    for row in score_rows(document):
        for model in (each for each in document.models if row.text(each)):
            test = row.comparisons.get(model)
            tested = (
                [test.baseline, test.difference, test.low, test.high, test.p_value]
                if test
                else [""] * len(tests)
            )
            numbers = [row.counts.get(model), row.exact(model), *row.intervals.get(model, ("", ""))]
            lines.append([*row.labels, "", "", model, *numbers, *tested])
    lines += [
        [
            *(result.dataset, result.version, key, result.mode, column, value, result.model, part.count),
            "undefined" if math.isnan(score) else score,
            *part.intervals.get(key, ("", "")),
            *[""] * len(tests),
        ]
        for result in document.results
        for column, parts in result.slices.items()
        for value, part in parts.items()
        for key, score in part.scores.items()
    ]
    return _csv(([("" if cell != cell else cell) for cell in line] for line in lines), newline="\n")


def as_latex(document: Document) -> str:
    """A `tabular` for the scores and for each slice column, with the best score in bold. It needs no package."""
    document = _side_by_side(document)
    models, groups, blocks = document.models, {each.group for each in document.groups}, []
    for header, rows in _tables(document):
        labels = [row.labels for row in rows]
        if header == HEADER:  # A paper has no use for versions, and needs only a group's mode.
            header = ("dataset", "metric")
            labels = [(f"{name} ({mode})" if name in groups else name, key) for name, _, key, mode in labels]
        lines = [
            [*map(_latex, own), *(_latex_score(row, model) for model in models)]
            for own, row in zip(labels, rows, strict=True)
        ]
        top, *body = (" & ".join(cells) + r" \\" for cells in [[*map(_latex, [*header, *models])], *lines])
        begin = rf"\begin{{tabular}}{{{'l' * len(header)}{'r' * len(models)}}}"
        blocks.append("\n".join([begin, r"\hline", top, r"\hline", *body, r"\hline", r"\end{tabular}"]))
    remarks = ["Brackets hold 95% intervals.", *notes_of(document), *map(failure_headline, document.failures)]
    return "\n\n".join([*blocks, "\n".join(f"% {_latex(each)}" for each in remarks)]) + "\n"


def _side_by_side(document: Document) -> Document:
    """Files that each hold the same targets get one dataset name, so that their scores share a row."""
    names = {
        (each.model, each.dataset): Board(rivals).title
        for rivals in by_dataset(document.results)
        if len({each.dataset for each in rivals}) > 1
        for each in rivals
    }
    results = [
        replace(each, dataset=names.get((each.model, each.dataset), each.dataset))
        for each in document.results
    ]
    return replace(document, results=results)


def _tables(document: Document) -> Iterator[tuple[Sequence[str], list[Row]]]:
    yield HEADER, score_rows(document)
    for column in dict.fromkeys(column for result in document.results for column in result.slices):
        yield ("dataset", column, "metric"), slice_rows(document.results, column)


def _comparisons(rows: Sequence[Row]) -> list[list[str]]:
    return [
        [*row.labels, model, *difference_cells(test)[:3], _markdown(test.method)]  # It may name a column.
        for row in rows
        for model, test in row.comparisons.items()
    ]


def _json(document: Document, models: list[str], rows: Sequence[Row]) -> str:
    records = [
        {name: label or None for name, label in zip(HEADER, row.labels, strict=True)}
        | {"scores": row.scores, "intervals": row.intervals, "counts": row.counts}
        | {"failed": [model for model in models if model in row.failed]}
        for row in rows
    ]
    summary = {"format": FORMAT, "models": models, "rows": records, "failures": plain(document.failures)}
    return json.dumps(strict_json(summary), indent=2, allow_nan=False) + "\n"


def _csv(lines: Iterable[Sequence[Any]], newline: str = "\r\n") -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows(map(spreadsheet_cell, line) for line in lines)
    return text.getvalue()


def _markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _markdown_scores(
    header: Sequence[str], rows: Sequence[Row], models: Sequence[str], *, interval: bool
) -> str:
    cells = [[*row.labels, *(row.text(model, interval=interval) for model in models)] for row in rows]
    return _markdown_table([*header, *models], cells, len(header))


def _markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    """The cells after the first `labels` of a row hold our own numbers, and are aligned right."""
    top = [*map(_markdown, header)]
    body = [[*map(_markdown, row[:labels]), *row[labels:]] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(top, *body, strict=True)]
    rule = ["-" * (width - 1) + ("-" if place < labels else ":") for place, width in enumerate(widths)]
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in (top, rule, *body))


def _markdown_remarks(document: Document) -> Iterator[str]:
    yield from map(_markdown, notes_of(document))
    for failure in document.failures:
        yield _markdown(failure_headline(failure))
        yield "\n".join(f"    {printable(line)}" for line in failure_cause(failure))


def _latex(text: str) -> str:
    return re.sub(r"(?<=-)(?=-)|(?<=')(?=')", "{}", printable(text).translate(_LATEX))


def _latex_score(row: Row, model: str) -> str:
    if model not in row.scores or math.isnan(score := row.scores[model]):
        return row.text(model)
    known = {each for each in row.scores.values() if not math.isnan(each)}
    is_best = (
        row.higher_is_better is not None
        and len(known) > 1
        and score == (max if row.higher_is_better else min)(known)
    )
    text = rf"\textbf{{{rounded_text(score)}}}" if is_best else rounded_text(score)
    bounds = bounds_text(row.intervals.get(model))
    text = rf"{text} {{\scriptsize {bounds}}}" if bounds else text
    return re.sub("(?<!e)-", "$-$", text).replace("inf", r"$\infty$")
