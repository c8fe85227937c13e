"""Exact match and token F1, for short answers."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samescore._engine.batch import Batch
from samescore._engine.checks import Evidence, InputCheck
from samescore._engine.declaration import Declaration
from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric, best_f1, checked_pairs
from samescore.metrics._text.ngrams import paired_matches
from samescore.metrics._text.references import Pairs
from samescore.metrics._text.tokenizers import SQUAD_WORDS, WORDS, squad_normalized

_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"(?:(?<!\w)-)?(?:(?<![\w.])\.)?\d+(?:[.,/:]\d+)*")
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")


class ErasedDifference(InputCheck):
    """An output equals a reference only because normalisation removed a sign or a point. The evidence is an example."""

    def evidence(self, batch: Batch) -> Evidence:
        pairs, found = batch.read(checked_pairs), set()
        texts, groups = pairs.references.texts, pairs.references.groups
        for row, output in enumerate(pairs.hypotheses):
            if _DIGIT.search(output) and output not in (references := texts[groups[row] : groups[row + 1]]):
                ours, *theirs = squad_normalized([output, *references])
                equal = [text for text, normal in zip(references, theirs, strict=True) if normal == ours]
                if equal and _numbers(output) not in map(_numbers, equal):
                    found.add(f"{output[:40]!r} and {equal[0][:40]!r}")
        return found

    def bounded(self, evidence: set[str]) -> Evidence:
        return set(sorted(evidence)[:1])

    def note(self, evidence: set[str]) -> str:
        return (
            f"SQuAD's normalisation removes punctuation, so different numbers such as {min(evidence)} count as equal. "
            "To compare numbers, use numeric_match."
        )


def _numbers(text: str) -> list[str]:
    return _NUMBER.findall(_THOUSANDS.sub("", text))


class _ShortAnswer(TextMetric):
    _reference = "torchmetrics' SQuAD"
    _averaged = True

    normalized: bool

    @property
    def _input_checks(self) -> Sequence[type[InputCheck]]:  # type: ignore[override]
        return [*TextMetric._input_checks, *([ErasedDifference] if self.normalized else [])]


@dataclass(frozen=True)
class ExactMatches(TextMeasurement):
    normalized: bool

    def count(self, pairs: Pairs) -> dict[str, Counts]:
        references = pairs.references
        prepare = squad_normalized if self.normalized else list
        ours, theirs = prepare(pairs.hypotheses), prepare(references.texts)
        equal = [ours[owner] == text for owner, text in zip(references.owners.tolist(), theirs, strict=True)]
        return {"counts": np.logical_or.reduceat(np.array(equal, np.bool_), references.groups[:-1])}


@dataclass(frozen=True, kw_only=True)
class ExactMatch(_ShortAnswer):
    """The share of outputs that equal one of their references, character for character.

    `normalized=True` is SQuAD's exact match, which ignores case, ASCII punctuation, articles and spacing.
    A prediction is a string, and a target a string or a list of references.

    >>> ExactMatch(normalized=True)(["The Nile.", "Rome"], [["Nile", "river Nile"], "Oslo"])["exact_match"]
    0.5
    """

    name = "exact_match"

    normalized: bool = False

    def _measurement(self) -> TextMeasurement:
        return ExactMatches(self.normalized)

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), right_or_wrong=True)

    def _votes(self, batch: Batch) -> Sequence[Hashable]:
        outputs = list(batch.given("prediction"))
        return [text or None for text in (squad_normalized(outputs) if self.normalized else outputs)]


@dataclass(frozen=True)
class TokenF1Scores(TextMeasurement):
    normalized: bool

    def count(self, pairs: Pairs) -> dict[str, Counts]:
        ours, theirs = pairs.words(SQUAD_WORDS if self.normalized else WORDS)
        owners, groups = pairs.references.owners, pairs.references.groups
        shared = paired_matches(ours, theirs, owners, 1)[:, 0]
        return {"counts": best_f1(shared, ours.lengths[owners] + theirs.lengths, groups, if_empty=1.0)}


@dataclass(frozen=True, kw_only=True)
class TokenF1(_ShortAnswer):
    """SQuAD's F1: the mean over the samples of 2 shared / (output + reference) words, for the best reference.

    Words are compared without case, ASCII punctuation or articles, unless `normalized=False`. An empty output
    scores 1 against an empty reference, as in SQuAD 2.0.

    >>> TokenF1()(["the blue whale"], ["a large blue whale"])["token_f1"]
    0.8
    """

    name = "token_f1"

    normalized: bool = True

    def _measurement(self) -> TextMeasurement:
        return TokenF1Scores(self.normalized)
