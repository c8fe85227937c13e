"""Precision, recall, F1, F-beta and specificity."""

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
from samescore.metrics._classification.counts import (
    ClassCounts,
    LabelMeasurement,
    Margins,
    Pairs,
    SampleRatios,
)
from samescore.metrics._classification.labels import Classifier
from samescore.metrics._classification.tokens import per_token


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
    #: Whether a macro average is 0, as in scikit-learn, when classes occur but none has a denominator.
    _zero_without_any: ClassVar[bool] = True

    average: Literal["macro", "binary", "micro", "weighted", "samples"] = "macro"
    #: A binary score at or above this predicts the positive class.
    threshold: float | None = None
    #: Whether `details` lists all `classes`, or all labels of a multilabel task, in their order. One that does not
    #: occur has NaN there. No score changes.
    all_classes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.average == ("binary" if self.multilabel else "samples"):
            raise InputError(
                f"{self.name}: average={self.average} does not go with multilabel={self.multilabel}."
            )
        if self.average == "binary" and self.classes is not None:
            _ = self._reading(binary=True).positive_number
        if self.all_classes and self.classes is None and not self.multilabel:
            raise InputError(f"{self.name}: all_classes=True needs classes=, such as classes=[0, 1, 2].")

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
        width = totals["margins"].sum.shape[1] if self.multilabel else len(self.classes or ())
        return self._averaged(margins, *self._ratio(margins), width)

    def _averaged(
        self, margins: Margins, above: np.ndarray, below: np.ndarray, width: int
    ) -> dict[str, Score | float]:
        """`width` is the number of declared classes."""
        ratios = above / np.where(below > 0, below, 1)
        classes = self._reading().names(np.arange(width)) if self.all_classes else margins.classes
        values = dict(zip(margins.classes, ratios.tolist(), strict=True))
        support = dict(zip(margins.classes, margins.support.tolist(), strict=True))
        details = {
            "classes": classes,
            "per_class": [values.get(name, math.nan) for name in classes],
            "support": [support.get(name, 0) for name in classes],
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
            occurs = margins.support.any() or margins.predicted.any()
            above, below = ratios, np.full(len(ratios), below.any() or (occurs and self._zero_without_any))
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
            above, below = ratios, occurs & (below.any(1, keepdims=True) | self._zero_without_any)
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
    _aliases = ("sensitivity",)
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
    _aliases = ("f1_score", "dice")
    _nothing = "there is neither a target nor a prediction"

    def _ratio(self, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
        return 2 * margins.hits, margins.predicted + margins.support


@dataclass(frozen=True, kw_only=True)
class Fbeta(_Ratio):
    """F1 in which recall counts `beta` times as much as precision: (1 + b^2) TP / ((1 + b^2) TP + b^2 FN + FP).

    Inputs are as for `Accuracy`, and `average` is as in scikit-learn. `details` has each class's value.

    >>> Fbeta(beta=2, average="binary")([1, 1, 1, 1, 1, 1], [1, 0, 0, 0, 0, 0])["fbeta"]
    0.5
    """

    name = "fbeta"
    _aliases = ("fbeta_score", "f2")
    _nothing = "there is neither a target nor a prediction"

    beta: float
    average: Literal["macro", "binary", "micro", "weighted"] = "macro"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1e-100 <= self.beta <= 1e100:
            raise InputError(f"fbeta: beta is {self.beta!r}, but it must be from 1e-100 to 1e100, such as 2.")

    def _ratio(self, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
        return (1 + self.beta**2) * margins.hits, margins.predicted + self.beta**2 * margins.support


@dataclass(frozen=True, kw_only=True)
class Specificity(_Ratio):
    """Of the samples that do not belong to a class, the share not predicted as it: TN / (TN + FP).

    Inputs are as for `Accuracy`, and `average` is as for `Recall`. With `multilabel`, every label counts, even one
    that occurs nowhere. `details` has each class's value.

    >>> Specificity(average="binary")([1, 1, 0, 0, 0], [1, 0, 0, 0, 0])["specificity"]
    0.75
    """

    name = "specificity"
    _aliases = ("true_negative_rate",)
    _nothing = "there is no negative target"
    _zero_without_any = False

    average: Literal["macro", "binary", "micro", "weighted"] = "macro"

    def _measurements(self) -> list[Measurement]:
        return [Pairs(self._reading(self.threshold))] if self.multilabel else super()._measurements()

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        if not self.multilabel:
            return super()._scores(totals)
        rejections, alarms, misses, hits = totals["cells"].sum.T
        margins = Margins(self._reading().names(np.arange(len(hits))), hits, hits + alarms, hits + misses)
        return self._averaged(margins, rejections, rejections + alarms, len(hits))

    def _counted(self, margins: Margins) -> Margins:
        """A binary score needs no positive: where only the other class occurs, every sample is a true negative."""
        margins = super()._counted(margins)
        if self.average != "binary" or len(margins.classes) != 1 or self.positive in margins.classes:
            return margins
        counts = (np.insert(each, 1, 0, axis=-1) for each in margins[1:])
        return Margins([*margins.classes, self.positive], *counts)

    def _ratio(self, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
        negatives = margins.support.sum(-1, keepdims=True) - margins.support
        if self.average != "binary":  # A resample may lack a class, which is then in no average.
            negatives = negatives * (margins.predicted + margins.support > 0)
        return (negatives - (margins.predicted - margins.hits)).clip(0), negatives


@dataclass(frozen=True)
class TwoClasses(LabelMeasurement):
    """A check without statistics: it refuses labels that `average="binary"` cannot score, at the first batch."""

    def without_tokens(self) -> dict[str, Statistic]:
        return {}

    @per_token
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        scores, per_class = self.reading.prediction(batch)
        if per_class and scores.shape[-1] != 2:
            raise InputError(
                f"average=binary is for two classes, but the scores have {scores.shape[-1]}. Use macro."
            )
        self.reading.refuse_other_type(batch.array("target"))
        return {}
