"""Hypotheses and their references: checked, laid out for the kernels, and tokenised only once if asked."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from samescore._errors import RowError
from samescore._stats.threads import each
from samescore.metrics._text.tokens import Integers, Segments, Tokenizer, Tokens, number, offsets

#: In characters. Aligning two segments takes time in proportion to the product of their lengths.
LONGEST_SEGMENT = 1_000_000
_BLOCK = 512  # Samples measured at a time, so that their tokens stay in the processor's cache.
_SAMPLE_COST = 2**10


class References(Sequence[Any]):
    """A text target that remembers its tokens, for scoring several systems against the same references.

    Each sample is a string, or a list of strings in which None stands for a missing reference. Pass the same
    object, or the same slices of it, as each system's `target`.

    >>> references = References(["a cat", ["a dog", None, "one dog"]])
    >>> references.texts, references.counts.tolist()
    (['a cat', 'a dog', 'one dog'], [1, 2])
    """

    def __init__(self, samples: Sequence[Any], *, remember: bool = True) -> None:
        if all(map(isinstance, samples, repeat(str))):
            texts, counts = list(samples), np.ones(len(samples), np.int64)
        else:
            lists = [_references_of(sample, row) for row, sample in enumerate(samples)]
            texts, counts = [text for own in lists for text in own], np.array([len(own) for own in lists])
        self._hold(texts, counts, remember)
        _refuse_long(texts, "target", self.owners)

    def _hold(self, texts: list[str], counts: Integers, remember: bool) -> Self:
        self.texts, self.counts, self._remember = texts, counts, remember
        #: Sample i has the texts from `groups[i]` to `groups[i + 1]`, and text r belongs to `owners[r]`.
        self.groups, self.owners = offsets(counts), np.repeat(np.arange(len(counts)), counts)
        self._parts: dict[range, References] = {}
        self._tokens: dict[Tokenizer, Tokens] = {}
        return self

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            texts = self.texts[self.groups[rows] : self.groups[rows + 1]]
            return texts[0] if len(self.texts) == len(self) else texts
        if rows.step != 1:
            return [self[row] for row in rows]
        if len(rows) == len(self):
            return self
        part = self._parts.get(rows)
        if part is None:
            texts = self.texts[self.groups[rows.start] : self.groups[rows.stop]]
            part = object.__new__(References)._hold(texts, self.counts[index], self._remember)
            if self._remember:
                self._parts[rows] = part
        return part

    def tokens(self, tokenizer: Tokenizer) -> Tokens:
        if tokenizer not in self._tokens:
            self._tokens[tokenizer] = tokenizer(self.texts)
        return self._tokens[tokenizer]

    def first_best(self, merits: NDArray[Any]) -> Integers:
        """For each sample, the first of its references with the highest merit, given one merit for each."""
        if len(self.texts) == len(self):
            return self.owners
        return np.lexsort((-merits, self.owners))[self.groups[:-1]]


@dataclass(frozen=True)
class Pairs:
    """One hypothesis for each sample, and the sample's references."""

    hypotheses: Sequence[str]
    references: References

    @classmethod
    def checked(cls, prediction: Sequence[Any], target: Sequence[Any]) -> "Pairs":
        hypotheses = list(prediction)
        if not all(map(isinstance, hypotheses, repeat(str))):
            row = next(row for row, text in enumerate(hypotheses) if not isinstance(text, str))
            problem = f"is {reprlib.repr(hypotheses[row])}, but a string is needed."
            raise RowError("prediction", row, problem, 'Decode token ids first, and pass "" for no output.')
        _refuse_long(hypotheses, "prediction", range(len(hypotheses)))
        return cls(
            hypotheses, target if isinstance(target, References) else References(target, remember=False)
        )

    def in_blocks(self, count: Callable[["Pairs"], dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
        """`count(self)`, in working memory that does not grow with the batch."""

        def block(start: int) -> dict[str, NDArray[Any]]:
            rows = slice(start, start + _BLOCK)
            try:
                return count(Pairs(self.hypotheses[rows], self.references[rows]))
            except RowError as error:
                raise error.at(start + error.row) from None

        size = len(self.hypotheses)
        parts = each(block, range(0, size or 1, _BLOCK), _SAMPLE_COST * size)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def words(
        self, tokenizer: Tokenizer, for_references: Tokenizer | None = None
    ) -> tuple[Segments, Segments]:
        """Both sides as numbers, which are equal where a reference's token equals its hypothesis's."""
        theirs = self.references.tokens(for_references or tokenizer)
        return number(tokenizer(self.hypotheses), theirs, self.references.groups)

    def characters(self, tokenizer: Tokenizer) -> tuple[Segments, Segments]:
        """Both sides as the code points that `tokenizer` keeps."""
        return tokenizer(self.hypotheses).characters, self.references.tokens(tokenizer).characters

    def empty(self) -> NDArray[np.bool_]:
        """Which hypotheses hold nothing but whitespace."""
        if all(map(str.strip, self.hypotheses)):
            return np.zeros(len(self.hypotheses), np.bool_)
        return ~np.fromiter(map(bool, map(str.strip, self.hypotheses)), np.bool_, len(self.hypotheses))


def _references_of(sample: Any, row: int) -> list[str]:
    if isinstance(sample, str):
        return [sample]
    if isinstance(sample, list | tuple) or (isinstance(sample, np.ndarray) and sample.ndim == 1):
        texts = [text for text in sample if text is not None]
        if not texts:
            raise RowError("target", row, "has no reference.", "To skip such rows, pass mask=.")
        if all(isinstance(text, str) for text in texts):
            return texts
    raise RowError("target", row, f"is {reprlib.repr(sample)}, but a string or a list of strings is needed.")


def _refuse_long(texts: list[str], argument: str, rows: Sequence[int] | Integers) -> None:
    if max(map(len, texts), default=0) > LONGEST_SEGMENT:
        at = next(at for at, text in enumerate(texts) if len(text) > LONGEST_SEGMENT)
        problem = f"has {len(texts[at]):,} characters, but a segment may have {LONGEST_SEGMENT:,}."
        raise RowError(argument, int(rows[at]), f"{problem} Split it into documents or sentences.")
