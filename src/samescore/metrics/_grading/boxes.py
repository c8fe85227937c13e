r"""Finding the final `\boxed{...}` of an output, in time proportional to its length."""

import re

_OPENING = re.compile(r"\\(?:boxed|fbox)\s*\{")
_TOKEN = re.compile(rf"{_OPENING.pattern}|\\.|[{{}}]")
#: What may stand between the parts of one answer, as in "$\boxed{1}$ and $\boxed{2}$".
_JOINER = re.compile(r"(?:[\s$,]|and|or|\\[()\[\],]|\\quad|\\text\{[ a-z]{0,8}\})*+")


def final_box(text: str) -> str | None:
    r"""The content of the last closed box that is not empty. Adjacent boxes are one answer, joined by commas.

    >>> final_box(r"First \boxed{3}, but in fact $\boxed{\frac{1}{2}}$ or $\boxed{7}$.")
    '\\frac{1}{2}, 7'
    """
    boxes = _boxes(text)
    parts: list[str] = []
    next_start = None
    for start, inside, stop in reversed(boxes):
        if next_start is not None and not _JOINER.fullmatch(text, stop + 1, next_start):
            break
        parts.append(text[inside:stop].strip())
        next_start = start
    return ", ".join(dict.fromkeys(filter(None, reversed(parts)))) or None


def _boxes(text: str) -> list[tuple[int, int, int]]:
    """For each innermost box: where it starts, where its content starts, and its closing brace."""
    first = _OPENING.search(text)
    boxes: list[tuple[int, int, int]] = []
    opened: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text, first.start()) if first else ():
        if token[0] == "}" and opened:
            start, inside = opened.pop().span()
            holds_a_box = boxes and boxes[-1][0] > start
            if inside - start > 1 and inside < token.start() and not holds_a_box:
                boxes.append((start, inside, token.start()))
        elif token[0].endswith("{") and token[0] != "\\{":
            opened.append(token)
    return boxes
