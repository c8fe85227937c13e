"""ROUGE (Lin 2004), as the rouge-score package defines it, for every script."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from samescore._errors import InputError, RowError
from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric, best_f1
from samescore.metrics._text.ngrams import ngram_totals, paired_matches
from samescore.metrics._text.references import Pairs
from samescore.metrics._text.subsequences import common_lengths, union_lengths
from samescore.metrics._text.tokenizers import RougeTokenizer, rouge_tokenizer
from samescore.metrics._text.tokens import Integers, Segments, Tokenizer

RougeType = Literal["rouge1", "rouge2", "rouge3", "rouge4", "rougeL", "rougeLsum"]

#: In tokens. ROUGE-Lsum traces its subsequences, which takes a bit for each pair of tokens.
LONGEST_SUMMARY = 50_000


@dataclass(frozen=True)
class RougeScores(TextMeasurement):
    """For each type, the highest F1 against any reference."""

    types: Sequence[str]
    tokenizer: RougeTokenizer
    stem: bool

    def count(self, pairs: Pairs) -> dict[str, Counts]:
        tokenizer = rouge_tokenizer(self.tokenizer, self.stem)
        ours, theirs = pairs.words(tokenizer)
        owners = pairs.references.owners
        orders = {name: int(name[-1]) for name in self.types if name[-1].isdigit()}
        matches = paired_matches(ours, theirs, owners, max(orders.values(), default=0))
        scores = []
        for name in self.types:
            order = orders.get(name, 1)
            if name == "rougeLsum":
                hits = _summary_hits(pairs, tokenizer, ours, theirs)
            else:
                hits = common_lengths(ours, theirs, owners) if name == "rougeL" else matches[:, order - 1]
            totals = (ngram_totals(ours.lengths[owners], order) + ngram_totals(theirs.lengths, order))[:, -1]
            scores.append(best_f1(hits, totals, pairs.references.groups, if_empty=0.0))
        return {"counts": np.column_stack(scores)}


@dataclass(frozen=True, kw_only=True)
class Rouge(TextMetric):
    """The mean over the samples of the F1 of shared n-grams, or of the longest common subsequence.

    Each of `types` is a result key, and takes the reference that suits it best. `rougeLsum` treats each line
    as a sentence. Tokens are lowercased runs of letters and digits, or single characters in scripts that have
    no spaces. `tokenizer="ascii"` drops all but a-z and 0-9, as rouge-score does. `stem` applies Porter's
    English stemmer. A sample without n-grams scores 0.

    >>> Rouge()(["кот спит тут"], ["кот спит дома"])
    Result(rouge1=0.666667, rouge2=0.5, rougeL=0.666667, count=1)
    """

    name = "rouge"
    _aliases = ("rouge_score",)
    _reference = "rouge-score"
    _averaged = True

    types: RougeType | Sequence[RougeType] = ("rouge1", "rouge2", "rougeL")
    tokenizer: RougeTokenizer = "unicode"
    stem: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.types:
            raise InputError("rouge: types is empty. Name at least one, as in types=rougeL.")
        rouge_tokenizer(self.tokenizer, self.stem)  # A missing package is better named before a model runs.

    def _keys(self) -> Sequence[str]:
        return [self.types] if isinstance(self.types, str) else list(dict.fromkeys(self.types))

    def _measurement(self) -> TextMeasurement:
        return RougeScores(tuple(self._keys()), self.tokenizer, self.stem)


def _summary_hits(pairs: Pairs, tokenizer: Tokenizer, ours: Segments, theirs: Segments) -> Integers:
    owners = pairs.references.owners
    for argument, lengths in [("prediction", ours.lengths[owners]), ("target", theirs.lengths)]:
        for at in np.flatnonzero(lengths > LONGEST_SUMMARY):
            problem = f"has {lengths[at]:,} tokens, but rougeLsum takes {LONGEST_SUMMARY:,}. Use rougeL."
            raise RowError(argument, int(owners[at]), problem)
    lines, their_lines = (
        np.unique(tokenizer("\n".join(texts).split("\n")).bounds)
        for texts in (pairs.hypotheses, pairs.references.texts)
    )
    return union_lengths(ours, theirs, owners, lines, their_lines)
