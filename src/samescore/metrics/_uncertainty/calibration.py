"""The expected calibration error and the Brier score."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import Array, cast, kind, namespace, to_device
from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Statistic, Sum
from samescore.metrics._classification.labels import Classifier, Reading
from samescore.metrics._rowwise import ScoreType, refuse_improbable, required, row_sums
from samescore.metrics._uncertainty.forecasts import Scale, one_hot

_NOTHING = "every target is ignored or has zero weight"


@dataclass(frozen=True, kw_only=True)
class _Calibration(Classifier):
    takes = "scores"
    _family = "uncertainty"
    _inputs = "class scores or binary scores; labels"
    higher_is_better = False

    scores: ScoreType | None = None
    #: What the logits are divided by, as fitted by `Temperature`.
    temperature: float = 1.0

    def _scale(self) -> Scale:
        return Scale(required(self.scores, self.name), self.temperature)


@dataclass(frozen=True, kw_only=True)
class Ece(_Calibration):
    """The expected calibration error: the mean gap between accuracy and confidence, over bins of confidence.

    Bins are equally wide, and hold their upper edge. `mce` is the largest gap, and `details` has the reliability
    curve. With `scores`, the prediction is class scores (N, C), of which the best counts, the lower index among
    ties; or binary scores (N,), which are held against the share of positives. Without it, the prediction is
    labels, and `inputs["confidence"]` their probabilities.

    >>> Ece(bins=2)([1, 1, 0], [1, 0, 0], inputs={"confidence": [0.9, 0.8, 0.5]})  # (2 * 0.35 + 0.5) / 3
    Result(ece=0.4, mce=0.5, count=3)
    """

    name = "ece"
    _aliases = ("calibration_error",)
    _inputs = "scores, or labels with `confidence`; labels"
    _reference = "torchmetrics"

    bins: int = 15

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.bins <= 10**6:
            raise InputError(f"ece: bins is {self.bins}, but it must be at least 1 and at most 1,000,000.")
        if self.scores is None and (self.temperature != 1 or self.multilabel):
            raise InputError("ece: temperature and multilabel need scores=logits or scores=probabilities.")

    def _keys(self) -> list[str]:
        return ["ece", "mce"]

    def _measurements(self) -> list[Measurement]:
        if self.scores is None:
            return [Reliability(self._reading(), None, self.bins)]
        return [Reliability(self._reading(binary=True), self._scale(), self.bins)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        (count, correct), confidence = totals["counts"].sum, totals["confidence"].sum
        if not count.any():
            return dict.fromkeys(self._keys(), undefined(_NOTHING))
        gaps = abs(correct - confidence)
        curve = {
            "edges": _edges(self.bins).tolist(),
            "count": count.tolist(),
            "confidence": (confidence / count).tolist(),
            "accuracy": (correct / count).tolist(),
        }
        return {
            "ece": Score(math.fsum(gaps) / math.fsum(count), curve),
            "mce": Score(np.nanmax(gaps / count)),
        }


@dataclass(frozen=True, kw_only=True)
class Brier(_Calibration):
    """The squared distance between the probabilities and the one-hot target, averaged.

    The prediction is class scores (N, C) or binary scores (N,), and `scores` is required. As in scikit-learn,
    two classes give (p - y)^2, from 0 to 1, and more classes the sum of their squares, from 0 to 2.

    >>> Brier(scores="probabilities")([0.5, 0.75], [0, 1])["brier"]  # (1/4 + 1/16) / 2
    0.15625
    """

    name = "brier"

    def _measurements(self) -> list[Measurement]:
        return [SquaredMisses(self._reading(binary=True), self._scale())]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        count = totals["targets"].sum
        return {"brier": totals["squares"].sum / count if count else undefined(_NOTHING)}


@dataclass(frozen=True)
class Reliability(Measurement):
    """For each sample and bin: its targets, the correct ones, and the sum of their confidence."""

    reading: Reading
    scale: Scale | None
    bins: int

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        read = self._given(batch) if self.scale is None else self._from_scores(batch, self.scale)
        confidence, correct, counted = (each.reshape(batch.size, 1, -1) for each in read)
        xp, edges = namespace(confidence), to_device(_edges(self.bins)[1:-1], batch.device)
        places = xp.searchsorted(edges, confidence.ravel()).reshape(batch.size, -1)
        inside = xp.moveaxis(one_hot(places, self.bins), -1, 1) & counted
        counts = xp.stack([inside, inside & correct], 1)
        sums = xp.where(inside, confidence, 0.0)
        if places.shape[1] == 1:
            return {"counts": Sum(counts[..., 0]), "confidence": Sum(sums[..., 0])}
        sums = row_sums(sums.reshape(batch.size * self.bins, -1)).reshape(batch.size, self.bins)
        return {"counts": Sum(counts.sum(-1)), "confidence": Sum(sums)}

    def _from_scores(self, batch: Batch, scale: Scale) -> tuple[Array, Array, Array]:
        scores, target, counted, binary = scale.forecast(batch, self.reading)
        if binary:
            return scale.probabilities(batch, scores)[..., 1], target == 1, counted
        return scale.largest(batch, scores), scores.argmax(-1) == target, counted

    def _given(self, batch: Batch) -> tuple[Array, Array, Array]:
        if kind(batch.array("prediction")) == "f":
            required(None, "ece")
        predicted, target, counted = batch.read(self.reading)
        confidence, correct = batch.numbers("confidence"), to_device(predicted == target, batch.device)
        if confidence.shape != correct.shape:
            raise InputError(
                f"The confidence has the shape {tuple(confidence.shape)}, but the labels {tuple(correct.shape)}."
            )
        counted = namespace(correct).ones_like(correct) if counted is None else counted
        refuse_improbable(batch, confidence, counted, "confidence")
        return cast(confidence, "float64"), correct, counted


@dataclass(frozen=True)
class SquaredMisses(Measurement):
    reading: Reading
    scale: Scale

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        scores, target, counted, binary = self.scale.forecast(batch, self.reading)
        classes = scores.shape[-1]
        misses = self.scale.probabilities(batch, scores) - cast(one_hot(target, classes), "int8")
        misses = (misses[..., 1:] if binary else misses) * counted[..., None]
        squares = row_sums(misses * misses) / (2 if classes == 2 and not binary else 1)
        return {"squares": Sum(squares), "targets": Sum(counted.reshape(batch.size, -1).sum(1))}


def _edges(bins: int) -> np.ndarray:
    """Each edge is the float nearest to its fraction, so that a confidence of 0.3 is in the bin that 0.3 ends."""
    return np.arange(bins + 1) / bins
