"""CSV and TSV. Python's `csv` reads any block; Arrow reads those in which every line is one regular row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from samescore._errors import InputError
from samescore._files import arrow, source
from samescore._files.grid import HEAD_ROWS, MAX_TITLE_ROWS, Grid, Quirks, Row, names_found
from samescore._files.source import Source, count_lines
from samescore._files.table import Block, Cells, Column, Options

# Below this size, importing Arrow takes longer than reading without it.
ARROW_BYTES = 1 << 18

# The rarer a character is in text, the more its regular presence means.
_DELIMITERS = "\t;,|"
_QUOTE, _LF, _CR = b'"\n\r'


class _BadQuoteError(Exception):
    def __init__(self, line: int, unclosed: bool) -> None:
        self.line, self.unclosed = line, unclosed


def _split(data: bytes, line: int, delimiter: str, quotes: bool, padded: bool = False) -> Iterator[Row]:
    """Rows with the number of the line on which each starts."""
    text = data.decode().replace("\r\n", "\n")
    if not quotes or '"' not in text:
        for number, row in enumerate(text[:-1].split("\n"), line):
            cells = row.split(delimiter) if row else []
            yield number, [cell.lstrip(" ") for cell in cells] if padded else cells
        return
    csv.field_size_limit(max(csv.field_size_limit(), 2 * source.MAX_LINE_BYTES))
    # `csv` would end a row at a lone CR. Decoded text holds no surrogates, so one can stand in for it.
    has_cr = "\r" in text
    lines = io.StringIO(text.replace("\r", "\udc0d") if has_cr else text, newline="\n")
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=padded)
    number = line
    try:
        for cells in reader:
            yield number, [cell.replace("\udc0d", "\r") for cell in cells] if has_cr else cells
            number = line + reader.line_num
    except csv.Error as error:
        raise _BadQuoteError(number, unclosed="end of data" in str(error)) from None


def _lenient(data: bytes, delimiter: str) -> list[list[str]]:
    """The first rows, however their quotes are meant."""
    lines = data[: 1 << 16].decode(errors="ignore").replace("\r", "").split("\n")[:HEAD_ROWS]
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        rows = []
    bare = [line.split(delimiter) for line in lines if line.strip()]
    return max([row for row in rows if any(map(str.strip, row))], bare, key=_regularity)


def _regularity(rows: list[list[str]]) -> float:
    """The share of rows that have the commonest width above one."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values()) / len(rows) if widths else 0.0


def _find_delimiter(data: bytes, usual: str, wanted: Sequence[Column]) -> str:
    def merit(delimiter: str) -> tuple[int, float]:
        rows = _lenient(data, delimiter)
        found = max((names_found(row, wanted) for row in rows[:MAX_TITLE_ROWS]), default=0)
        share = _regularity(rows)
        # Text in a table of one column may hold any character.
        if delimiter != usual and (share <= 0.5 or (all(len(row) == 1 for row in rows[:1]) and share < 0.9)):
            share = -1.0
        return found, share

    return max(_DELIMITERS, key=merit)


def _quotes_are_regular(data: bytes, delimiter: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled inside one."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    borders = np.zeros(256, bool)
    borders[[_QUOTE, _LF, ord(delimiter)]] = True
    before = borders[codes[quotes[0::2] - 1]].all()  # index -1 is the block's final LF
    borders[_CR] = True
    return bool(before and borders[codes[quotes[1::2] + 1]].all())


class Delimited(Grid):
    def __init__(self, source: Source, options: Options, wanted: Sequence[Column]) -> None:
        super().__init__(source, options)
        _, data = next(source.blocks(lone_cr=True), (1, b"\n"))
        if b"\0\0" in data[:4096] and not data[:4096].isascii():
            raise InputError(f"{self.name} is not text, nor any other kind of table that can be read.")
        hint = re.match(rb'"?sep=([\t -!#-~])"?\r?\n', data)
        usual = "\t" if source.suffix in (".tsv", ".tab") else ","
        self._delimiter = options.delimiter or (
            hint[1].decode() if hint else _find_delimiter(data, usual, wanted)
        )
        self._quotes = options.quotes
        self.surplus_advice = (
            f"If a cell holds {self._delimiter!r}, put it in quotes; if the delimiter is another, pass "
            "--delimiter. To ignore the extra cells, pass --ragged."
        )
        # "a, b, c": spaces that follow every delimiter are part of it.
        outside = re.sub(rb'"[^"]*"', b"x", data[: 1 << 14]).rstrip()
        mark = self._delimiter.encode()
        self._padded = mark != b"\t" and outside.count(mark + b" ") > 0.9 * outside.count(mark)
        head: list[Row] = []
        for line, data, last in self._records():
            head += islice(self._rows(data, line), HEAD_ROWS)
            if last or len(head) > MAX_TITLE_ROWS:
                break
        self.lay_out(head[bool(hint) :], wanted, "," if self._delimiter == ";" else None)
        self.first_number = max(self.first_number, 2 if hint else 1)
        self._cells_per_line = Counter(len(cells) for _, cells in head).most_common(1)[0][0]

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        quirks = Quirks()
        for line, data, last in self._records():
            if len(data) >= ARROW_BYTES or line > 1:
                # The header and the last row take the careful way, so that they do not slow all the others.
                start = _offset(data, self.first_number - line)
                end = max(start, data.rfind(b"\n", 0, len(data.rstrip())) + 1) if last else len(data)
                first = max(line, self.first_number)
                if block := self._regular(data[start:end], first, indices):
                    yield block
                    line, data = first + len(block.numbers), data[end:]
            if data:
                yield from self.block(self._rows(data, line), indices, quirks, last)
        self.note_quirks(quirks)

    def _records(self) -> Iterator[tuple[int, bytes, bool]]:
        """Blocks of lines that do not end inside a quoted cell, and whether each is the last."""
        blocks = self.source.blocks(lone_cr=True)
        following = next(blocks, None)
        while following:
            (line, data), following = following, next(blocks, None)
            if self._quotes is None and b'"' in data:
                self._quotes = self._find_quoting(data, line, last=not following)
            if following and self._quotes and (unclosed := self._unclosed(data, line)):
                cut = _offset(data, unclosed - line)
                if len(data) - cut > source.MAX_LINE_BYTES:
                    raise self._bad_quote(unclosed)
                data, following = data[:cut], (unclosed, data[cut:] + following[1])
            elif following and not following[1].strip() and len(data) < source.MAX_LINE_BYTES:
                data, following = b"", (line, data + following[1])
            if data:
                yield line, data, not following

    def _unclosed(self, data: bytes, line: int) -> int | None:
        """The line of the row that is still open at the end of a block."""
        if b'"' not in data or (_quotes_are_regular(data, self._delimiter) and data.count(b'"') % 2 == 0):
            return None
        try:
            for _ in _split(data, line, self._delimiter, True, self._padded):
                pass
        except _BadQuoteError as error:
            return error.line if error.unclosed else None
        return None

    def _find_quoting(self, data: bytes, line: int, last: bool) -> bool:
        """Whether quotes enclose cells or are plain text, judged by the first block that has any."""
        bare = [row for row in _split(data, line, self._delimiter, False) if row[1]]
        width = Counter(len(cells) for _, cells in bare).most_common(1)[0][0]
        misfits = {number for number, cells in bare if len(cells) != width}
        quoted: list[Row] = []
        try:
            quoted.extend(_split(data, line, self._delimiter, True, self._padded))
            broken = None
        except _BadQuoteError as error:
            broken = error.line if last or not error.unclosed else None
        # A writer that quotes never leaves a quote inside a plain cell. In CSV people do, by hand.
        tabs = self._delimiter == "\t"
        stray = tabs and not _quotes_are_regular(data, "\t")
        if broken or stray:
            if not tabs and any(number in misfits for number, cells in bare if '"' in "".join(cells)):
                raise self._bad_quote(broken or line)
            self.note(
                "quotes", "its quotes do not enclose cells, and were read as text; --quotes overrides that."
            )
            return False
        for number, cells in quoted:
            spanned = range(number, number + 1 + sum(cell.count("\n") for cell in cells))
            if len(spanned) > 1 and width > 1 and misfits.isdisjoint(spanned):
                if not tabs and b'""' not in data and len(cells) == width and self._quoted_elsewhere(bare):
                    break
                raise InputError(
                    f"{self.place(number)}: a quote opens here and closes on line {spanned[-1]}, yet each of "
                    "these lines would be a full row. Pass --quotes if they are one row, or else --no-quotes."
                )
        if tabs:
            self.note("quotes", "quotes around its cells were taken off; --no-quotes keeps them as text.")
        return True

    @staticmethod
    def _quoted_elsewhere(bare: list[Row]) -> bool:
        return any(cell[:1] == '"' == cell[1:][-1:] for _, cells in bare for cell in cells)

    def _rows(self, data: bytes, line: int) -> Iterator[Row]:
        try:
            yield from _split(data, line, self._delimiter, bool(self._quotes), self._padded)
        except _BadQuoteError as error:
            raise self._bad_quote(error.line) from None

    def _bad_quote(self, line: int) -> InputError:
        return InputError(
            f"{self.place(line)}: a cell starts with a quote but does not end with one. Double the quotes "
            "inside a quoted cell, or pass --no-quotes if quotes in this file are plain text."
        )

    def _regular(self, data: bytes, line: int, indices: Sequence[int]) -> Block | None:
        """The block as Arrow reads it, if each line is one row of data with the usual number of cells."""
        quoted = bool(self._quotes) and b'"' in data
        if not data or self._padded or not self.is_full_width(self._cells_per_line):
            return None
        if data.startswith(b"\xef\xbb\xbf") or (quoted and not _quotes_are_regular(data, self._delimiter)):
            return None
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        names = [str(index) for index in range(self._cells_per_line)]
        included = [names[index] for index in indices]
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
        if table.num_rows != count or (b"\r" in data and _has_lone_cr(data)):
            return None
        cells = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        if self.may_hold_other_rows(indices, cells):
            return None
        return Block(range(line, line + count), cells)

    def is_full_width(self, count: int) -> bool:
        return count == len(self.columns) == self._width

    def may_hold_other_rows(self, indices: Sequence[int], cells: list[Cells]) -> bool:
        """Whether some row may be empty or repeat the header, judging by the wanted columns."""
        blank = headed = np.ones(len(cells[0]), bool)
        for index, strings in zip(indices, cells, strict=True):
            starts, data = arrow.string_bytes(strings)
            if not len(data):
                continue
            lengths, first = np.diff(starts), data.take(starts[:-1], mode="clip")
            # White space starts with a control character, a space, or one of these bytes in UTF-8.
            blank = blank & ((lengths == 0) | _MAY_BE_SPACE[first])
            name = self._header[index].encode() if self._header else None
            headed = headed & (name is not None) & (lengths == len(name or b""))
            headed = headed & (first == name[0]) if name else headed
            if not blank.any() and not headed.any():
                return False
        return True


_MAY_BE_SPACE = np.isin(np.arange(256), [*range(33), 0xC2, 0xE1, 0xE2, 0xE3])


def _has_lone_cr(data: bytes) -> bool:
    codes = np.frombuffer(data, np.uint8)
    return bool(np.any((codes[:-1] == _CR) & (codes[1:] != _LF)))


def _offset(data: bytes, lines: int) -> int:
    """Where a block goes on after so many lines."""
    return len(data) - len(data.split(b"\n", lines)[-1]) if lines > 0 else 0
