"""Tables that are rows of cells, as in CSV files and sheets: where the header is, and which rows are data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from statistics import mode
from typing import Any

import numpy as np

from samescore._errors import InputError
from samescore._files.columns.cells import Absent, Notation, is_empty, shown, text
from samescore._files.table import SKIPPED_EMPTY, Block, ColumnKey, RowCount, Table, counted, fold, is_number

Row = tuple[int, list[Any]]  # its number in the file, and its cells
HEAD_ROWS = 300
MAX_TITLE_ROWS = 50

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|mean|average)\s*(:\s*)?", re.I)
_DECIMAL = {mark: re.compile(rf"\s*[+-]?[0-9]+[{mark}][0-9]+(e[+-]?[0-9]+)?\s*", re.I) for mark in ".,"}
_TAG = re.compile(r"O|[BIESLU]-\S+")
_THOUSANDS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")


def filled(cells: Sequence[Any]) -> int:
    """The length of a row without its trailing empty cells."""
    length = len(cells)
    while length and is_empty(cells[length - 1]):
        length -= 1
    return length


def names_found(rows: Iterable[Sequence[Any]], wanted: Iterable[ColumnKey]) -> list[int]:
    """How many of the wanted names each of the first rows holds."""
    names = {fold(str(column)) for column in wanted if not is_number(column)}
    found = []
    for cells in islice(rows, MAX_TITLE_ROWS):
        found.append(len(names & {fold(str(cell)[:1000]) for cell in cells}) if names else 0)
        if found[-1] == len(names) > 2:  # no title holds so many, and the rows below may be very wide
            break
    return found or [0]


def _is_numeric(cell: Any) -> bool:
    return Notation().spelling(cell) in ("whole", "padded", "fraction", "boolean")


def _numeric_columns(rows: Sequence[list[Any]]) -> set[int]:
    votes: Counter[int] = Counter()
    for cells in rows[:40]:
        for index, cell in enumerate(cells[:200]):
            if not is_empty(cell):
                votes[index] += 1 if _is_numeric(cell) else -2
    return {index for index, vote in votes.items() if vote > 0}


def _is_header(cells: list[Any], below: Sequence[list[Any]]) -> bool | None:
    """Whether a row names the columns of the rows below it, or None if that cannot be told."""
    numeric = [
        index for index in _numeric_columns(below) if index < len(cells) and not is_empty(cells[index])
    ]
    numbers = sorted(index for index in numeric if _is_numeric(cells[index]))
    if len(numbers) > 1 and [str(cells[i]).strip() for i in numbers] == list(map(str, range(len(numbers)))):
        # pandas heads unnamed columns 0, 1, 2..., which shows only if those below hold fractions.
        spellings = {Notation().spelling(row[i]) for row in below for i in numbers if i < len(row)}
        if "fraction" in spellings and not any(row[numbers[0] :][:1] == [cells[numbers[0]]] for row in below):
            return None
    if numeric:
        return True if not numbers else False if len(numbers) == len(numeric) else None
    names = [cell for cell in cells if not is_empty(cell)]
    recurs = any(
        cell == other and cell in names for row in below for cell, other in zip(cells, row, strict=False)
    )
    has_tags = bool(below) and any(
        all(_TAG.fullmatch(str(cell)) for cell in column) for column in zip(cells, *below, strict=False)
    )
    return (
        False if recurs or has_tags or len(set(names)) < len(names) or any(map(_is_numeric, names)) else None
    )


def find_header(
    rows: Sequence[list[Any]], wanted: Sequence[ColumnKey], sure: bool = False
) -> tuple[int, bool | None]:
    """The first row of the table proper among rows that are not empty, and whether it is a header.

    `sure` says that there is a header somewhere.

    >>> find_header([["Results"], ["guess", "truth"], ["1", "0"], ["1", "1"]], [])
    (1, True)
    """
    found = names_found(rows, wanted)
    width = mode(map(filled, reversed(rows)))
    if max(found):
        named = [index for index, count in enumerate(found) if count == max(found)]
        return next((index for index in named if filled(rows[index]) >= width), named[0]), True
    # Rows are taken for titles only if they are narrower than the table, and a header clearly follows.
    first = next(index for index, cells in enumerate(rows) if filled(cells) >= width)
    if 0 < first < MAX_TITLE_ROWS and (sure or _is_header(rows[first], rows[first + 1 :])):
        return first, True
    return 0, sure or _is_header(rows[0], rows[1:])


def _has_row_names(header: list[Any], body: Sequence[list[Any]], starts_quoted: bool) -> bool:
    """Whether rows start with a name that has no header, as R's write.table quotes or counts them."""
    if (
        not body
        or {len(cells) for cells in body} != {len(header) + 1}
        or mode(map(filled, body)) <= len(header)
    ):
        return False
    names = [str(cells[0]) for cells in body]
    if starts_quoted:
        return len(set(names)) == len(names)
    is_counted = names == [str(number + 1) for number in range(len(names))]
    return is_counted and len(header) > 1 and not fold(str(header[0])).endswith(("id", "index"))


def _decimal_mark(rows: Sequence[list[Any]], likely: str | None) -> str | None:
    """The comma, if the rows hold decimal commas and no sure decimal point."""
    cells = [cell for row in rows for cell in row[:200] if isinstance(cell, str)]
    commas, points = ([cell for cell in cells if _DECIMAL[mark].fullmatch(cell)] for mark in ",.")
    if not commas or not all(map(_THOUSANDS.fullmatch, points)):
        return None
    return "," if (likely == "," and not points) or not all(map(_THOUSANDS.fullmatch, commas)) else None


@dataclass
class OddRows:
    """The odd rows met in one reading of a table."""

    empty: RowCount = field(default_factory=RowCount)
    short: RowCount = field(default_factory=RowCount)
    long: RowCount = field(default_factory=RowCount)
    headers: RowCount = field(default_factory=RowCount)


class CellTable(Table):
    """A table whose rows may be titles, empty, too short or too long."""

    first_number = 0  # of the first row that may be data
    surplus_advice = ""

    def find_layout(
        self,
        head: Sequence[Row],
        wanted: Sequence[ColumnKey],
        likely_mark: str | None = None,
        *,
        starts_quoted: bool = False,
    ) -> None:
        """Find the header and the decimal mark among the first rows that are not empty."""
        if not head:
            raise InputError(f"{self.name} is empty.")
        rows, given = [cells for _, cells in head], self.options.header
        start, header = (0, False) if given is False else find_header(rows, wanted, bool(given))
        by_number = all(map(is_number, wanted))
        if header is None and by_number:
            raise InputError(
                f"{self.place(head[0][0])}: {shown(rows[0])} may be a header or data. "
                "Say which, with --header or --no-header."
            )
        self._header = None if header is False else rows[start]
        body = rows if self._header is None else rows[start + 1 :]
        if self._header and _has_row_names(self._header, body, starts_quoted):
            self.note(
                "row names", "the header is one cell short, so the first column was read as R's row names."
            )
            self._header = ["", *self._header]
        self._usual = mode(map(len, body or rows))
        if self._header is None:
            self._width = self._usual
            self.number_columns(max(self._usual, *map(filled, rows)))
        else:
            # A column without a name counts if most rows fill it.
            unnamed = min(len(self._header), mode(map(filled, body or rows)))
            self._width = max(filled(self._header), unnamed)
            self.columns = [text(cell).strip() for cell in self._header[: self._width]]
            self.first_number = head[start][0] + 1
        if start:
            where = f"{self.unit} {head[start][0]}"
            self.note("title", f"skipped {counted(start, 'row')} above the header on {where}.")
        elif given is None and by_number:
            taken = "a header; --no-header" if header else "data, not a header; --header"
            self.note("header", f"{self.unit} {head[0][0]} was read as {taken} overrides that.")
        self._regular_rows = [cells for cells in body if filled(cells) <= self._width]
        self._numeric = _numeric_columns(self._regular_rows)
        if self.options.decimal is None:
            self.notation = Notation(_decimal_mark(body, likely_mark))

    def head(self, index: int) -> list[Any]:
        return [cells[index] for cells in self._regular_rows if index < len(cells)]

    def block(self, rows: Iterable[Row], indices: Sequence[int], odd: OddRows, last: bool) -> Iterator[Block]:
        """The block of those rows that are data, if any are."""
        numbers, kept, width = [], [], len(self.columns)
        reach = max(indices, default=0)
        for number, cells in rows:
            if number < self.first_number:
                continue
            # A lone "" is how CSV writers spell an empty cell in a table of one column.
            if (not cells or is_empty(cells[0])) and not filled(cells) and (width > 1 or cells != [""]):
                odd.empty.add(number)
                continue
            if cells == self._header:
                odd.headers.add(number)
                if self._numeric:
                    continue
            if len(cells) > self._width and filled(cells) > self._width:
                self._check_surplus(number, cells, reach)
                odd.long.add(number)
            if len(cells) < width:
                if len(cells) < self._width:
                    odd.short.add(number)
                absent = Absent()
                absent.reason = self._wrong_width(len(cells))
                cells = cells + [absent] * (width - len(cells))
            numbers.append(number)
            kept.append(cells)
        if last and kept and _TOTAL.fullmatch(str(kept[-1][0])):
            if 0 in self._numeric:  # the word stands where all other rows have a number
                self.note("total", f"skipped the totals on {self.unit} {numbers.pop()}.")
                kept.pop()
            else:
                self.note("total", f"{self.unit} {numbers[-1]} may hold totals, but was read as data.")
        if kept:
            yield Block(np.array(numbers), [[cells[index] for cells in kept] for index in indices])

    def note_odd_rows(self, odd: OddRows) -> None:
        self.note_rows(SKIPPED_EMPTY, odd.empty)
        self.note_rows("read the missing last cells of {} as empty", odd.short)
        self.note_rows("found extra cells at the end of {}", odd.long)
        done = "skipped {} repeating the header" if self._numeric else "kept {} repeating the header as data"
        self.note_rows(done, odd.headers)

    def _check_surplus(self, number: int, cells: list[Any], reach: int) -> None:
        """Refuse a row that is too long, unless the wanted cells are sure to be in their columns.

        A stray delimiter moves all later cells. So if a column of numbers or labels still holds one, the cells
        before it have not moved.
        """
        surplus, last = cells[self._width], self._width - 1
        in_place = all(_is_numeric(cells[index]) for index in self._numeric) and not _is_numeric(surplus)
        by_number = any(index >= reach for index in self._numeric)
        by_label = surplus not in self._labels.get(last, {surplus}) and all(
            cells[index] in labels for index, labels in self._labels.items()
        )
        if self.options.ragged or (in_place and (by_number or by_label)):
            return
        raise InputError(f"{self.place(number)}: {self._wrong_width(filled(cells))}. {self.surplus_advice}")

    @cached_property
    def _labels(self) -> dict[int, set[Any]]:
        """The values of each column of text in which the first rows repeat some."""
        return {
            index: set(column)
            for index, column in enumerate(zip(*self._regular_rows, strict=False))
            if index < self._width and index not in self._numeric and len(set(column)) < len(column)
        }

    def _wrong_width(self, length: int) -> str:
        usual = "the header has" if self.has_header else "most rows have"
        return f"{counted(length, 'column')}, where {usual} {self._width}"
