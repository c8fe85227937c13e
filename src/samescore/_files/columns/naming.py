"""Columns as flags name them, and the files in which they are found."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from samescore._errors import InputError
from samescore._files.columns.fields import Field, Kind
from samescore._files.formats.opening import open_lines, open_table
from samescore._files.options import Options
from samescore._files.source import Source
from samescore._files.table import Table


@dataclass(frozen=True)
class Column:
    """`COLUMN`, or `FILE:COLUMN` for one in another file. `LABEL=` before the latter renames it in the output."""

    name: str
    file: str | None = None
    label: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Column":
        """Headers may hold colons and equals signs too, so a file must exist to be taken for one."""
        for pattern in (r"(?P<file>.+):(?P<name>[^:]+)", r"(?P<label>[^=]+)=(?P<file>.+):(?P<name>[^:]+)"):
            match = re.fullmatch(pattern, text)
            if match and os.path.lexists(match["file"]):  # `Path.exists` raises if the name is too long
                return cls(**match.groupdict())
        return cls(text)

    def title(self, field: Field) -> str:
        table = field.table
        if self.label or not table.has_header:
            return self.label or (f"{Path(self.file).name}:{self.name}" if self.file else self.name)
        return table.columns[field.indices[0]].strip()


class Tables(dict[str, Table]):
    """The opened files, by path. Each is opened once, as a pipe can be."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self._sources: dict[str, Source] = {}

    def source(self, path: str) -> Source:
        if path not in self._sources:
            self._sources[path] = Source(path, self._options.encoding)
        return self._sources[path]

    def open_with_columns(self, paths: Iterable[str], columns: Sequence[Column]) -> None:
        """Open these tables, and those that the columns name."""
        named = [column.file for column in columns if column.file]
        for path in [*paths, *named]:
            if path not in self:
                wanted = [
                    column.name
                    for column in columns
                    if column.file == path or (column.file is None and path not in named)
                ]
                self[path] = open_table(self.source(path), self._options, wanted)

    def open_as_lines(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self:
                self[path] = open_lines(self.source(path), self._options)

    def field(self, columns: Sequence[Column], paths: Sequence[str], kind: Kind) -> Field:
        """The columns as one field, from the first of the files that has them. Without any, the file's only one."""
        if len({column.file for column in columns}) > 1:
            raise InputError(
                f"The columns {', '.join(column.name for column in columns)} must be in one file."
            )
        if not columns:
            return Field(self[paths[0]], None, kind)
        candidates = [self[path] for path in ([columns[0].file] if columns[0].file else paths)]
        table = next((table for table in candidates if table.has(columns[0].name)), candidates[0])
        return Field(table, [column.name for column in columns], kind)
