"""Text recognition: whole words, and their characters."""

import difflib
import math
import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Score, undefined
from samescore._errors import InputError
from samescore.metrics._text.answers import ExactMatches
from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric, ratio
from samescore.metrics._text.references import Pairs, References


@dataclass(frozen=True, kw_only=True)
class _Recognition(TextMetric):
    _family = "vision"
    _reference = "MMEval"

    #: Compare in lower case.
    ignore_case: bool = False
    #: True drops spaces, punctuation and symbols, in any script. A regular expression drops what it matches.
    ignore_symbols: bool | str = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.ignore_symbols, str):
            try:
                re.compile(self.ignore_symbols)
            except (re.error, OverflowError, RecursionError) as error:
                raise InputError(
                    f"{self.name}: ignore_symbols is not a regular expression: {error}."
                ) from None


@dataclass(frozen=True, kw_only=True)
class WordAccuracy(_Recognition):
    """The share of recognised strings that equal their target, or one of its references.

    >>> WordAccuracy(ignore_case=True, ignore_symbols=True)(["Open!", "shop"], ["OPEN", "stop"])["word_accuracy"]
    0.5
    """

    name = "word_accuracy"
    _averaged = True

    def _measurement(self) -> TextMeasurement:
        return EqualWords(self.ignore_case, self.ignore_symbols)

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), right_or_wrong=True)

    def _votes(self, batch: Batch) -> Sequence[Hashable]:
        cleaner = EqualWords(self.ignore_case, self.ignore_symbols)
        return [text or None for text in cleaner.cleaned(batch.given("prediction"))]


@dataclass(frozen=True, kw_only=True)
class CharOverlap(_Recognition):
    """The share of predicted characters that are right, and of the targets' characters that were found.

    Characters are right if they lie in the matching blocks of Python's `difflib`, as in MMOCR. Of several
    references, the first with the best F1 counts.

    >>> CharOverlap()(["helo"], ["hello"])
    Result(char_precision=1, char_recall=0.8, count=1)
    """

    name = "char_overlap"

    def _keys(self) -> list[str]:
        return ["char_precision", "char_recall"]

    def _measurement(self) -> TextMeasurement:
        return SharedCharacters(self.ignore_case, self.ignore_symbols)

    def _formula(self, counts: Counts) -> Counts:
        return ratio(counts[:, [0, 0]], counts[:, 1:], math.nan)

    def _details(self, counts: Counts) -> dict[str, Any]:
        return dict(zip(["matched", "predicted", "target"], counts.tolist(), strict=True))

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score | float]:
        scores, counts = dict(super()._scores(totals)), totals["counts"].sum
        for key, side, characters in zip(self._keys(), ["predictions", "targets"], counts[1:], strict=True):
            if not characters:
                scores[key] = undefined(f"the {side} have no characters", self._details(counts))
        return scores


@dataclass(frozen=True)
class _Cleaned(TextMeasurement):
    ignore_case: bool
    ignore_symbols: bool | str

    def cleaned(self, texts: Sequence[str]) -> list[str]:
        texts = [text.lower() for text in texts] if self.ignore_case else list(texts)
        if isinstance(self.ignore_symbols, str):
            return [re.sub(self.ignore_symbols, "", text) for text in texts]
        return ["".join(filter(_is_writing, text)) for text in texts] if self.ignore_symbols else texts


class EqualWords(_Cleaned):
    def count(self, pairs: Pairs) -> dict[str, Counts]:
        texts, groups = self.cleaned(pairs.references.texts), pairs.references.groups
        references = References([texts[start:stop] for start, stop in pairwise(groups)], remember=False)
        return ExactMatches(normalized=False).count(Pairs(self.cleaned(pairs.hypotheses), references))


class SharedCharacters(_Cleaned):
    def count(self, pairs: Pairs) -> dict[str, Counts]:
        ours, references = self.cleaned(pairs.hypotheses), pairs.references
        couples = zip(references.owners.tolist(), self.cleaned(references.texts), strict=True)
        rows = [(_shared(ours[owner], text), len(ours[owner]), len(text)) for owner, text in couples]
        counts = np.array(rows, np.int64).reshape(-1, 3)
        return {"counts": counts[references.first_best(ratio(counts[:, 0], counts[:, 1:].sum(1), 1.0))]}


def _is_writing(character: str) -> bool:
    """Letters, digits, and marks, since the vowels of Thai or Hindi are marks."""
    return unicodedata.category(character)[0] in "LNM"


def _shared(prediction: str, target: str) -> int:
    # With autojunk, frequent letters would stop matching once a line has 200 characters.
    blocks = difflib.SequenceMatcher(None, prediction, target, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks)
