"""The table of a document's scores, with a row for each dataset and metric and a column for each model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from samescore._report.document import (
    MODES,
    Bounds,
    Difference,
    Document,
    Failure,
    Group,
    ModelResult,
    Scores,
    Standing,
    Tested,
    slice_order,
)
from samescore._report.terminal import bounds_text
from samescore._results.display import rounded_text

HEADER = ("dataset", "version", "metric", "mode")
_FAILED = "failed"


@dataclass
class Row:
    labels: tuple[str, ...]
    #: These are by model.
    scores: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Bounds] = field(default_factory=dict)
    comparisons: dict[str, Difference] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    higher_is_better: bool | None = None

    def text(self, model: str, *, interval: bool = False) -> str:
        if model not in self.scores:
            return _FAILED if model in self.failed else ""
        bounds = bounds_text(self.intervals.get(model)) if interval else ""
        return f"{rounded_text(self.scores[model])} {bounds}".strip()

    def exact(self, model: str) -> float | str:
        score = self.scores.get(model)
        return self.text(model) if score is None or math.isnan(score) else score


def score_rows(document: Document) -> list[Row]:
    """The datasets, each with its rows together, and then the groups."""
    failed: dict[str, set[str]] = {}
    datasets: dict[str, dict[tuple[str, ...], Row]] = {}
    for result in document.results:
        rows = datasets.setdefault(result.dataset, {})
        for key in result.scores:
            _enter(rows, (result.dataset, result.version, key, result.mode), result.model, result, key)
    for failure in document.failures:
        name = failure.dataset
        failed.setdefault(name, set()).add(failure.model)
        if not datasets.get(name):
            datasets[name] = {(): Row((name, "", "", ""))}
    for name, rows in datasets.items():
        for row in rows.values():
            row.failed = failed.get(name, set()) - row.scores.keys()
    groups: dict[str, dict[tuple[str, ...], Row]] = {}
    for group in document.groups:
        rows = groups.setdefault(group.group, {})
        for key in group.pooled | group.mean:
            for mode in (mode for mode in MODES if key in group.tested(mode).scores):
                row = _enter(
                    rows, (group.group, group.version, key, mode), group.model, group.tested(mode), key
                )
                row.failed.update(*(failed.get(name, ()) for name in group.datasets))
                row.failed -= row.scores.keys()
    for planned in document.planned.groups if document.planned else ():
        name, members = planned.group, planned.datasets
        if name not in groups and (models := {model for each in members for model in failed.get(each, ())}):
            groups[name] = {(): Row((name, "", "", ""), failed=models)}
    return [row for rows in (*datasets.values(), *groups.values()) for row in rows.values()]


def slice_rows(results: Sequence[ModelResult], column: str) -> list[Row]:
    datasets: dict[str, dict[tuple[str, ...], Row]] = {}
    for result in results:
        rows = datasets.setdefault(result.dataset, {})
        for value in slice_order(parts := result.slices.get(column, {})):
            part = parts[value]
            for key in part.scores:
                labels = (result.dataset, f"{value or '(empty)'} ({part.count:,})", key)
                _enter(rows, labels, result.model, part, key)
    return [row for rows in datasets.values() for row in rows.values()]


def _enter(
    rows: dict[tuple[str, ...], Row], labels: tuple[str, ...], model: str, part: Scores, key: str
) -> Row:
    row = rows.setdefault(labels, Row(labels))
    row.scores[model], row.counts[model] = part.scores[key], part.count
    if key in part.intervals:
        row.intervals[model] = part.intervals[key]
    if isinstance(part, Tested):
        row.higher_is_better = part.higher_is_better.get(key)
        if key in part.comparisons:
            row.comparisons[model] = part.comparisons[key]
    return row


def standing_table(standing: Standing) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. A column that does not apply is left out."""
    title = f"mean {standing.key}" if len(standing.datasets) > 1 else standing.key or ""
    is_tested = any(each.wins or each.losses or each.ties for each in standing.ranks)
    columns = {
        "rank": [str(place) for place in standing.places],
        "model": [each.model for each in standing.ranks],
        title: standing.key
        and [f"{rounded_text(each.mean)} {bounds_text(each.interval)}".strip() for each in standing.ranks],
        "best on": [f"{each.best} of {len(standing.datasets)}" for each in standing.ranks],
        "wins": is_tested and [f"{each.wins:,}" for each in standing.ranks],
        "losses": is_tested and [f"{each.losses:,}" for each in standing.ranks],
        "ties": is_tested and [f"{each.ties:,}" for each in standing.ranks],
        "untested": is_tested
        and any(each.untested for each in standing.ranks)
        and [f"{each.untested:,}" for each in standing.ranks],
    }
    shown = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
    return list(shown), [list(row) for row in zip(*shown.values(), strict=True)]


def notes_of(document: Document) -> list[str]:
    parts: list[ModelResult | Group] = [*document.results, *document.groups]
    pairs = [(part.model, part.group if isinstance(part, Group) else part.dataset) for part in parts]
    owners = owners_of(pairs, [part.notes for part in parts])
    return [f"Note{who}: {note}" for note, who in owners.items()]


def owners_of(pairs: Sequence[tuple[str, str]], remarks: Sequence[Sequence[str]]) -> dict[str, str]:
    """Each remark with the fewest words that say which pairs of model and dataset made it.

    >>> pairs = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    >>> owners_of(pairs, [["all", "row", "column"], ["all", "column"], ["all", "row"], ["all", "cell"]])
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


def failure_headline(failure: Failure) -> str:
    return f"Failed: {failure.model} on {failure.dataset}, at the stage {failure.stage}"


def failure_cause(failure: Failure) -> list[str]:
    return [*failure.error.splitlines(), *([f"Log: {failure.log}"] if failure.log else [])]
