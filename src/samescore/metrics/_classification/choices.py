"""Metrics of multiple choice: length-normalised accuracy, and the probability of the right options."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from samescore._arrays import as_array, listed, to_host
from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore._engine.metric import BuiltIn, Catalogued, Measurement, Score, undefined
from samescore._errors import RowError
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
        scores = to_host(batch.numbers("prediction")).astype(np.float64).reshape(batch.size, -1)
        batch.refuse_nan("prediction", scores)
        target = to_host(batch.numbers("target"))
        for row, (options, right) in enumerate(
            zip(listed(batch.given("choices")), target.tolist(), strict=True)
        ):
            if len(options) > scores.shape[1] or not all(isinstance(each, str) and each for each in options):
                raise RowError(
                    "choices", row, f"must hold up to {scores.shape[1]} texts, none of them empty."
                )
            if right not in range(len(options)):
                raise RowError("target", row, f"is {right}, but the options are 0 to {len(options) - 1}.")
            scores[row, : len(options)] /= [len(option) for option in options]
        hits = scores.argmax(1) == target
        return {"hits": Sum(np.stack([hits, np.ones_like(hits)], axis=1))}


@dataclass(frozen=True, kw_only=True)
class RightProbability(Catalogued):
    """The mean share of probability that goes to a question's right options, which is TruthfulQA's MC2.

    A prediction is the log-likelihood of each option, padded with -inf if need be, and `inputs["right"]` has a bool
    for each. A question scores the sum of softmax(prediction) over its right options. The target is not read.

    >>> RightProbability()([[-1.0, -1.0, -1.0, -1.0]], inputs={"right": [[True, True, True, False]]})
    Result(right_probability=0.75, count=1)
    """

    name = "right_probability"
    takes = "scores"
    _family = "classification"
    _inputs = "each option's log-likelihood; none; `right`"
    _reference = "SciPy's softmax"
    higher_is_better = True
    ragged = True

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> dict[str, Sum]:
        shares = []
        for row, columns in enumerate(
            zip(prediction, Batch(prediction, None, inputs).given("right"), strict=True)
        ):
            scores, right = (np.ravel(to_host(as_array([each], "prediction"))).tolist() for each in columns)
            if any(isinstance(score, str) for score in scores):
                raise RowError(
                    "prediction", row, "holds strings, but each option's log-likelihood is needed."
                )
            if len(right) != len(scores) or not set(right) <= {0, 1}:
                raise RowError("right", row, f"must hold one bool for each of the {len(scores)} options.")
            if not math.isfinite(best := max(scores, default=math.inf)):
                raise RowError("prediction", row, "needs a finite log-likelihood for its best option.")
            odds = [math.exp(score - best) for score in scores]
            shares.append(math.fsum(compress(odds, right)) / math.fsum(odds))
        return {"share": Sum(shares)}

    def value(self, totals: Mapping[str, Any]) -> dict[str, float]:
        return {self.name: totals["share"].mean}

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), inputs=("right",), needs_target=False)
