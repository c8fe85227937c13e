"""BLEU (Papineni et al. 2002), as sacreBLEU defines it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from samescore._engine.checks import EmptyReference, TokenizedOutputs
from samescore._errors import InputError
from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric
from samescore.metrics._text.ngrams import HIGHEST_ORDER, ngram_totals, pooled_matches
from samescore.metrics._text.references import Pairs
from samescore.metrics._text.scripts import uncut, uncut_language, uncut_note
from samescore.metrics._text.tokenizers import BleuTokenizer, bleu_tokenizer

_CUSTOMARY: dict[str, BleuTokenizer] = {
    **dict.fromkeys(["zh", "zho", "cmn", "yue", "chinese"], "zh"),
    **dict.fromkeys(["ja", "jpn", "japanese"], "ja-mecab"),
    **dict.fromkeys(["ko", "kor", "korean"], "ko-mecab"),
}
_REGIONS = {"cn", "tw", "hk", "mo", "sg", "my", "jp", "kr", "kp", "xx"}  # mBART spells Japanese ja_XX.
_SMOOTH_VALUES = {"floor": 0.1, "add-k": 1.0}


def _customary(tag: str) -> BleuTokenizer:
    """A pair such as zh-en looks like a language and a region, but would pick the source's tokenizer."""
    language, second, *_ = [*re.split("[-_]", tag.lower()), ""]
    tokenizer = _CUSTOMARY.get(language, "13a")
    if second in _REGIONS or len(second) not in (2, 3) or _CUSTOMARY.get(second, "13a") == tokenizer:
        return tokenizer
    raise InputError(
        f"bleu: language={tag} looks like a pair. Give the outputs' language alone, as in language={second}."
    )


@dataclass(frozen=True)
class BleuCounts(TextMeasurement):
    """The hypothesis's length, the closest reference's, then the matched and all n-grams of each order."""

    tokenizer: BleuTokenizer
    lowercase: bool
    orders: int

    def count(self, pairs: Pairs) -> dict[str, Counts]:
        tokenizer, _ = bleu_tokenizer(self.tokenizer, self.lowercase)
        ours, theirs = pairs.words(tokenizer)
        references, lengths = pairs.references, ours.lengths
        gaps = theirs.lengths - lengths[references.owners]
        closest = theirs.lengths[references.first_best(-2 * abs(gaps) - (gaps > 0))]
        matches = pooled_matches(ours, theirs, references.groups, self.orders)
        counts = np.column_stack([lengths, closest, matches, ngram_totals(lengths, self.orders)])
        return {"counts": counts.astype(np.int32), "uncut": uncut(references, tokenizer)}


@dataclass(frozen=True, kw_only=True)
class Bleu(TextMetric):
    """The geometric mean of the corpus's n-gram precisions, times a penalty for brevity; from 0 to 100.

    An n-gram counts at most as often as one reference has it. The penalty is exp(1 - r / c) if the outputs'
    length c is under r, the sum of each sample's closest reference length; a tie goes to the shorter one.
    `tokenizer` defaults to the customary one for `language`, else to 13a. Per-sample scores always use the
    effective order, which leaves out the orders that an output is too short for.

    >>> result = Bleu()(["the red kite flew over the hill"], ["the red kite flew above the hill"])
    >>> round(result["bleu"], 2), result.signatures["bleu"]
    (48.89, 'bleu|nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:1')
    """

    name = "bleu"
    _aliases = ("bleu_score", "sacrebleu", "sacre_bleu_score")
    _reference = "sacreBLEU"
    _input_checks = (*TextMetric._input_checks, EmptyReference, TokenizedOutputs)

    tokenizer: BleuTokenizer | None = None
    language: str | None = None
    lowercase: bool = False
    smooth_method: Literal["exp", "floor", "add-k", "none"] = "exp"
    smooth_value: float | None = None
    max_ngram_order: int = 4
    effective_order: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("max_ngram_order", 1, HIGHEST_ORDER)
        self._require("smooth_value", 0, 100)
        if self.smooth_value is not None and self.smooth_method not in _SMOOTH_VALUES:
            raise InputError("bleu: smooth_value needs smooth_method=floor or smooth_method=add-k.")
        bleu_tokenizer(
            self._tokenizer, self.lowercase
        )  # A missing package is better named before a model runs.

    @property
    def _tokenizer(self) -> BleuTokenizer:
        return self.tokenizer or _customary(self.language or "")

    @property
    def _smooth_value(self) -> float:
        return _SMOOTH_VALUES.get(self.smooth_method, 0.0) if self.smooth_value is None else self.smooth_value

    def _measurement(self) -> TextMeasurement:
        return BleuCounts(self._tokenizer, self.lowercase, self.max_ngram_order)

    def _for_sentences(self) -> TextMetric:
        return replace(self, effective_order=True)

    def _formula(self, counts: Counts) -> Counts:
        return np.array([self._bleu(row) for row in counts.tolist()], np.float64)

    def _bleu(self, counts: list[float]) -> float:
        precisions = self._precisions(counts)
        too_short = len(precisions) < self.max_ngram_order and not self.effective_order
        if too_short or not precisions or not all(precisions):
            return 0.0
        return _brevity_penalty(*counts[:2]) * math.exp(
            math.fsum(map(math.log, precisions)) / len(precisions)
        )

    def _precisions(self, counts: list[float]) -> list[float]:
        """In percent and smoothed, up to the first order of which there are no n-grams."""
        matches, totals = counts[2 : 2 + self.max_ngram_order], counts[2 + self.max_ngram_order :]
        precisions: list[float] = []
        stand_in = 1.0
        for matched, total in zip(matches, totals, strict=True) if any(matches) else ():
            if self.smooth_method == "add-k" and precisions:
                matched, total = matched + self._smooth_value, total + self._smooth_value
            if not total:
                break
            if not matched:
                stand_in /= 2
                matched = stand_in if self.smooth_method == "exp" else self._smooth_value
            precisions.append(100 * matched / total)
        return precisions

    def _details(self, counts: Counts) -> dict[str, Any]:
        row, orders = counts.tolist(), self.max_ngram_order
        return {
            "matches": row[2 : 2 + orders],
            "totals": row[2 + orders :],
            "precisions": (self._precisions(row) + [0.0] * orders)[:orders],
            "brevity_penalty": _brevity_penalty(*row[:2]),
            "length": row[0],
            "reference_length": row[1],
        }

    def _notes(self, totals: Mapping[str, Any]) -> list[str]:
        if language := uncut_language(totals["uncut"]):
            remedy = "tokenizer=zh" if language == "Chinese" else "tokenizer=ja-mecab or tokenizer=char"
            return [uncut_note(language, remedy)]
        if (
            0 < len(self._precisions(totals["counts"].sum.tolist())) < self.max_ngram_order
            and not self.effective_order
        ):
            return [f"is 0, because no output has {self.max_ngram_order} tokens. Use effective_order=True."]
        return []

    def _signature_fields(self) -> dict[str, Any]:
        value = f"{self._smooth_value:.2f}"
        value = value if float(value) == self._smooth_value else repr(self._smooth_value)
        return {
            "case": "lc" if self.lowercase else "mixed",
            "eff": self.effective_order,
            "tok": bleu_tokenizer(self._tokenizer, self.lowercase)[1],
            "smooth": self.smooth_method + (f"[{value}]" if self.smooth_method in _SMOOTH_VALUES else ""),
            "order": None if self.max_ngram_order == 4 else self.max_ngram_order,
        }


def _brevity_penalty(length: float, reference_length: float) -> float:
    if length >= reference_length:
        return 1.0
    return math.exp(1 - reference_length / length) if length else 0.0
