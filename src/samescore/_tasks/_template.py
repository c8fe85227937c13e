"""Prompts with `{column}` in them. Nothing between the braces is ever evaluated."""

import re
from collections.abc import Mapping, Sequence

from samescore._errors import InputError

BRACES = "For a brace itself, write {{ or }}."

_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class Template:
    """
    >>> Template("{{{a}}} or {b.c}?").filled({"a": ["x", "{b.c}"], "b.c": ["y", "z"]}, 2)
    ['{x} or y?', '{{b.c}} or z?']
    """

    def __init__(self, text: str) -> None:
        self._texts, self._holes, end = [""], [], 0
        for found in _PART.finditer(text):
            self._texts[-1] += text[end : found.start()]
            end = found.end()
            if found[1]:
                self._holes.append(found[1])
                self._texts.append("")
            elif len(found[0]) == 2:
                self._texts[-1] += found[0][0]
            else:
                raise InputError(f"The {found[0]} at character {end} is not part of a {{column}}. {BRACES}")
        self._texts[-1] += text[end:]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self._holes))

    def filled(self, columns: Mapping[str, Sequence[str]], size: int) -> list[str]:
        parts: list[Sequence[str]] = [[self._texts[0]] * size]
        for hole, text in zip(self._holes, self._texts[1:], strict=True):
            parts += [columns[hole], [text] * size]
        return list(map("".join, zip(*parts, strict=True)))
