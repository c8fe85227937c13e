"""How delimited text is written: its delimiter, and whether its quotes enclose cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from samescore._files.formats.header import HEAD_ROWS, Row, names_found
from samescore._files.source import MAX_LINE_BYTES, inside_quotes
from samescore._files.table import ColumnKey, is_number

# The rarer a character is in text, the more its regular presence means.
_DELIMITERS = "\t;,|"
_WORD = re.compile(r"[^ \t]+")
_QUOTE, _LF, _CR = b'"\n\r'


class BadQuoteError(Exception):
    def __init__(self, line: int, unclosed: bool) -> None:
        self.line, self.unclosed = line, unclosed


def split(data: bytes, line: int, delimiter: str, quotes: bool, padded: bool = False) -> Iterator[Row]:
    """Rows with the number of the line on which each starts."""
    text = data.decode().replace("\r\n", "\n")
    if not quotes or '"' not in text:
        for number, row in enumerate(text[:-1].split("\n"), line):
            if padded and delimiter == " ":
                yield number, _WORD.findall(row)
                continue
            cells = row.split(delimiter) if row else []
            yield number, [cell.lstrip(" ") for cell in cells] if padded else cells
        return
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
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
        raise BadQuoteError(number, unclosed="end of data" in str(error)) from None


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


def find_delimiter(data: bytes, usual: str, wanted: Sequence[ColumnKey]) -> str:
    def fit(delimiter: str) -> tuple[int, float]:
        rows = _lenient(data, delimiter)
        found = max(names_found(rows, wanted))
        share = _regularity(rows)
        # Text in a table of one column may hold any character.
        if delimiter != usual and (share <= 0.5 or (all(len(row) == 1 for row in rows[:1]) and share < 0.9)):
            share = -1.0
        return found, share

    return max(_DELIMITERS, key=fit)


def is_spaced(data: bytes, delimiter: str, wanted: Sequence[ColumnKey]) -> bool:
    """Whether only runs of spaces give the wanted columns, as in CoNLL's files and R's, and `delimiter` does not."""
    rows, others = (
        [[cell for cell in row if cell] for row in _lenient(data, " ")],
        _lenient(data, delimiter),
    )
    if len(rows) < 2 or _regularity(rows[1:]) < 0.9:
        return False
    if names := {column for column in wanted if not is_number(column)}:
        return names_found(rows, names)[0] > max(names_found(others, names)) == 0
    return 1 < max(map(int, wanted), default=0) <= len(rows[-1]) and _regularity(others) <= 0.5


def find_comments(data: bytes) -> re.Pattern[bytes] | None:
    """What a comment line is, if the text starts with one and is otherwise CoNLL's columns. # may be a token too."""
    if not (data.startswith(b"# ") and re.search(rb"\n\r?\n", data)):
        return None
    rows = [line for line in data.split(b"\n")[:HEAD_ROWS] if line.strip() and not line.startswith(b"# ")]
    is_tabbed = all(b"\t" in row for row in rows)
    gaps = {row.count(b"\t") if is_tabbed else len(row.split()) - 1 for row in rows}
    if len(gaps) != 1 or 0 in gaps:
        return None
    token = rb"(?:[^\t\n]*\t){%d}[^\t\n]*$" if is_tabbed else rb"(?![^\n]* =\s)(?:[ \t]+\S+){%d}[ \t\r]*$"
    comment = re.compile(rb"(?m)^#(?= )(?!%b).*" % (token % gaps.pop()))
    return comment if comment.match(data) else None


def has_bare_quotes(data: bytes, delimiter: str) -> bool:
    """Whether some cell is a quote alone, as a token is, while every line that is not blank is a full row."""
    rows = [cells for _, cells in split(data, 1, delimiter, False, delimiter == " ") if cells]
    return any('"' in cells for cells in rows) and len(set(map(len, rows))) == 1 and len(rows[0]) > 1


def is_padded(data: bytes, delimiter: str) -> bool:
    """Whether a space follows the delimiters from the first line on, as in "a, b, c", and so is part of them."""
    outside = re.sub(rb'[^ ]?"[^"]*"', b"x", data[: 1 << 14])
    mark = delimiter.encode()
    first = outside.partition(mark)[2].startswith(b" ")
    return first and delimiter != "\t" and outside.count(mark + b" ") > 0.9 * outside.count(mark)


def quotes_are_regular(data: bytes, delimiter: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled inside one, and none is left open."""
    codes = np.frombuffer(data, np.uint8)
    quotes = codes == _QUOTE
    inside = inside_quotes(quotes)
    other = ~(quotes | (codes == _LF) | (codes == ord(delimiter)))
    opens_late = (quotes & inside)[1:] & other[:-1]
    closes_early = (quotes & ~inside)[:-1] & other[1:] & (codes[1:] != _CR)
    return not (inside[-1] or opens_late.any() or closes_early.any())


def tabs_are_quoted(data: bytes, last: bool) -> bool:
    """Whether a CSV writer could have written these lines. Many TSV files are written without."""
    if not last and data.count(b'"') % 2:
        data += b'"\n'  # the open cell may close in the next block
    if not quotes_are_regular(data, "\t"):
        return False
    # Such a program quotes either every text, or those that need it (for Excel, any with a comma).
    needed = (cell for cell in data.split(b'"')[1::2] if re.search(rb"[\t\n\r,]", cell))
    return b'""' in data or data.count(b'"') >= 2 * data.strip().count(b"\n") or any(needed)


def has_lone_cr(data: bytes) -> bool:
    codes = np.frombuffer(data, np.uint8)
    return bool(np.any((codes[:-1] == _CR) & (codes[1:] != _LF)))
