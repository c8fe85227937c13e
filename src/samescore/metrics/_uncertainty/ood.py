"""Out-of-distribution detection. Every method gives a score that is higher for more unusual samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from samescore._arrays import Array, cast, kind, namespace
from samescore._engine.batch import Batch
from samescore._engine.declaration import COLUMNS, Declaration
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Rows, Statistic
from samescore.metrics._classification.ranking import Auroc, sweep
from samescore.metrics._rowwise import ScoreType, exp, log_normaliser, required, row_sums
from samescore.metrics._uncertainty.forecasts import Scale, one_hot

_BOTH = "it needs samples both in and out of distribution"


class Side(NamedTuple):
    """The samples in or out of distribution: their ascending scores, and the running sum of their weights from 0."""

    scores: np.ndarray
    running: np.ndarray

    @property
    def weight(self) -> float:
        return float(self.running[-1])

    def up_to(self, threshold: Any) -> Any:
        """The weight of the samples that a threshold, or each of several, lets in."""
        return self.running[np.searchsorted(self.scores, threshold, "right")]

    def threshold(self, share: float) -> float:
        """The lowest threshold that lets in this share."""
        return float(self.scores[np.searchsorted(self.running[1:] / self.weight, share)])


@dataclass(frozen=True, kw_only=True)
class _Detector(BuiltIn):
    takes = "scores"
    _family = "uncertainty"
    _inputs = "class scores or one score; whether a sample is an outsider"
    _reference = "scikit-learn"

    #: How class scores (N, C) become one: their entropy in nats; 1 less the largest probability; 1 less the gap
    #: between the two largest; or minus the log-sum-exp of the logits. None takes your own scores (N,).
    measure: Literal["entropy", "largest", "gap", "logsumexp"] | None = None  # type: ignore[assignment]
    #: Required for the entropy, the largest probability and the gap.
    scores: ScoreType | None = None
    #: What the logits are divided by.
    temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.measure is None and (self.scores is not None or self.temperature != 1):
            raise InputError(
                f"{self.name}: scores and temperature are for class scores, which need measure=."
            )
        if self.measure == "logsumexp" and self.scores == "probabilities":
            raise InputError(
                f"{self.name}: measure=logsumexp needs logits, as for probabilities it is constant."
            )

    def _strangeness(self) -> "Strangeness":
        if self.measure is None:
            return Strangeness()
        scores = "logits" if self.measure == "logsumexp" else required(self.scores, self.name)
        return Strangeness(self.measure, Scale(scores, self.temperature))

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), columns=COLUMNS["numbers"])


# The option stays on each instance. On the class, its default would hide the method of that name.
del _Detector.measure


@dataclass(frozen=True, kw_only=True)
class Ood(_Detector):
    """How well a score tells samples out of distribution (target 1) from those in it (target 0).

    `ood_auroc` counts a tie half. `ood_fpr@95` is the share of outsiders let in by the lowest threshold that lets
    in 95% of the insiders. With `threshold`, a score above it is called out, and four rates follow: `in_as_in`,
    `in_as_out`, `out_as_in` and `out_as_out`. It keeps one score for each sample.

    >>> Ood(measure="largest", scores="probabilities")([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 1, 0])
    Result(ood_auroc=1, ood_fpr@95=0, count=3)
    """

    name = "ood"
    higher_is_better = True

    #: As fitted by `OodThreshold` on validation data, with the same measure and temperature.
    threshold: float | None = None

    def _keys(self) -> list[str]:
        rates = ["in_as_in", "in_as_out", "out_as_in", "out_as_out"]
        return ["ood_auroc", "ood_fpr@95", *([] if self.threshold is None else rates)]

    def _measurements(self) -> list[Measurement]:
        return [self._strangeness()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        rows = totals["strangeness"]
        inside, outside = _sides(rows)
        auroc = fpr = undefined(_BOTH)
        if inside.weight and outside.weight:
            swept = sweep(rows._unordered("score"), rows._unordered("out"), rows._unordered_weights())
            threshold = inside.threshold(0.95)
            auroc = Score(Auroc()._area(swept))
            fpr = Score(outside.up_to(threshold) / outside.weight, {"threshold": threshold})
        scores = {"ood_auroc": auroc, "ood_fpr@95": replace(fpr, direction="lower")}
        for truth, side in [] if self.threshold is None else [("in", inside), ("out", outside)]:
            admitted = side.up_to(self.threshold)
            for verdict, weight in [("in", admitted), ("out", side.weight - admitted)]:
                rate = Score(weight / side.weight) if side.weight else undefined(f"no target is {truth}")
                scores[f"{truth}_as_{verdict}"] = replace(
                    rate, direction=None if truth == verdict else "lower"
                )
        return scores


@dataclass(frozen=True, kw_only=True)
class OodThreshold(_Detector):
    """The lowest score that lets in the share `keep` of the samples in distribution, for `Ood(threshold=)`.

    Inputs are as for `Ood`. Without a target, all samples are in distribution.

    >>> OodThreshold(keep=0.75)([0.4, 0.1, 0.3, 0.2])["ood_threshold"]
    0.3
    """

    name = "ood_threshold"

    #: "best" takes the lowest score with the highest `in_as_in + out_as_out`, and needs samples of both kinds.
    keep: float | Literal["best"] = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.keep, float) and not 0 < self.keep <= 1:
            raise InputError(f"ood_threshold: keep is {self.keep}, but it is a share above 0 and up to 1.")

    def _measurements(self) -> list[Measurement]:
        return [replace(self._strangeness(), needs_target=False)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        inside, outside = _sides(totals["strangeness"])
        if self.keep != "best":
            return {self.name: inside.threshold(self.keep) if inside.weight else undefined("no target is in")}
        if not (inside.weight and outside.weight):
            return {self.name: undefined(_BOTH)}
        gains = inside.up_to(inside.scores) * outside.weight - outside.up_to(inside.scores) * inside.weight
        return {self.name: inside.scores[gains.argmax()]}


@dataclass(frozen=True)
class Strangeness(Measurement):
    formula: str | None = None
    scale: Scale | None = None
    needs_target: bool = True

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        given = batch.numbers("prediction")
        if given.ndim != (1 if self.scale is None else 2) or 0 in given.shape:
            raise InputError(
                f"The prediction has the shape {tuple(given.shape)}. With measure= it is class scores (N, C), "
                "and without, one score for each sample that is higher out of distribution."
            )
        if self.scale is None:
            batch.refuse_nan("prediction", given)
        score = cast(given, "float64") if self.scale is None else self._measured(batch, given, self.scale)
        out = namespace(score).zeros_like(score)
        if self.needs_target or "target" in batch.columns:
            out = batch.numbers("target")
            if out.ndim != 1:
                raise InputError(f"The target has the shape {tuple(out.shape)}, but one flag each is needed.")
            problem = "is {}, but it is 1 for a sample out of distribution and 0 for one in it."
            batch.refuse("target", (out != 0) & (out != 1), problem, out)
        return {"strangeness": Rows(score=score + 0.0, out=cast(out == 1, "int8"))}  # Zero loses its sign.

    def _measured(self, batch: Batch, scores: Array, scale: Scale) -> Array:
        xp, scores = namespace(scores), scores if kind(scores) == "f" else cast(scores, "float64")
        scale.check(batch, scores)
        if self.formula == "logsumexp":
            top, rest = log_normaliser(batch, scale.logits(scores), None)
            return -(top + rest)
        if self.formula == "entropy":
            logs = scale.log_probabilities(batch, scores)
            return -row_sums(exp(logs) * xp.where(logs > -math.inf, logs, 0.0))
        probabilities = scale.probabilities(batch, scores)
        others = xp.where(one_hot(scores.argmax(-1), scores.shape[1]), 0.0, probabilities)
        # Confident logits would all tie if their largest probability were first rounded to 1.
        doubt = row_sums(others) if scale.scores == "logits" else 1 - xp.amax(probabilities, -1)
        return doubt if self.formula == "largest" else doubt + xp.amax(others, -1)


def _sides(rows: Any) -> tuple[Side, Side]:
    scores, out, weights = rows._unordered("score"), rows._unordered("out"), rows._unordered_weights()

    def side(chosen: np.ndarray) -> Side:
        if weights is None:
            return Side(np.sort(scores[chosen]), np.arange(chosen.sum() + 1.0))
        places = np.flatnonzero(chosen & (weights > 0))
        places = places[np.lexsort([weights[places], scores[places]])]
        return Side(scores[places], np.concatenate([[0.0], np.cumsum(weights[places])]))

    return side(out == 0), side(out == 1)
