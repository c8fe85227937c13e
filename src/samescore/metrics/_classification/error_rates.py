"""Balanced accuracy and the Hamming loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._engine.metric import Measurement, Score, undefined
from samescore._errors import InputError
from samescore._results.resampling import Resampled, Resampler
from samescore._stats.statistics import Statistic
from samescore.metrics._classification.accuracy import Hits
from samescore.metrics._classification.counts import ClassCounts, Pairs
from samescore.metrics._classification.labels import Classifier

_NOTHING = "every target is ignored or has zero weight"


@dataclass(frozen=True, kw_only=True)
class BalancedAccuracy(Classifier, Resampled):
    """The mean recall of the classes that occur among the targets. Inputs are as for `Accuracy`.

    Unlike in macro `Recall`, a class that is only predicted does not count as 0.

    >>> BalancedAccuracy()([0, 0, 2, 1], [0, 0, 1, 1])["balanced_accuracy"]  # (1 + 1/2) / 2
    0.75
    """

    name = "balanced_accuracy"
    higher_is_better = True

    #: A binary score at or above this predicts the positive class.
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multilabel:
            raise InputError(f"{self.name} is not defined for multilabel=True. Use recall and specificity.")

    def _measurements(self) -> list[ClassCounts]:
        return [ClassCounts(self._reading(self.threshold))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        margins = self._measurements()[0].margins(totals)
        value = _mean_recall(margins.hits, margins.support)
        return {self.name: undefined(_NOTHING) if math.isnan(value) else value}

    def _resampler(self, statistics: Mapping[str, Statistic]) -> Resampler:
        recount = self._measurements()[0].recounter(statistics)

        def resample(times: np.ndarray) -> list[float]:
            margins = recount(times)
            return list(map(_mean_recall, margins.hits, margins.support))

        return resample


@dataclass(frozen=True, kw_only=True)
class HammingLoss(Classifier):
    """The share of labels that are wrong. Inputs are as for `Accuracy`.

    With `multilabel`, each of a sample's L labels counts apart. With one label for each sample, it is 1 - accuracy.

    >>> HammingLoss(multilabel=True)([[1, 0], [1, 1]], [[1, 0], [0, 1]])["hamming_loss"]
    0.25
    """

    name = "hamming_loss"
    _aliases = ("hamming", "hamming_distance")
    higher_is_better = False

    #: A binary score at or above this predicts the positive class.
    threshold: float | None = None

    def _measurements(self) -> list[Measurement]:
        return [(Pairs if self.multilabel else Hits)(self._reading(self.threshold))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        if self.multilabel:
            cells = totals["cells"].sum
            wrong, total = sum(cells[:, 1:3].ravel().tolist()), sum(cells.ravel().tolist())
        else:
            right, total = totals["hits"].sum.tolist()
            wrong = total - right
        if not total:
            return {self.name: undefined(_NOTHING)}
        return {self.name: Score(wrong / total, {"wrong": wrong, "total": total})}


def _mean_recall(hits: np.ndarray, support: np.ndarray) -> float:
    recalls = hits[support > 0] / support[support > 0]
    return math.fsum(recalls) / len(recalls) if len(recalls) else math.nan
