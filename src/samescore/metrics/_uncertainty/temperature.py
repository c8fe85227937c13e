"""Temperature scaling (Guo et al., 2017), as a metric, so that it is fitted across ranks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from samescore._arrays import cast, kernel, namespace
from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement, Score, undefined
from samescore._stats.statistics import Rows, Statistic
from samescore.metrics._classification.labels import Classifier, Reading
from samescore.metrics._rowwise import ScoreType, required
from samescore.metrics._uncertainty.forecasts import Scale

_IGNORED = -1
_STEPS = 200
_TOLERANCE = 1e-9  # Newton's error after a step of this size is about its square.


class Loss(NamedTuple):
    """The mean log loss at one inverse temperature, and its first two derivatives in it."""

    value: float
    slope: float
    curvature: float


@dataclass(frozen=True, kw_only=True)
class Temperature(Classifier):
    """The number T for which softmax(logits / T) has the lowest log loss. Above 1, the model is overconfident.

    Fit it on validation data, and pass it on as `temperature=`. The prediction is class scores (N, C) or binary
    scores (N,), and `scores` is required. It keeps every score. `details` has the loss before and after.

    >>> Temperature(scores="probabilities")([0.9] * 4, [1, 1, 1, 0])  # The odds should be 3, and are 3^2.
    Result(temperature=2, count=4)
    """

    name = "temperature"
    takes = "scores"
    _family = "uncertainty"
    _inputs = "class scores or binary scores; labels"
    _reference = "SciPy's minimiser"

    scores: ScoreType | None = None

    def _measurements(self) -> list[Measurement]:
        return [Logits(self._reading(binary=True), Scale(required(self.scores, self.name)))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        rows = totals["logits"]
        logits, target, weights = (
            rows._unordered("logits"),
            rows._unordered("target"),
            rows._unordered_weights(),
        )
        weights = (target != _IGNORED) * (1.0 if weights is None else weights)
        if not weights.all():
            logits, target, weights = (each[weights > 0] for each in (logits, target, weights))
        return {self.name: _fitted(np.ascontiguousarray(logits), target, weights)}


@dataclass(frozen=True)
class Logits(Measurement):
    reading: Reading
    scale: Scale

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        scores, target, counted, _ = self.scale.forecast(batch, self.reading)
        xp, logits = namespace(scores), self.scale.logits(scores)
        batch.refuse(
            "prediction", ~xp.isfinite(xp.amax(logits, -1)), "holds NaN or infinity, or no finite logit."
        )
        target = cast(xp.where(counted, target, _IGNORED), "int32")
        rows = Rows(logits=logits.reshape(-1, logits.shape[-1]), target=target.reshape(-1))
        rows._lengths = None if target.ndim == 1 else np.full(batch.size, math.prod(target.shape[1:]))
        return {"logits": rows}


def _fitted(logits: np.ndarray, target: np.ndarray, weights: np.ndarray) -> Score:
    if not len(target):
        return undefined("every target is ignored or has zero weight")
    own, total = logits[np.arange(len(target)), target], math.fsum(weights)
    if np.isinf(own).any():
        return undefined("a target has the probability 0, which no temperature changes")
    if (own == logits.max(1)).all():
        return undefined("no prediction is wrong, so a lower temperature is always better")

    def loss(inverse: float) -> Loss:
        terms = np.empty((3, len(target)))
        _losses(logits, target, inverse, terms)
        # fsum is exact, so the order of the rows cannot matter.
        return Loss(*(math.fsum(row.tolist()) / total for row in terms * weights))

    if loss(0.0).slope >= 0:
        return undefined("the scores are no better than chance, so a higher temperature is always better")
    before = loss(1.0)
    inverse, after = _minimum(loss, before)
    return Score(1 / inverse, {"log_loss_before": before.value, "log_loss_after": after.value})


def _minimum(loss: Callable[[float], Loss], here: Loss) -> tuple[float, Loss]:
    """Newton's method from 1, on a convex function. A step that is not to be trusted narrows the bracket instead."""
    low, high, point = 0.0, math.inf, 1.0
    for _ in range(_STEPS):
        low, high = (point, high) if here.slope < 0 else (low, point)
        step = here.slope / here.curvature if here.curvature else math.inf
        if abs(step) <= _TOLERANCE * point:
            return point - step, here
        if max(low, point / 16) < point - step < min(high, point * 16):
            point -= step
        else:
            point = math.sqrt(low * high) if low > 0 and high < math.inf else low * 16 if low else high / 16
        here = loss(point)
    return point, here


@kernel
def _losses(logits: np.ndarray, target: np.ndarray, inverse: float, terms: np.ndarray) -> None:
    """Fill in each row's `Loss`. The slope is the mean logit less the target's, and the curvature the variance."""
    for row in range(len(logits)):
        top = -math.inf
        for index in range(logits.shape[1]):
            top = max(top, np.float64(logits[row, index]))
        mass = first = second = 0.0
        for index in range(logits.shape[1]):
            gap = logits[row, index] - top
            if gap > -math.inf:
                share = math.exp(inverse * gap)
                mass, first, second = mass + share, first + share * gap, second + share * gap * gap
        own, mean = logits[row, target[row]] - top, first / mass
        terms[0, row] = math.log(mass) - inverse * own
        terms[1, row] = mean - own
        terms[2, row] = second / mass - mean * mean
