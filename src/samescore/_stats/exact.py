"""Sums without rounding, so that the order of the terms cannot matter.

Every float64 is an integer times a power of two, and so is any sum of them. We hold that sum as one long
fixed-point number: 32-bit digits in int64 cells, in two's complement, with the binary point in the middle.
It is rounded once, when it is read.

Depositing each float into its digits would cost a few nanoseconds. Instead, a block of floats is cut into
50-bit slices by adding and subtracting a large constant (the extraction of Rump, Ogita and Oishi), which is
exact and runs in SIMD lanes, and only each slice's integer total is deposited. A block whose values span more
than two slices takes the slow way.
"""

import math
from fractions import Fraction
from functools import partial
from typing import Any, Self

import numpy as np

from samescore._arrays import kernel
from samescore._stats.threads import LEAST_SHARE, in_parts

# On each side of the point, for each factor of a product. 1,152 bits hold the last bit of the smallest
# subnormal, and 2^127 terms of the largest float.
_DIGITS = 36
_LOW = 0xFFFFFFFF
_MAGNITUDE = 0x7FFFFFFFFFFFFFFF
_BLOCK = 2048  # A block stays in the L1 cache, and 2^11 slices of up to 51 bits fit an int64.
_FEW = 2**14  # So few values are not worth compiling a further kernel for.
_ONE = np.empty((0, 0))  # Stands for a factor that is left out.

#: A number that is taken at its exact value.
Exact = Fraction | int | float
#: The sums of a block's upper and lower slices, then the bits that show a value too large, or too fine, for them.
_Slices = tuple[int, int, int, int]
_NO_SLICES = (0, 0, 0, 0)


class ExactSums:
    """`width` running sums of integers, floats, or products of up to three floats."""

    __slots__ = ("digits", "special", "whole")

    def __init__(self, width: int) -> None:
        #: Integer terms, as a low digit and the rest. Sums of counts never need more than this.
        self.whole = np.zeros((width, 2), np.int64)
        self.digits = np.zeros((width, 0), np.int64)
        #: The sum of the infinite terms, which is the same in any order.
        self.special = np.zeros(width)

    @property
    def is_whole(self) -> bool:
        """Whether all terms were integers."""
        return self.digits.shape[1] == 0

    def add(self, values: np.ndarray) -> None:
        """Add `values`, of the shape (terms, width)."""
        letter = values.dtype.kind
        if letter == "f":
            self._extend(2 * _DIGITS)
            if _are_few_counts(values):
                digits = np.zeros_like(self.digits)
                digits[:, digits.shape[1] // 2] = values.sum(0, np.int64)
                _add_digits(self.digits, digits)
            else:
                _add_floats(self.digits, self.special, _columns(values))
        else:
            as_given = letter == "b" and values.size > _FEW
            _add_integers(self.whole, np.ascontiguousarray(values, None if as_given else np.int64))

    def add_products(self, *factors: np.ndarray) -> None:
        """Add the unrounded products of two or three arrays of the shape (terms, width)."""
        self._extend(2 * _DIGITS * len(factors))
        first, second, third = [*map(_columns, factors), _ONE][:3]
        scratch = np.empty((4, min(_BLOCK, first.shape[1]))), np.zeros(4, np.int64)
        _add_products(self.digits, self.special, first, second, third, *scratch)

    def add_digits(self, digits: np.ndarray) -> None:
        """Add finite sums, given by their digits."""
        if digits.shape != self.digits.shape:
            self._extend(digits.shape[1])
            digits = _extended(digits, self.digits.shape[1])
        _add_digits(self.digits, digits)

    def merge(self, other: Self) -> None:
        self.whole += other.whole
        self.whole[:, 1] += self.whole[:, 0] >> 32
        self.whole[:, 0] &= _LOW
        with np.errstate(invalid="ignore"):
            self.special += other.special
        if not other.is_whole:
            self.add_digits(other.digits)

    def integers(self) -> list[int]:
        """The sums of the integer terms."""
        return [(high << 32) + low for low, high in self.whole.tolist()]

    def fractions(self) -> list[Fraction]:
        """The sums of the finite terms."""
        point = 16 * self.digits.shape[1]
        return [
            Fraction(int.from_bytes(digits.tobytes(), "little", signed=True) + (whole << point), 1 << point)
            for digits, whole in zip(self.digits.astype("<u4"), self.integers(), strict=True)
        ]

    def quotients(self, divisor: Fraction | int = 1) -> np.ndarray:
        """The sums over `divisor`, each rounded once; NaN if the divisor is zero."""
        if not divisor:
            return np.full(len(self.special), math.nan)
        if self.is_whole and divisor.denominator == 1:  # Python rounds a quotient of integers once, too.
            finite = np.array([total / divisor.numerator for total in self.integers()])
        else:
            finite = np.array([rounded(total / divisor) for total in self.fractions()])
        return np.where(self.special == 0, finite, self.special)

    def encode(self) -> dict[str, Any]:
        return {"whole": self.whole, "digits": self.digits.astype(np.uint32), "special": self.special}

    @classmethod
    def decode(cls, tree: dict[str, Any], width: int) -> Self:
        self = cls(width)
        self.whole[:] = tree["whole"].reshape(width, 2)
        self.special[:] = tree["special"].reshape(width)
        self.digits = tree["digits"].astype(np.int64)
        if self.digits.shape not in [(width, 2 * _DIGITS * factors) for factors in range(4)]:
            raise ValueError(f"a sum has {self.digits.shape} digits")
        return self

    def _extend(self, length: int) -> None:
        if length > self.digits.shape[1]:
            self.digits = _extended(self.digits, length)


def errors_and_digits(
    x: np.ndarray, y: np.ndarray, *, squared: bool, floor: float | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The absolute or squared differences in float64, and the digits of their sum; None if one is not finite.

    With a `floor`, each is divided by max(|y|, floor).
    """
    errors = np.empty(x.shape)
    if errors.size < LEAST_SHARE:
        return errors, _error_digits(squared, floor, x.ravel(), y.ravel(), errors.ravel())
    digits, *others = in_parts(
        partial(_error_digits, squared, floor), x.ravel(), y.ravel(), errors.ravel(), cost=2
    )
    for other in others:
        if digits is None or other is None:
            return errors, None
        _add_digits(digits, other)
    return errors, digits


def _error_digits(
    squared: bool, floor: float | None, x: np.ndarray, y: np.ndarray, errors: np.ndarray
) -> np.ndarray | None:
    digits = np.zeros((1, 2 * _DIGITS), np.int64)
    return digits if _add_errors(digits, np.zeros(1), x, y, squared, floor, errors) else None


def add_moments(sums: list[ExactSums], x: np.ndarray, y: np.ndarray) -> None:
    """Add x, y, xx, yy and xy to five sums, in one reading of float32 arrays of the shape (terms, width)."""
    digits, special = np.zeros((5, x.shape[1], 2 * _DIGITS), np.int64), np.zeros((5, x.shape[1]))
    _add_moments(digits, special, np.ascontiguousarray(x.T), np.ascontiguousarray(y.T))
    for total, finite, infinite in zip(sums, digits, special, strict=True):
        total.add_digits(finite)
        total.special += infinite


def rounded(number: Fraction) -> float:
    """The nearest float, which may be infinite."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def rounded_correlation(covariance: Exact, first: Exact, second: Exact) -> float:
    """The float nearest to covariance / sqrt(first * second), and no further out than 1; NaN without spread."""
    if not first or not second:
        return math.nan
    (a, b), (c, d), (e, f) = (number.as_integer_ratio() for number in (covariance, first, second))
    if c < 0 or e < 0:
        raise ValueError("a sum of squares is negative")
    below = b * b * c * e
    size = rounded_root(min(a * a * d * f, below), below)
    return size if a >= 0 else -size


def rounded_root(above: int, below: int) -> float:
    """The float nearest to the square root of a ratio, which may itself be too small for a float."""
    shift = max(0, 64 - (above.bit_length() - below.bit_length()) // 2)
    scaled, rest = divmod(above << 2 * shift, below)
    root = math.isqrt(scaled)
    # Half a unit marks a root that was cut short, so that it cannot be taken for a tie.
    return (2 * root + bool(rest or root * root != scaled)) / (2 << shift)


def _are_few_counts(values: np.ndarray) -> bool:
    """Whether these are rows of small integers, as TER's edits and lengths are with one reference."""
    if not (len(values) < values.size <= _FEW and float(values.item(0)).is_integer()):
        return False
    return bool((np.trunc(values) == values).all() and float(abs(values).max()) < 2**40)


def _columns(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values.T, np.float64)


def _extended(digits: np.ndarray, length: int) -> np.ndarray:
    """The same numbers with `length` digits: zeros below, and the sign above."""
    width, old = digits.shape
    margin = (length - old) // 2
    longer = np.zeros((width, length), np.int64)
    if old:
        longer[:, margin : margin + old] = digits
        longer[:, margin + old :] = (digits[:, -1:] >> 31) * _LOW
    return longer


@kernel
def _add_integers(whole: np.ndarray, values: np.ndarray) -> None:
    count, width = values.shape
    for start in range(0, count, _BLOCK):
        for row in range(start, min(start + _BLOCK, count)):
            for column in range(width):
                value = np.int64(values[row, column])
                whole[column, 0] += value & _LOW
                whole[column, 1] += value >> 32
        for column in range(width):
            whole[column, 1] += whole[column, 0] >> 32
            whole[column, 0] &= _LOW


@kernel
def _add_digits(digits: np.ndarray, other: np.ndarray) -> None:
    for column in range(len(digits)):
        for place in range(digits.shape[1]):
            digits[column, place] += other[column, place]
        _carry(digits[column])


@kernel
def _add_floats(digits: np.ndarray, special: np.ndarray, columns: np.ndarray) -> None:
    width, count = columns.shape
    for column in range(width):
        exponent = 0
        for start in range(0, count, _BLOCK):
            block = columns[column, start : start + _BLOCK]
            exponent = _add_block(digits[column], special[column:], block, exponent)
            if start % 2**24 == 0:
                _carry(digits[column])
        _carry(digits[column])


@kernel
def _add_moments(digits: np.ndarray, special: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    width, count = first.shape
    terms = np.empty((5, _BLOCK))
    exponents = np.zeros(5, np.int64)
    for column in range(width):
        for start in range(0, count, _BLOCK):
            left, right = first[column, start : start + _BLOCK], second[column, start : start + _BLOCK]
            for index in range(len(left)):
                x, y = np.float64(left[index]), np.float64(right[index])
                terms[0, index], terms[1, index] = x, y
                # The product of two float32 values is exact in float64.
                terms[2, index], terms[3, index], terms[4, index] = x * x, y * y, x * y
            for part in range(5):
                own, block = digits[part, column], terms[part, : len(left)]
                exponents[part] = _add_block(own, special[part, column:], block, exponents[part])
                if start % 2**24 == 0 or start + _BLOCK >= count:
                    _carry(own)


@kernel
def _add_products(
    digits: np.ndarray,
    special: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    scratch: np.ndarray,
    exponents: np.ndarray,
) -> None:
    width, count = first.shape
    for column in range(width):
        for start in range(0, count, _BLOCK):
            x, y = first[column, start : start + _BLOCK], second[column, start : start + _BLOCK]
            z = third[column, start : start + _BLOCK] if third.size else x
            size = len(x)
            if not (_is_moderate(x) and _is_moderate(y) and _is_moderate(z)):
                for index in range(size):
                    factor = z[index] if third.size else 1.0
                    special[column] += _deposit_product(digits[column], x[index], y[index], factor)
            else:
                a, b, c, d = scratch[0, :size], scratch[1, :size], scratch[2, :size], scratch[3, :size]
                for index in range(size):
                    a[index], b[index] = _two_product(x[index], y[index])
                if third.size:
                    for index in range(size):
                        a[index], c[index] = _two_product(a[index], z[index])
                        b[index], d[index] = _two_product(b[index], z[index])
                for part in range(4 if third.size else 2):
                    exponents[part] = _add_block(
                        digits[column], special, scratch[part, :size], exponents[part]
                    )
            if start % 2**24 == 0:
                _carry(digits[column])
        _carry(digits[column])


@kernel
def _add_block(digits: np.ndarray, special: np.ndarray, block: np.ndarray, exponent: int) -> int:
    """Add a block, guessing that it fits the 100 bits below 2^exponent. Returns the guess for the next block."""
    if _add_slices(digits, block, exponent):
        return exponent
    largest = 0
    for index in range(len(block)):
        largest = max(largest, _bits(block[index]) & _MAGNITUDE)
    exponent = (largest >> 52) - 1020  # Room for the next block to be a little larger.
    if not -900 < exponent < 1000:  # Out here, the constants that cut the slices would not be normal floats.
        exponent = 0
    elif _add_slices(digits, block, exponent):
        return exponent
    for value in block:
        bits = _bits(value)
        scale = (bits & _MAGNITUDE) >> 52
        mantissa = (bits & (2**52 - 1)) | (min(scale, 1) << 52)
        if scale == 2047:
            special[0] += value
        else:
            _deposit(digits, -mantissa if bits < 0 else mantissa, max(scale, 1) - 1075)
    return exponent


@kernel
def _add_errors(
    digits: np.ndarray,
    special: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    squared: bool,
    floor: float | None,
    errors: np.ndarray,
) -> bool:
    """`_add_floats`, with the terms worked out in the same loop, so that slicing hides in the wait for memory.

    Returns whether all were finite.
    """
    exponent = 0
    for start in range(0, len(errors), _BLOCK):
        block, left, right = (
            errors[start : start + _BLOCK],
            x[start : start + _BLOCK],
            y[start : start + _BLOCK],
        )
        knives, slices = _rounding_constants(exponent), _NO_SLICES
        for index in range(len(block)):
            error = abs(np.float64(left[index]) - np.float64(right[index]))
            if floor is not None:  # numba compiles each case apart.
                error /= max(abs(np.float64(right[index])), floor)
            block[index] = error = error * error if squared else error
            if floor is None:  # Slicing would wait for each division, so quotients are sliced afterwards.
                slices = _cut(slices, error, knives)
        if floor is not None or not _deposit_slices(digits[0], slices, len(block), exponent):
            exponent = _add_block(digits[0], special, block, exponent)
        if start % 2**24 == 0:
            _carry(digits[0])
    _carry(digits[0])
    return bool(special[0] == 0)


@kernel
def _add_slices(digits: np.ndarray, block: np.ndarray, exponent: int) -> bool:
    knives, slices = _rounding_constants(exponent), _NO_SLICES
    for index in range(len(block)):
        slices = _cut(slices, block[index], knives)
    return _deposit_slices(digits, slices, len(block), exponent)


@kernel
def _rounding_constants(exponent: int) -> tuple[float, float]:
    """Adding 1.5 * 2^k rounds to a multiple of 2^(k - 52), and that multiple is the change in the bits."""
    upper = float(np.int64((exponent + 1025) << 52 | 1 << 51).view(np.float64))  # 1.5 * 2^(exponent + 2)
    return upper, upper * 2.0**-50


@kernel
def _cut(slices: _Slices, value: float, knives: tuple[float, float]) -> _Slices:
    (high, low, strayed, left_over), (upper, lower) = slices, knives
    first = value + upper
    rest = value - (first - upper)
    second = rest + lower
    strayed |= _bits(first) ^ _bits(upper)
    left_over |= _bits(rest) ^ _bits(second - lower)
    return high + _bits(first), low + _bits(second), strayed, left_over


@kernel
def _deposit_slices(digits: np.ndarray, slices: _Slices, count: int, exponent: int) -> bool:
    """Add a block's two slices if they hold all of its bits; else add nothing and return False."""
    (high, low, strayed, left_over), (upper, lower) = slices, _rounding_constants(exponent)
    if strayed >> 52 or left_over & _MAGNITUDE:
        return False
    _deposit(digits, high - count * _bits(upper), exponent - 50)
    _deposit(digits, low - count * _bits(lower), exponent - 100)
    return True


@kernel
def _deposit_product(digits: np.ndarray, x: float, y: float, z: float) -> float:
    """The slow way, for any magnitudes: multiply the mantissas and add the exponents."""
    if not (math.isfinite(x) and math.isfinite(y) and math.isfinite(z)):
        return x * y * z if x and y and z else 0.0  # A weight of zero silences even an infinity.
    (x, i), (y, j), (z, k) = math.frexp(x), math.frexp(y), math.frexp(z)
    high, low = _two_product(x, y)
    for part in _two_product(high, z) + _two_product(low, z):
        if part:
            mantissa, exponent = math.frexp(part)
            _deposit(digits, int(mantissa * 2.0**53), exponent - 53 + i + j + k)
    return 0.0


@kernel
def _deposit(digits: np.ndarray, integer: int, exponent: int) -> None:
    """Add integer * 2^exponent. Each cell grows by less than 2^33, so carries can wait."""
    place, shift = len(digits) // 2 + (exponent >> 5), exponent & 31
    low, high = (integer & _LOW) << shift, (integer >> 32) << shift
    digits[place] += low & _LOW
    digits[place + 1] += (low >> 32) + (high & _LOW)
    digits[place + 2] += high >> 32


@kernel
def _carry(digits: np.ndarray) -> None:
    carry = 0
    for place in range(len(digits)):
        carry += digits[place]
        digits[place] = carry & _LOW
        carry >>= 32


@kernel
def _two_product(x: float, y: float) -> tuple[float, float]:
    """x * y as a rounded product and its error (Dekker), exact if neither overflows nor underflows."""
    product = x * y
    x_high = x * 134217729.0 - (x * 134217729.0 - x)
    y_high = y * 134217729.0 - (y * 134217729.0 - y)
    x_low, y_low = x - x_high, y - y_high
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


@kernel
def _is_moderate(values: np.ndarray) -> bool:
    """Whether products of three such values are safe for `_two_product`."""
    moderate = True
    for index in range(len(values)):
        size = abs(values[index])
        moderate &= (size < 2.0**250) & ((size > 2.0**-250) | (size == 0))
    return moderate


@kernel
def _bits(value: float) -> int:
    return int(np.float64(value).view(np.int64))
