"""What `Metric.value` receives: each kind of statistic, reduced over the samples.

A total depends on the multiset of its samples alone, never on their order or on how they were grouped.
"""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from samescore._arrays import widen
from samescore._stats.chunk_list import ChunkList
from samescore._stats.exact import ExactSums, add_moments
from samescore._stats.statistics import Rows, Statistic
from samescore._stats.strings import for_users, lexical_order
from samescore._stats.threads import in_parts

_MANY_ROWS = 2**15  # From here on, a total for each thread is small beside the terms.


class Total(ABC):
    """Only the engine calls the underscored methods. `_merge` never shares anything that can change."""

    _kind: ClassVar[str]

    @abstractmethod
    def _add(self, statistic: Statistic, weight: np.ndarray | None) -> None: ...

    @abstractmethod
    def _merge(self, other: Self) -> None: ...

    @abstractmethod
    def _encode(self) -> dict[str, Any]: ...

    @abstractmethod
    def _decode(self, tree: dict[str, Any]) -> None: ...


class _Exact(Total):
    """Exact sums for each place of a per-sample shape, beside the exact sum of the weights."""

    _sums_per_place: ClassVar[int]

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._sums: list[ExactSums] = []
        self._unweighted = 0
        self._weights = ExactSums(1)

    @property
    def _weight(self) -> Fraction | int:
        weights = self._weights
        return self._unweighted + (weights.integers() if weights.is_whole else weights.fractions())[0]

    @abstractmethod
    def _add_terms(self, *columns: np.ndarray) -> None:
        """Add a statistic's columns, which the weights follow if there are any."""

    def _add(self, statistic: Statistic, weight: np.ndarray | None) -> None:
        columns = [*statistic._columns.values()] if weight is None else [*statistic._columns.values(), weight]
        if len(columns[0]) < _MANY_ROWS:
            self._add_terms(*columns)
            return

        def total_of(*run: np.ndarray) -> Any:
            total = self if len(run[0]) == len(columns[0]) else type(self)()
            total._add_terms(*run)
            return total

        for part in in_parts(total_of, *columns, cost=len(columns) ** 2):
            if part is not self:
                self._merge(part)

    def _start(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._sums = [ExactSums(math.prod(shape)) for _ in range(self._sums_per_place)]

    def _weigh(self, weight: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        self._weights.add(weight[:, None])
        return np.broadcast_to(weight[:, None], shape)

    def _merge(self, other: Self) -> None:
        if not self._sums:
            self._start(other._shape)
        for mine, theirs in zip(self._sums, other._sums, strict=True):
            mine.merge(theirs)
        self._unweighted += other._unweighted
        self._weights.merge(other._weights)

    def _encode(self) -> dict[str, Any]:
        return {
            "shape": list(self._shape),
            "sums": [sums.encode() for sums in self._sums],
            "unweighted": self._unweighted,
            "weights": self._weights.encode(),
        }

    def _decode(self, tree: dict[str, Any]) -> None:
        self._shape = tuple(tree["shape"])
        width = math.prod(self._shape)
        self._sums = [ExactSums.decode(tree["sums"][index], width) for index in range(self._sums_per_place)]
        self._unweighted = int(tree["unweighted"])
        self._weights = ExactSums.decode(tree["weights"], 1)


class SumTotal(_Exact):
    """The total of a `Sum`. `sum` and `mean` are numbers, or arrays where each sample gave an array."""

    _kind = "Sum"
    _sums_per_place = 1

    @property
    def sum(self) -> Any:
        """The weighted sum: an exact integer if it can be, else the float nearest to the exact sum."""
        if not self._sums[0].is_whole:
            return self._shaped(self._sums[0].quotients())
        integers = self._sums[0].integers()
        fits = all(-(2**63) <= integer < 2**63 for integer in integers)
        return self._shaped(np.array(integers, np.int64 if fits else object))

    @property
    def weight(self) -> float:
        """The number of samples, or the sum of their weights."""
        return self._unweighted if self._weights.is_whole else float(self._weight)

    @property
    def mean(self) -> Any:
        """The float nearest to the exact weighted mean; NaN if the weights sum to zero."""
        return self._shaped(self._sums[0].quotients(self._weight))

    def _shaped(self, values: np.ndarray) -> Any:
        return values.reshape(self._shape) if self._shape else values.item()

    def _add(self, statistic: Statistic, weight: np.ndarray | None) -> None:
        digits = getattr(statistic, "_digits", None)
        if digits is None or weight is not None:
            super()._add(statistic, weight)
            return
        if not self._sums:
            self._start(())
        self._unweighted += len(statistic._columns["values"])
        self._sums[0].add_digits(digits)

    def _add_terms(self, *columns: np.ndarray) -> None:
        values, *weights = columns
        if not self._sums:
            self._start(values.shape[1:])
        values = values.reshape(len(values), -1)
        if weights:
            self._sums[0].add_products(values, self._weigh(weights[0], values.shape))
        else:
            self._unweighted += len(values)
            self._sums[0].add(values)


class Scatter(NamedTuple):
    """Exact weighted sums: of products of deviations from the means, and of squared differences."""

    xx: Fraction
    yy: Fraction
    xy: Fraction
    residual: Fraction


class MomentsTotal(_Exact):
    """The total of `Moments`: the sums of x, y, xx, yy and xy. Nothing was rounded, so nothing cancels."""

    _kind = "Moments"
    _sums_per_place = 5

    def scatters(self) -> list[Scatter]:
        """One for each of the K outputs."""
        weight = self._weight or 1
        return [
            Scatter(xx - x * x / weight, yy - y * y / weight, xy - x * y / weight, xx - 2 * xy + yy)
            for x, y, xx, yy, xy in zip(*(sums.fractions() for sums in self._sums), strict=True)
        ]

    def _add_terms(self, *columns: np.ndarray) -> None:
        x, y, *weights = columns
        if not self._sums:
            self._start(x.shape[1:])
        self._unweighted += 0 if weights else len(x)
        narrow = x.dtype == y.dtype == np.float32
        if narrow and not weights:
            add_moments(self._sums, x, y)
            return
        x, y = np.asfortranarray(x, np.float64), np.asfortranarray(y, np.float64)
        weights = [self._weigh(weight, x.shape) for weight in weights]
        for sums, term in zip(self._sums, [(x,), (y,), (x, x), (y, y), (x, y)], strict=True):
            # The product of two float32 values is exact in float64.
            factors = (*((term[0] * term[1],) if narrow and len(term) == 2 else term), *weights)
            if len(factors) == 1:
                sums.add(factors[0])
            else:
                sums.add_products(*factors)


class _Extreme(Total):
    _choose: ClassVar[np.ufunc]

    def __init__(self) -> None:
        self._best: Any = None

    @property
    def value(self) -> Any:
        """A number, or an array where each sample gave an array. Weights play no part."""
        return self._best.copy() if self._best.ndim else self._best.item()

    def _offer(self, values: np.ndarray) -> None:
        # Adding zero turns -0.0 into 0.0, which would otherwise tie in the order of arrival.
        best = values if self._best is None else self._choose(self._best, values)
        self._best = np.asarray(best + 0)

    def _add(self, statistic: Statistic, weight: np.ndarray | None) -> None:
        self._offer(self._choose.reduce(widen(statistic._columns["values"])))

    def _merge(self, other: Self) -> None:
        self._offer(other._best)

    def _encode(self) -> dict[str, Any]:
        return {"value": self._best}

    def _decode(self, tree: dict[str, Any]) -> None:
        self._offer(tree["value"])


class MinTotal(_Extreme):
    """The total of a `Min`."""

    _kind = "Min"
    _choose = np.minimum


class MaxTotal(_Extreme):
    """The total of a `Max`."""

    _kind = "Max"
    _choose = np.maximum


class RowsTotal(Total):
    """The total of `Rows`: `total[column]` holds all rows, sorted by content, column names alphabetically."""

    _kind = "Rows"

    def __init__(self) -> None:
        self._chunks: ChunkList[tuple[Rows, np.ndarray | None]] = ChunkList(_join_weighted)
        self._order: np.ndarray | None = None
        #: Set by a reader, so that the engine can tell when a metric overlooks the weights.
        self._weights_were_read = False

    def __getitem__(self, column: str) -> np.ndarray:
        return for_users(widen(self._unordered(column)[self._sorted()]))

    def __len__(self) -> int:
        return self._chunks.whole()[0]._height()

    @property
    def weights(self) -> np.ndarray:
        """The weight of each row's sample; ones if no weights were given."""
        weights = self._unordered_weights()
        return np.ones(len(self)) if weights is None else weights[self._sorted()]

    @property
    def _is_weighted(self) -> bool:
        return self._chunks.whole()[1] is not None

    def _unordered(self, column: str) -> np.ndarray:
        """A column as it arrived and unwidened, for a `value` that is itself blind to order. Read only."""
        return self._chunks.whole()[0]._columns[column]  # type: ignore[no-any-return]

    def _unordered_weights(self) -> np.ndarray | None:
        self._weights_were_read = True
        return self._chunks.whole()[1]

    def _sorted(self) -> np.ndarray:
        if self._order is None:
            rows, weights = self._chunks.whole()
            columns = [*rows._columns.values(), *([] if weights is None else [weights])]
            self._order = order_by_content(columns)
        return self._order

    def _add(self, statistic: Statistic, weight: np.ndarray | None) -> None:
        self._chunks.append(
            (Rows._of(statistic._columns), None if weight is None else statistic._spread(weight))
        )
        self._order = None

    def _merge(self, other: Self) -> None:
        self._chunks.extend(other._chunks)
        self._order = None

    def _encode(self) -> dict[str, Any]:
        rows, weights = self._chunks.whole()
        return {"columns": rows._columns, "weights": weights}

    def _decode(self, tree: dict[str, Any]) -> None:
        columns, weights = tree["columns"], tree["weights"]
        if len({len(column) for column in (*columns.values(), weights) if column is not None}) != 1:
            raise ValueError("columns differ in length")
        self._chunks.append((Rows._of(columns), weights))


def join_weights(weights: list[np.ndarray | None], sizes: list[int]) -> np.ndarray | None:
    """The weights of several batches as one array, in which a batch without any has ones."""
    if all(weight is None for weight in weights):
        return None
    return np.concatenate([np.ones(size) if w is None else w for w, size in zip(weights, sizes, strict=True)])


def order_by_content(columns: list[np.ndarray]) -> np.ndarray:
    """Row numbers in lexicographic order. Rows tie only if they are equal bit for bit."""
    keys = [key for column in columns if len(column) for key in column.reshape(len(column), -1).T]
    signs = [~np.signbit(key) for key in keys if key.dtype.kind == "f" and np.signbit(key[key == 0]).any()]
    return lexical_order(keys + signs) if keys else np.arange(len(columns[0]))


def _join_weighted(parts: Any) -> tuple[Rows, np.ndarray | None]:
    rows, weights = zip(*parts, strict=True)
    return Rows._join(rows), join_weights(list(weights), [len(part) for part in rows])
