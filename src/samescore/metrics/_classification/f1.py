"""Precision, recall and F1."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, ClassVar, Literal

import numpy as np

from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement, Score, undefined
from samescore._errors import InputError
from samescore._results.resampling import Resampled, Resampler
from samescore._stats.statistics import Statistic
from samescore.metrics._classification.counts import ClassCounts, LabelMeasurement, Margins, SampleRatios
from samescore.metrics._classification.labels import Classifier


@dataclass(frozen=True, kw_only=True)
class _Ratio(Classifier, Resampled):
    """A ratio for each class, and its average.

    `binary` reports the `positive` class of two, `macro` is the plain mean over the classes that occur,
    `weighted` weighs them by their targets, `micro` pools the counts, and `samples` (multilabel) is the mean of
    each sample's own ratio. Inside a mean, a ratio without a denominator counts as 0. A class that is
    `ignore_index` is in no average.
    """

    higher_is_better = True
    _nothing: ClassVar[str]

    average: Literal["macro", "binary", "micro", "weighted", "samples"] = "macro"
    #: A binary score at or above this predicts the positive class.
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.average == ("binary" if self.multilabel else "samples"):
            raise InputError(
                f"{self.name}: average={self.average} does not go with multilabel={self.multilabel}."
            )
        if self.average == "binary" and self.classes is not None:
            _ = self._reading(binary=True).positive_number

    @abstractmethod
    def _ratio(self, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
        """The numerator and the denominator of each class."""

    def _measurements(self) -> list[Measurement]:
        reading = self._reading(self.threshold)
        if self.average == "samples":
            return [SampleRatios(reading)]
        checked = self.average == "binary" and self.threshold is None and self.classes is None
        return [ClassCounts(reading), *([TwoClasses(self._reading(binary=True))] if checked else [])]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        if self.average == "samples":
            return {self.name: totals[self.name].mean}
        margins = self._counted(ClassCounts(self._reading(self.threshold)).margins(totals))
        above, below = self._ratio(margins)
        ratios = above / np.where(below > 0, below, 1)
        details = {
            "classes": margins.classes,
            "per_class": ratios.tolist(),
            "support": margins.support.tolist(),
        }
        nothing = self._nothing
        if self.average == "binary":
            if len(margins.classes) > 2:
                reason = f"average=binary is for two classes, but {len(margins.classes):,} occur"
                return {self.name: undefined(reason, details)}
            positive = [name == self.positive for name in margins.classes]
            above, below, nothing = (
                above[positive],
                below[positive],
                f"{nothing} for positive={self.positive!r}",
            )
        elif self.average == "macro":
            above, below = ratios, np.full(len(ratios), margins.support.any() or margins.predicted.any())
        elif self.average == "weighted":
            above, below, nothing = ratios * margins.support, margins.support, "there is no target"
        if not below.any():
            return {self.name: undefined(nothing, details)}
        return {self.name: Score(math.fsum(above) / math.fsum(below), details)}

    def _counted(self, margins: Margins) -> Margins:
        """Without the class that is `ignore_index`. Predicting it is still a miss for the target's class."""
        if self.ignore_index is None or self.multilabel:
            return margins
        reading = self._reading(self.threshold)
        kept = [name != reading._ignored(as_text=isinstance(name, str)) for name in margins.classes]
        counts = (each[..., np.array(kept, bool)] for each in margins[1:])
        return Margins(list(compress(margins.classes, kept)), *counts)

    def _resampler(self, statistics: Mapping[str, Statistic]) -> Resampler | None:
        if self.multilabel:
            return None
        recount = ClassCounts(self._reading(self.threshold)).recounter(statistics)
        return lambda times: self._of_resamples(self._counted(recount(times)))

    def _of_resamples(self, margins: Margins) -> np.ndarray:
        above, below = self._ratio(margins)
        ratios = above / np.where(below > 0, below, 1)
        occurs = margins.predicted + margins.support > 0
        if self.average == "binary":
            positive = np.array([name == self.positive for name in margins.classes], bool)
            below = below * positive * (occurs.sum(1, keepdims=True) <= 2)
            above = above * positive
        elif self.average == "macro":
            above, below = ratios, occurs
        elif self.average == "weighted":
            above, below = ratios * margins.support, margins.support
        sums = [*map(math.fsum, above.tolist())]
        return np.asarray(sums / np.where(below.any(1), below.sum(1), math.nan))


@dataclass(frozen=True, kw_only=True)
class Precision(_Ratio):
    """Of the samples predicted as a class, the share that belong to it: TP / (TP + FP).

    Inputs are as for `Accuracy`, and `average` is as in scikit-learn. `details` has each class's value.

    >>> Precision(average="binary")([1, 1, 0, 1], [1, 0, 0, 0])["precision"]
    0.3333333333333333
    """

    name = "precision"
    _nothing = "there is no prediction"

    def _ratio(self, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
        return margins.hits, margins.predicted


@dataclass(frozen=True, kw_only=True)
class Recall(_Ratio):
    """Of the samples that belong to a class, the share predicted as it: TP / (TP + FN).

    Inputs are as for `Accuracy`, and `average` is as in scikit-learn. `details` has each class's value.

    >>> Recall()([0, 1, 1, 3], [0, 0, 1, 3]).details["recall"]["per_class"]
    [0.5, 1.0, 1.0]
    """

    name = "recall"
    _nothing = "there is no target"

    def _ratio(self, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
        return margins.hits, margins.support


@dataclass(frozen=True, kw_only=True)
class F1(_Ratio):
    """The harmonic mean of precision and recall: 2 TP / (2 TP + FP + FN).

    Inputs are as for `Accuracy`, and `average` is as in scikit-learn. `details` has each class's value.

    >>> F1(average="binary", positive="spam")(["spam", "ham", "spam"], ["spam", "ham", "ham"])["f1"]
    0.6666666666666666
    """

    name = "f1"
    _nothing = "there is neither a target nor a prediction"

    def _ratio(self, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
        return 2 * margins.hits, margins.predicted + margins.support


@dataclass(frozen=True)
class TwoClasses(LabelMeasurement):
    """A check without statistics: it refuses labels that `average="binary"` cannot score, at the first batch."""

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        scores, per_class = self.reading.prediction(batch)
        if per_class and scores.shape[-1] != 2:
            raise InputError(
                f"average=binary is for two classes, but the scores have {scores.shape[-1]}. Use macro."
            )
        self.reading.refuse_other_type(batch.array("target"))
        return {}
