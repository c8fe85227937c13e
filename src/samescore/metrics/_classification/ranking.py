"""AUROC and average precision, from every score: no bins, and no sigmoid to make ties."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from samescore._arrays import Array, cast, kernel, namespace
from samescore._engine.batch import Batch
from samescore._engine.batch_buffer import Screen, Screened
from samescore._engine.metric import Measurement, Score, undefined
from samescore._errors import InputError
from samescore._results.resampling import Resampled, Resampler, rows_of
from samescore._stats.statistics import Rows, Statistic
from samescore._stats.threads import each, threads_for
from samescore.metrics._classification.labels import Classifier, Reading
from samescore.metrics._classification.tokens import per_token
from samescore.metrics._rowwise import ScoreType, log_normaliser, refuse_improbable, required

_IGNORED = -1
_SORTING_COST = 8
_UNWEIGHTED = np.empty(0)


class Sweep(NamedTuple):
    """The sums from sweeping a threshold down through the scores of one binary problem."""

    positives: float
    negatives: float
    #: The pairs in which the negative has the higher score, a tie counting half.
    inversions: float
    #: The sum, over the positives, of the precision at their score.
    precisions: float


@dataclass(frozen=True, kw_only=True)
class _Curve(Classifier, Resampled):
    takes = "scores"
    _inputs = "class scores or binary scores; labels"
    higher_is_better = True
    _needs: ClassVar[str]

    #: How the classes or labels, each against the rest, are combined. Two classes need no average.
    average: Literal["macro", "weighted", "micro"] = "macro"
    #: Required for class scores (N, C). Logits rank by their softmax, and two of them by their difference.
    scores: ScoreType | None = None

    @abstractmethod
    def _area(self, sweep: Sweep) -> float: ...

    def _measurements(self) -> list[Measurement]:
        return [Ranked(self._reading(binary=True), self.scores)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        rows = totals["ranked"]
        scores, target, weights = (
            rows._unordered("score"),
            rows._unordered("target"),
            rows._unordered_weights(),
        )
        if scores.ndim == 1:
            return {self.name: self._finished(self._area(sweep(scores, target, weights)))}

        flags = partial(self._flags, target)
        labels = range(scores.shape[1])
        sweeps = each(
            lambda label: sweep(scores[:, label], flags(label), weights), labels, _SORTING_COST * scores.size
        )
        areas, support = [self._area(one) for one in sweeps], [one.positives for one in sweeps]
        names = self._reading().names(np.arange(len(labels)))
        details = {"classes": names, "per_class": areas, "support": support}
        if self.average == "micro":
            pooled = None if weights is None else np.tile(weights, len(labels))
            area = self._area(
                sweep(scores.T.ravel(), np.concatenate([flags(label) for label in labels]), pooled)
            )
            return {self.name: self._finished(area, details)}
        return {self.name: self._finished(self._averaged(sweeps), details, sum(map(math.isnan, areas)))}

    def _resampler(self, statistics: Mapping[str, Statistic]) -> Resampler | None:
        (scores, target), owners = rows_of(statistics["ranked"])
        if scores.ndim == 1:
            resweep = _resweeper(scores, target, owners)
            return lambda times: [*map(self._area, resweep(times))]
        if self.average == "micro":
            return None
        classes = [
            _resweeper(column, self._flags(target, label), owners) for label, column in enumerate(scores.T)
        ]
        return lambda times: [*map(self._averaged, zip(*(one(times) for one in classes), strict=True))]

    def _flags(self, target: np.ndarray, label: int) -> np.ndarray:
        if self.multilabel:
            return target[:, label]
        return np.where(target == _IGNORED, np.int8(_IGNORED), target == label)

    def _averaged(self, sweeps: Sequence[Sweep]) -> float:
        """The mean over the classes that have an area."""
        terms, shares = [], []
        for one in sweeps:
            if not math.isnan(area := self._area(one)):
                shares.append(one.positives if self.average == "weighted" else 1.0)
                terms.append(area * shares[-1])
        return math.fsum(terms) / math.fsum(shares) if shares else math.nan

    def _finished(self, area: float, details: Mapping[str, Any] | None = None, left_out: int = 0) -> Score:
        if math.isnan(area):
            return undefined(f"it needs {self._needs}", details)
        note = f"the average leaves out {left_out:,} of the classes, as each needs {self._needs}."
        return Score(area, details, [note] if left_out else [])


@dataclass(frozen=True, kw_only=True)
class Auroc(_Curve):
    """The area under the ROC curve: the chance that a positive outscores a negative, a tie counting half.

    The prediction is binary scores (N,) on any scale, or class scores (N, C) with `scores`. More than two classes
    are scored one against the rest, with each class's value in `details`. It keeps every score.

    >>> Auroc()([30.0, 40.0, 50.0, 60.0], [0, 1, 0, 1])["auroc"]
    0.75
    """

    name = "auroc"
    _aliases: ClassVar[Sequence[str]] = ("auc", "roc_auc")
    _needs = "both positive and negative targets"

    def _area(self, sweep: Sweep) -> float:
        (a, b), (c, d) = sweep.positives.as_integer_ratio(), sweep.negatives.as_integer_ratio()
        if not a * c:
            return math.nan
        inversions, scale = sweep.inversions.as_integer_ratio()
        pairs = a * c * scale  # As integers, so that only the quotient is rounded.
        return max(0.0, (pairs - inversions * b * d) / pairs)


@dataclass(frozen=True, kw_only=True)
class AveragePrecision(_Curve):
    """The mean, over the positives, of the precision at their score, without interpolation.

    Inputs are as for `Auroc`. Tied scores pass the threshold together. It keeps every score.

    >>> AveragePrecision()([0.1, 0.4, 0.3, 0.8], [0, 0, 1, 1])["average_precision"]  # (1 + 2/3) / 2
    0.8333333333333333
    """

    name = "average_precision"
    _aliases: ClassVar[Sequence[str]] = ("auprc", "map")
    _needs = "a positive target"

    def _area(self, sweep: Sweep) -> float:
        return min(1.0, sweep.precisions / sweep.positives) if sweep.positives else math.nan


@dataclass(frozen=True)
class Ranked(Screened):
    """Scores that rank as the probabilities do, and targets: 1 and 0 for a binary problem, else class numbers."""

    joinable_axes = 1  # A softmax sums.

    reading: Reading
    scores: ScoreType | None = None

    @property
    def screen(self) -> Screen:
        return self._accepts

    def _accepts(self, prediction: np.ndarray, target: np.ndarray) -> bool:
        if not self.reading.accepts_binary(prediction, target):
            return False
        return self.scores != "probabilities" or bool(prediction.min() >= 0 and prediction.max() <= 1)

    def without_tokens(self) -> dict[str, Statistic]:
        return {"ranked": Rows(score=np.empty(0), target=np.empty(0, np.int8))}

    @per_token
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        reading = self.reading
        batch.numbers("prediction")
        if reading.multilabel:
            scores, (target, counted) = reading.label_set_targets(batch)
            return {
                "ranked": Rows(score=self._checked(batch, scores, counted), target=_marked(target, counted))
            }
        scores, per_class = reading.prediction(batch)
        if per_class:
            scores, target, counted = self._per_class(batch, scores)
        else:
            target, counted = reading.binary_targets(batch)
            scores, target = self._checked(batch, scores, counted), target == reading.positive_number
        places = math.prod(target.shape[1:])
        scores = scores.reshape(batch.size * places, *scores.shape[target.ndim :])
        rows = Rows(score=scores, target=_marked(target, counted).reshape(-1))
        rows._lengths = None if target.ndim == 1 else np.full(batch.size, places)
        return {"ranked": rows}

    def _per_class(self, batch: Batch, scores: Array) -> tuple[Array, Array, Array | None]:
        logits, width = required(self.scores, "ranking class scores") == "logits", scores.shape[-1]
        target, counted = self.reading.targets(batch, width)
        if logits:
            top, rest = log_normaliser(batch, scores, counted)
        else:
            refuse_improbable(batch, scores, counted)
        with np.errstate(invalid="ignore"):  # Rows that are not counted may hold anything.
            if width > 2:
                return (
                    (scores - top[..., None] - rest[..., None] if logits else scores),
                    cast(target, "int64"),
                    counted,
                )
            if self.reading.classes is None and self.reading.positive not in (0, 1):
                raise InputError(
                    f"positive={self.reading.positive!r} names neither score column. Pass classes=."
                )
            positive = self.reading.positive_number
            own = scores[..., positive]
            return (
                cast(own, "float64") - scores[..., 1 - positive] if logits else own,
                target == positive,
                counted,
            )

    def _checked(self, batch: Batch, scores: Array, counted: Array | None) -> Array:
        if self.scores == "probabilities":
            refuse_improbable(batch, scores, counted)
        else:
            batch.refuse_nan("prediction", scores, counted)
        return scores


def _marked(target: Array, counted: Array | None) -> Array:
    target = cast(target, "int8" if target.itemsize == 1 else "int32")
    return target if counted is None else namespace(target).where(counted, target, _IGNORED)


def sweep(scores: np.ndarray, flags: np.ndarray, weights: np.ndarray | None) -> Sweep:
    """The sweep of scores whose flags are 1 (positive), 0 (negative) or -1 (ignored), in any order."""
    scores = np.ascontiguousarray(scores, None if scores.dtype.kind == "f" else np.float64)
    if weights is None:
        # Sorting values, with the two classes apart, is several times faster than one argsort.
        both = np.empty(len(scores) + 1, scores.dtype)
        count, start = _split(scores, np.ascontiguousarray(flags), both)
        positives, negatives = both[:count], both[start:]
        _sort([positives, negatives])
        return Sweep(*_sweep(positives, negatives, _UNWEIGHTED, _UNWEIGHTED))
    order = np.lexsort([weights, scores])
    positive, negative = order[flags[order] == 1], order[flags[order] == 0]
    return Sweep(*_sweep(scores[positive], scores[negative], weights[positive], weights[negative]))


def _resweeper(
    scores: np.ndarray, flags: np.ndarray, owners: np.ndarray
) -> Callable[[np.ndarray], Iterator[Sweep]]:
    """A sweep for each resample, from one sort. A row weighs as much as its sample was drawn."""
    scores = np.asarray(scores, None if scores.dtype.kind == "f" else np.float64)
    order = np.argsort(scores)
    sides = [order[flags[order] == flag] for flag in (1, 0)]
    (positives, negatives), drawn = (scores[side] for side in sides), [owners[side] for side in sides]

    def resweep(times: np.ndarray) -> Iterator[Sweep]:
        weights = (times.take(side, 1).astype(np.float64, "C") for side in drawn)
        return (Sweep(*_sweep(positives, negatives, *both)) for both in zip(*weights, strict=True))

    return resweep


def _sort(pieces: list[np.ndarray]) -> None:
    """Sort each in place. For several threads, long ones are first cut at their medians."""
    count = sum(map(len, pieces))
    cost = _SORTING_COST * count
    longest = 1.25 * count / threads_for(cost, count)

    def halves(piece: np.ndarray) -> list[np.ndarray]:
        if len(piece) <= longest:
            return [piece]
        piece.partition(len(piece) // 2)
        return np.split(piece, [len(piece) // 2])

    while max(map(len, pieces)) > longest:
        pieces = [half for both in each(halves, pieces, cost) for half in both]
    each(np.ndarray.sort, pieces, cost)


@kernel
def _split(scores: np.ndarray, flags: np.ndarray, both: np.ndarray) -> tuple[int, int]:
    """Positives go to the front of `both` and negatives to its back. Writing to both ends avoids a branch."""
    front, back = 0, len(both) - 1
    for index in range(len(scores)):
        both[np.uint64(front)] = both[np.uint64(back)] = scores[index]
        front += flags[index] == 1
        back -= flags[index] == 0
    return front, back + 1


@kernel
def _sweep(
    positives: np.ndarray, negatives: np.ndarray, positive_weights: np.ndarray, negative_weights: np.ndarray
) -> tuple[float, float, float, float]:
    """Both score arrays ascend, and are read from the top. Without weights, counts are exact below 2^53."""
    hits = alarms = inversions = precisions = lost = 0.0
    i, j = len(positives) - 1, len(negatives) - 1
    while i >= 0:
        score, gained, tied = positives[i], 0.0, 0.0
        if score != score:  # Only an edited state holds one, and this loop would never get past it.
            raise ValueError("a score is NaN")
        while i >= 0 and positives[i] == score:
            gained += positive_weights[i] if len(positive_weights) else 1.0
            i -= 1
        while j >= 0 and negatives[j] >= score:
            weight = negative_weights[j] if len(negative_weights) else 1.0
            alarms += weight
            tied += weight * (negatives[j] == score)
            j -= 1
        hits += gained
        inversions += gained * (alarms - tied / 2)
        if gained:  # Kahan's sum, since there may be a term for each of many millions of scores.
            term = gained * (hits / (hits + alarms)) - lost
            lost, precisions = (precisions + term - precisions) - term, precisions + term
    while j >= 0:
        alarms += negative_weights[j] if len(negative_weights) else 1.0
        j -= 1
    return hits, alarms, inversions, precisions
