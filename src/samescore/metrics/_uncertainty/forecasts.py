"""Class scores as probabilities, after a temperature."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from samescore._arrays import Array, cast, namespace
from samescore._engine.batch import Batch
from samescore._errors import InputError
from samescore.metrics._classification.labels import Reading
from samescore.metrics._rowwise import (
    ScoreType,
    exp,
    log,
    log_normaliser,
    refuse_improbable,
    refuse_unnormalised,
)


class Forecast(NamedTuple):
    #: (N, ..., C). A binary score has become two columns, of which the second is the positive class.
    scores: Array
    #: Class numbers, (N, ...).
    target: Array
    #: Where the target is not ignored, (N, ...).
    counted: Array
    binary: bool


@dataclass(frozen=True)
class Scale:
    """What the scores are, and the temperature that their logits are divided by."""

    scores: ScoreType
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf:
            raise InputError(f"temperature is {self.temperature}, but it must be above 0.")

    def forecast(self, batch: Batch, reading: Reading) -> Forecast:
        batch.numbers("prediction")
        if reading.multilabel:
            (scores, (target, counted)), per_class = reading.label_set_targets(batch), False
        else:
            scores, per_class = reading.prediction(batch)
            if per_class:
                target, counted = reading.targets(batch, scores.shape[-1])
            else:
                target, counted = reading.binary_targets(batch)
                target = target == reading.positive_number
        self.check(batch, scores, counted, per_class=per_class)
        xp = namespace(scores)
        if not per_class:
            scores = cast(scores, "float64")
            scores = xp.stack(
                [xp.zeros_like(scores) if self.scores == "logits" else (1 - scores).clip(0), scores], -1
            )
        if counted is None:
            counted = xp.ones_like(target, dtype=bool)
        else:
            scores = xp.where(counted[..., None], scores, 0.5)  # What is ignored may hold anything.
        return Forecast(scores, cast(target, "int64"), counted, not per_class)

    def check(
        self, batch: Batch, scores: Array, counted: Array | None = None, per_class: bool = True
    ) -> None:
        """Refuse what cannot be probabilities. Logits are checked when they are normalised."""
        if self.scores == "probabilities":
            refuse_improbable(batch, scores, counted)
            if per_class:
                refuse_unnormalised(batch, scores, counted)

    def logits(self, scores: Array) -> Array:
        logits = scores if self.scores == "logits" else log(cast(scores, "float64"))
        return logits if self.temperature == 1 else cast(logits, "float64") / self.temperature

    def probabilities(self, batch: Batch, scores: Array) -> Array:
        return cast(scores, "float64") if self._is_final else exp(self.log_probabilities(batch, scores))

    def log_probabilities(self, batch: Batch, scores: Array) -> Array:
        logits = self.logits(scores)
        if self._is_final:
            return logits
        top, rest = log_normaliser(batch, logits, None)
        return logits - top[..., None] - rest[..., None]

    def largest(self, batch: Batch, scores: Array) -> Array:
        """The probability of the best class, without working out those of the others."""
        if self._is_final:
            return cast(namespace(scores).amax(scores, -1), "float64")
        return exp(-log_normaliser(batch, self.logits(scores), None)[1])

    @property
    def _is_final(self) -> bool:
        return self.scores == "probabilities" and self.temperature == 1


def one_hot(labels: Array, count: int) -> Array:
    """Bools with a last axis more."""
    return labels[..., None] == namespace(labels).arange(count, device=labels.device)
