"""Scores of the whole confusion matrix: MCC, Cohen's kappa, and the matrix itself."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from samescore._engine.metric import Measurement, Score, undefined
from samescore._errors import InputError
from samescore._results.resampling import Resampled, Resampler
from samescore._stats.exact import rounded, rounded_correlation
from samescore._stats.statistics import Statistic
from samescore.metrics._classification.counts import ClassCounts, Pairs
from samescore.metrics._classification.labels import Classifier

_DENSE_CLASSES = 2048


class _Sums(NamedTuple):
    """Sums over the classes, in numbers that do not round: of hits, predictions, targets, and their products."""

    hits: Any
    predicted: Any
    support: Any
    crossed: Any
    predicted_squares: Any
    support_squares: Any

    @property
    def spreads(self) -> tuple[Any, Any]:
        return self.predicted**2 - self.predicted_squares, self.support**2 - self.support_squares


@dataclass(frozen=True, kw_only=True)
class _SingleLabel(Classifier, Resampled):
    higher_is_better = True

    #: A binary score at or above this predicts the positive class.
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multilabel:
            raise InputError(
                f"{self.name} is not defined for multilabel=True. Use f1, or score each label apart."
            )

    @abstractmethod
    def _of(self, sums: _Sums) -> float: ...

    def _sums(self, totals: Mapping[str, Any]) -> _Sums:
        _, *margins = ClassCounts(self._reading(self.threshold)).margins(totals)
        return _Sums(*_summed(*(np.array(_exact(counts), object) for counts in margins)))

    def _resampler(self, statistics: Mapping[str, Statistic]) -> Resampler | None:
        recount = ClassCounts(self._reading(self.threshold)).recounter(statistics)
        return lambda times: [
            self._of(_Sums(*row)) for row in np.column_stack(_summed(*recount(times)[1:])).tolist()
        ]


@dataclass(frozen=True, kw_only=True)
class Mcc(_SingleLabel):
    """The Matthews correlation between predicted and true classes, from -1 to 1, for any number of classes.

    For two classes it is (TP TN - FP FN) / sqrt((TP + FP)(TP + FN)(TN + FP)(TN + FN)). Inputs and ties are as for
    `Accuracy`. It is undefined if either side is constant.

    >>> Mcc()([1, 1, 0, 0], [1, 0, 0, 0])["mcc"]  # 1 / sqrt(3)
    0.5773502691896257
    """

    name = "mcc"
    _aliases = ("matthews_corrcoef",)

    def _measurements(self) -> list[Measurement]:
        return [ClassCounts(self._reading(self.threshold))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        sums = self._sums(totals)
        if not all(spreads := sums.spreads):
            return {"mcc": undefined(f"all {'targets' if spreads[0] else 'predictions'} are of one class")}
        return {"mcc": self._of(sums)}

    def _of(self, sums: _Sums) -> float:
        return rounded_correlation(sums.hits * sums.support - sums.crossed, *sums.spreads)


@dataclass(frozen=True, kw_only=True)
class Kappa(_SingleLabel):
    """Cohen's kappa: 1 - observed disagreement / the disagreement expected by chance.

    Inputs are as for `Accuracy`. `weights` makes a disagreement cost the distance between the two classes, or its
    square, counted in places among `classes`, or else among the sorted classes that occur.

    >>> Kappa()([1, 1, 0, 0], [1, 0, 0, 0])["kappa"]
    0.5
    """

    name = "kappa"
    _aliases = ("cohen_kappa",)

    weights: Literal["linear", "quadratic"] | None = None

    def _measurements(self) -> list[Measurement]:
        return [(ClassCounts if self.weights is None else Pairs)(self._reading(self.threshold))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        value = self._of(self._sums(totals)) if self.weights is None else _kappa(*self._by_distance(totals))
        return {
            "kappa": undefined("predictions and targets are all of one class") if math.isnan(value) else value
        }

    def _resampler(self, statistics: Mapping[str, Statistic]) -> Resampler | None:
        return super()._resampler(statistics) if self.weights is None else None

    def _of(self, sums: _Sums) -> float:
        return _kappa(
            (sums.support - sums.hits) * sums.predicted, sums.support * sums.predicted - sums.crossed
        )

    def _by_distance(self, totals: Mapping[str, Any]) -> tuple[Any, Any]:
        classes, rows, columns, cells = Pairs(self._reading(self.threshold)).cells(totals)
        counts = _exact(cells)
        support, predicted = [0] * len(classes), [0] * len(classes)
        for row, column, count in zip(rows.tolist(), columns.tolist(), counts, strict=True):
            support[row] += count
            predicted[column] += count
        total, distances = sum(counts), np.abs(rows - columns)
        if self.weights == "linear":
            # Each gap between neighbours is crossed by the pairs that have one class on either side of it.
            sides = zip(accumulate(support), accumulate(predicted), strict=True)
            return total * _dot(distances.tolist(), counts), sum(
                a * (total - b) + b * (total - a) for a, b in sides
            )
        places = list(range(len(classes)))
        squares = [place * place for place in places]
        expected = total * (_dot(squares, support) + _dot(squares, predicted))
        expected -= 2 * _dot(places, support) * _dot(places, predicted)
        return total * _dot((distances**2).tolist(), counts), expected


@dataclass(frozen=True, kw_only=True)
class Confusion(Classifier):
    """The confusion matrix, with a row for each target class and a column for each predicted one.

    Inputs are as for `Accuracy`. The classes, in `details`, are those of `classes`, or else those that occur.
    Beyond 2,048 of them only the filled cells are given, in `details`. With `multilabel` the shape is (L, 2, 2).

    >>> Confusion()([1, 1, 0], [1, 0, 0])["confusion"].tolist()
    [[1, 1], [0, 1]]
    """

    name = "confusion"
    _aliases = ("confusion_matrix",)

    #: A binary score at or above this predicts the positive class.
    threshold: float | None = None

    def _measurements(self) -> list[Measurement]:
        return [Pairs(self._reading(self.threshold))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        reading = self._reading(self.threshold)
        if self.multilabel:
            matrices = totals["cells"].sum.reshape(-1, 2, 2)
            return {"confusion": Score(matrices, {"classes": reading.names(np.arange(len(matrices)))})}
        classes, rows, columns, counts = Pairs(reading).cells(totals)
        details = {
            "classes": classes,
            "rows": rows.tolist(),
            "columns": columns.tolist(),
            "counts": counts.tolist(),
        }
        if len(classes) > _DENSE_CLASSES:
            note = f"{len(classes):,} classes are too many for a matrix. Its filled cells are in the details."
            return {"confusion": Score(np.nan, details, [note])}
        matrix = np.zeros((len(classes), len(classes)), counts.dtype)
        matrix[rows, columns] = counts
        return {"confusion": Score(matrix, details)}


def _kappa(observed: Any, expected: Any) -> float:
    return rounded(Fraction(expected - observed, expected)) if expected else math.nan


def _summed(hits: np.ndarray, predicted: np.ndarray, support: np.ndarray) -> list[Any]:
    """The fields of `_Sums`, for margins whose last axis is the class."""
    terms = hits, predicted, support, predicted * support, predicted * predicted, support * support
    return [term.sum(-1) for term in terms]


def _exact(counts: np.ndarray) -> list[Any]:
    return [Fraction(count) for count in counts.tolist()] if counts.dtype.kind == "f" else counts.tolist()


def _dot(first: list[Any], second: list[Any]) -> Any:
    return sum(a * b for a, b in zip(first, second, strict=True))
