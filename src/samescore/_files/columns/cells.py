"""What one cell means: as a number, a whole number, a label or text."""

import ast
import json
import re
import unicodedata
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

# "padded" is a whole number with leading zeros: 7 as a label, but "007" as an id.
Spelling = Literal["whole", "padded", "boolean", "fraction", "text", "empty", "mapping"]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_PLAIN = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)", re.I | re.A)
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_LIST = re.compile(r"\s*\[([-+0-9.,\seEinfatyINFATY]*)\]\s*")
# How Python prints a number or an array of NumPy or torch: np.float64(0.5), tensor([1, 0], device='cuda:0').
_CALL = re.compile(r"\b(?:tensor|array|np\.(?:float|u?int)[0-9]+)\(([^()=]*?)(?:,\s++[a-z_]++=[^()]*+)?\)")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_STRINGS = re.compile(rf"\s*\[\s*(?:(?:{_STRING.pattern})[,\s]*+)++\]\s*")
_BOOLEANS = {"true": 1, "false": 0}


class CellError(Exception):
    """A cell is not of the wanted kind. The message continues a sentence: "is empty."."""


class Absent(str):
    """The empty text that stands for a cell beyond the end of its row."""

    reason = ""


def refusal(cell: Any, wanted: str) -> CellError:
    if isinstance(cell, Absent):
        return CellError(f"is missing: {cell.reason}.")
    if cell is None:
        return CellError(f"is null or missing, where {wanted} is needed.")
    blank = isinstance(cell, str) and is_empty(cell)
    return CellError(f"is {'empty' if blank else shown(cell)}, where {wanted} is needed.")


@dataclass(frozen=True)
class Notation:
    """A file's decimal mark, if known. It settles only what a cell leaves open, such as 1,234.

    >>> Notation().number("1.234,5"), Notation().number("0,25"), Notation(",").number("1,234")
    (1234.5, 0.25, 1.234)
    """

    mark: str | None = None
    declared: bool = False

    def number(self, cell: Any) -> float:
        if isinstance(cell, str):
            if (value := self._parse(cell)) is not None:
                return value
        elif isinstance(cell, int | float) and cell == cell:
            with suppress(OverflowError):
                return float(cell)
        raise refusal(cell, "a number")

    def _parse(self, cell: str) -> float | None:
        text = cell.strip()
        if (bare := _without_calls(text)) != text:
            return Notation()._parse(bare)
        if self.mark != "," and _PLAIN.fullmatch(text):
            return float(text)
        if not text.isascii() and any(each.isdigit() and not each.isdecimal() for each in text):
            return None  # normalised, 10² would be 102
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        if either := _EITHER.fullmatch(text):
            if either[1] == (self.mark or "."):
                return float(text.replace(",", "."))
            if not self.declared:
                raise CellError(
                    f"is {shown(cell)}, where {either[1]!r} may mark decimals or thousands. "
                    "Give the decimal mark: --decimal . or --decimal ,"
                )
        if grouped := _GROUPED.fullmatch(text):
            return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
        if not (self.declared and self.mark == "."):
            text = text.replace(",", ".")
        return float(text) if _PLAIN.fullmatch(text) else _BOOLEANS.get(text.lower())

    def spelling(self, cell: Any) -> Spelling:
        if is_empty(cell):
            return "empty"
        if isinstance(cell, bool):
            return "boolean"
        if isinstance(cell, int):
            return "whole" if abs(cell) < 2**63 else "text"
        if isinstance(cell, float):
            # From 2^53 on, several whole numbers are rounded to one float.
            return "whole" if cell.is_integer() and abs(cell) < 2**53 else "fraction"
        if not isinstance(cell, str):
            return "mapping" if isinstance(cell, dict) else "text"
        text = cell.strip()
        if (bare := _without_calls(text)) != text and bare.strip():
            return Notation().spelling(bare)
        if _INTEGER.fullmatch(text):
            digits = text.lstrip("+-")
            return "text" if int(digits) >= 2**63 else "padded" if digits[0] == "0" != digits else "whole"
        if text.lower() in _BOOLEANS:
            return "boolean"
        try:
            value = self._parse(text)
        except CellError:
            return "fraction"
        # Without a mark or a sign, 12e45 is more likely a hash than a number, and "inf" a word.
        if value is None or (text.isascii() and text.isalnum()):
            return "text"
        return self.spelling(float(value))

    def whole(self, cell: Any) -> int:
        """The value of a cell that is spelled as a whole number or a boolean."""
        if isinstance(cell, int) or (isinstance(cell, str) and _INTEGER.fullmatch(cell.strip())):
            return int(cell)
        return int(self.number(cell))

    def key(self, cell: Any) -> str:
        """The canonical text of a label or an id: " 1.0" is "1", and accents are composed."""
        spelling = self.spelling(cell)
        if spelling == "empty":
            return ""
        return (
            str(self.whole(cell)) if spelling == "whole" else unicodedata.normalize("NFC", text(cell).strip())
        )

    def label(self, cell: Any) -> str:
        if is_empty(cell):
            raise refusal(cell, "a label")
        return self.key(cell)


def text(cell: Any) -> str:
    """A cell as text. A number gets its shortest spelling, since a spreadsheet stores 12 as 12.0."""
    if isinstance(cell, str):
        return str(cell)
    if is_empty(cell) or isinstance(cell, list | dict | bytes):
        raise refusal(cell, "a text")
    return json.dumps(cell) if isinstance(cell, bool) else str(cell).removesuffix(".0")


def as_list(cell: Any) -> list[Any] | None:
    """The items of a list, or of text that spells a list of numbers as JSON or NumPy would; else None."""
    if isinstance(cell, list):
        return cell
    if isinstance(cell, str) and (bracketed := _LIST.fullmatch(_without_calls(cell))):
        with suppress(ValueError):
            items = bracketed[1].replace(",", " ").split()
            # A float would round a long id.
            return [
                int(item) if len(item) > 15 and _INTEGER.fullmatch(item) else float(item) for item in items
            ]
    return None


def printed_strings(cell: Any) -> list[str] | None:
    """The items of text that spells a list of strings as JSON, Python or NumPy would; else None.

    >>> printed_strings("['New York', 'NYC']"), printed_strings("['a' 'b']"), printed_strings("[sic]")
    (['New York', 'NYC'], ['a', 'b'], None)
    """
    if isinstance(cell, str) and _STRINGS.fullmatch(cell):
        with suppress(ValueError):
            return list(json.loads(cell))
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in _STRING.findall(cell)]
    return None


def _without_calls(cell: str) -> str:
    return _CALL.sub(r"\1", cell) if ")" in cell else cell


def is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell != cell


def shown(cell: Any) -> str:
    """A cell for a message: quoted, with control characters escaped, and short."""
    whole = repr(cell[:80] if isinstance(cell, str | list) else cell)
    return whole if len(whole) <= 60 else f"{whole[:57]}..."
