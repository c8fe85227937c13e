"""Excel workbooks."""

import datetime
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from samescore._errors import InputError, suggestion
from samescore._files.formats.header import (
    HEAD_ROWS,
    MAX_TITLE_ROWS,
    CellTable,
    OddRows,
    Row,
    filled,
    names_found,
)
from samescore._files.options import Options
from samescore._files.source import Source
from samescore._files.table import Block, ColumnKey, fold

MAX_CELLS = 20_000_000


def _cell(value: Any) -> Any:
    if isinstance(value, str) and "_x" in value:
        from openpyxl.utils.escape import unescape

        return unescape(value)  # Excel stores a CR as _x000D_
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else value


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # many writers state them wrongly, and rows beyond them would be lost
    count = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if (count := count + (len(values) or 10)) > MAX_CELLS:
            raise OverflowError
        yield number, [_cell(value) for value in values[: filled(values)]]


class Sheet(CellTable):
    """One sheet, held in memory. A formula counts as the value that was saved with it."""

    unit = "row"

    def __init__(self, source: Source, options: Options, wanted: Sequence[ColumnKey]) -> None:
        super().__init__(source, options)
        try:
            import openpyxl
        except ImportError:
            raise InputError(f"Reading {self.name} needs openpyxl: pip install openpyxl") from None
        with source.open() as file, warnings.catch_warnings(action="ignore"):
            try:
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
                sheet = self._choose(book.worksheets, wanted)
                self._rows = list(_rows(sheet))
            except InputError:
                raise
            except OverflowError:
                raise InputError(
                    f"{self.name} has over {MAX_CELLS:,} cells, which is the limit. Save it as CSV."
                ) from None
            except Exception as error:  # openpyxl lets through whatever its parsers raise
                raise InputError(f"{self.name} is damaged or cut short: {error}.") from None
        if len(book.worksheets) > 1:
            self.name += f", sheet {sheet.title!r}"
        while self._rows and not self._rows[-1][1]:
            self._rows.pop()
        self.find_layout(list(islice((row for row in self._rows if row[1]), HEAD_ROWS)), wanted)

    def _choose(self, sheets: list[Any], wanted: Sequence[ColumnKey]) -> Any:
        """The named sheet, else the only one with data, else the only one with the wanted columns."""
        if (name := self.options.sheet) is not None:
            named = [sheet for sheet in sheets if fold(sheet.title) == fold(name)]
            numbered = [sheet for number, sheet in enumerate(sheets, 1) if str(number) == name]
            if not (named or numbered):
                hint = suggestion(name, (sheet.title.lower() for sheet in sheets))
                listed = ", ".join(repr(sheet.title) for sheet in sheets)
                raise InputError(f"{self.name} has no sheet {name!r}.{hint} Its sheets are {listed}.")
            return (named or numbered)[0]
        merits = {}
        for sheet in sheets:
            if head := list(islice((cells for _, cells in _rows(sheet) if cells), MAX_TITLE_ROWS)):
                found = max(names_found(head, wanted))
                merits[sheet] = (found, sheet.sheet_state == "visible")
        best = [sheet for sheet, merit in merits.items() if merit == max(merits.values())] or sheets[:1]
        if len(best) > 1:
            listed = ", ".join(repr(sheet.title) for sheet in best)
            raise InputError(f"{self.name} has several sheets that could be meant: {listed}. Pass --sheet.")
        if len(merits) > 1:
            self.note("sheet", f"read sheet {best[0].title!r}; --sheet names another.")
        return best[0]

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        odd, width = OddRows(), len(self.columns)
        # A sheet's cells cannot slip sideways, so the length of a row says nothing.
        rows = ((number, (cells + [""] * width)[:width] if cells else []) for number, cells in self._rows)
        yield from self.block(rows, indices, odd, last=True)
        self.note_odd_rows(odd)
