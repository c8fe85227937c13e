"""A small table as plain text and as HTML, in which users' text stays text."""

import html
import math
import re
from collections.abc import Sequence

# Control characters, line separators, lone surrogates, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Table = Sequence[Sequence[str]]


def printable(text: str) -> str:
    """The text with control characters written as escapes, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def rounded_text(number: float) -> str:
    """Four decimals for a fraction, two for a larger number, and four digits for a tiny or huge one."""
    if math.isnan(number):
        return "undefined"
    if number and not 1e-3 <= abs(number) < 1e7:
        return f"{number:.3e}"
    return f"{number:.4f}" if abs(number) < 10 else f"{number:.2f}"


def as_text(tables: Sequence[Table], lines: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        rows = [[printable(cell) for cell in row] for row in table]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        blocks.append("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    return "\n\n".join([*blocks, "\n".join(map(printable, lines))])


def as_html(tables: Sequence[Table], lines: Sequence[str]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    parts = [
        f"<table><thead>{row(header, 'th')}</thead><tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
        for header, *body in tables
    ]
    # The classes keep a notebook from typesetting whatever lies between two dollar signs.
    body = "".join([*parts, *(f"<p>{html.escape(line)}</p>" for line in lines)])
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
