"""BLEU, ROUGE and perplexity."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samescore import metrics
from samescore._arrays import as_array, cast, listed, namespace
from samescore._engine.metric import BuiltIn, Measurement, Metric
from samescore._errors import InputError, RowError
from samescore.integrations._libraries import library
from samescore.integrations.mmeval._adapter import Adapter, Results, several
from samescore.integrations.mmeval._measured import Columns, Translation
from samescore.metrics._text.metric import Counts, TextMeasurement, ratio
from samescore.metrics._text.ngrams import ngram_totals, paired_matches
from samescore.metrics._text.references import Pairs
from samescore.metrics._text.subsequences import common_lengths
from samescore.metrics._text.tokenizers import bleu_tokenizer

Language = Literal["en", "cn", "zh"]
Cutter = Callable[[str], Sequence[Any]]
RougeKey = Literal[1, 2, 3, 4, 5, 6, 7, 8, 9, "L"]

_CUTTERS: dict[str, Cutter] = {"en": str.split, "cn": list, "zh": list}
_CHINESE = re.compile("[\u4e00-\u9fa5]")


@dataclass(eq=False)
class _Tokenized(Adapter):
    """Tokens may be anything, spaces too, so the metric gets their numbers. Its label is the language."""

    _advice = "Each rank guesses the language from its first prediction. Name the tokenizer, as 'en' or 'cn'."

    def add(self, predictions: Any, references: Any) -> None:
        self._add(predictions=predictions, references=references)

    def _choose(self, option: str, tokenizer: Any) -> None:
        if not (tokenizer is None or callable(tokenizer) or tokenizer in list(_CUTTERS)):
            raise InputError(
                f"{self.name}: {option} is {tokenizer!r}, but it must be 'en', 'cn' or a function."
            )
        self._cutter: Cutter | None = _CUTTERS[tokenizer] if isinstance(tokenizer, str) else tokenizer

    def _tokens(self, text: str, cutter: Cutter) -> Sequence[Any]:
        return cutter(text)

    def _translate(self, *columns: Any) -> Translation:
        pairs = Pairs.checked(*map(listed, columns))
        if self._results:
            (language,) = self._results[0].tables
        else:
            language = "cn" if self._cutter is None and _CHINESE.search(pairs.hypotheses[0]) else "en"
        cutter, numbers = self._cutter or _CUTTERS[language], dict[Any, str]()

        def numbered(text: str) -> str:
            return " ".join(
                numbers.setdefault(token, str(len(numbers))) for token in self._tokens(text, cutter)
            )

        references = [[numbered(text) for text in several(sample)] for sample in pairs.references]
        return Translation({language: Columns([numbered(text) for text in pairs.hypotheses], references)})


@dataclass(eq=False)
class BLEU(_Tokenized):
    """Corpus BLEU from 0 to 1, on words between spaces or on Chinese characters."""

    n_gram: int = 4
    smooth: bool = False
    ngram_weights: Sequence[float] | None = None
    tokenizer_fn: Language | Cutter | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choose("tokenizer_fn", self.tokenizer_fn)
        if self.ngram_weights is not None and len(self.ngram_weights) != self.n_gram:
            raise InputError(
                f"BLEU: ngram_weights has {len(self.ngram_weights)} values, but n_gram is {self.n_gram}."
            )

    def _metrics(self) -> dict[str, Metric]:
        return dict.fromkeys(["en", "cn"], metrics.Bleu(tokenizer="none", max_ngram_order=self.n_gram))

    def _report(self, results: Results) -> dict[str, float]:
        (counts,) = (result.details["bleu"] for result in results.values())
        if not all(counts["matches"]):
            return {"bleu": 0.0}
        added = self.smooth * (np.arange(self.n_gram) > 0)
        logs = np.log((counts["matches"] + added) / (counts["totals"] + added))
        weights = self.ngram_weights or [1 / self.n_gram] * self.n_gram
        return {"bleu": counts["brevity_penalty"] * math.exp(math.fsum(logs * weights))}


@dataclass(eq=False)
class ROUGE(_Tokenized):
    """The F-measure, precision and recall of ROUGE-N and ROUGE-L, from 0 to 1, averaged over the samples."""

    rouge_keys: RougeKey | Sequence[RougeKey] = (1, 2, "L")
    use_stemmer: bool = False
    normalizer: Callable[[str], str] | None = None
    tokenizer: Language | Cutter | None = None
    accumulate: Literal["best", "avg"] = "best"
    lowercase: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choose("tokenizer", self.tokenizer)

    def _metrics(self) -> dict[str, Metric]:
        return dict.fromkeys(
            ["en", "cn"], _Overlaps(keys=several(self.rouge_keys), best=self.accumulate == "best")
        )

    def _tokens(self, text: str, cutter: Cutter) -> Sequence[Any]:
        if cutter is str.split and self.normalizer is not None:
            text = self.normalizer(text)
        elif cutter is str.split:
            text = re.sub("[^A-Za-z0-9]+", " ", text.lower() if self.lowercase else text)
        return [
            _stem(token) if self.use_stemmer and len(token) > 3 else token for token in cutter(text) if token
        ]

    def _report(self, results: Results) -> dict[str, float]:
        (means,) = (result["overlaps"].tolist() for result in results.values())
        return {
            f"rouge{key}_{measure}": mean
            for key, three in zip(several(self.rouge_keys), means, strict=True)
            for measure, mean in zip(("fmeasure", "precision", "recall"), three, strict=True)
        }


@dataclass(frozen=True, kw_only=True)
class _Overlaps(BuiltIn):
    """(keys, 3): F1, precision and recall, each the best or the mean over a sample's references."""

    name = "overlaps"

    keys: Sequence[RougeKey]
    best: bool

    def _measurements(self) -> list[Measurement]:
        return [_OverlapRatios(tuple(self.keys), self.best)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Any]:
        return {self.name: totals["ratios"].mean}


@dataclass(frozen=True)
class _OverlapRatios(TextMeasurement):
    keys: tuple[RougeKey, ...]
    best: bool

    def count(self, pairs: Pairs) -> dict[str, Counts]:
        ours, theirs = pairs.words(bleu_tokenizer("none", False)[0])
        references, orders = pairs.references, [1 if key == "L" else key for key in self.keys]
        columns, owners, starts = np.array(orders) - 1, references.owners, references.groups[:-1]
        hits = paired_matches(ours, theirs, owners, max(orders))[:, columns]
        if "L" in self.keys:
            hits[:, [key == "L" for key in self.keys]] = common_lengths(ours, theirs, owners)[:, None]
        found, wanted = (
            ngram_totals(each, max(orders))[:, columns] for each in (ours.lengths[owners], theirs.lengths)
        )
        ratios = ratio(
            np.stack([2 * hits, hits, hits], -1), np.stack([found + wanted, found, wanted], -1), 0.0
        )
        if self.best:
            return {"ratios": np.maximum.reduceat(ratios, starts)}
        return {"ratios": np.add.reduceat(ratios, starts) / references.counts[:, None, None]}


@functools.lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return str(library("nltk.stem.porter", extra="stem").PorterStemmer().stem(word))


@dataclass(eq=False)
class Perplexity(Adapter):
    """The perplexity over all tokens. A sample is logits (T, V) with labels (T,), and T may vary in a list."""

    ignore_labels: int | Sequence[int] | None = None

    def add(self, predictions: Any, targets: Any) -> None:
        self._add(predictions=predictions, targets=targets)

    @property
    def _ignored(self) -> tuple[int, ...]:
        return () if self.ignore_labels is None else several(self.ignore_labels)

    def _metrics(self) -> dict[str, Metric]:
        return {
            "perplexity": metrics.Perplexity(scores="logits", ignore_index=next(iter(self._ignored), None))
        }

    def _translate(self, *columns: Any) -> Translation:
        logits, rows = columns[0], None
        if isinstance(logits, Sequence):  # Each token becomes a row.
            found, wanted = ([as_array(each, "A sample") for each in column] for column in columns)
            for row, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
                if tuple(ours.shape) != (*theirs.shape, *found[0].shape[-1:]) or theirs.ndim != 1:
                    shapes = f"{tuple(ours.shape)} and its target {tuple(theirs.shape)}"
                    raise RowError(
                        "predictions", row, f"has the shape {shapes}, but (T, V) and (T,) are needed."
                    )
            logits, target = (namespace(side[0]).concatenate(side) for side in (found, wanted))
            rows = [len(each) for each in wanted]
        else:
            target = as_array(columns[1], "targets")
        for label in self._ignored[1:]:
            target = namespace(target).where(target == label, self._ignored[0], cast(target, "int64"))
        return Translation({"perplexity": Columns(logits, target)}, rows)
