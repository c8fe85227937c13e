"""A dataset's columns, wherever they are: in its table, in line-aligned files, or in a table named as FILE:COLUMN."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from samescore._data.columns import ColumnReader
from samescore._data.keys import Data
from samescore._data.paths import near, split_column
from samescore._data.records import ProcessedTable, Record, records_of
from samescore._engine.declaration import Columns
from samescore._errors import InputError, suggestion
from samescore._files import Chunk, Field, Kind, Options, Table, read_whole
from samescore._files.columns.cells import CellError, shown
from samescore._files.columns.naming import Column, Tables
from samescore._files.table import fold


class Rows:
    def __init__(
        self,
        data: Data,
        options: Options,
        wanted: Iterable[str],
        name: str | None = None,
        table: Table | None = None,
    ) -> None:
        """`wanted` helps to find a table's header. `name` is what messages call the table, if not by its path.
        `table` is that table, if it is already open."""
        self._named = {title: split_column(file) for title, file in data.columns.items()}
        self._tables = Tables(options)
        columns = [split_column(text) for text in wanted if not self._title_of(text)]
        elsewhere = [column for column in self._named.values() if column.file]
        path = None if table else data.table and near(data.table)
        # Each column names its file, since `Tables` looks for no other column in a file that one names.
        own = [Column(column.name, column.file or path) for column in columns if column.file or path]
        self._tables.open_with_columns([path] if path else [], [*own, *elsewhere])
        self._tables.open_as_lines(near(each.name) for each in self._named.values() if not each.file)
        self.table = self._tables[path] if path else table
        if self.table and name:
            self.table.name = name
        self._used_up: list[Table] = []

    def process(self, reference: str) -> None:
        """Replace the rows of `data` by what a user's function makes of them."""
        own = [*filter(None, [self.table]), *(self._find(title)[0] for title in self._named)]
        self.read({f"file {place}": Field(each, 1, "cells") for place, each in enumerate(own)})
        self.table = ProcessedTable(own[0], self.records, reference)
        self._used_up, self._named = own, {}
        del self.records

    @cached_property
    def records(self) -> list[Record]:
        """Each row as a dict. A cell of a text file stays text."""
        return records_of(self.whole(as_text=True))

    @property
    def tables(self) -> list[Table]:
        return list(dict.fromkeys([*filter(None, [self.table]), *self._tables.values()]))

    @property
    def titles(self) -> list[str]:
        return list(dict.fromkeys([*(self.table.columns if self.table else ()), *self._named]))

    @property
    def homes(self) -> dict[str, tuple[int, int]]:
        """For each column that `data` names: the place of its file among `tables`, and its own in that file."""
        found = {title: self._find(title) for title in self._named}
        return {title: (self.tables.index(table), index) for title, (table, index) in found.items()}

    def is_elsewhere(self, text: str) -> bool:
        return not self._title_of(text) and split_column(text).file is not None

    def field(self, texts: str | Sequence[str], kind: Kind) -> Field:
        found = [self._find(text) for text in ([texts] if isinstance(texts, str) else texts)]
        if len({table for table, _ in found}) > 1:
            raise InputError(f"The columns {', '.join(texts)} must be in one file.")
        return Field(found[0][0], [index + 1 for _, index in found], kind)

    def title(self, text: str) -> str:
        return self._title_of(text) or split_column(text).title(self.field(text, "cells"))

    def folder(self, text: str) -> Path:
        """The folder of the column's file, or the working directory for a pipe."""
        source = self._find(text)[0].source
        return source.path.absolute().parent if source.path == Path(source.name) else Path.cwd()

    def read(self, fields: Mapping[str, Field], readings: Sequence[Columns] = ()) -> "Values":
        """The field "target" is read in each of `readings`. Unused files are read too, to check their lengths."""
        used = {field.table for field in fields.values()}
        others = {
            f"file {place}": Field(each, 1, "cells")
            for place, each in enumerate(self.tables)
            if each not in used and each not in self._used_up
        }
        others = {**fields, **others}
        reader = ColumnReader(readings, targets=[others.pop("target")] if readings else [], others=others)
        found = reader.read()
        return Values(
            self, found.chunk, fields, {reading: target for reading, (_, target) in found.pairs.items()}
        )

    def whole(self, *, as_text: bool = False) -> dict[str, list[Any]]:
        """Every column. Line-aligned text stays text, whatever it spells; with `as_text`, so do all text files."""
        columns = {}
        if self.table:
            columns = read_whole(
                self.table, verbatim=range(1, len(self.table.columns) + 1) if as_text else ()
            )
        for title in self._named:
            table, index = self._find(title)
            is_lines = not (self._named[title].file or table.has_header)
            verbatim = [index + 1] if as_text or is_lines else []
            columns[title] = list(read_whole(table, verbatim=verbatim).values())[index]
        return columns

    def key_in_whole(self, text: str, whole: Mapping[str, Any]) -> str | None:
        table, index = self._find(text)
        return self._title_of(text) or (list(whole)[index] if table is self.table else None)

    def _title_of(self, text: str) -> str | None:
        return (
            text
            if text in self._named
            else next((each for each in self._named if fold(each) == fold(text)), None)
        )

    def _find(self, text: str) -> tuple[Table, int]:
        title = self._title_of(text)
        column = self._named[title] if title else split_column(text)
        if column.file:
            return self._tables[column.file], self._tables[column.file].index(column.name)
        if title:
            table = self._tables[near(column.name)]
            if len(table.columns) != 1:
                raise InputError(
                    f"{table.name} has {len(table.columns)} columns. Name one, as {table.name}:1."
                )
            return table, 0
        if self.table and (self.table.has(text) or not self._named):
            return self.table, self.table.index(text)
        listing = ", ".join(map(shown, self.titles[:20]))
        raise InputError(
            f"The data has no column {text!r}.{suggestion(text, self.titles)} Its columns are {listing}."
        )


@dataclass(frozen=True)
class Values:
    """The fields of all rows, with their places in the files."""

    rows: Rows
    chunk: Chunk
    fields: Mapping[str, Field]
    targets: Mapping[Columns, Any]

    def __len__(self) -> int:
        return len(self.chunk)

    def __getitem__(self, name: str) -> Any:
        return self.chunk[name]

    def converted(self, name: str, convert: Callable[[Any], Any], limit: int | None = None) -> list[Any]:
        """A field's cells, through a function that raises `CellError` for a bad one."""
        values: list[Any] = []
        try:
            values.extend(map(convert, self.chunk[name][:limit]))
        except CellError as error:
            raise self.refusal(name, len(values), str(error)) from None
        return values

    def refusal(self, name: str, row: int, problem: str) -> InputError:
        field = self.fields[name]
        column = field.table.columns[field.indices[0]]
        return InputError(
            f"{self.chunk.place(row, name)}: column {shown(column) if field.table.has_header else column} {problem}"
        )
