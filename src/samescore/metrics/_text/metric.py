"""What all text metrics share: reading a batch, scores for single samples, notes and signatures."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from samescore._arrays import listed
from samescore._engine.batch import Batch
from samescore._engine.checks import InputCheck, NoSharedWord, TabbedReferences
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Statistic, Sum
from samescore.metrics._text.references import Pairs

Counts = NDArray[Any]


def checked_pairs(batch: Batch) -> Pairs:
    return Pairs.checked(listed(batch.given("prediction")), listed(batch.given("target")))


class TextMeasurement(Measurement):
    @abstractmethod
    def count(self, pairs: Pairs) -> dict[str, Counts]:
        """Numbers to be summed, one row per sample. The score is a function of those named "counts"."""

    def measure(self, batch: Batch) -> Mapping[str, Statistic]:
        return {name: Sum(rows) for name, rows in batch.read(checked_pairs).in_blocks(self.count).items()}


@dataclass(frozen=True)
class TextCensus(Measurement):
    """For each sample: whether its output is empty, its number of references, and the square of that number."""

    def measure(self, batch: Batch) -> Mapping[str, Statistic]:
        pairs = batch.read(checked_pairs)
        counts = pairs.references.counts
        return {"census": Sum(np.stack([pairs.empty(), counts, counts**2], axis=1, dtype=np.int32))}


class TextMetric(BuiltIn):
    """A prediction is a string. A target is a string, or a list of that sample's references."""

    takes = "text"
    _input_checks: ClassVar[Sequence[type[InputCheck]]] = (NoSharedWord, TabbedReferences)
    _family = "text"
    _inputs = "text; one or more references"
    higher_is_better: ClassVar[bool | None] = True
    #: True applies `_formula` to the mean of the samples' counts, and False to their sum.
    _averaged: ClassVar[bool] = False

    @abstractmethod
    def _measurement(self) -> TextMeasurement: ...

    def _formula(self, counts: Counts) -> Counts:
        """A score, or one for each key, from each row of counts."""
        return counts

    def _for_sentences(self) -> "TextMetric":
        return self

    def _details(self, counts: Counts) -> dict[str, Any] | None:
        return None

    def _notes(self, totals: Mapping[str, Any]) -> list[str]:
        return []

    def _signature_fields(self) -> dict[str, Any] | None:
        """The options as sacreBLEU would name them, if it has this metric."""
        return None

    def _measurements(self) -> Sequence[Measurement]:
        return [self._measurement(), TextCensus()]

    def _scores(self, totals: Mapping[str, Any]) -> Mapping[str, Score | float]:
        census = totals["census"]
        if not census.weight:
            return dict.fromkeys(self._keys(), undefined("all weights are zero"))
        counts = np.asarray(totals["counts"].mean if self._averaged else totals["counts"].sum)
        values = self._formula(counts[None]).ravel().tolist()
        notes = [*self._notes(totals), *_empty_outputs(census)]
        details, signature = self._details(counts), self._signature(census)
        return {
            key: Score(value, details, () if place else notes, signature)
            for place, (key, value) in enumerate(zip(self._keys(), values, strict=True))
        }

    def _many_scores(
        self, sums: Mapping[str, Counts], weights: Counts, *, alone: bool
    ) -> Mapping[str, Counts]:
        counts = (sums["counts"].T / weights).T if self._averaged else sums["counts"]
        scores = (self._for_sentences() if alone else self)._formula(counts).reshape(len(counts), -1)
        return dict(zip(self._keys(), np.where(weights > 0, scores.T, np.nan), strict=True))

    def _signature(self, census: Any) -> str | None:
        options = self._signature_fields()
        if options is None:
            return None
        _, mean, mean_square = census.mean.tolist()
        references = int(mean) if mean.is_integer() and mean_square == mean**2 else "var"
        fields = {"nrefs": references, **options, "version": self.version}
        words = {name: ("no", "yes")[v] if isinstance(v, bool) else v for name, v in fields.items()}
        return "|".join([self.name, *(f"{name}:{word}" for name, word in words.items() if word is not None)])

    def _require(self, option: str, low: int, high: int) -> None:
        value = getattr(self, option)
        if value is not None and not low <= value <= high:
            raise InputError(f"{self.name}: {option} is {value}, but it must lie between {low} and {high}.")


def ratio(above: Counts, below: Counts, otherwise: Counts | float) -> Counts:
    """`above / below`, and `otherwise` where there is nothing to divide by."""
    quotients = np.full(above.shape, otherwise, np.float64)
    np.divide(above, below, out=quotients, where=below > 0)
    return quotients


def best_f1(hits: Counts, totals: Counts, groups: Counts, if_empty: float) -> Counts:
    """Each sample's highest F1, given for each reference the hits, and the size of both sides together."""
    return np.maximum.reduceat(ratio(2 * hits, totals, if_empty), groups[:-1])


def _empty_outputs(census: Any) -> list[str]:
    empty = census.sum[0]
    if not empty:
        return []
    if not isinstance(census.weight, int):
        return [f"empty outputs, which are scored like any other, carry {census.mean[0]:.1%} of the weight."]
    verb = "is" if empty == 1 else "are"
    return [f"{empty:,} of {census.weight:,} outputs {verb} empty, and scored like any other."]
