"""What every format's reader offers: named columns, raw cells in blocks, and the place of each row."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from samescore._errors import InputError, suggestion
from samescore._files.columns.cells import Notation, shown
from samescore._files.options import Options
from samescore._files.source import Source

# A list of Python values, a NumPy array or an Arrow array. The others are faster forms of the list.
Cells = Any
ColumnKey = str | int  # a header, or a number from 1
BLOCK_CELLS = 1 << 18
SKIPPED_EMPTY = "skipped {} without any value"


class Block(NamedTuple):
    """Some rows: the number of each in its file (a line, a sheet's row, an index), and the wanted columns."""

    numbers: Any
    cells: list[Cells]


class Table(ABC):
    """An opened file. `columns` are its headers, or "1", "2"... where it has none."""

    unit = "line"
    blank_end = 0  # how many of the last rows read so far are blank lines that count as samples
    typed = False  # whether the file itself tells numbers from text
    default_column: int | None = None  # the one that is meant if none is named, among several

    def __init__(self, source: Source, options: Options) -> None:
        self.source = source
        self.options = options
        self.name = source.name
        self.columns: list[str] = []
        self.has_header = True
        self.notation = Notation(options.decimal, declared=options.decimal is not None)
        self.surveys: dict[int, Any] = {}
        #: For a column of class numbers, the names that the file's metadata gives them.
        self.class_names: dict[int, list[str]] = {}

    @abstractmethod
    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        """All rows, in blocks that are not empty, with the cells of the columns at `indices`."""

    def plain_blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        """The same rows, with every value in the type that the file gives it: 1 is never 1.0."""
        return self.blocks(indices)

    def find_all_columns(self) -> None:  # noqa: B027
        """Add to `columns` any that only later rows have."""

    def head(self, index: int) -> list[Any]:
        """The first cells of a column, if the file's cells are text that stands for other values, as in CSV."""
        return []

    @property
    def notes(self) -> list[str]:
        """What has been skipped or assumed so far."""
        return list(self.source.notes.values())

    def note(self, topic: str, text: str) -> None:
        """Record a note. It replaces an earlier one on its topic, since a table may be read many times."""
        self.source.notes[topic] = f"{self.name}: {text}"

    def note_rows(self, what: str, rows: "RowCount") -> None:
        if rows.count:
            where = "at" if rows.count == 1 else "the first at"
            self.note(what, f"{what.format(counted(rows.count, 'row'))}, {where} {self.unit} {rows.first}.")

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def has(self, column: ColumnKey) -> bool:
        return bool(self._matches(column))

    def id_column(self, names: ColumnKey) -> ColumnKey:
        """The column that --id means. Files may name it differently, so `custom_id,id` is the first that is here."""
        return next((name for name in [names, *str(names).split(",")] if self.has(name)), names)

    def index(self, column: ColumnKey) -> int:
        """Find a column by its header, else ignoring case and spaces, else by its number from 1."""
        matches = self._matches(column)
        if len(matches) == 1:
            return matches[0]
        if matches:
            numbers = " and ".join(str(index + 1) for index in matches[:5])
            raise InputError(f"{self.name}: columns {numbers} are each named {column!r}. Give a number.")
        if not self.has_header:
            raise InputError(
                f"{self.name} has no column {column!r}: it has {counted(len(self.columns), 'column')} and no "
                "header. Give a column's number, from 1."
            )
        listed = ", ".join(map(shown, self.columns[:20])) + (", ..." if len(self.columns) > 20 else "")
        hint = suggestion(str(column), (name.lower() for name in self.columns))
        raise InputError(f"{self.name} has no column {column!r}.{hint} Its columns are {listed}.")

    def _matches(self, column: ColumnKey) -> list[int]:
        if isinstance(column, str):
            exact = [index for index, name in enumerate(self.columns) if name == column]
            loose = exact or [index for index, name in enumerate(self.columns) if fold(name) == fold(column)]
            if loose or not is_number(column):
                return loose
        return [int(column) - 1] if 1 <= int(column) <= len(self.columns) else []

    def number_columns(self, count: int) -> None:
        self.columns, self.has_header = [str(number + 1) for number in range(count)], False


@dataclass
class RowCount:
    """How many rows were odd in one way, and the number of the first."""

    count: int = 0
    first: int = 0

    def add(self, number: int) -> None:
        self.first = self.first if self.count else number
        self.count += 1


def fold(name: str) -> str:
    """A header without case, spaces and underscores: `fold(" True Label") == fold("true_label")`."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def is_number(column: ColumnKey) -> bool:
    return isinstance(column, int) or (column.strip().isdecimal() and len(column) < 10)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
