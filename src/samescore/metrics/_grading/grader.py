"""What the graders share: each output gets one outcome, and the score is the share of "right"."""

import re
import reprlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from samescore._engine.declaration import Declaration
from samescore._engine.metric import Catalogued, Score, undefined
from samescore._errors import RowError
from samescore._stats.statistics import Sum

_LONG_FLOAT = re.compile(r"-?[0-9]{1,7}\.[0-9]{4,21}(?:e-[0-9]{2})?")


class Grader(Catalogued):
    """A prediction is a string. A target is a string or a number, or a list of which any one may match."""

    takes = "text"
    _family = "grading"
    higher_is_better = True
    ragged = True
    #: The outcomes beside "right" and "wrong". Each counts as wrong, and its text continues "3 of 80 outputs ...".
    _reasons: ClassVar[Mapping[str, str]] = {
        "empty": "were empty",
        "no_answer": "had no answer that could be found",
    }

    @abstractmethod
    def _outcomes(self, outputs: list[str], targets: list[list[str]], inputs: Mapping[str, Any]) -> list[str]:
        """For each output "right", "wrong" or a key of `_reasons`."""

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> dict[str, Sum]:
        outputs = [_text(output, "prediction", row) for row, output in enumerate(prediction)]
        if target is None:
            raise RowError("target", 0, f"is missing, but {self.name} needs one.", "Pass the target.")
        outcomes = self._outcomes(
            outputs, [_references(each, row) for row, each in enumerate(target)], inputs
        )
        named = [each if text.strip() else "empty" for each, text in zip(outcomes, outputs, strict=True)]
        return {name: Sum(np.array([each == name for each in named])) for name in ("right", *self._reasons)}

    def value(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        right = totals["right"]
        if not right.weight:
            return {self.name: undefined("all weights are zero")}
        found = {reason: totals[reason] for reason in self._reasons if totals[reason].sum}
        notes = [
            f"{_share(total)} {self._reasons[name]}, and count as wrong." for name, total in found.items()
        ]
        details = {"correct": right.sum, "total": right.weight}
        return {
            self.name: Score(right.mean, details | {name: totals[name].sum for name in self._reasons}, notes)
        }

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), right_or_wrong=True)


def outcome_of(answer: object, accepted: Sequence[object]) -> str:
    """The outcome for an extracted answer, which is None if there was none."""
    return "no_answer" if answer is None else "right" if answer in accepted else "wrong"


def _share(total: Any) -> str:
    if isinstance(total.weight, int):
        return f"{total.sum:,} of {total.weight:,} outputs"
    return f"outputs with {total.mean:.1%} of the weight"


def _references(target: Any, row: int) -> list[str]:
    given = target.tolist() if isinstance(target, np.ndarray) else target
    items = given if isinstance(given, list | tuple) else [given]
    texts = [_text(item, "target", row) for item in items if item is not None]
    if not (texts := [text for text in texts if text.strip()]):
        raise RowError("target", row, "is empty.", "To skip such rows, pass mask=.")
    return texts + [short for text in texts if (short := _before_widening(text))]


def _before_widening(text: str) -> str | None:
    """The decimal that a float32 stood for. Its dtype is lost by now, so this is accepted beside the text itself.

    >>> _before_widening("0.10000000149011612"), _before_widening("0.123456789")
    ('0.1', None)
    """
    if not _LONG_FLOAT.fullmatch(text):
        return None
    short = f"{float(text):.7g}"
    return short if float(np.float32(short)) == float(text) != float(short) else None


def _text(value: Any, argument: str, row: int) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise RowError(argument, row, f"is {reprlib.repr(value)}, but a string is needed.")
    return str(value)
