"""Every error that samescore raises on purpose. A message says what came, where, and what to do."""

import difflib
from collections.abc import Iterable
from typing import Any


class SameScoreError(Exception):
    """The base of all samescore errors."""


class InputError(SameScoreError, ValueError):
    """Data, an option or a file cannot be used as given."""


class StorageError(InputError):
    """A disk is full, or a quota is spent. On the command line that is failed work, and not bad usage."""


class CoverageError(SameScoreError):
    """Some sample would be missed, or counted twice."""


class DeviceError(SameScoreError):
    """The device that was asked for cannot be used."""


class RankError(SameScoreError):
    """Another rank failed, died or never came."""


class RowError(InputError):
    """An `InputError` about one row of a batch.

    The parts stay apart so that a caller who knows more can restate the place: the row before masking, the
    sample of a dataset, or the line of a file. `problem` continues the sentence ("is NaN."), and `remedy`
    holds advice that only makes sense in Python.
    """

    def __init__(self, argument: str, row: int, problem: str, remedy: str = "") -> None:
        super().__init__(f"{argument}[{row}] {problem} {remedy}".rstrip())
        self.argument = argument
        self.row = row
        self.problem = problem
        self.remedy = remedy

    def at(self, row: int) -> "RowError":
        """The same complaint about another row number."""
        return RowError(self.argument, row, self.problem, self.remedy)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowError, (self.argument, self.row, self.problem, self.remedy)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence " Did you mean ...?" for the closest known word, or "" if none is close."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def install(extra: str) -> str:
    """The sentence that tells how to get an extra. samescore is installed from its folder, not by name."""
    return f"Install the extra `{extra}`: in samescore's folder, run pip install '.[{extra}]'."
