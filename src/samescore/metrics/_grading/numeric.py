"""Grading by the final number of an output."""

import re
import reprlib
import unicodedata
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from samescore._engine.batch import Batch
from samescore._errors import RowError
from samescore.metrics._grading.boxes import final_box
from samescore.metrics._grading.grader import Grader, outcome_of

_LONGEST = 200  # Characters in one number.
_SEPARATOR = r",\\!|\{,\}|\\,|[,\u202f]"
_DECIMAL = rf"(?:(?:\d{{1,3}}(?:(?:{_SEPARATOR})\d{{3}})+(?!\d)|\d++)(?:\.\d++)?|(?<![\w.])\.\d++)"
# After a word or a bracket, a dash is a hyphen or a subtraction, and not a sign.
_NUMBER = (
    r"(?P<sign>(?<![\w)\]}])[-\u2212](?:\\?[$€£¥])?)?"
    r"(?:(?P<whole>\d{1,3})(?: ?(?=\\[dt]?frac\{\d{1,3}\})| (?=\d{1,2}/\d{1,2}(?![\d/]|\.\d))))?"
    rf"(?:\\[dt]?frac\{{(?P<above>-?{_DECIMAL})\}}\{{(?P<below>{_DECIMAL})\}}"
    rf"|(?P<plain>{_DECIMAL}(?:[eE][-+]?\d{{1,3}}(?!\d))?)(?:/(?P<divisor>{_DECIMAL}))?)"
)
_ANY = re.compile(rf"(?=[-\u2212\\.\d]){_NUMBER}")
# Markdown's headings start with #### too, "the answer is 3 + 4 = 7" is not finished at the 3, and "1. " starts a list.
_STATED = re.compile(
    rf"(?:(?P<hashes>####)|(?i:answer(?: is|\**:)))(?:[\s:*$€£¥]|\\[$(\[]){{0,12}}"
    rf"(?!(?:^|(?<=^\*\*))1\. +\S)(?>{_NUMBER})"
    r"(?(hashes)(?=[.%]?[ \t]*\r?$)|(?! ?(?:[+*/×÷^=]|[-x] |\\times|\\cdot) ?[\d$(]))",
    re.MULTILINE,
)
_UNIT = re.compile(r"\\(?:text|mathrm|mbox)\{[^{}\d]*\}(?:\^\{?\d\}?)?")
# What makes a box an expression, and not a number with a unit. The number's place is marked with @.
_MORE_MATHS = re.compile(
    r"\d|\\(?:pi|sqrt|[dt]?frac|log|ln|sin|cos|tan|exp)|[\^_][{(]?@|\b[A-Za-z] ?[-+*/<>] ?@"
    r"|@(?:!|\^\{?[a-np-z]\b| ?[-+] ?[a-z]\b| ?[*/]? ?[inxyz]\b)"
)
_POWER_OF_A_WORD = re.compile(r"(?<=[A-Za-z}])\^(?:\d++|\{\d++\})")
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_SHORT_FRACTION = re.compile(r"\\[dt]?frac ?(\d|\{\d+\}) ?(\d|\{\d+\})")


@dataclass(frozen=True, kw_only=True)
class NumericMatch(Grader):
    r"""The share of outputs whose final number equals that of the target.

    The final number is the one in the last `\boxed{}`, else the last that directly follows "####", "answer is" or
    "Answer:", else the last in the text. A target is read in the same way, so it may be a worked solution. Numbers
    are compared exactly, by value: 42,000 is 42000, 18.00 is 18 and 3/4 is 0.75. Units and a percent sign are ignored.
    An output without a number is wrong.

    >>> NumericMatch()(["So she makes $42,000.", "The answer is -5."], ["42000", 5])["numeric_match"]
    0.5
    """

    name = "numeric_match"
    _inputs = "text, whose final number counts; a number, or text"
    _reference = "GSM8K's published grades"

    def _outcomes(self, outputs: list[str], targets: list[list[str]], inputs: Mapping[str, Any]) -> list[str]:
        return [
            outcome_of(final_number(output), [_target(text, row) for text in references])
            for row, (output, references) in enumerate(zip(outputs, targets, strict=True))
        ]

    def _votes(self, batch: Batch) -> Sequence[Hashable]:
        return [final_number(str(output)) for output in batch.given("prediction")]


def final_number(text: str) -> Fraction | None:
    r"""The number that a text gives as its answer; None if it gives none.

    >>> [str(final_number(text)) for text in ("1,900", r"\boxed{-\frac{1}{2}} after 3 tries", "pages 3-4", "none")]
    ['1900', '-1/2', '4', 'None']
    """
    text = _FRACTION_SIGN.sub(
        lambda found: r"\frac{" + unicodedata.normalize("NFKC", found[0]).replace("\u2044", "}{") + "}", text
    )
    text = _SHORT_FRACTION.sub(
        lambda found: rf"\frac{{{found[1].strip('{}')}}}{{{found[2].strip('{}')}}}", text
    )
    if box := final_box(text):
        box = _UNIT.sub("", re.sub(r"^ *- +", "-", box.rpartition("=")[2]))
        found = _ANY.search(box)
        is_whole = found and not _MORE_MATHS.search(box[: found.start()] + "@" + box[found.end() :])
        return _value(found) if found and is_whole else None
    last = deque(_STATED.finditer(text), 1) or deque(_ANY.finditer(_POWER_OF_A_WORD.sub("", text)), 1)
    return _value(last[0]) if last else None


def _value(found: re.Match[str]) -> Fraction | None:
    parts = found["above"] or found["plain"], found["below"] or found["divisor"] or "1"
    if max(map(len, parts)) > _LONGEST:
        return None
    above, below = (Fraction(re.sub(_SEPARATOR, "", part)) for part in parts)
    if found["whole"]:
        if above >= below:
            return None
        above += int(found["whole"]) * below
    return (-above if found["sign"] else above) / below if below else None


def _target(text: str, row: int) -> Fraction:
    number = final_number(text)
    if number is None:
        raise RowError("target", row, f"is {reprlib.repr(text)}, which has no final number. Try math_match.")
    return number
