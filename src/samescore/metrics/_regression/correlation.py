"""R2 and the correlations. Each is a ratio of exact sums, rounded once."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from samescore._arrays import kernel
from samescore._engine.batch import Batch
from samescore._engine.batch_buffer import Screen, Screened
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore._results.resampling import Groups, Resampled, Resampler, rows_of
from samescore._stats.exact import rounded, rounded_correlation
from samescore._stats.statistics import Moments, Rows, Statistic
from samescore._stats.threads import each
from samescore._stats.totals import MomentsTotal, Scatter
from samescore.metrics._regression.errors import are_finite_vectors, finite_pair, over_outputs

_CONSTANT = "the prediction or the target is constant"
_RANKING_COST = 32


@dataclass(frozen=True, kw_only=True)
class _FromMoments(BuiltIn):
    takes = "numbers"
    _family = "regression"
    _inputs = "numbers; numbers"
    higher_is_better = True
    _undefined_if: ClassVar[str]

    @abstractmethod
    def _of(self, scatter: Scatter) -> float: ...

    def _measurements(self) -> list[Measurement]:
        return [PairMoments()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        score = over_outputs([self._of(scatter) for scatter in totals["moments"].scatters()])
        return {self.name: undefined(self._undefined_if, score.details) if math.isnan(score.value) else score}


@dataclass(frozen=True, kw_only=True)
class R2(_FromMoments):
    """The coefficient of determination: 1 - the squared error / the target's squared deviation from its mean.

    Shapes are (N,), or (N, K) for the mean over K outputs. A large offset costs no precision.

    >>> R2()(1e8 + np.array([2, 1, 5, 6]), 1e8 + np.array([1, 2, 4, 7]))["r2"]  # 17 / 21
    0.8095238095238095
    """

    name = "r2"
    _aliases = ("r2_score",)
    _reference = "scikit-learn"
    _undefined_if = "the target is constant"

    def _of(self, scatter: Scatter) -> float:
        return rounded(1 - Fraction(scatter.residual) / Fraction(scatter.yy)) if scatter.yy else math.nan


@dataclass(frozen=True, kw_only=True)
class Pearson(_FromMoments):
    """The linear correlation of prediction and target: their covariance over the product of their standard deviations.

    Shapes are (N,), or (N, K) for the mean over K outputs. A large offset costs no precision.

    >>> Pearson()([1.0, 3.0, 2.0], [1.0, 2.0, 3.0])["pearson"]
    0.5
    """

    name = "pearson"
    _aliases = ("pearson_corrcoef",)
    _reference = "SciPy"
    _undefined_if = _CONSTANT

    def _of(self, scatter: Scatter) -> float:
        return rounded_correlation(scatter.xy, scatter.xx, scatter.yy)


@dataclass(frozen=True, kw_only=True)
class _FromRanks(BuiltIn):
    takes = "numbers"
    _family = "regression"
    _inputs = "numbers; numbers"
    _reference = "SciPy"
    higher_is_better = True
    accepts_weights = False

    @abstractmethod
    def _of(self, prediction: np.ndarray, target: np.ndarray) -> float: ...

    def _measurements(self) -> list[Measurement]:
        return [PairRows()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        sides = [totals["pairs"]._unordered(side) for side in ("prediction", "target")]
        value = self._of(*each(doubled_ranks, sides, _RANKING_COST * len(sides[0])))
        return {self.name: undefined(_CONSTANT) if math.isnan(value) else value}


@dataclass(frozen=True, kw_only=True)
class Spearman(_FromRanks, Resampled):
    """The correlation of the ranks of prediction (N,) and target (N,). Ties share their mean rank.

    It keeps every pair, and takes no weights.

    >>> Spearman()([1.0, 900.0, 20.0], [1.0, 2.0, 3.0])["spearman"]
    0.5
    """

    name = "spearman"
    _aliases = ("spearman_corrcoef",)

    def _of(self, prediction: np.ndarray, target: np.ndarray) -> float:
        moments = MomentsTotal()
        moments._add(Moments(prediction[:, None], target[:, None]), None)
        (scatter,) = moments.scatters()
        return rounded_correlation(scatter.xy, scatter.xx, scatter.yy)

    def _resampler(self, statistics: Mapping[str, Statistic]) -> Resampler:
        columns, owners = rows_of(statistics["pairs"])
        sides = [_groups_of(column, owners) for column in columns]

        def scores(times: np.ndarray) -> list[float]:
            x, y = (_centred_ranks(times, *side) for side in sides)
            sums = (np.einsum("ij,ij,ij->i", times, *pair).tolist() for pair in [(x, y), (x, x), (y, y)])
            return list(map(rounded_correlation, *sums))

        return scores


@dataclass(frozen=True, kw_only=True)
class Kendall(_FromRanks):
    """Kendall's tau-b of prediction (N,) and target (N,): concordant minus discordant pairs, corrected for ties.

    It keeps every pair, and takes no weights.

    >>> Kendall()([1.0, 3.0, 2.0], [1.0, 2.0, 3.0])["kendall"]  # (2 - 1) / 3
    0.3333333333333333
    """

    name = "kendall"
    _aliases = ("kendall_rank_corrcoef",)

    def _of(self, prediction: np.ndarray, target: np.ndarray) -> float:
        span = 2 * len(target)
        joint = np.sort(prediction * span + target)
        pairs = math.comb(len(target), 2)
        untied_x, untied_y, untied_in_one = (
            pairs - _tied_pairs(side) for side in (prediction, target, joint)
        )
        balance = untied_x + untied_y - untied_in_one - 2 * _inversions(joint % span, span)
        return rounded_correlation(balance, untied_x, untied_y)


@dataclass(frozen=True)
class PairMoments(Screened):
    @property
    def screen(self) -> Screen:
        return are_finite_vectors

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        prediction, target = batch.read(finite_pair)
        if prediction.ndim > 2:
            raise InputError(f"r2 and pearson need the shape (N,) or (N, K), not {tuple(prediction.shape)}.")
        return {"moments": Moments(prediction.reshape(batch.size, -1), target.reshape(batch.size, -1))}


@dataclass(frozen=True)
class PairRows(Screened):
    @property
    def screen(self) -> Screen:
        return are_finite_vectors

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        prediction, target = batch.read(finite_pair)
        if prediction.ndim > 1:
            raise InputError(f"spearman and kendall need the shape (N,), not {tuple(prediction.shape)}.")
        return {"pairs": Rows(prediction=prediction, target=target)}


def doubled_ranks(values: np.ndarray) -> np.ndarray:
    """Twice each value's mean rank, counted from 0, which is an integer."""
    ranks = np.empty(len(values), np.int64)
    if values.dtype == np.float32 and len(values) <= 2**32:
        keys = np.empty(len(values), np.int64)  # Sorting these is several times faster than an argsort.
        _pack(values.view(np.int32), keys)
        keys.sort()
        _rank(keys >> 32, keys & 0xFFFFFFFF, ranks)
    else:
        order = np.argsort(values)
        _rank(values[order], order, ranks)
    return ranks


def _groups_of(values: np.ndarray, owners: np.ndarray) -> tuple[Groups, np.ndarray]:
    """The rows by their value, ascending, and the group of each."""
    distinct, numbers = np.unique(values, return_inverse=True)
    return Groups(numbers, owners, len(distinct)), numbers


def _centred_ranks(times: np.ndarray, groups: Groups, numbers: np.ndarray) -> np.ndarray:
    """For each resample and row, twice the distance from the mean rank to the row's."""
    sizes = groups(times)
    ranks = sizes.cumsum(1)
    total = ranks[:, -1:].copy()
    ranks *= 2
    ranks -= sizes
    ranks -= total
    return np.asarray(ranks.take(numbers, 1))


def _tied_pairs(values: np.ndarray) -> int:
    counts = np.unique_counts(values).counts
    return int((counts * (counts - 1) // 2).sum())


@kernel
def _pack(bits: np.ndarray, keys: np.ndarray) -> None:
    """An integer that is ordered as the float32 with these bits is, above the row's number."""
    for row in range(len(bits)):
        size = np.int64(bits[row]) & 0x7FFFFFFF
        keys[row] = (-size if bits[row] < 0 else size) << 32 | row


@kernel
def _rank(ordered: np.ndarray, order: np.ndarray, ranks: np.ndarray) -> None:
    start = 0
    for stop in range(1, len(order) + 1):
        if stop == len(order) or ordered[stop] != ordered[start]:
            for place in range(start, stop):
                ranks[order[place]] = start + stop - 1
            start = stop


@kernel
def _inversions(values: np.ndarray, span: int) -> int:
    """The pairs of values in `range(span)` whose larger comes first, counted with a Fenwick tree."""
    tree = np.zeros(span + 1, np.int64)
    inversions = 0
    for index in range(len(values)):
        inversions += index
        node = values[index] + 1
        while node:
            inversions -= tree[node]
            node &= node - 1
        node = values[index] + 1
        while node <= span:
            tree[node] += 1
            node += node & -node
    return inversions
