"""Line-aligned text: one sample a line, empty lines included."""

from collections.abc import Iterator, Sequence

from samescore._files.columns.fast_paths import split_lines
from samescore._files.options import Options
from samescore._files.source import Source
from samescore._files.table import Block, Table


class Lines(Table):
    """Only LF and CRLF end a line. A lone CR, U+0085 and U+2028 occur inside real segments."""

    def __init__(self, source: Source, options: Options) -> None:
        super().__init__(source, options)
        self.number_columns(1)

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        self.blank_end = 0
        for line, data in self.source.blocks():
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n")
            lines = split_lines(data) if self.source.is_large else data.decode()[:-1].split("\n")
            if line == len(lines) == 1 and b"\r" in data.strip():
                self.note("cr", "it is one line with CRs inside. Only LF and CRLF end a line.")
            filled = len(data.rstrip())
            self.blank_end = data.count(b"\n", filled) + (-1 if filled else self.blank_end)
            yield Block(range(line, line + len(lines)), [lines for _ in indices])
