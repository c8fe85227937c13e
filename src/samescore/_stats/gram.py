"""The exact sums of all products of two features, in memory that does not grow with the samples.

`ExactSums` would take a gigabyte for 2,048 features. Here each value is cut into 20-bit slices at fixed binary
places. The slices are small integers, so a float64 matrix product of them rounds nothing, in any order of summation
(the scheme of Ozaki, Ogita, Oishi and Rump). Only the places that hold anything are stored.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from samescore._arrays import kernel
from samescore._stats.statistics import Statistic
from samescore._stats.totals import Total

_BITS = 20
_POINT = 15  # The slice at place p counts units of 2^(20 p - 15), so two slices hold most float32 features.
_FINEST = -7  # Its unit is 2^-155, below the last bit of any float32.
_BLOCK = 4096  # So many squares of a sum of two slices stay below 2^53.
_SPARSE = 64  # Below one nonzero entry in so many, a loop over them is faster than a matrix product.

#: Arrays of long integers, as signed 20-bit digits by their place.
_Digits = dict[int, np.ndarray]


class GramTotal(Total):
    """The total of `Gram`. It holds the upper triangle of X'X, where X is the rows with a last column of ones."""

    _kind = "Gram"

    def __init__(self) -> None:
        self._width = 0
        self._digits: _Digits = {}
        #: Rows wait here until they fill a block.
        self._waiting: list[np.ndarray] = []
        self._waiting_rows = 0

    def moments(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of rows, their mean, and their covariance with n - 1. Nothing is rounded before it cancels."""
        self._flush()
        rows, columns = np.triu_indices(self._width + 1)
        sums = {
            place: digits[columns == self._width].astype(np.int64) for place, digits in self._digits.items()
        }
        sums = {place: digits for place, digits in sums.items() if digits.any()}
        if not sums:
            return 0, np.empty(0), np.empty((0, 0))
        scatter = _zeros(len(rows))  # n X'X - sum sum'
        for place, own in sums.items():
            for other, digits in self._digits.items() if own[-1] else ():
                scatter[place + other] += own[-1] * digits.astype(np.int64)
            for other, theirs in sums.items():
                scatter[place + other] -= own[rows] * theirs[columns]
        *totals, count = _rounded(sums, 2 * _POINT).tolist()
        covariance = np.empty((self._width + 1,) * 2)
        covariance[rows, columns] = covariance[columns, rows] = _rounded(_carried(scatter), 4 * _POINT)
        return int(count), np.array(totals) / count, covariance[:-1, :-1] / max(1, count * (count - 1))

    def _add(self, statistic: Statistic, weight: np.ndarray | None) -> None:
        values = statistic._columns["values"]
        for start in range(0, len(values), _BLOCK):
            rows = values[start : start + _BLOCK]
            if self._waiting_rows + len(rows) > _BLOCK:
                self._flush()
            self._waiting.append(rows.copy())
            self._width, self._waiting_rows = rows.shape[1], self._waiting_rows + len(rows)

    def _flush(self) -> None:
        if not self._waiting:
            return
        block = np.ones((self._waiting_rows, self._width + 1))
        np.concatenate(self._waiting, out=block[:, :-1])
        products = _zeros(math.comb(self._width + 2, 2))
        for place, product, with_transpose in _products(_slices(block)):
            _fold(product, with_transpose, products[place])
        self._deposit(products)
        self._waiting, self._waiting_rows = [], 0

    def _deposit(self, terms: defaultdict[int, np.ndarray]) -> None:
        for place, digits in self._digits.items():
            terms[place] += digits
        self._digits = _carried(terms)

    def _merge(self, other: Self) -> None:
        other._flush()
        self._width = max(self._width, other._width)
        terms = _zeros(math.comb(self._width + 2, 2))
        terms.update({place: digits.astype(np.int64) for place, digits in other._digits.items()})
        self._deposit(terms)

    def _encode(self) -> dict[str, Any]:
        self._flush()
        return {"width": self._width, "places": list(self._digits), "digits": list(self._digits.values())}

    def _decode(self, tree: dict[str, Any]) -> None:
        self._width, self._digits = tree["width"], dict(zip(tree["places"], tree["digits"], strict=True))


def _zeros(size: int) -> defaultdict[int, np.ndarray]:
    return defaultdict(lambda: np.zeros(size, np.int64))


def _slices(block: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each place that holds anything and its slices, the sparsest first. It uses up the block."""
    _, exponent = math.frexp(max(block.max(), -block.min()))
    slices = []
    for place in range((exponent + _POINT) // _BITS, _FINEST - 1, -1):
        own = np.zeros(block.shape)
        filled, is_done = _cut(block.ravel(), 2.0 ** (_BITS * place - _POINT), own.ravel())
        slices += [(filled, place, own)] if filled else []
        if is_done:
            break
    return [(place, own) for _, place, own in sorted(slices, key=lambda each: each[:2])]


def _products(slices: list[tuple[int, np.ndarray]]) -> Iterator[tuple[int, np.ndarray, bool]]:
    """The terms of X'X: each one's place, its matrix, and whether the transpose is a term too."""
    squares: dict[int, np.ndarray] = {}
    for number, (place, first) in enumerate(slices):
        if np.count_nonzero(first) * _SPARSE > first.size:
            squares[place] = first.T @ first
            yield 2 * place, squares[place], False
            continue
        for other, second in slices[number:]:
            product = np.zeros((first.shape[1],) * 2)
            _sparse_product(first, second, product)
            yield place + other, product, place != other
    # BLAS squares a matrix in half the time of a product, and A'B + B'A is (A + B)'(A + B) - A'A - B'B.
    for (place, first), (other, second) in itertools.combinations(slices[len(slices) - len(squares) :], 2):
        both = first + second
        yield place + other, both.T @ both - squares[place] - squares[other], False


def _carried(terms: Mapping[int, np.ndarray]) -> _Digits:
    """The same numbers with each digit from -2^19 to 2^19 - 1, a form that depends on their values alone."""
    digits, place = {}, min(terms, default=0)
    carry = np.zeros_like(terms.get(place, ()), np.int64)
    while place <= max(terms, default=0) or carry.any():
        carry += terms.get(place, 0)
        own = np.empty(len(carry), np.int32)
        _take_digit(carry, own)
        if own.any():
            digits[place] = own
        place += 1
    return digits


def _rounded(digits: _Digits, point: int) -> Any:
    return sum(own * 2.0 ** (_BITS * place - point) for place, own in sorted(digits.items()))


@kernel
def _cut(values: np.ndarray, unit: float, slices: np.ndarray) -> tuple[int, bool]:
    """Move the nearest multiple of the unit out of each value. Returns how many had one, and whether all are 0 now."""
    filled, is_done, scale = 0, True, 1 / unit
    for index in range(len(values)):
        slices[index] = own = np.rint(values[index] * scale)
        values[index] -= own * unit
        filled += own != 0
        is_done &= values[index] == 0
    return filled, is_done


@kernel
def _sparse_product(first: np.ndarray, second: np.ndarray, product: np.ndarray) -> None:
    for row in range(len(first)):
        for column in range(first.shape[1]):
            factor = first[row, column]
            if factor:
                for other in range(second.shape[1]):
                    product[column, other] += factor * second[row, other]


@kernel
def _fold(product: np.ndarray, with_transpose: bool, triangle: np.ndarray) -> None:
    index = 0
    for row in range(len(product)):
        for column in range(row, len(product)):
            triangle[index] += np.int64(
                product[row, column] + (product[column, row] if with_transpose else 0.0)
            )
            index += 1


@kernel
def _take_digit(numbers: np.ndarray, digits: np.ndarray) -> None:
    for index in range(len(numbers)):
        rest = (numbers[index] + (1 << _BITS - 1)) >> _BITS
        digits[index], numbers[index] = numbers[index] - (rest << _BITS), rest
