"""The points of the ROC curve and of the precision-recall curve."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from samescore._engine.metric import Score
from samescore.metrics._classification.ranking import Auroc, AveragePrecision, _Curve


class _Counts(NamedTuple):
    """Each distinct score, falling, and the positives and negatives that score at least as much."""

    thresholds: np.ndarray
    hits: np.ndarray
    alarms: np.ndarray

    def corners(self, *changes: np.ndarray) -> "_Counts":
        """The two ends, and the points between them at which one of `changes` is not zero."""
        kept = np.ones(len(self.thresholds), bool)
        kept[1:-1] = np.logical_or.reduce(changes)
        return _Counts(*(each[kept] for each in self))


@dataclass(frozen=True, kw_only=True)
class _WithPoints(_Curve):
    @abstractmethod
    def _points(self, counts: _Counts) -> dict[str, np.ndarray]: ...

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        rows, area = totals["ranked"], super()._scores(totals)[self.name]
        scores, target, weights = (
            rows._unordered("score"),
            rows._unordered("target"),
            rows._unordered_weights(),
        )

        def curve(column: np.ndarray, flags: np.ndarray) -> dict[str, Any]:
            points = self._points(_counts(column, flags, weights))
            return {name: values.tolist() for name, values in points.items()}

        if scores.ndim == 1:
            return {self.name: replace(area, details=curve(scores, target))}
        curves = [curve(column, self._flags(target, label)) for label, column in enumerate(scores.T)]
        return {self.name: replace(area, details={**(area.details or {}), "curves": curves})}


@dataclass(frozen=True, kw_only=True)
class RocCurve(_WithPoints, Auroc):
    """The ROC curve. The score is its area, and `details` has `fpr`, `tpr` and the falling `thresholds`.

    Inputs are as for `Auroc`. A score at or above a threshold counts as positive, and the first threshold is
    infinite. Points amid even steps in a straight line are dropped, as in scikit-learn. With more than two classes,
    `details` has one of `curves` for each.

    >>> RocCurve()([0.1, 0.4, 0.3, 0.8], [0, 0, 1, 1]).details["roc_curve"]["tpr"]
    [0.0, 0.5, 0.5, 1.0, 1.0]
    """

    name = "roc_curve"
    _aliases = ("roc",)

    def _points(self, counts: _Counts) -> dict[str, np.ndarray]:
        thresholds, hits, alarms = counts.corners(np.diff(counts.hits, 2), np.diff(counts.alarms, 2))
        hits, alarms = np.append(0, hits), np.append(0, alarms)
        return {
            "fpr": alarms / alarms[-1],
            "tpr": hits / hits[-1],
            "thresholds": np.append(np.inf, thresholds),
        }


@dataclass(frozen=True, kw_only=True)
class PrecisionRecallCurve(_WithPoints, AveragePrecision):
    """The precision-recall curve. The score is its average precision, and `details` has the points.

    Those are `precision`, `recall` and the falling `thresholds`, of one length. They start at an infinite threshold,
    with precision 1 and recall 0. Of a stretch with one recall, only the ends are kept. All else is as for `RocCurve`.

    >>> PrecisionRecallCurve()([0.1, 0.4, 0.8], [0, 0, 1]).details["precision_recall_curve"]["recall"]
    [0.0, 1.0, 1.0]
    """

    name = "precision_recall_curve"
    _aliases = ("pr_curve",)

    def _points(self, counts: _Counts) -> dict[str, np.ndarray]:
        gains = np.diff(counts.hits)
        thresholds, hits, alarms = counts.corners(gains[:-1], gains[1:])
        found = np.append(0, hits)
        return {
            "precision": np.append(1, hits / (hits + alarms)),
            "recall": found / found[-1],
            "thresholds": np.append(np.inf, thresholds),
        }


def _counts(scores: np.ndarray, flags: np.ndarray, weights: np.ndarray | None) -> _Counts:
    """`flags` are 1 (positive), 0 (negative) or -1 (ignored)."""
    counted = flags >= 0 if weights is None else (flags >= 0) & (weights > 0)
    scores, positive = scores[counted] + 0.0, flags[counted] == 1  # Adding zero turns -0.0 into 0.0.
    if weights is None:  # Sorting two runs and merging them is faster than finding the order at once.
        runs = np.sort(scores[positive]), np.sort(scores[~positive])
        scores = np.concatenate(runs)
        order = np.argsort(scores, kind="stable")[::-1]
        positive, shares = order < len(runs[0]), np.ones(len(scores))
    else:  # Floats must be added in one order, whichever came first.
        order = np.lexsort([weights[counted], -scores])
        positive, shares = positive[order], weights[counted][order]
    scores, gained = scores[order], shares * positive
    last = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)[: len(scores)])
    return _Counts(scores[last], np.cumsum(gained)[last], np.cumsum(shares - gained)[last])
