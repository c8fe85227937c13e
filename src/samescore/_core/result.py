"""Scores, and everything needed to trust and report them."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from samescore._core.metric import Score
from samescore._core.samples import Samples
from samescore._errors import InputError, suggestion

if TYPE_CHECKING:
    from samescore._core.panel import Panel


@dataclass(frozen=True)
class Evidence:
    """The kept samples behind a result, or behind the slice of them where `column` is `value`."""

    panel: "Panel"
    samples: Samples
    column: str | None = None
    value: Any = None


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
        self._evidence: Evidence | None = None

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
            return isinstance(other, Mapping) and self._scores == dict(other)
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

    def by(self, column: str) -> dict[Any, "Result"]:
        """The result for each value of a slice column."""
        if column not in self._slices:
            known = f"The slices are {', '.join(map(repr, self._slices))}." if self._slices else ""
            advice = known or f"Pass slices={{{column!r}: [...]}} with every batch."
            raise InputError(f"There is no slice {column!r}.{suggestion(column, self._slices)} {advice}")
        return dict(self._slices[column])

    def to_json(self, *, indent: int | None = None) -> str:
        """Strict JSON in which floats keep every bit. Scores that are not finite become null."""
        return json.dumps(strict_json({"format": 1, **self._public()}), indent=indent, allow_nan=False)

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
        self.higher_is_better[key] = higher_is_better
        self.notes += [f"{key}: {note}" for note in score.notes]
        if score.details is not None:
            self.details[key] = dict(score.details)

    def _attach(self, evidence: Evidence) -> None:
        self._evidence = evidence
        for column in evidence.samples.slices:
            for value, result in self._slices[column].items():
                result._evidence = Evidence(evidence.panel, evidence.samples, column, value)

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
            "slices": slices,
        }

    @classmethod
    def _decode(cls, tree: dict[str, Any]) -> Self:
        self = cls(tree["count"], tree["notes"])
        self._scores, self.details = tree["scores"], tree["details"]
        self.signatures, self.higher_is_better = tree["signatures"], tree["higher_is_better"]
        self._slices = {
            column: {value: cls._decode(result) for value, result in results}
            for column, results in tree["slices"].items()
        }
        return self


def strict_json(tree: Any) -> Any:
    """The tree with None for NaN and the infinities, which JSON cannot spell."""
    if isinstance(tree, float):
        return tree if math.isfinite(tree) else None
    if isinstance(tree, Mapping):
        return {key: strict_json(value) for key, value in tree.items()}
    return [strict_json(value) for value in tree] if isinstance(tree, list | tuple) else tree
