"""Turn one block of a column's cells into values of one kind. A bad cell raises a `RowError`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samescore._errors import RowError
from samescore._files.columns import fast_paths
from samescore._files.columns.cells import (
    CellError,
    Notation,
    Spelling,
    as_list,
    printed_strings,
    refusal,
    text,
)
from samescore._files.table import Cells, counted

_MAX_WORDS = 10_000


@dataclass
class Survey:
    """How a whole column is spelled.

    `spellings` has those of its cells, or of its lists' items, each with the number of the first such row.
    `lengths` has the lengths of its lists, and None if some cell is not a list. `float_items` says whether
    some list holds a number that is stored or spelled as a float, as 3.0 is.
    """

    spellings: dict[Spelling, int] = field(default_factory=dict)
    lengths: set[int | None] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    float_items: bool = False
    has_strings: bool = False

    @property
    def whole(self) -> bool:
        """Whether it holds only whole numbers and booleans."""
        return not self.spellings.keys() & {"fraction", "text", "mapping"}

    @property
    def fractional(self) -> bool:
        return "fraction" in self.spellings

    @property
    def lists(self) -> bool:
        return bool(self.lengths - {None})

    @property
    def ragged(self) -> bool:
        return len(self.lengths - {None}) > 1

    def add(self, rows: Any, cells: Cells, notation: Notation, spelled: bool) -> Cells:
        """Take in the cells of the rows with these numbers, and return them in a small form.

        That form keeps how fractions were spelled only if `spelled`.
        """
        self.has_strings = self.has_strings or isinstance(fast_paths.to_list(cells[:1])[0], str)
        if (integers := fast_paths.plain_integers(cells)) is not None:
            cells = integers
        stored = fast_paths.stored_numbers(cells)
        numbers = fast_paths.plain_floats(cells, notation) if stored is None else stored
        fractions = None if numbers is None else _fractions(numbers)
        # In text, only a fraction settles the matter: "007" and "12e3" need a closer look.
        if numbers is not None and fractions is not None and (stored is not None or fractions.any()):
            self.lengths.add(numbers.shape[1] if numbers.ndim > 1 else None)
            self.float_items |= numbers.ndim > 1 and numbers.dtype.kind == "f"
            self.spellings.setdefault("fraction" if fractions.any() else "whole", rows[fractions.argmax()])
            return cells if spelled else numbers
        values, codes = fast_paths.distinct(cells)
        for index, cell in enumerate(values):
            items = as_list(cell)
            self.lengths.add(None if items is None else len(items))
            self.float_items = self.float_items or (items is not None and _holds_floats(cell))
            for item in [cell] if items is None else _leaves(items):
                spelling = notation.spelling(item)
                if spelling not in self.spellings:
                    self.spellings[spelling] = rows[_row(index, codes)]
                if spelling in ("text", "boolean") and len(self.words) < _MAX_WORDS and isinstance(item, str):
                    self.words.add(item[:100])
        return cells if codes is None else fast_paths.Coded(values, codes)


def _fractions(numbers: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Which rows hold a fraction, or None if NaN or a huge number needs a closer look."""
    if numbers.dtype.kind != "f":
        return np.zeros(1, bool) if -(2**63) < int(numbers.min()) <= int(numbers.max()) < 2**63 else None
    fractions = np.asarray((numbers != np.trunc(numbers)).reshape(len(numbers), -1).any(axis=1))
    largest = float(np.abs(numbers).max())
    return fractions if fractions.any() or largest < 2**53 else None


def _leaves(items: list[Any]) -> list[Any]:
    return [leaf for item in items for leaf in (_leaves(item) if isinstance(item, list) else [item])]


def _holds_floats(cell: list[Any] | str) -> bool:
    if isinstance(cell, str):
        return "." in cell.replace("np.", "")
    return any(isinstance(leaf, float) or (isinstance(leaf, str) and "." in leaf) for leaf in _leaves(cell))


def _row(index: int, codes: NDArray[Any] | None) -> int:
    return index if codes is None else int(np.argmax(codes == index))


def _each(values: list[Any], convert: Callable[[Any], Any], codes: NDArray[Any] | None = None) -> list[Any]:
    converted: list[Any] = []
    try:
        converted.extend(map(convert, values))
    except CellError as error:
        raise RowError("cells", _row(len(converted), codes), str(error)) from None
    return converted


def _each_distinct(cells: Cells, convert: Callable[[Any], Any], dtype: type) -> NDArray[Any]:
    values, codes = fast_paths.distinct(cells)
    converted: NDArray[Any] = np.array(_each(values, convert, codes), dtype)
    return converted if codes is None else converted.take(codes, axis=0)


def _items(cell: Any, convert: Callable[[Any], Any], length: int | None = None) -> list[Any]:
    items = as_list(cell)
    if items is None:
        raise refusal(cell, "a list")
    if length is not None and len(items) != length:
        raise CellError(f"has {counted(len(items), 'item')}, where the first row has {length}.")
    try:
        return list(map(convert, items))
    except CellError as error:
        raise CellError(f"has an item that {error}") from None


def _nested(cell: Any, convert: Callable[[Any], Any], shape: tuple[int, ...]) -> Any:
    return _items(cell, lambda item: _nested(item, convert, shape[1:]), shape[0]) if shape else convert(cell)


def shape_of(cells: Cells) -> tuple[int, ...]:
    """The shape of the first cell: () unless it is a list."""
    if isinstance(cells, np.ndarray):
        return tuple(cells.shape[1:])
    items = as_list(fast_paths.to_list(cells[:1])[0])
    return () if items is None else (len(items), *(shape_of(items) if items else ()))


def texts(cells: Cells) -> list[str]:
    """A list of one text, as lm-eval saves a response, is that text."""

    def convert(cell: Any) -> str:
        return convert(cell[0]) if isinstance(cell, list) and len(cell) == 1 else text(cell)

    return (
        fast_paths.to_list(cells)
        if fast_paths.is_strings(cells)
        else _each(fast_paths.to_list(cells), convert)
    )


def references(cells: Cells, *, are_printed: bool) -> list[list[str]]:
    def convert(cell: Any) -> list[str]:
        items = cell if isinstance(cell, list) else (are_printed and printed_strings(cell)) or [cell]
        return [text(item) for item in items if item is not None]

    return _each(fast_paths.to_list(cells), convert)


def tags(cells: Cells) -> list[list[str]]:
    """A sentence's tags, from a list, a printed list, or text with spaces between them."""

    def convert(cell: Any) -> list[str]:
        return _items(cell, text) if isinstance(cell, list) else printed_strings(cell) or text(cell).split()

    return _each(fast_paths.to_list(cells), convert)


def padded_scores(cells: Cells, notation: Notation, width: int) -> NDArray[np.float64]:
    """Scores for a varying number of classes. A class that a row lacks can never be its best."""
    scores = np.full((len(cells), width), -np.inf)
    for row, values in zip(scores, sequences(cells, notation.number, None), strict=True):
        row[: len(values)] = values
    return scores


def numbers(cells: Cells, notation: Notation, shape: tuple[int, ...]) -> NDArray[Any]:
    """Floats, but stored images of integers stay integers: their type says whether white is 1 or 255."""
    quick = fast_paths.stored_numbers(cells)
    if quick is not None and quick.shape[1:] == shape and quick.ndim > 2 and quick.dtype.kind in "iu":
        return quick.astype(quick.dtype.newbyteorder("="))
    quick = fast_paths.plain_floats(cells, notation) if quick is None else quick
    if quick is not None and quick.shape[1:] == shape and not np.isnan(quick).any():
        return quick.astype(np.float64)
    return _each_distinct(cells, lambda cell: _nested(cell, notation.number, shape), np.float64)


def wholes(cells: Cells, notation: Notation, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """For a column whose survey found only whole numbers."""
    quick = fast_paths.stored_numbers(cells)
    quick = fast_paths.plain_integers(cells) if quick is None else quick
    if quick is not None and quick.shape[1:] == shape and not np.isnan(quick).any():
        return quick.astype(np.int64)
    return _each_distinct(cells, lambda cell: _nested(cell, notation.whole, shape), np.int64)


def strings(cells: Cells, convert: Callable[[Any], str]) -> list[str]:
    return fast_paths.to_list(_each_distinct(cells, convert, object))


def sequences(cells: Cells, convert: Callable[[Any], Any], dtype: type | None) -> list[Any]:
    rows = _each(fast_paths.to_list(cells), lambda cell: _items(cell, convert))
    return rows if dtype is None else [np.array(row, dtype) for row in rows]
