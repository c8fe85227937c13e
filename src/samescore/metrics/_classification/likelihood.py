"""Log loss and perplexity: the negative log-likelihood of the targets, per target and not per batch."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import Array, cast, kind, namespace, pick
from samescore._engine.batch import Batch
from samescore._engine.checks import AmbiguousClassAxis
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Rows, Statistic, Sum
from samescore.metrics._classification.labels import Classifier, Reading
from samescore.metrics._classification.tokens import per_token
from samescore.metrics._rowwise import (
    ScoreType,
    log,
    log_normaliser,
    ragged_sums,
    refuse_improbable,
    refuse_unnormalised,
    required,
    row_sums,
)

_EPSILON = sys.float_info.epsilon
_NOTHING = "every target is ignored or has zero weight"
_NOT_A_LOSS = "but a loss is a negative log-likelihood, never below 0. For logits, pass scores=logits."


@dataclass(frozen=True, kw_only=True)
class LogLoss(Classifier):
    """The mean of -ln(the probability given to the target), also called cross-entropy.

    The prediction is class scores (N, C) or binary scores (N,), and `scores` is required. Probabilities are
    clipped to [eps, 1 - eps] with float64's eps; logits are not. With `multilabel` the mean is over all labels.

    >>> LogLoss(scores="probabilities")([[0.5, 0.5], [0.75, 0.25]], [0, 1])["log_loss"]  # 1.5 ln 2
    1.0397207708399179
    """

    name = "log_loss"
    takes = "scores"
    _inputs = "class scores or binary scores; labels"
    higher_is_better = False

    scores: ScoreType | None = None

    def _measurements(self) -> list[Measurement]:
        return [Losses(self._reading(binary=True), self.scores)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        count = totals["targets"].sum
        return {"log_loss": totals["loss"].sum / count if count else undefined(_NOTHING)}

    def _many_scores(
        self, sums: Mapping[str, np.ndarray], weights: np.ndarray, *, alone: bool
    ) -> dict[str, np.ndarray]:
        return {"log_loss": sums["loss"] / sums["targets"]}


@dataclass(frozen=True, kw_only=True)
class Perplexity(BuiltIn):
    """exp of the mean negative log-likelihood over all tokens.

    With `scores`, the prediction is (N, T, V) and the target (N, T), already shifted so that the scores at a place
    are for the target there. Without it, the prediction is each token's loss in nats: (N,), (N, T) or ragged lists.
    Ragged lists need no target; an array may have one, for `ignore_index`.

    >>> Perplexity()([[1.0, 1.0, 1.0], [4.0]]).details["perplexity"]
    {'loss': 1.75, 'tokens': 4}
    """

    name = "perplexity"
    takes = "tokens"
    _input_checks = (AmbiguousClassAxis,)
    _family = "classification"
    _inputs = "token scores, or token losses; token ids"
    _reference = "SciPy's log_softmax"
    higher_is_better = False

    scores: ScoreType | None = None
    #: A target value whose tokens are skipped.
    ignore_index: int | None = None

    def _measurements(self) -> list[Measurement]:
        if self.scores is None:
            return [GivenLosses(self.ignore_index)]
        return [Losses(Reading(ignore_index=self.ignore_index), self.scores)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        tokens = totals["targets"].sum
        if not tokens:
            return {"perplexity": undefined(_NOTHING)}
        loss = totals["loss"].sum / tokens
        value = math.exp(loss) if loss < math.log(sys.float_info.max) else math.inf
        return {"perplexity": Score(value, {"loss": loss, "tokens": tokens})}


@dataclass(frozen=True)
class Losses(Measurement):
    reading: Reading
    scores: ScoreType | None

    def without_tokens(self) -> dict[str, Statistic]:
        return _summed(np.empty(0), None)

    @per_token
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        required(self.scores, "log_loss")
        reading = self.reading
        batch.numbers("prediction")
        if reading.multilabel:
            scores, (positive, counted) = reading.label_set_targets(batch)
            return _summed(self._binary(batch, scores, positive, counted), counted)
        scores, per_class = reading.prediction(batch)
        if not per_class:
            target, counted = reading.binary_targets(batch)
            return _summed(self._binary(batch, scores, target == reading.positive_number, counted), counted)
        target, counted = reading.targets(batch, scores.shape[-1])
        own = cast(pick(scores, cast(target, "int64")), "float64")
        if self.scores == "probabilities":
            refuse_improbable(batch, scores, counted)
            refuse_unnormalised(batch, scores, counted)
            return _summed(_surprise(own), counted)
        top, rest = log_normaliser(batch, scores, counted)
        with np.errstate(invalid="ignore"):  # Tokens that are not counted may hold anything.
            return _summed((top - own) + rest, counted)

    def _binary(self, batch: Batch, scores: Array, positive: Array, counted: Array | None) -> Array:
        xp, scores = namespace(scores), cast(scores, "float64")
        if self.scores == "probabilities":
            refuse_improbable(batch, scores, counted)
            return _surprise(xp.where(positive, scores, 1 - scores))
        batch.refuse_nan("prediction", scores, counted)
        against = xp.where(positive, -scores, scores)
        _, rest = log_normaliser(batch, xp.stack([xp.zeros_like(scores), -abs(scores)], -1), counted)
        return against.clip(0) + rest


@dataclass(frozen=True)
class GivenLosses(Measurement):
    ignore_index: int | None = None

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        given = batch.given("prediction")
        if isinstance(given, Sequence) and self.ignore_index is None and "target" not in batch.columns:
            rows = Rows(prediction=given)
            if rows._lengths is not None and rows._columns["prediction"].ndim == 1:
                return self._ragged(batch, rows._columns["prediction"], rows._lengths)
        losses, counted = cast(batch.numbers("prediction"), "float64"), None
        if "target" in batch.columns or self.ignore_index is not None:
            target = batch.numbers("target")
            if target.shape != losses.shape:
                required(None, "perplexity")
            counted = None if self.ignore_index is None else cast(target, "int64") != self.ignore_index
        elif losses.ndim > 2:
            raise InputError(
                f"Losses of the shape {tuple(losses.shape)} look like logits. Pass scores= and a target."
            )
        bad = ~(losses >= 0)
        batch.refuse(
            "prediction", bad if counted is None else bad & counted, f"is {{}}, {_NOT_A_LOSS}", losses, ""
        )
        return _summed(losses, counted)

    def _ragged(self, batch: Batch, losses: Array, lengths: np.ndarray) -> dict[str, Statistic]:
        if kind(losses) == "U":
            raise InputError("The prediction holds strings, but perplexity needs each token's loss.")
        losses = cast(losses, "float64")
        losses = namespace(losses).where(losses >= 0, losses, math.nan)
        if isinstance(losses, np.ndarray):
            sums = ragged_sums(losses, lengths)
        else:
            sums = namespace(losses).stack([run.sum() for run in losses.split(lengths.tolist())])
        batch.refuse("prediction", sums != sums, f"holds NaN or a negative number, {_NOT_A_LOSS}", None, "")
        return {"loss": Sum(sums), "targets": Sum(lengths)}


def _surprise(probabilities: Array) -> Array:
    return -log(probabilities.clip(_EPSILON, 1 - _EPSILON))


def _summed(losses: Array, counted: Array | None) -> dict[str, Statistic]:
    if counted is None:
        targets = np.full(len(losses), math.prod(losses.shape[1:]))
    else:
        losses, targets = (
            namespace(losses).where(counted, losses, 0.0),
            counted.reshape(len(counted), -1).sum(1),
        )
    return {"loss": Sum(row_sums(losses)), "targets": Sum(targets)}
