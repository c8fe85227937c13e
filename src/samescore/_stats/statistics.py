"""What `Metric.measure` returns: statistics per sample, of a small closed set of kinds.

Every kind is stored alike, as named columns with one row per sample (or `lengths[i]` rows for sample `i`).
Masking, slicing, keeping and sending samples are therefore written once. Only the totals differ by kind.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from samescore._arrays import Array, as_array, copy, device_of, is_array, kind, namespace, to_device
from samescore._errors import InputError


class Statistic:
    """Named columns whose rows belong to the samples of a batch, in order."""

    __slots__ = ("_columns", "_lengths")

    def __init__(self, columns: dict[str, Array], lengths: np.ndarray | None = None) -> None:
        self._columns = columns
        self._lengths = lengths

    @classmethod
    def _of(cls, columns: dict[str, Array], lengths: np.ndarray | None = None) -> Self:
        self = object.__new__(cls)
        self._columns, self._lengths = columns, lengths
        return self

    def __len__(self) -> int:
        """The number of samples."""
        return self._height() if self._lengths is None else len(self._lengths)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._columns.items())})"

    def _height(self) -> int:
        return len(next(iter(self._columns.values())))

    def _form(self) -> list[Any] | None:
        """What must be equal in all batches. None without any rows, whose types and shapes are arbitrary."""
        form: list[Any] = [type(self).__name__]
        for name, column in self._columns.items():
            if not len(column):
                return None
            form.append(name)
            form.append(column.dtype.kind in "OU")
            if column.ndim > 1:
                form += column.shape[1:]
        return form

    def _map(self, function: Callable[[Array], Array]) -> Self:
        return self._of({name: function(column) for name, column in self._columns.items()}, self._lengths)

    def _owned(self) -> Self:
        """These statistics in memory that the caller cannot overwrite."""
        return self._map(copy)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """One value per sample, repeated for each of the sample's rows."""
        return values if self._lengths is None else np.repeat(values, self._lengths)

    def _take(self, samples: np.ndarray) -> Self:
        rows, lengths = samples, None
        if self._lengths is not None:
            lengths = self._lengths[samples]
            shifts = np.cumsum(self._lengths)[samples] - np.cumsum(lengths)
            rows = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        return self._of({name: column[rows] for name, column in self._columns.items()}, lengths)

    @classmethod
    def _join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if part._height()] or parts[:1]
        columns = {
            name: np.concatenate([part._columns[name] for part in filled]) for name in filled[0]._columns
        }
        if all(part._lengths is None for part in parts):
            return cls._of(columns)
        lengths = [np.ones(len(part), np.int64) if part._lengths is None else part._lengths for part in parts]
        return cls._of(columns, np.concatenate(lengths))


class _Numbers(Statistic):
    __slots__ = ()

    def __init__(self, values: Any) -> None:
        array = as_array(values, "values")
        if not array.ndim or kind(array) == "U":
            raise InputError(f"{type(self).__name__}() needs numbers whose first axis is the sample.")
        self._columns, self._lengths = {"values": array}, None


class Sum(_Numbers):
    """Numbers of the shape (N,) or (N, ...), to be summed over the samples without rounding.

    The total offers `.sum`, `.weight` (the number of samples, or the sum of their weights) and `.mean`.
    """

    # A measurement may leave the digits of the exact sum here, if it got them for free. Any copy is made without them.
    __slots__ = ("_digits",)
    _digits: np.ndarray


class Min(_Numbers):
    """Numbers of the shape (N,) or (N, ...). The total's `.value` is their minimum over the samples."""

    __slots__ = ()


class Max(_Numbers):
    """Numbers of the shape (N,) or (N, ...). The total's `.value` is their maximum over the samples."""

    __slots__ = ()


class Tally(Statistic):
    """Integer or string keys, to be counted. Several keys count their combinations.

    Each key has the shape (N,), or (N, ...) or a list of sequences if a sample has many (tokens, pixels).
    `where`, of the same shape, leaves out the places where it is false.
    The total offers `.keys` and `.counts`, sorted by key.
    """

    __slots__ = ()

    def __init__(self, *keys: Any, where: Any = None) -> None:
        given = {f"key {place}": key for place, key in enumerate(keys)}
        if where is not None and keys:
            given["where"] = where
        self._columns, self._lengths = columns, lengths = _table(given, "Tally")
        first = columns["key 0"]
        for name, column in columns.items():
            if column.shape != first.shape:
                raise InputError(f"Tally() got the shapes {tuple(first.shape)} and {tuple(column.shape)}.")
            if kind(column) == "f" and len(column):
                raise InputError(f"Tally() counts integers or strings, but {name} holds floats. Bin them.")
        if first.ndim > 1:
            rows = np.ones(len(first), np.int64) if lengths is None else lengths
            self._lengths = rows * math.prod(first.shape[1:])
            self._columns = {name: column.reshape(-1) for name, column in columns.items()}


class Rows(Statistic):
    """Columns to be kept whole, for scores that need all the data at once.

    An array of the shape (N,) or (N, ...) gives each sample one row. A list of N sequences gives each sample
    any number of rows, the same number in every column. The total offers `[column]`, with all rows in an
    order that depends only on their content, and `.weights`.
    """

    __slots__ = ()

    def __init__(self, **columns: Any) -> None:
        table, self._lengths = _table(dict(sorted(columns.items())), "Rows")
        self._columns = {name: copy(column) for name, column in table.items()}

    def _owned(self) -> Self:
        return self


class Moments(Statistic):
    """Pairs of numbers, (N, K) each, of which the exact first and second moments are summed."""

    __slots__ = ()

    def __init__(self, x: Array, y: Array) -> None:
        super().__init__({"x": x, "y": y})


class Gram(Statistic):
    """The chosen rows of numbers (N, D) on the host, of which the exact mean and covariance are kept."""

    __slots__ = ()

    def __init__(self, values: np.ndarray, chosen: np.ndarray) -> None:
        super().__init__({"values": values[chosen]}, chosen.astype(np.int64))


KINDS: dict[str, type[Statistic]] = {
    each.__name__: each for each in (Sum, Min, Max, Tally, Rows, Moments, Gram)
}


def _table(given: dict[str, Any], owner: str) -> tuple[dict[str, Array], np.ndarray | None]:
    if not given:
        raise InputError(f"{owner}() needs at least one column.")
    columns: dict[str, Array] = {}
    for name, values in given.items():
        column, lengths = _flatten(values, name) if _is_ragged(values) else (as_array(values, name), None)
        if not column.ndim:
            raise InputError(f"{owner}() needs a first axis for the sample, but {name} is a single value.")
        if not columns:
            height, first_lengths = len(column), lengths
        elif len(column) != height or not _same_lengths(lengths, first_lengths):
            raise InputError(
                f"In {owner}(), {name} and {next(iter(columns))} give a sample different numbers of rows."
            )
        columns[name] = column
    return columns, first_lengths


def _same_lengths(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is second or (first is not None and second is not None and np.array_equal(first, second))


def _is_ragged(values: Any) -> bool:
    if not isinstance(values, list | tuple) or not values:
        return False
    return isinstance(values[0], list | tuple) or (is_array(values[0]) and len(values[0].shape) > 0)


def _flatten(samples: Sequence[Any], name: str) -> tuple[Array, np.ndarray]:
    arrays = [as_array(sample, f"{name}[{index}]") for index, sample in enumerate(samples)]
    lengths = np.array([len(array) for array in arrays], np.int64)
    filled = [array for array in arrays if len(array)] or arrays[:1]
    if len({(array.shape[1:], kind(array) == "U") for array in filled}) > 1:
        raise InputError(f"The rows of {name} differ in shape or type from sample to sample.")
    return namespace(filled[0]).concatenate(
        [to_device(array, device_of(filled[0])) for array in filled]
    ), lengths
