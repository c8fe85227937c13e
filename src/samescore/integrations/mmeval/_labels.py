"""MMEval's ways to give labels, and its thresholds on class scores, in samescore's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import Array, as_array, cast, kind, namespace, pick, to_host
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement
from samescore._errors import InputError, RowError
from samescore._stats.statistics import Max, Statistic, Sum, Tally
from samescore.integrations.mmeval._adapter import host
from samescore.metrics._classification.accuracy import Hits
from samescore.metrics._classification.counts import ClassCounts
from samescore.metrics._classification.labels import Reading

_PLAIN, _SETS = Reading(), Reading(multilabel=True)


def labels_or_scores(predictions: Any) -> Array:
    """Labels (N,) as integers, or class scores (N, C) as floats. MMEval takes either in any dtype."""
    array = as_array(predictions, "predictions")
    if kind(array) == "U" or array.ndim > 2:
        raise InputError("predictions must hold numbers: a label for each sample, or a score for each class.")
    if array.ndim == 2:
        return array if kind(array) == "f" else cast(array, "float32")
    if kind(array) == "f":
        array = to_host(array)
        fractional = ~np.isfinite(array) | (array != array.round())
        Batch(array).refuse("predictions", fractional, "is {}, but a label is a whole number.", array, "")
    return cast(array, "int64")


def label_table(samples: Any, name: str, width: int, dense: bool | None) -> np.ndarray:
    """(N, width), from a score or flag for each class, or from the numbers of each sample's classes.

    Unless `dense` says which, a sample that has `width` values is dense if they are floats or bools, or are 0 and 1
    among more than two classes. Each sample is judged alone, so that batches play no part.

    >>> label_table([[0, 2], 1, [0, 1, 1]], "labels", 3, None).tolist()
    [[1, 0, 1], [0, 1, 0], [0, 1, 1]]
    """
    rows = []
    for row, sample in enumerate(samples if isinstance(samples, Sequence) else host(samples, name)):
        values = host([sample], name).ravel()
        if kind(values) == "U":
            raise RowError(name, row, "holds strings, but numbers are needed.")
        fits = len(values) == width
        if dense or (dense is None and fits and (kind(values) != "i" or (width > 2 and values.max() <= 1))):
            if not fits:
                raise RowError(name, row, f"has {len(values):,} values, but there are {width:,} classes.")
        else:
            if (bad := ~((values >= 0) & (values < width) & (values % 1 == 0))).any():
                raise RowError(name, row, f"has the label {values[bad][0]}, but there are {width:,} classes.")
            values = (np.bincount(values.astype(np.int64), minlength=width) > 0).astype(np.int8)
        rows.append(values)
    return np.stack(rows)


@dataclass(frozen=True, kw_only=True)
class TopK(BuiltIn):
    """(ks, floors): the share of targets that are among the best k classes and score above the floor."""

    name = "top_k"

    ks: Sequence[int]
    floors: Sequence[float | None]

    def _measurements(self) -> list[Measurement]:
        return [_HitsAbove(_PLAIN, tuple(self.ks), tuple(self.floors))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Any]:
        return {self.name: totals["hits"].mean}


@dataclass(frozen=True)
class _HitsAbove(Hits):
    floors: tuple[float | None, ...] = ()

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        ranks, _ = self._ranks(batch)
        scores, xp = batch.array("prediction"), namespace(ranks)
        own = pick(scores, cast(self.reading.targets(batch, scores.shape[1]).labels, "int64"))
        above = xp.stack([_above(own, floor) for floor in self.floors], 1)
        return {"hits": Sum(xp.stack([ranks < k for k in self.top_k], 1)[:, :, None] & above[:, None])}


@dataclass(frozen=True, kw_only=True)
class Margins(BuiltIn):
    """(3, C): each class's hits, predictions and targets. A best score at or under the floor predicts nothing."""

    name = "margins"

    num_classes: int | None = None
    floor: float | None = None
    multilabel: bool = False
    #: Whether a label below 0 is a class that nobody asks about, rather than an error.
    strays: bool = False

    def _measurements(self) -> list[Measurement]:
        return [
            ClassCounts(_SETS) if self.multilabel else _CountsAbove(self.num_classes, self.floor, self.strays)
        ]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Any]:
        if self.multilabel:
            return {self.name: totals["margins"].sum}
        classes, *counts = ClassCounts(_PLAIN).margins(totals)
        places, table = np.array(classes), np.zeros((3, int(totals["width"].value)), np.int64)
        table[:, places[places >= 0]] = np.array(counts)[:, places >= 0]
        return {self.name: table}


@dataclass(frozen=True)
class _CountsAbove(Measurement):
    needs_float64 = False

    num_classes: int | None
    floor: float | None
    strays: bool

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        predicted, target, _ = batch.read(_PLAIN)
        scores, per_class = _PLAIN.prediction(batch)
        width = scores.shape[1] if per_class else self.num_classes
        if width is None or self.num_classes not in (None, width):
            found = f"the scores have {width:,} classes" if per_class else "predicted labels need it"
            raise InputError(f"num_classes is {self.num_classes}, but {found}.")
        predicted, target = cast(predicted, "int64"), cast(target, "int64")
        for name, labels in (("prediction", predicted), ("target", target)):
            outside = labels >= width if self.strays else (labels >= width) | (labels < 0)
            batch.refuse(name, outside, f"is {{}}, but there are {width:,} classes.", labels, "")
        sure = _above(pick(scores, predicted), self.floor) if per_class else _above(predicted, None)
        return {
            "targets": Tally(target, (predicted == target) & sure),
            "predictions": Tally(predicted, where=sure),
            "width": Max(np.full(batch.size, width)),
        }


def _above(scores: Array, floor: float | None) -> Array:
    return namespace(scores).ones_like(scores, dtype=bool) if floor is None else scores > floor
