"""chrF and chrF++ (Popović 2015, 2017), as sacreBLEU defines them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samescore._errors import InputError
from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric, ratio
from samescore.metrics._text.ngrams import HIGHEST_ORDER, ngram_totals, paired_matches
from samescore.metrics._text.references import Pairs
from samescore.metrics._text.tokenizers import CHRF_WORDS, EVERY_CHARACTER, WORDS
from samescore.metrics._text.tokens import Integers, Segments

_EPSILON = 1e-16


@dataclass(frozen=True)
class ChrfCounts(TextMeasurement):
    """For each order, characters first: the n-grams in the hypothesis, in its best reference, and in both."""

    char_order: int
    word_order: int
    beta: float
    lowercase: bool
    whitespace: bool
    eps_smoothing: bool

    def count(self, pairs: Pairs) -> dict[str, Counts]:
        owners = pairs.references.owners
        characters = replace(EVERY_CHARACTER if self.whitespace else WORDS, lowercase=self.lowercase)
        counts = _triples(*pairs.characters(characters), owners, self.char_order)
        if self.word_order:
            words = pairs.words(replace(CHRF_WORDS, lowercase=self.lowercase))
            counts = np.concatenate([counts, _triples(*words, owners, self.word_order)], axis=1)
        if len(owners) > len(pairs.hypotheses):
            counts = counts[pairs.references.first_best(_f_scores(counts, self.beta, self.eps_smoothing))]
        return {"counts": counts}


@dataclass(frozen=True, kw_only=True)
class Chrf(TextMetric):
    """The F-score of character n-grams, from 0 to 100. `word_order=2` adds word n-grams, which is chrF++.

    With P and R the corpus's precision and recall, each averaged over the orders that both sides have, it is
    (1 + beta^2) P R / (beta^2 P + R). `eps_smoothing` averages an F-score for every order instead. A sample
    counts with the first of its references that scores highest.

    >>> round(Chrf(word_order=2)(["the red kite flew over it"], ["the red kite flew above it"])["chrf"], 2)
    70.37
    """

    name = "chrf"
    _aliases = ("chrf_score",)
    _reference = "sacreBLEU"

    char_order: int = 6
    word_order: int = 0
    beta: float = 2.0
    lowercase: bool = False
    whitespace: bool = False
    eps_smoothing: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("char_order", 0, HIGHEST_ORDER)
        self._require("word_order", 0, HIGHEST_ORDER)
        self._require("beta", 0, 100)
        if not self.char_order + self.word_order:
            raise InputError("chrf: char_order and word_order are both 0, so nothing would be compared.")

    def _measurement(self) -> TextMeasurement:
        return ChrfCounts(
            self.char_order, self.word_order, self.beta, self.lowercase, self.whitespace, self.eps_smoothing
        )

    def _formula(self, counts: Counts) -> Counts:
        return _f_scores(counts, self.beta, self.eps_smoothing)

    def _details(self, counts: Counts) -> dict[str, Any]:
        return dict(zip(["totals", "reference_totals", "matches"], counts.T.tolist(), strict=True))

    def _signature_fields(self) -> dict[str, Any]:
        return {
            "case": "lc" if self.lowercase else "mixed",
            "eff": not self.eps_smoothing,
            "nc": self.char_order,
            "nw": self.word_order,
            "space": self.whitespace,
            "beta": None if self.beta == 2 else f"{self.beta:g}",
        }


def _triples(hypotheses: Segments, references: Segments, owners: Integers, orders: int) -> Counts:
    theirs = ngram_totals(references.lengths, orders)
    # An order that the reference is too short for does not count against the hypothesis.
    ours = ngram_totals(hypotheses.lengths[owners], orders) * (theirs > 0)
    return np.stack(
        [ours, theirs, paired_matches(hypotheses, references, owners, orders)], -1, dtype=np.int32
    )


def _f_scores(counts: Counts, beta: float, eps_smoothing: bool) -> Counts:
    """chrF for counts of the shape (N, orders, 3)."""
    ours, theirs, matches = counts.transpose(2, 1, 0)
    if eps_smoothing:
        precision, recall = ratio(matches, ours, _EPSILON), ratio(matches, theirs, _EPSILON)
        return np.asarray(100 * _in_order(_harmonic(precision, recall, beta, _EPSILON)) / len(ours))
    orders = np.count_nonzero((ours > 0) & (theirs > 0), axis=0)
    precision, recall = (ratio(_in_order(ratio(matches, side, 0)), orders, 0) for side in (ours, theirs))
    return 100 * _harmonic(precision, recall, beta, 0)


def _harmonic(precision: Counts, recall: Counts, beta: float, otherwise: float) -> Counts:
    return ratio((1 + beta**2) * precision * recall, beta**2 * precision + recall, otherwise)


def _in_order(terms: Counts) -> Counts:
    """The sum over the first axis, strictly from first to last: its last bit can decide between references."""
    return np.asarray(np.cumsum(terms, axis=0)[-1])
