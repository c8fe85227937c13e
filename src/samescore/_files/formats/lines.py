"""Line-aligned text: one sample a line, empty lines included."""

from collections.abc import Iterator, Sequence

import numpy as np

from samescore._errors import InputError
from samescore._files.columns.fast_paths import split_lines, to_list
from samescore._files.options import Options
from samescore._files.source import Source
from samescore._files.table import Block, Table, counted


class Lines(Table):
    """Only LF and CRLF end a line. A lone CR, U+0085 and U+2028 occur inside real segments."""

    _cr_ends_lines = False  # in a file without any LF

    def __init__(self, source: Source, options: Options) -> None:
        super().__init__(source, options)
        self.number_columns(1)

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        self.blank_end = 0
        for line, data in self.source.blocks(lone_cr=self._cr_ends_lines):
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n")
            lines = split_lines(data) if self.source.is_large else data.decode()[:-1].split("\n")
            if line == len(lines) == 1 and b"\r" in data.strip():
                self.note("cr", "it is one line with CRs inside. Only LF and CRLF end a line.")
            filled = len(data.rstrip())
            self.blank_end = data.count(b"\n", filled) + (-1 if filled else self.blank_end)
            yield Block(range(line, line + len(lines)), [lines for _ in indices])


class KeyedLines(Lines):
    """Kaldi's form: a line's first word is its id, and the rest its text. Blank lines are skipped."""

    default_column = 1
    _cr_ends_lines = True

    def __init__(self, source: Source, options: Options) -> None:
        super().__init__(source, options)
        self.columns = ["id", "text"]

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        for numbers, [lines] in super().blocks([0]):
            rows = {
                number: [*line.strip().split(None, 1), ""]
                for number, line in zip(numbers, to_list(lines), strict=True)
                if line.strip()
            }
            if rows:
                yield Block(
                    np.array(list(rows)), [[row[index] for row in rows.values()] for index in indices]
                )


class TabbedLines(Lines):
    """sacreBLEU's form: each line is a list of `count` references, separated by tabs."""

    typed = True

    def __init__(self, source: Source, options: Options, count: int) -> None:
        super().__init__(source, options)
        self._count = count

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        for numbers, [lines] in super().blocks([0]):
            numbered = zip(numbers, to_list(lines), strict=True)
            rows = {number: line.split("\t", self._count - 1) for number, line in numbered if line}
            for number, row in rows.items():
                if len(row) < self._count:
                    raise InputError(
                        f"{self.place(number)}: {counted(len(row), 'reference')}, but --num-refs is {self._count}. "
                        "Separate them by tabs."
                    )
                if "\t" in row[-1]:
                    self.note(
                        "tabs",
                        f"some lines have over {self._count} parts. The last reference takes the rest.",
                    )
            if rows:
                yield Block(np.array(list(rows)), [list(rows.values()) for _ in indices])
