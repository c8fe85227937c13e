"""Scores, and everything needed to trust and report them."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from samescore._engine.metric import Score
from samescore._engine.metric_set import BoundMetric
from samescore._errors import InputError, suggestion
from samescore._results import intervals
from samescore._results.display import Table, as_html, as_text, rounded_text
from samescore._results.intervals import Comparison, Interval, Resampling, Side
from samescore._results.means import compare_means, mean, mean_interval
from samescore._results.resampling import KeptSamples

_MOST_SHOWN = 20


class Result(Mapping[str, Any]):
    """A read-only mapping of result key to score. A score is a float, or an array for `confusion`.

    Two results are equal when their scores, counts, slices and notes are, NaN being equal to NaN.

    >>> from samescore import metrics
    >>> result = metrics.Accuracy()([1, 0, 1], [1, 1, 1], slices={"language": ["de", "fr", "de"]})
    >>> result.count, result.details["accuracy"], result.by("language")["de"]["accuracy"]
    (3, {'correct': 2, 'total': 3}, 1.0)
    """

    def __init__(self, count: int, notes: list[str]) -> None:
        #: How many samples were scored.
        self.count = count
        #: Sentences on anything unusual, such as why a score is NaN.
        self.notes = list(notes)
        #: For each key, the metric's options and the version of its definition.
        self.signatures: dict[str, str] = {}
        #: For each key, True, False, or None if neither direction is better.
        self.higher_is_better: dict[str, bool | None] = {}
        #: For some keys, further plain data such as per-class values.
        self.details: dict[str, dict[str, Any]] = {}
        self._scores: dict[str, Any] = {}
        self._slices: dict[str, dict[Any, Result]] = {}
        self._titles: dict[str, str] = {}  # Which metric gave each key.
        self._biased: set[str] = set()  # The titles of the metrics that declare `biased_bootstrap`.
        self._macros: dict[
            str, tuple[str, list[Result]]
        ] = {}  # The key and the slices that each is the mean of.
        self._kept_samples: KeptSamples | None = None
        self._is_copy = False  # Whether it was computed on another rank.

    def __getitem__(self, key: str) -> Any:
        if key not in self._scores:
            raise KeyError(f"{key!r} is not among the scores: {', '.join(self._scores)}")
        score = self._scores[key]
        return np.array(score) if isinstance(score, list) else score

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result):
            plain = isinstance(other, Mapping) and {
                key: np.asarray(value).tolist() for key, value in other.items()
            }
            return self._scores == plain
        return json.dumps(self._encode(), sort_keys=True) == json.dumps(other._encode(), sort_keys=True)

    def __repr__(self) -> str:
        scores = [
            f"{key}=<{' x '.join(map(str, np.shape(score)))}>"
            if isinstance(score, list)
            else f"{key}={score:.6g}"
            for key, score in self._scores.items()
        ]
        notes = [f"notes={self.notes}"] if self.notes else []
        return f"Result({', '.join([*scores, f'count={self.count}', *notes])})"

    def __str__(self) -> str:
        return as_text(*self._tables())

    def _repr_html_(self) -> str:
        return as_html(*self._tables())

    def by(self, column: str) -> dict[Any, "Result"]:
        """The result for each value of a slice column."""
        if column not in self._slices:
            known = f"The slices are {', '.join(map(repr, self._slices))}." if self._slices else ""
            advice = known or f"Pass slices={{{column!r}: [...]}} with every batch."
            raise InputError(f"There is no slice {column!r}.{suggestion(column, self._slices)} {advice}")
        return dict(self._slices[column])

    def interval(
        self,
        key: str,
        *,
        level: float = 0.95,
        resamples: int = 1000,
        seed: int = 0,
        cluster: str | None = None,
    ) -> Interval:
        """A confidence interval: Wilson's for a plain proportion, else a percentile bootstrap over kept samples.

        It is the same for any number of ranks. `cluster` names a slice whose values, such as documents or
        patients, are resampled whole. A score that a bootstrap would bias, as FID, gets NaN, and `method` says so.

        >>> from samescore import metrics
        >>> low, high = metrics.Accuracy()([1] * 17 + [0] * 3, [1] * 20).interval("accuracy")
        >>> round(low, 5), round(high, 5)
        (0.63958, 0.94763)
        """
        how, score = Resampling(level, resamples, seed, cluster), self._number(key)
        if self._is_biased(key):
            return Interval(math.nan, math.nan, level, intervals.BIASED)
        if key in self._macros:
            base, parts = self._macros[key]
            bounds = [part.interval(base, **vars(how)) for part in parts]
            return mean_interval([part[base] for part in parts], bounds, [part.count for part in parts])
        if self._kept_samples is None and not self._is_copy and cluster is None and self._is_proportion(key):
            return intervals.wilson(self.details[key]["correct"], self.count, level)
        return intervals.interval(Side(self._kept("interval"), self._member(key), key, score, how))

    def per_sample(self) -> dict[str, np.ndarray]:
        """The kept samples as columns, in id order: `id`, the slices, `weight`, and each key's score for that
        sample alone. Scores that exist only for many samples together, such as F1 or AUROC, are left out.

        >>> from samescore import metrics
        >>> metrics.Mae()([1.0, 4.0], [2.0, 1.0], ids=["b", "a"]).per_sample()
        {'id': array(['a', 'b'], dtype='<U1'), 'mae': array([3., 1.])}
        """
        return self._kept("per_sample").per_sample()

    def to_json(self, *, indent: int | None = None) -> str:
        """Strict JSON in which floats keep every bit. Scores that are not finite become null."""
        return json.dumps(strict_json({"format": 1, **self._public()}), indent=indent, allow_nan=False)

    def _tables(self) -> tuple[list[Table], list[str]]:
        def cell(score: Any) -> str:
            return f"array of the shape {np.shape(score)}" if isinstance(score, list) else rounded_text(score)

        tables: list[Table] = [
            [["metric", "score"], *([key, cell(score)] for key, score in self._scores.items())]
        ]
        for column, results in self._slices.items():
            parts = list(results.items())[:_MOST_SHOWN]
            keys = dict.fromkeys(key for _, part in parts for key in part)
            rows = [
                [
                    str(value),
                    f"{part.count:,}",
                    *(cell(part._scores[key]) if key in part else "" for key in keys),
                ]
                for value, part in parts
            ]
            more = [[f"and {len(results) - len(parts):,} more", *[""] * (1 + len(keys))]] * (
                len(results) > len(parts)
            )
            tables.append([[column, "count", *keys], *rows, *more])
        return tables, [f"{self.count:,} samples", *(f"Note: {note}" for note in self.notes)]

    def _number(self, key: str) -> float:
        if not isinstance(score := self._scores.get(key), float):
            numbers = [key for key, score in self._scores.items() if isinstance(score, float)]
            raise InputError(f"{key!r} is not among the scores that are numbers: {', '.join(numbers)}.")
        return score

    def _is_proportion(self, key: str) -> bool:
        """Whether the details show that each sample was one unweighted trial."""
        correct, total = (self.details.get(key, {}).get(name) for name in ("correct", "total"))
        return isinstance(correct, int) and total == self.count and correct / total == self._scores[key]

    def _is_biased(self, key: str) -> bool:
        return self._titles.get(key) in self._biased

    def _kept(self, purpose: str) -> KeptSamples:
        if self._kept_samples is not None:
            return self._kept_samples
        keep = "pass ids= to add, or keep_samples=True"
        where = (
            'They go to rank 0 alone: call it there, or use compute(samples="all"). To keep them, '
            if self._is_copy
            else "To keep them, "
        )
        raise InputError(f"{purpose} needs each sample's statistics. {where}{keep}.")

    def _member(self, key: str) -> BoundMetric:
        return self._kept("this").metric_set.member(self._titles[key])

    def _sides(self, key: str, how: Resampling) -> list[Side]:
        """The scores of which this key's is the mean: a macro score's slices, and for any other key itself."""
        score = self._number(key)
        if key in self._macros:
            base, parts = self._macros[key]
            return [side for part in parts for side in part._sides(base, how)]
        return [Side(self._kept("compare"), self._member(key), key, score, how)]

    def _add_macros(self, column: str) -> None:
        """Give each number a KEY_macro: its plain mean over the values of a slice column."""
        parts = list(self.by(column).values())
        for key in [
            key for key in self._scores if all(isinstance(part._scores.get(key), float) for part in parts)
        ]:
            macro, signature = f"{key}_macro", f"{self.signatures[key]}|macro:{column}"
            self._enter(
                macro, Score(mean([part[key] for part in parts])), signature, self.higher_is_better[key]
            )
            self._titles[macro], self._macros[macro] = self._titles[key], (key, parts)

    def _public(self) -> dict[str, Any]:
        """The fields of the JSON form. Its scores are all numbers, so an array moves to the details."""
        arrays = {key: score for key, score in self._scores.items() if isinstance(score, list)}
        fields = {
            "count": self.count,
            "scores": {key: score for key, score in self._scores.items() if key not in arrays},
            "signatures": self.signatures,
            "details": self.details
            | {key: {**self.details.get(key, {}), "value": arrays[key]} for key in arrays},
            "notes": self.notes,
        }
        slices = {
            column: {str(value): result._public() for value, result in results.items()}
            for column, results in self._slices.items()
        }
        return {**fields, "slices": slices} if slices else fields

    def _enter(self, key: str, score: Score, signature: str, higher_is_better: bool | None) -> None:
        self._scores[key] = score.value
        self.signatures[key] = score.signature or signature
        directions = {None: higher_is_better, "higher": True, "lower": False, "neither": None}
        self.higher_is_better[key] = directions[score.direction]
        self.notes += [f"{key}: {note}" for note in score.notes]
        if score.details is not None:
            self.details[key] = dict(score.details)

    def _attach(self, kept_samples: KeptSamples) -> None:
        self._kept_samples = kept_samples
        for column in kept_samples.everything.slices:
            for value, result in self._slices.get(column, {}).items():
                result._kept_samples = KeptSamples(
                    kept_samples.metric_set, kept_samples.everything, column, value
                )

    def _encode(self) -> dict[str, Any]:
        slices = {
            column: [[value, result._encode()] for value, result in results.items()]
            for column, results in self._slices.items()
        }
        return {
            "count": self.count,
            "notes": self.notes,
            "scores": self._scores,
            "signatures": self.signatures,
            "higher_is_better": self.higher_is_better,
            "details": self.details,
            "titles": self._titles,
            "biased": sorted(self._biased),
            "slices": slices,
        }

    @classmethod
    def _decode(cls, tree: dict[str, Any]) -> Self:
        self = cls(tree["count"], tree["notes"])
        self._scores, self.details, self._titles = tree["scores"], tree["details"], tree["titles"]
        self._biased, self._is_copy = set(tree["biased"]), True
        self.signatures, self.higher_is_better = tree["signatures"], tree["higher_is_better"]
        self._slices = {
            column: {value: cls._decode(result) for value, result in results}
            for column, results in tree["slices"].items()
        }
        return self


def compare(
    result: Result,
    baseline: Result,
    key: str,
    *,
    level: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
    cluster: str | None = None,
) -> Comparison:
    """How far a score lies above a baseline's on the same samples, and whether that could be chance.

    The interval is a paired percentile bootstrap. The test is McNemar's exact one for right-or-wrong outcomes, a
    paired permutation test for other metrics made of sums and counts, and else a paired bootstrap test.
    A score that a bootstrap would bias, as FID, gets only its difference.

    >>> from samescore import metrics
    >>> ours, theirs = (metrics.Accuracy()([1] * right + [0] * (30 - right), [1] * 30) for right in (21, 15))
    >>> compare(ours, theirs, "accuracy").p_value
    0.03125
    """
    how = Resampling(level, resamples, seed, cluster)
    ours, theirs = result._sides(key, how), baseline._sides(key, how)
    if result.signatures[key] != baseline.signatures[key]:
        raise InputError(
            f"The result's {key} is {result.signatures[key]}, but the baseline's is {baseline.signatures[key]}. "
            "Score both in the same way."
        )
    if len(ours) != len(theirs):
        raise InputError(
            f"The two results average {key} over different slices. Score both on the same samples."
        )
    return compare_means(list(zip(ours, theirs, strict=True)))


def strict_json(tree: Any) -> Any:
    """The tree with None for NaN and the infinities, which JSON cannot spell."""
    if isinstance(tree, float):
        return tree if math.isfinite(tree) else None
    if isinstance(tree, Mapping):
        return {key: strict_json(value) for key, value in tree.items()}
    return [strict_json(value) for value in tree] if isinstance(tree, list | tuple) else tree
