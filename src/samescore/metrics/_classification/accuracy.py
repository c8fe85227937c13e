"""Accuracy, top-1 and top-k."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from samescore._arrays import Array, cast, kernel, namespace, pick
from samescore._engine.batch import Batch
from samescore._engine.batch_buffer import Screen, Screened
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Statistic, Sum
from samescore._stats.threads import in_parts
from samescore.metrics._classification.labels import Classifier, Reading
from samescore.metrics._classification.tokens import per_token

_HIT_ROWS = np.array(
    [[False, True], [True, True]]
)  # What `_per_sample` gives a miss and a hit, but in one step.


@dataclass(frozen=True, kw_only=True)
class Accuracy(Classifier):
    """The share of targets that are among the `top_k` best-scored classes.

    The prediction is labels (N,), class scores (N, C), or with `threshold` binary scores (N,). A tie between
    classes goes to the lower index. With `multilabel`, a sample is right only if all its labels are.

    >>> Accuracy(top_k=(1, 2))([[0.1, 0.7, 0.2], [0.5, 0.3, 0.2]], [1, 1])
    Result(accuracy=0.5, accuracy@2=1, count=2)
    """

    name = "accuracy"
    higher_is_better = True

    top_k: int | Sequence[int] = 1
    #: A binary score at or above this predicts the positive class.
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._ks or self._ks[0] < 1:
            raise InputError(f"accuracy: top_k is {self.top_k}, but each k must be at least 1.")
        if self._ks != (1,) and (self.multilabel or self.threshold is not None):
            raise InputError(
                "accuracy: top_k needs class scores, so it cannot go with multilabel or threshold."
            )

    @property
    def _ks(self) -> tuple[int, ...]:
        return (self.top_k,) if isinstance(self.top_k, int) else tuple(sorted(set(self.top_k)))

    def _keys(self) -> list[str]:
        return ["accuracy" if k == 1 else f"accuracy@{k}" for k in self._ks]

    def _measurements(self) -> list[Measurement]:
        return [Hits(self._reading(self.threshold), self._ks)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        *hits, total = totals["hits"].sum.tolist()
        if not total:
            return dict.fromkeys(self._keys(), undefined("every target is ignored or has zero weight"))
        return {
            key: Score(correct / total, {"correct": correct, "total": total})
            for key, correct in zip(self._keys(), hits, strict=True)
        }

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), right_or_wrong=True)

    def _votes(self, batch: Batch) -> Sequence[Hashable]:
        predicted = batch.read(self._reading(self.threshold)).predicted.tolist()
        return [None if label == "" else repr(label) for label in predicted]


@dataclass(frozen=True)
class Hits(Screened):
    """For each sample, how many of its targets are hit at each k, and then how many it has."""

    reading: Reading
    top_k: tuple[int, ...] = (1,)

    @property
    def needs_float64(self) -> bool:  # type: ignore[override]
        return self.reading.threshold is not None

    @property
    def screen(self) -> Screen:
        return self.reading.accepts

    def without_tokens(self) -> dict[str, Statistic]:
        return {"hits": Sum(np.empty((0, len(self.top_k) + 1), bool))}

    @per_token
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        if self.top_k == (1,):
            predicted, target, counted = batch.read(self.reading)
            if counted is None and type(target) is np.ndarray and target.ndim == 1:
                return {"hits": Sum._of({"values": _HIT_ROWS.take(predicted == target, 0)})}
            hits = [predicted == target]
            if self.reading.multilabel:
                hits, counted = [hits[0].all(1)], None if counted is None else counted.any(1)
        else:
            if usual := self.reading.usual(batch):
                table = np.empty((batch.size, len(self.top_k) + 1), bool)
                if all(in_parts(self._fill, *usual, table)):
                    return {"hits": Sum._of({"values": table})}
            ranks, counted = self._ranks(batch)
            hits = [ranks < k for k in self.top_k]
        return {"hits": Sum(_per_sample(hits, counted))}

    def _fill(self, scores: np.ndarray, target: np.ndarray, table: np.ndarray) -> bool:
        return _tabulate(np.ascontiguousarray(scores), target, self._limits, table)

    @cached_property
    def _limits(self) -> np.ndarray:
        """A rank below each of these is a hit. The last one counts every target."""
        return np.array([*self.top_k, sys.maxsize])

    def _ranks(self, batch: Batch) -> tuple[Array, Array | None]:
        """How many classes come before the target. Counting them is one pass, where top-k is a partial sort."""
        scores, per_class = self.reading.prediction(batch)
        if not per_class:
            raise InputError(
                "top_k needs class scores of the shape (N, C), but the prediction has one value each."
            )
        width = scores.shape[-1]
        target, counted = self.reading.targets(batch, width)
        target = cast(target, "int64")
        if isinstance(scores, np.ndarray):
            ranks = np.empty(target.shape, np.int64)
            lines = np.ascontiguousarray(scores).reshape(-1, width)
            if not all(in_parts(_rank, lines, target.ravel(), ranks.ravel())):
                batch.refuse_nan("prediction", scores, counted)
            return ranks, counted
        batch.refuse_nan("prediction", scores, counted)
        own = pick(scores, target)[..., None]
        earlier = namespace(scores).arange(width, device=scores.device) < target[..., None]
        return ((scores > own) | ((scores == own) & earlier)).sum(-1), counted


def _per_sample(hits: Sequence[Array], counted: Array | None) -> Array:
    first = hits[0]
    table = namespace(first).empty((*first.shape, len(hits) + 1), dtype=first.dtype, device=first.device)
    for place, hit in enumerate(hits):
        table[..., place] = hit
    table[..., -1] = True
    if counted is not None:
        table &= counted[..., None]
    return table if first.ndim == 1 else table.reshape(len(table), -1, len(hits) + 1).sum(1)


@kernel
def _tabulate(scores: np.ndarray, target: np.ndarray, limits: np.ndarray, table: np.ndarray) -> bool:
    """Fill in what `_per_sample` would give. Returns False if a score is NaN."""
    ranks = np.empty(len(target), np.int64)
    sound = _rank(scores, target, ranks)
    for row in range(len(ranks)):
        for place in range(len(limits)):
            table[row, place] = ranks[row] < limits[place]
    return sound


@kernel
def _rank(scores: np.ndarray, target: np.ndarray, ranks: np.ndarray) -> bool:
    """Fill in the ranks. Returns False if a score is NaN."""
    count, width = scores.shape
    owns = np.empty(count, scores.dtype)
    for row in range(count):  # Apart from the scan below, these cache misses overlap.
        owns[row] = scores[row, target[row]]
    sound, quarter = True, (count + 3) // 4
    for first in range(quarter):  # Memory serves four distant rows at once faster than it does one.
        rows = (
            first,
            min(first + quarter, count - 1),
            min(first + 2 * quarter, count - 1),
            min(first + 3 * quarter, count - 1),
        )
        a = b = c = d = (np.int32(0), np.int32(0))
        for index in range(width):
            a = _compared(a, scores[rows[0], index], owns[rows[0]])
            b = _compared(b, scores[rows[1], index], owns[rows[1]])
            c = _compared(c, scores[rows[2], index], owns[rows[2]])
            d = _compared(d, scores[rows[3], index], owns[rows[3]])
        for place in range(4):
            row, (ahead, behind) = rows[place], (a, b, c, d)[place]
            ranks[row], own = ahead, owns[row]
            if ahead + behind != width - 1 or own != own:  # Rarely, there is a tie or a NaN.
                for index in range(width):
                    ranks[row] += (scores[row, index] == own) & (index < target[row])
                    sound &= scores[row, index] == scores[row, index]
    return sound


@kernel
def _compared(counts: tuple[np.int32, np.int32], score: float, own: float) -> tuple[np.int32, np.int32]:
    """Count a score as ahead of the target's, or behind it. Narrow counters fill the SIMD lanes."""
    return np.int32(counts[0] + (score > own)), np.int32(counts[1] + (score < own))
