"""Grading by the option that an output names."""

import functools
import re
import reprlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from samescore._engine.batch import Batch
from samescore._errors import InputError, RowError
from samescore.metrics._grading.boxes import final_box
from samescore.metrics._grading.grader import Grader, outcome_of

_MARKUP = r"(?:[\s*_$(\[{\"'`]|\\(?:text|textbf|mathrm|mathbf)\b|\\[(\[]){0,12}+"
_BARE = re.compile(rf"{_MARKUP}([A-Za-z])[\s*_$)\]}}\"'`.:]*+")


@dataclass(frozen=True, kw_only=True)
class ChoiceMatch(Grader):
    r"""The share of outputs that name the target's option by its letter.

    The letter is the one in the last `\boxed{}`, else the last after "answer is", "Answer:" or `<answer>`, else
    the one that starts the output, as in "B. Mercury", else the only one that is written as "(B)" or "option B". An
    output that names none, or hedges with "A or B", is wrong. A target is a letter, as `B` or `(B)`.

    >>> ChoiceMatch()(["(A) is a solid, so the answer is (B).", "Mercury"], ["B", "(B)"])["choice_match"]
    0.5
    """

    name = "choice_match"
    _inputs = "text that names an option; its letter"
    _reference = "the rule in its description"

    #: The letters of the options.
    letters: str = "ABCDEFGHIJ"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch("[A-Z]+", self.letters):
            raise InputError(
                f"choice_match: letters is {self.letters!r}, but it must be capitals, such as ABCD."
            )

    def _outcomes(self, outputs: list[str], targets: list[list[str]], inputs: Mapping[str, Any]) -> list[str]:
        return [
            outcome_of(chosen_letter(output, self.letters), [self._target(text, row) for text in references])
            for row, (output, references) in enumerate(zip(outputs, targets, strict=True))
        ]

    def _votes(self, batch: Batch) -> Sequence[Hashable]:
        return [chosen_letter(str(output), self.letters) for output in batch.given("prediction")]

    def _target(self, text: str, row: int) -> str:
        letter = _bare_letter(text, self.letters)
        if letter is None:
            problem = f"is {reprlib.repr(text)}, but choice_match needs one of the letters {self.letters}."
            raise RowError("target", row, problem)
        return letter


def chosen_letter(text: str, letters: str) -> str | None:
    """The letter of the option that a text chooses; None if it chooses none, or several."""
    stated, leading, mentioned = _patterns(letters)
    if box := final_box(text):
        found = leading.match(box)
        if letter := _bare_letter(box, letters) or (found and found[1]):
            return letter
    if statements := stated.findall(text):
        letter, hedge = statements[-1]
        return None if hedge else letter
    if found := leading.match(text):
        # A reply that goes through the options one by one starts with the first without choosing it.
        listed = {each[1] for line in text.splitlines() if (each := leading.match(line))}
        return found[1] if len(listed) <= 1 else None
    named = {"".join(groups) for groups in mentioned.findall(text)}
    return _bare_letter(text, letters) or (named.pop() if len(named) == 1 else None)


def _bare_letter(text: str, letters: str) -> str | None:
    found = _BARE.fullmatch(text)
    return found[1].upper() if found and found[1].upper() in letters else None


@functools.cache
def _patterns(letters: str) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    letter = rf"[{letters}](?![\w'’])"
    word = r"[AI] (?!because|since|as |or |and |is )[a-z]"  # "A cat" and "I think" name no option.
    hedge = rf"[)*\]]{{0,3}} ?(?:or|and|/) ?(?!I [a-z])[(*\[]{{0,3}}{letter}"
    lead = (
        r'(?i:(?:answer|correct (?:option|choice))(?: is| would be|[*"]*:)[:*]{0,3}(?:\s\**(?:option|choice))?'
        r"|<answer>)"
    )
    return (
        re.compile(rf"{lead}{_MARKUP}(?!{word})({letter})({hedge})?"),
        re.compile(rf"{_MARKUP}({letter})(?!{hedge})(?:[).:\]}}*]|[ \t\r]*+(?:\n|$))"),
        re.compile(rf"(?<!\w)\(({letter})\)|(?i:option|choice) ({letter})"),
    )
