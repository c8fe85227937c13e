"""`extract`: a regular expression that finds the answer in an output, or in a reference."""

from collections import deque
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator

from samescore._data.keys import Section, Text
from samescore._errors import InputError, RowError

#: It continues "3 of 200 samples ...".
NOT_FOUND = "had an output in which `extract` found nothing, and were scored as if it were empty"

#: Seconds of CPU time for one text.
_TIME_LIMIT = 2


def _checked(pattern: str) -> str:
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None
    return pattern


class Extract(Section):
    r"""An answer is the first group that took part in the match, or else the whole match. None means no match.

    >>> Extract(prediction=r"is (\d+)|(\w+)!").predictions(["It is 12, or is 13", "Twelve!", "No idea"])
    ['12', 'Twelve', None]
    >>> Extract(prediction=r"\d+", match="last").predictions(["8 nines make 72"])
    ['72']
    """

    prediction: Annotated[Text, AfterValidator(_checked)] | None = None
    target: Annotated[Text, AfterValidator(_checked)] | None = None
    match: Literal["first", "last"] = "first"

    def predictions(self, texts: Sequence[str], *, strip: bool = True) -> list[str | None]:
        return self._found("prediction", self.prediction, texts, strip)

    def targets(self, texts: Sequence[str]) -> list[str | None]:
        return self._found("target", self.target, texts, strip=True)

    def _found(
        self, argument: str, pattern: str | None, texts: Sequence[str], strip: bool
    ) -> list[str | None]:
        if pattern is None:
            return [text.strip() if strip else text for text in texts]
        import regex

        compiled, answers = regex.compile(pattern), []
        for row, text in enumerate(texts):
            try:
                if self.match == "first":
                    found = compiled.search(text, timeout=_TIME_LIMIT)
                else:  # A pattern such as \d* also matches the empty end of every text.
                    matches = (each for each in compiled.finditer(text, timeout=_TIME_LIMIT) if each[0])
                    found = next(iter(deque(matches, maxlen=1)), None)
            except TimeoutError:
                problem = f"was searched for {pattern!r} for over {_TIME_LIMIT} s. Give a pattern that backtracks less."
                raise RowError(argument, row, problem) from None
            answer = next((each for each in found.groups() if each is not None), found[0]) if found else None
            answers.append(answer.strip() if answer and strip else answer)
        return answers
