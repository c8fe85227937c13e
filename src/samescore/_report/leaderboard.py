"""Stored results as the page's tables: which belong together, their order, their bars and their marks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import PurePath

from samescore._report.document import (
    LEVEL,
    MODES,
    Document,
    Group,
    ModelResult,
    Rank,
    Scores,
    Tested,
    by_dataset,
    slice_order,
)

_MOST_SLICE_ROWS = 150


@dataclass(frozen=True)
class Cell:
    score: float
    interval: tuple[float, float] | None
    #: The interval's low end, the score and the high end, in percent of a scale that the column shares.
    bar: tuple[float, float, float] | None
    best: bool = False
    #: "win" or "loss" where a paired test says so, and the sentence that explains it.
    mark: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Row:
    model: str
    count: int
    cells: list[Cell | None]
    is_baseline: bool = False


@dataclass(frozen=True)
class Slices:
    column: str
    rows: dict[str, list[Row]]
    #: How many of the smallest slices did not fit.
    left_out: int


@dataclass
class Board:
    """The results on one dataset."""

    results: list[ModelResult] = field(default_factory=list)

    @property
    def path(self) -> str:
        return ", ".join(dict.fromkeys(each.dataset for each in self.results))

    @property
    def title(self) -> str:
        """The dataset's name, without the folders of a file. A table that holds its own targets is named as well."""
        names = list(dict.fromkeys(each.dataset for each in self.results))
        parts = [part for name in names for part in name.split(", ")]
        short = [PurePath(part).name if PurePath(part).suffix else part for part in parts]
        return ", ".join(short[:3]) + (f" and {len(short) - 3} more" if len(short) > 3 else "")

    @property
    def directions(self) -> dict[str, bool | None]:
        return {key: each.higher_is_better.get(key) for each in self.results for key in each.scores}

    @property
    def baseline(self) -> str | None:
        return next((test.baseline for each in self.results for test in each.comparisons.values()), None)

    @property
    def notes(self) -> dict[str, list[str]]:
        """Each note, and the models that it is about."""
        notes = dict.fromkeys(note for each in self.results for note in each.notes)
        return {note: [each.model for each in self.results if note in each.notes] for note in notes}

    @property
    def signatures(self) -> dict[tuple[str, str], str]:
        """Each key with its signature, and the method of its interval."""
        return {
            (key, signature): each.interval_methods.get(key, "")
            for each in reversed(self.results)
            for key, signature in each.signatures.items()
        }

    @property
    def key(self) -> str | None:
        """The key by which it is sorted, and which the overview shows."""
        return self.results[0].main_key or next(iter(self.directions), None)

    def overview(self) -> dict[str, Cell | None]:
        """Each model's cell for that key."""
        at = list(self.directions).index(self.key) if self.key else None
        return {row.model: None if at is None else row.cells[at] for row in self.leaderboard}

    @cached_property
    def leaderboard(self) -> list[Row]:
        rows = self._rows([[(each.model, each) for each in self.results]])[0]
        return [
            replace(
                row,
                is_baseline=row.model == self.baseline,
                cells=[
                    cell and _marked(cell, result, key, higher)
                    for cell, (key, higher) in zip(row.cells, self.directions.items(), strict=True)
                ],
            )
            for row, result in zip(rows, self.results, strict=True)
        ]

    def slices(self) -> list[Slices]:
        found = []
        for column in dict.fromkeys(column for each in self.results for column in each.slices):
            groups: dict[str, list[tuple[str, Scores]]] = {}
            for each in self.results:
                for value, part in each.slices.get(column, {}).items():
                    groups.setdefault(value, []).append((each.model, part))
            sizes = {value: parts[0][1].count for value, parts in groups.items()}
            room = max(10, _MOST_SLICE_ROWS // len(self.results))
            largest = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:room])
            shown = [value for value in slice_order(groups) if value in largest]
            rows = self._rows([groups[value] for value in shown])
            found.append(Slices(column, dict(zip(shown, rows, strict=True)), len(groups) - len(shown)))
        return found

    def _rows(self, groups: Sequence[Sequence[tuple[str, Scores]]]) -> list[list[Row]]:
        """All groups share a scale for each key, and each has its own best."""
        parts = [part for group in groups for _, part in group]
        scales = {key: _scale(parts, key) for key in self.directions}
        return [
            [
                Row(model, part.count, [_cell(part, key, scales[key], best.get(key)) for key in scales])
                for model, part in group
            ]
            for group in groups
            for best in [self._best([part for _, part in group])]
        ]

    def _best(self, parts: Sequence[Scores]) -> dict[str, float | None]:
        return {
            key: _best_of((part.scores.get(key) for part in parts), higher)
            for key, higher in self.directions.items()
        }


def boards_of(results: Sequence[ModelResult]) -> list[Board]:
    """One board for each dataset, best first by its first key that has a direction."""

    def order(result: ModelResult, key: str) -> float:
        score = result.scores.get(key, math.nan)
        return math.inf if math.isnan(score) else -score if result.higher_is_better.get(key) else score

    return [
        Board(sorted(rivals, key=partial(order, key=rivals[0].main_key or "")))
        for rivals in by_dataset(results, compared=any(each.comparisons for each in results))
    ]


def standing_cells(ranks: Sequence[Rank]) -> list[Cell]:
    """The models' means, on one scale."""
    parts = [
        Scores(count=0, scores={"": each.mean}, intervals={"": each.interval} if each.interval else {})
        for each in ranks
    ]
    return [cell for part in parts if (cell := _cell(part, "", _scale(parts, ""), ranks[0].mean))]


@dataclass(frozen=True)
class GroupBoard:
    name: str
    datasets: list[str]
    count: int
    #: Each key with its mode and direction, and each model's cell. A group that failed for all models has none.
    rows: list[tuple[str, str, bool | None, dict[str, Cell]]]
    #: Each note, and the models that it is about, unless that is all of them.
    notes: dict[str, list[str]]
    #: The models that have no score here, because they failed on one of the datasets.
    failed: list[str]


def group_boards_of(document: Document) -> list[GroupBoard]:
    groups: dict[str, list[Group]] = {}
    for each in document.groups:
        groups.setdefault(each.group, []).append(each)
    planned = {each.group: each.datasets for each in document.planned.groups} if document.planned else {}
    members = planned | {name: parts[0].datasets for name, parts in groups.items()}
    boards = (
        _group_board(name, datasets, groups.get(name, []), document) for name, datasets in members.items()
    )
    return [board for board in boards if board.name in groups or board.failed]


def _group_board(name: str, datasets: list[str], parts: Sequence[Group], document: Document) -> GroupBoard:
    rows: list[tuple[str, str, bool | None, dict[str, Cell]]] = []
    for key in dict.fromkeys(key for each in parts for key in (*each.pooled, *each.mean)):
        higher = parts[0].higher_is_better.get(key)
        for mode in MODES:
            views = {each.model: each.tested(mode) for each in parts}
            best = _best_of((view.scores.get(key) for view in views.values()), higher)
            scale = _scale(list(views.values()), key)
            cells = {
                model: _marked(cell, view, key, higher)
                for model, view in views.items()
                if (cell := _cell(view, key, scale, best))
            }
            if cells:
                rows.append((key, mode, higher, cells))
    owners = {
        note: [each.model for each in parts if note in each.notes] for part in parts for note in part.notes
    }
    notes = {note: models if len(models) < len(parts) else [] for note, models in owners.items()}
    failed = dict.fromkeys(each.model for each in document.failures if each.dataset in datasets)
    scored = {each.model for each in parts}
    count = parts[0].count if parts else 0
    return GroupBoard(name, datasets, count, rows, notes, [model for model in failed if model not in scored])


def _best_of(scores: Iterable[float | None], higher: bool | None) -> float | None:
    """None where there is no direction, or nothing to tell apart."""
    known = {score for score in scores if score is not None and not math.isnan(score)}
    if higher is None or len(known) < 2:
        return None
    return max(known) if higher else min(known)


def verdict(difference: float | None, p_value: float | None, higher: bool | None) -> str:
    """Whether a difference is a significant "win" or "loss", or else "".

    >>> verdict(-2.5, 0.01, higher=False), verdict(-2.5, 0.01, higher=True), verdict(-2.5, 0.2, higher=True)
    ('win', 'loss', '')
    """
    if not difference or higher is None or p_value is None or not p_value < LEVEL:
        return ""
    return "win" if (difference > 0) == higher else "loss"


def _marked(cell: Cell, result: Tested, key: str, higher: bool | None) -> Cell:
    test = result.comparisons.get(key) or result.behind.get(key)
    if test and (mark := verdict(test.difference, test.p_value, higher)):
        side = "Better" if mark == "win" else "Worse"
        return replace(
            cell, mark=mark, reason=f"{side} than {test.baseline}: p = {test.p_value:.3g}, {test.method}"
        )
    if (lead := result.leads.get(key)) and lead.p_value < LEVEL:
        return replace(
            cell, mark="win", reason=f"Better than every other model: p ≤ {lead.p_value:.3g}, {lead.method}"
        )
    return cell


def _interval(part: Scores, key: str) -> tuple[float, float] | None:
    low, high = part.intervals.get(key, (math.nan, math.nan))
    return None if math.isnan(low) or math.isnan(high) else (low, high)


def _scale(parts: Sequence[Scores], key: str) -> tuple[float, float] | None:
    """None where bars would have nothing to be compared with."""
    values = [
        value
        for part in parts
        for value in (part.scores.get(key), *(_interval(part, key) or ()))
        if value is not None and math.isfinite(value)
    ]
    if len(parts) == 1 and values:
        values += [0.0, 1.0]  # A lone interval would fill any scale made of its own ends.
    return (min(values), max(values)) if len(set(values)) > 1 else None


def _cell(part: Scores, key: str, scale: tuple[float, float] | None, best: float | None) -> Cell | None:
    if key not in part.scores:
        return None
    score, interval = part.scores[key], _interval(part, key)
    if scale is None or not all(map(math.isfinite, [score, *(interval or ())])):
        return Cell(score, interval, None, best=score == best)
    ends = interval or (score, score)
    reach = max(map(abs, scale))  # A diverged loss can be so large that a difference would overflow.
    start, width = scale[0] / reach, scale[1] / reach - scale[0] / reach
    low, middle, high = (round(3 + 94 * (x / reach - start) / width, 2) for x in (ends[0], score, ends[1]))
    return Cell(score, interval, (low, middle, high), best=score == best)
