"""Bootstrap resampling of per-sample statistics. A resample is a multiplicity for each sample.

Intervals, paired tests and per-sample scores are all built on it, so every metric has them. Resamples are
summed in plain float64, in the samples' fixed order: that is reproducible, and exactness would be wasted on them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from samescore._arrays import kernel, widen
from samescore._engine.dedup import digest
from samescore._engine.eval_state import Totals
from samescore._engine.metric import BuiltIn
from samescore._engine.metric_set import BoundMetric, MetricSet
from samescore._errors import InputError, suggestion
from samescore._stats.samples import Samples
from samescore._stats.statistics import Max, Min, Moments, Statistic, Sum, Tally
from samescore._stats.strings import factorize, for_users
from samescore._stats.tally import TallyTotal, distinct_keys
from samescore._stats.totals import Scatter

#: One array for each result key.
Scores = dict[str, np.ndarray]
#: Given multiplicities of the shape (R, N), the R totals of one statistic.
_Retotaller = Callable[[np.ndarray], Iterator[Any]]
#: Given multiplicities of the shape (R, N), R scores.
Resampler = Callable[[np.ndarray], Sequence[float] | np.ndarray]

_MOST_ROWS = 2**21  # Below this, the cube of a resample's number of rows fits an int64.
_BLOCK_CELLS = 2**17
_MODERATE = 1e50  # Sums of weighted squares of such numbers, or of their inverses, stay well within float64.


@dataclass(frozen=True)
class KeptSamples:
    """The kept samples behind a result, or behind the slice of them where `column` is `value`."""

    metric_set: MetricSet
    everything: Samples
    column: str | None = None
    value: Any = None
    #: Bootstrap scores, which a metric's several keys and any comparison share.
    replicates: dict[Any, Scores] = field(default_factory=dict)

    @cached_property
    def samples(self) -> Samples:
        if self.column is None:
            return self.everything
        return self.everything.take(np.flatnonzero(self.everything.slices[self.column] == self.value))

    def of(self, member: BoundMetric) -> Samples:
        """The samples with one metric's statistics alone, in an order that no split of the work can change."""
        kept = self.samples
        own = Samples(kept.size, member.own(kept.statistics), kept.weight, kept.ids, kept.slices)
        return own if own.ids is not None else own.take(np.argsort(digest(own)))

    def per_sample(self) -> dict[str, np.ndarray]:
        samples = self.samples
        scores: Scores = {}
        for member in self.metric_set.members:
            scores |= scores_alone(member, member.own(samples.statistics)) or {}
        taken = {"id", "weight", *scores}
        slices = {
            f"slice {name}" if name in taken else name: column for name, column in samples.slices.items()
        }
        columns = {"id": samples.ids, **slices, "weight": samples.weight}
        return {name: for_users(each.copy()) for name, each in columns.items() if each is not None} | scores


def clusters_of(samples: Samples, cluster: str | None) -> np.ndarray:
    """For each sample, the number of the unit that is resampled: itself, or its cluster."""
    if cluster is None:
        return np.arange(samples.size)
    if cluster not in samples.slices:
        raise InputError(
            f"cluster={cluster!r} names no slice.{suggestion(cluster, samples.slices)} "
            f"Pass slices={{{cluster!r}: [...]}} with every batch."
        )
    return factorize(samples.slices[cluster])[1]


def scores_alone(
    member: BoundMetric, statistics: Mapping[str, Statistic], most: float = math.inf
) -> Scores | None:
    """What each sample would score by itself. None for a metric that is not made of sums and extremes, such as
    F1 or AUROC, or if more than `most` samples have distinct statistics."""
    if not statistics or not all(isinstance(each, Sum | Min | Max) for each in statistics.values()):
        return None
    size = len(next(iter(statistics.values())))
    samples = Samples(size, dict(statistics))
    _, examples, kinds = np.unique(digest(samples), return_index=True, return_inverse=True)
    if len(examples) > most:
        return None
    rows = {name: widen(each._columns["values"][examples]) for name, each in statistics.items()}
    scores = _scores_of_sums(member, rows, np.ones(len(examples), np.int64), alone=True)
    return {key: column[kinds] for key, column in scores.items()}


class Resampled(ABC):
    """A built-in metric of one key that scores many resamples at once. A subclass must keep its formula."""

    @abstractmethod
    def _resampler(self, statistics: Mapping[str, Statistic]) -> Resampler | None:
        """A function that scores resamples of unweighted samples, with the same bits as `_scores`. It never gets
        a resample of 2^21 rows or more. None leaves the work to `_scores`."""


class Groups:
    """Rows in `count` numbered groups. Called with multiplicities (R, N), it gives the groups' sizes (R, count)."""

    def __init__(self, numbers: np.ndarray, owners: np.ndarray, count: int) -> None:
        order = np.argsort(numbers)
        self._owners, self._count = owners[order], count
        self._filled, self._starts = np.unique(numbers[order], return_index=True)

    def __call__(self, times: np.ndarray) -> np.ndarray:
        sizes = times.take(self._owners, 1)
        if len(self._filled) < len(self._owners):
            sizes = np.add.reduceat(sizes, self._starts, 1)
        if len(self._filled) == self._count:
            return sizes
        spaced = np.zeros((len(times), self._count), np.int64)
        spaced[:, self._filled] = sizes
        return spaced


def rows_of(statistic: Statistic) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns of the rows that count, and the sample that each row belongs to."""
    columns, owners = dict(statistic._columns), statistic._spread(np.arange(len(statistic)))
    if not isinstance(statistic, Tally):
        return list(columns.values()), owners
    counted = columns.pop("where", np.ones(len(owners), bool)).astype(bool)
    return [widen(column[counted]) for column in columns.values()], owners[counted]


class Rescorer:
    """Called with multiplicities of the shape (R, N), it gives R scores for each of a metric's keys."""

    def __init__(self, member: BoundMetric, samples: Samples) -> None:
        self._member, self._samples = member, samples
        weighted, metric = samples.weight is not None, member.metric
        self._sums = {
            name: _summer(widen(each._columns["values"]), weighted)
            for name, each in samples.statistics.items()
            if isinstance(each, Sum)
        }
        self._weights = _summer(np.ones(samples.size, np.int64), weighted)
        self._resampler = None
        if not weighted and isinstance(metric, Resampled) and type(metric).value is BuiltIn.value:
            self._resampler = metric._resampler(samples.statistics)

    def __call__(self, times: np.ndarray) -> Scores:
        if self._resampler is None or (times @ self._heights).max() >= _MOST_ROWS:
            return self._from_totals(times)
        sizes = (
            column.size for each in self._samples.statistics.values() for column in each._columns.values()
        )
        step = max(1, _BLOCK_CELLS // max(1, *sizes))
        blocks = [self._resampler(times[start : start + step]) for start in range(0, len(times), step)]
        (key,) = self._member.renamed(cast(BuiltIn, self._member.metric)._keys())
        return {key: np.concatenate(blocks, dtype=np.float64)}

    @cached_property
    def _heights(self) -> np.ndarray:
        """The most rows that each sample has in any statistic, and at least one."""
        lengths = [each._lengths for each in self._samples.statistics.values() if each._lengths is not None]
        return np.asarray(np.max([np.ones(self._samples.size, np.int64), *lengths], axis=0))

    @cached_property
    def _others(self) -> dict[str, _Retotaller]:
        return {
            name: _retotaller(each, self._samples.weight)
            for name, each in self._samples.statistics.items()
            if not isinstance(each, Sum)
        }

    def _from_totals(self, times: np.ndarray) -> Scores:
        weight = self._samples.weight
        shares = (times if weight is None else times * weight).astype(np.float64, "C", copy=False)
        sums, weights = {name: summer(shares) for name, summer in self._sums.items()}, self._weights(shares)
        if not self._others:
            return _scores_of_sums(self._member, sums, weights, alone=False)
        others = {name: totals_of(times) for name, totals_of in self._others.items()}
        return _stacked(
            self._member.values(
                {name: _Summed(rows[number], weights[number]) for name, rows in sums.items()}
                | {name: next(totals) for name, totals in others.items()}
            )
            for number in range(len(times))
        )


class _Summed:
    """Stands in for the total of a `Sum`, or of a `Min` or `Max` over one sample."""

    __slots__ = ("sum", "weight")

    def __init__(self, total: Any, weight: Any) -> None:
        self.sum = total if total.ndim else total.item()
        self.weight = weight.item()

    @property
    def mean(self) -> Any:
        return self.sum / self.weight if self.weight else self.sum * math.nan

    @property
    def value(self) -> Any:
        return self.sum


class _Counted(TallyTotal):
    """Stands in for the total of a `Tally`."""

    def __init__(self, keys: list[np.ndarray], counts: np.ndarray) -> None:
        self._known = keys, counts

    def _read(self) -> tuple[list[np.ndarray], np.ndarray]:
        return self._known


class _Scattered:
    """Stands in for the total of `Moments`."""

    def __init__(self, outputs: list[list[Any]]) -> None:
        self._outputs = outputs

    def scatters(self) -> list[Scatter]:
        """With floats in the place of fractions."""
        return [Scatter(*sums) for sums in self._outputs]


def _scores_of_sums(
    member: BoundMetric, sums: Mapping[str, np.ndarray], weights: np.ndarray, alone: bool
) -> Scores:
    return member.many_values(sums, weights, alone=alone) or _stacked(
        member.values({name: _Summed(rows[number], weight) for name, rows in sums.items()})
        for number, weight in enumerate(weights)
    )


def _stacked(rows: Any) -> Scores:
    """Mappings of key to number as one array per key, with NaN where a mapping lacks the key."""
    listed = list(rows)
    keys = dict.fromkeys(key for row in listed for key in row)
    return {key: np.array([row.get(key, math.nan) for row in listed], np.float64) for key in keys}


def _retotaller(statistic: Statistic, weight: np.ndarray | None) -> _Retotaller:
    if isinstance(statistic, Tally):
        return _recounter(statistic, weight)
    if isinstance(statistic, Moments) and all(map(_is_moderate, [*statistic._columns.values(), weight])):
        return _rescatterer(statistic, weight)
    return _retaker(statistic, weight)


def _is_moderate(values: np.ndarray | None) -> bool:
    sizes = np.ones(1) if values is None else np.abs(values[values != 0].astype(np.float64))
    return bool(((sizes > 1 / _MODERATE) & (sizes < _MODERATE)).all())


def _rescatterer(moments: Statistic, weight: np.ndarray | None) -> _Retotaller:
    x, y = (np.ascontiguousarray(column.T, np.float64) for column in moments._columns.values())

    def scatters(times: np.ndarray) -> Iterator[_Scattered]:
        shares = times * (1.0 if weight is None else weight)
        sums = np.empty((len(times), len(x), len(Scatter._fields)))
        _scatter(shares, x, y, sums)
        return map(_Scattered, sums.tolist())

    return scatters


def _recounter(tally: Statistic, weight: np.ndarray | None) -> _Retotaller:
    columns, owners = rows_of(tally)
    keys, codes = distinct_keys(columns)

    def recount(times: np.ndarray) -> TallyTotal:
        counts = np.bincount(codes, times[owners], len(keys[0])).astype(np.int64)
        present = counts > 0
        if weight is not None:
            counts = np.bincount(codes, (times * weight)[owners], len(keys[0]))
        return _Counted([key[present] for key in keys], counts[present])

    return lambda times: map(recount, times)


def _retaker(statistic: Statistic, weight: np.ndarray | None) -> _Retotaller:
    samples = Samples(len(statistic), {"": statistic}, weight)
    rows = np.arange(samples.size)
    return lambda times: (Totals.of(samples.take(rows.repeat(each))).parts[""] for each in times)


def _summer(values: np.ndarray, weighted: bool) -> Callable[[np.ndarray], np.ndarray]:
    """`shares @ values` for any shares, in one order of summation on any machine and with any number of threads."""
    columns = np.ascontiguousarray(values.reshape(len(values), -1), np.float64)
    # Small integers add without rounding in any order, so the fastest product will do.
    small = float(np.abs(columns).max(initial=0)) * len(values) < 2**50
    exact = not weighted and small and (np.trunc(columns) == columns).all()

    def summed(shares: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(shares), columns.shape[1]))
        if exact:
            sums += shares @ columns
        else:
            _accumulate(shares, columns, sums)
        return sums.astype(values.dtype if exact else np.float64).reshape(len(shares), *values.shape[1:])

    return summed


@kernel
def _accumulate(shares: np.ndarray, columns: np.ndarray, sums: np.ndarray) -> None:
    for number in range(len(shares)):
        for row in range(len(columns)):
            for column in range(columns.shape[1]):
                # A sample that was not drawn adds nothing, even if its value is infinite.
                sums[number, column] += (
                    shares[number, row] * columns[row, column] if shares[number, row] else 0.0
                )


@kernel
def _scatter(shares: np.ndarray, x: np.ndarray, y: np.ndarray, sums: np.ndarray) -> None:
    """Values are centred on the heaviest sample's, and then on their mean. So a large offset costs no
    precision, and a constant resample has no scatter at all."""
    for number in range(len(shares)):
        anchor = 0
        for row in range(shares.shape[1]):
            if shares[number, row] > shares[number, anchor]:
                anchor = row
        for output in range(len(x)):
            x0, y0 = x[output, anchor], y[output, anchor]
            total = x_mean = y_mean = xx = yy = xy = residual = 0.0
            for row in range(shares.shape[1]):
                share = shares[number, row]
                total += share
                x_mean += share * (x[output, row] - x0)
                y_mean += share * (y[output, row] - y0)
            if total:
                x_mean, y_mean = x_mean / total, y_mean / total
            for row in range(shares.shape[1]):
                share, gap = shares[number, row], x[output, row] - y[output, row]
                dx, dy = x[output, row] - x0 - x_mean, y[output, row] - y0 - y_mean
                xx += share * dx * dx
                yy += share * dy * dy
                xy += share * dx * dy
                residual += share * gap * gap
            sums[number, output, 0], sums[number, output, 1] = xx, yy
            sums[number, output, 2], sums[number, output, 3] = xy, residual
