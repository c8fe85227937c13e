"""CSV and TSV. Python's `csv` reads any block; Arrow reads those in which every line is one regular row."""

import codecs
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import mode
from typing import NamedTuple

import numpy as np

from samescore._errors import InputError
from samescore._files.columns import fast_paths
from samescore._files.formats.dialect import (
    BadQuoteError,
    find_comments,
    find_delimiter,
    has_bare_quotes,
    has_lone_cr,
    is_padded,
    is_spaced,
    quotes_are_regular,
    split,
    tabs_are_quoted,
)
from samescore._files.formats.header import HEAD_ROWS, MAX_TITLE_ROWS, CellTable, OddRows, Row, filled
from samescore._files.options import Options
from samescore._files.source import MAX_LINE_BYTES, Source, count_lines, in_threads
from samescore._files.table import Block, Cells, ColumnKey, is_number


class _Lines(NamedTuple):
    """Lines that do not end inside a quoted cell."""

    line: int
    data: bytes
    regular: bool  # whether its quotes are as a CSV writer leaves them
    last: bool


class Delimited(CellTable):
    def __init__(self, source: Source, options: Options, wanted: Sequence[ColumnKey]) -> None:
        super().__init__(source, options)
        _, data = next(source.blocks(lone_cr=True), (1, b"\n"))
        may_be_conll = source.suffix != ".csv" and options.delimiter in (None, " ", "\t")
        self._comments = find_comments(data) if may_be_conll and all(map(is_number, wanted)) else None
        data = self._without_comments(data)
        hint = re.match(rb'"?sep=([\t -!#-~])"?\r?\n', data)
        usual = "\t" if source.suffix in (".tsv", ".tab") else ","
        self._delimiter = options.delimiter or (
            hint[1].decode() if hint else find_delimiter(data, usual, wanted)
        )
        self._padded = is_padded(data, self._delimiter)
        if not (options.delimiter or hint) and is_spaced(data, self._delimiter, wanted):
            self._delimiter, self._padded = " ", True
        self._quotes = options.quotes
        self.surplus_advice = (
            f"If a cell holds {self._delimiter!r}, put it in quotes; if the delimiter is another, pass "
            "--delimiter. If every row starts with its name, add a cell for that to the header. To ignore extra "
            "cells at the ends of rows, pass --ragged."
        )
        starts_quoted = data.partition(b"\n")[2].startswith(b'"')
        head: list[Row] = []
        for line, data, _, last in self._whole_rows():
            head += islice((row for row in self._rows(data, line) if filled(row[1])), HEAD_ROWS)
            if last or len(head) > MAX_TITLE_ROWS:
                break
        self.find_layout(
            head[bool(hint) :], wanted, "," if self._delimiter == ";" else None, starts_quoted=starts_quoted
        )
        self.first_number = max(self.first_number, 2 if hint else 1) + "".join(self._header or []).count("\n")

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        odd = OddRows()
        for lines, block in in_threads(
            lambda lines: self._read_with_arrow(lines, indices), self._whole_rows()
        ):
            line, data, _, last = lines
            if block:
                yield block
                line, data = block.numbers.stop, data[_last_line(data) :] if last else b""
            if data:
                yield from self.block(
                    self._checked_for_merged_rows(self._rows(data, line)), indices, odd, last
                )
        self.note_odd_rows(odd)

    def _without_comments(self, data: bytes) -> bytes:
        """A comment becomes a blank line, so that the other lines keep their numbers."""
        if self._comments is None:
            return data
        self.note("comments", "its comments, which start with #, were read as blank lines.")
        if re.search(rb"(?m)^[0-9]+[-.][0-9]+\t", data):
            self.note(
                "multiword",
                "rows with an id such as 1-2 or 8.1 count as tokens. To score CoNLL-U's words alone, delete them.",
            )
        return self._comments.sub(b"", data)

    def _whole_rows(self) -> Iterator[_Lines]:
        blocks = ((line, self._without_comments(data)) for line, data in self.source.blocks(lone_cr=True))
        following = next(blocks, None)
        while following:
            (line, data), following = following, next(blocks, None)
            while following and following[1].isspace() and len(data) < MAX_LINE_BYTES:
                data, following = data + following[1], next(blocks, None)
            if self._quotes is None and b'"' in data:
                self._quotes = self._find_quoting(data, line, last=not following)
            regular = not (self._quotes and b'"' in data) or quotes_are_regular(data, self._delimiter)
            if following and not regular and (error := self._quote_error(data, line)) and error.unclosed:
                cut = _offset(data, error.line - line)
                data, still_open = data[:cut], bytearray(data[cut:])
                while following and len(still_open) <= MAX_LINE_BYTES and b'"' not in following[1]:
                    still_open += following[1]
                    following = next(blocks, None)
                if not following or len(still_open) > MAX_LINE_BYTES:
                    raise self._bad_quote(error.line)
                following = error.line, bytes(still_open) + following[1]
            if data:
                yield _Lines(line, data, regular, not following)

    def _quote_error(self, data: bytes, line: int) -> BadQuoteError | None:
        try:
            deque(split(data, line, self._delimiter, True, self._padded), maxlen=0)
        except BadQuoteError as error:
            return error
        return None

    def _find_quoting(self, data: bytes, line: int, last: bool) -> bool:
        """Whether quotes enclose cells or are plain text, judged by the first block that has any."""
        if self._delimiter in "\t " and has_bare_quotes(data, self._delimiter):
            quoting = False
        elif self._delimiter == "\t":
            quoting = tabs_are_quoted(data, last)
        else:
            # With commas, quotes are needed. They are text only if that alone makes sense of the rows.
            quoting = quotes_are_regular(data, self._delimiter) or not self._fits_only_unquoted(
                data, line, last
            )
        if not quoting:
            self.note("quotes", "its quotes were read as text; --quotes makes them enclose cells.")
        elif self._delimiter == "\t":
            self.note("quotes", "the quotes around its cells were taken off; --no-quotes keeps them as text.")
        return quoting

    def _fits_only_unquoted(self, data: bytes, line: int, last: bool) -> bool:
        error = self._quote_error(data, line)
        if not error or (error.unclosed and not last):
            return False
        bare = [cells for _, cells in split(data, line, self._delimiter, False) if cells]
        width = mode(map(len, bare))
        return all(len(cells) == width for cells in bare if '"' in "".join(cells))

    def _checked_for_merged_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Watch for two stray quotes that would make one row of all the lines between them."""
        if not self._quotes or self.options.quotes:
            yield from rows
            return
        for number, cells in rows:
            lines = self._delimiter.join(cells).split("\n")
            if len(lines) > 1 and all(line.count(self._delimiter) + 1 == self._width for line in lines):
                doubt = f"a quote on line {number} closes on line {number + len(lines) - 1}"
                if self._delimiter == "\t" and self._width > 1:
                    raise InputError(
                        f"{self.name}: {doubt}, yet each of these lines is a full row. "
                        "Pass --quotes if they are one row, or else --no-quotes."
                    )
                self.note("merged", f"{doubt}, so these lines are one row; --no-quotes parts them.")
            yield number, cells

    def _rows(self, data: bytes, line: int) -> Iterator[Row]:
        try:
            yield from split(data, line, self._delimiter, bool(self._quotes), self._padded)
        except BadQuoteError as error:
            raise self._bad_quote(error.line) from None

    def _bad_quote(self, line: int) -> InputError:
        return InputError(
            f"{self.place(line)}: a cell starts with a quote but does not end with one. Double the quotes "
            "inside a quoted cell, or pass --no-quotes if quotes in this file are plain text."
        )

    def _read_with_arrow(self, lines: _Lines, indices: Sequence[int]) -> Block | None:
        """The rows as Arrow reads them, if each line is one row of data with the usual number of cells.

        The file's last line is left out, since it may hold totals.
        """
        line, data, regular, last = lines
        if not (self.source.is_large and regular) or self._padded or len(self.columns) > self._usual:
            return None
        data = data[_offset(data, self.first_number - line) : _last_line(data) if last else None]
        line = max(line, self.first_number)
        quoted = bool(self._quotes) and b'"' in data
        if not data or data.startswith(codecs.BOM_UTF8):
            return None
        if quoted and last and not quotes_are_regular(data, self._delimiter):
            return None
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        names = [str(index) for index in range(self._usual)]
        included = [*(names[index] for index in indices), *names[self._width :]]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter, quote_char=quoted and '"', ignore_empty_lines=False
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(included, pa.string()),
                    include_columns=included,
                ),
            )
        except pa.ArrowInvalid:
            return None
        count = count_lines(data)
        if table.num_rows != count or (b"\r" in data and has_lone_cr(data)):
            return None
        cells = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        cells, trailing = cells[: len(indices)], cells[len(indices) :]
        if any(len(fast_paths.string_bytes(strings)[1]) for strings in trailing):
            return None
        if self._may_hold_other_rows(indices, cells):
            return None
        return Block(range(line, line + count), cells)

    def _may_hold_other_rows(self, indices: Sequence[int], cells: list[Cells]) -> bool:
        """Whether some row may be empty or repeat the header, judging by how its wanted cells start."""
        blank = np.ones(len(cells[0]), bool)
        headed = np.full(len(cells[0]), self._header is not None)
        for index, strings in zip(indices, cells, strict=True):
            starts, data = fast_paths.string_bytes(strings)
            name = self._header[index].encode() if self._header else b""
            if len(data):
                lengths, first = np.diff(starts), data.take(starts[:-1], mode="clip")
                # In UTF-8, white space starts with a byte up to the space, or with C2, E1, E2 or E3.
                blank &= (lengths == 0) | (first <= 0x20) | (first == 0xC2) | (first - 0xE1 <= 2)
                headed &= (lengths == len(name)) & (first == name[0] if name else True)
            if not blank.any() and not headed.any():
                return False
        return True


def _last_line(data: bytes) -> int:
    """Where the last line that is not blank starts."""
    return data.rfind(b"\n", 0, len(data.rstrip())) + 1


def _offset(data: bytes, lines: int) -> int:
    """Where a block goes on after so many lines."""
    return len(data) - len(data.split(b"\n", lines)[-1]) if lines > 0 else 0
