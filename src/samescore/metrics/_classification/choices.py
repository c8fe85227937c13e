"""Length-normalised accuracy, for multiple choice."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samescore._arrays import listed, to_host
from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._stats.statistics import Statistic, Sum


@dataclass(frozen=True, kw_only=True)
class AccuracyNorm(BuiltIn):
    """The share of questions whose right option has the highest log-likelihood per character.

    The prediction is (N, C), with -inf after a question's last option, and `inputs["choices"]` has the options'
    texts. A tie goes to the earlier option.

    >>> AccuracyNorm()([[-2.0, -3.0]], [1], inputs={"choices": [["no", "surely"]]})  # -1 against -0.5
    Result(accuracy_norm=1, count=1)
    """

    name = "accuracy_norm"
    takes = "scores"
    _family = "classification"
    _inputs = "each option's log-likelihood; the right option; `choices`"
    _reference = "NumPy"
    higher_is_better = True

    def _measurements(self) -> list[Measurement]:
        return [HitsPerCharacter()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        correct, total = totals["hits"].sum.tolist()
        if not total:
            return {self.name: undefined("all weights are zero")}
        return {self.name: Score(correct / total, {"correct": correct, "total": total})}

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), inputs=("choices",), right_or_wrong=True)


@dataclass(frozen=True)
class HitsPerCharacter(Measurement):
    host_only = True

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        scores = to_host(batch.numbers("prediction")).astype(np.float64)
        batch.refuse_nan("prediction", scores)
        for row, options in zip(scores, listed(batch.given("choices")), strict=True):
            row[: len(options)] /= [len(option) for option in options]
        hits = scores.argmax(1) == to_host(batch.numbers("target"))
        return {"hits": Sum(np.stack([hits, np.ones_like(hits)], axis=1))}
