"""Exact match and token F1, for short answers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric, best_f1
from samescore.metrics._text.ngrams import paired_matches
from samescore.metrics._text.references import Pairs
from samescore.metrics._text.tokenizers import SQUAD_WORDS, WORDS, squad_normalized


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
class ExactMatch(TextMetric):
    """The share of outputs that equal one of their references, character for character.

    `normalized=True` is SQuAD's exact match, which ignores case, ASCII punctuation, articles and spacing.
    A prediction is a string, and a target a string or a list of references.

    >>> ExactMatch(normalized=True)(["The Nile.", "Rome"], [["Nile", "river Nile"], "Oslo"])["exact_match"]
    0.5
    """

    name = "exact_match"
    _reference = "torchmetrics' SQuAD"
    _averaged = True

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
class TokenF1(TextMetric):
    """SQuAD's F1: the mean over the samples of 2 shared / (output + reference) words, for the best reference.

    Words are compared without case, ASCII punctuation or articles, unless `normalized=False`. An empty output
    scores 1 against an empty reference, as in SQuAD 2.0.

    >>> TokenF1()(["the blue whale"], ["a large blue whale"])["token_f1"]
    0.8
    """

    name = "token_f1"
    _reference = "torchmetrics' SQuAD"
    _averaged = True

    normalized: bool = True

    def _measurement(self) -> TextMeasurement:
        return TokenF1Scores(self.normalized)
