"""One model's result on one dataset, as the command line reports it, and its JSON form."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from samescore._report.predictions import Predictions
from samescore._results.intervals import Comparison, Interval
from samescore._results.result import Result, strict_json

Intervals = dict[str, Interval]


@dataclass
class Entry:
    model: str
    dataset: str
    #: A short hash of the data that was scored against.
    version: str
    mode: str
    result: Result
    #: The device of each stage that ran.
    devices: dict[str, str]
    #: Each worker's threads, on which a model's last bits can depend.
    threads: int
    #: Notes beyond the result's own.
    notes: list[str] = field(default_factory=list)
    #: The slice columns to show.
    by: Sequence[str] = ()
    intervals: Intervals = field(default_factory=dict)
    slice_intervals: dict[tuple[str, Any], Intervals] = field(default_factory=dict)
    baseline: str | None = None
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    #: The rest is for a folder alone. Each stage's wall time on rank 0, which would make two equal runs' JSON differ.
    seconds: dict[str, float] = field(default_factory=dict)
    #: For each key on which it is the best system, its weakest test against the others.
    leads: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Needs the result's samples kept, under the same ids.
    predictions: Predictions | None = None

    @property
    def all_notes(self) -> list[str]:
        """Where several keys have the same note, it stands once, after all of them."""
        keys: dict[str, list[str]] = {}
        for note in dict.fromkeys([*self.notes, *self.result.notes]):
            key, _, rest = note.partition(": ")
            keys.setdefault(rest if key in self.result else note, []).extend([key] * (key in self.result))
        return [f"{', '.join(owners)}: {note}" if owners else note for note, owners in keys.items()]

    def fields(self) -> dict[str, Any]:
        public = self.result._public()
        fields = {
            "model": self.model,
            "dataset": self.dataset,
            "version": self.version,
            "mode": self.mode,
            **_scored(self.result, self.intervals),
            "interval_methods": {key: interval.method for key, interval in self.intervals.items()},
            "signatures": public["signatures"],
            "details": public["details"],
            "devices": self.devices,
            "threads": self.threads,
            "notes": self.all_notes,
        }
        if self.by:
            fields["slices"] = {
                column: {
                    str(value): _scored(part, self.slice_intervals.get((column, value), {}))
                    | {"notes": part.notes}
                    for value, part in self.result.by(column).items()
                }
                for column in self.by
            }
        if self.baseline is not None:
            fields["comparisons"] = {
                key: {"baseline": self.baseline, **vars(comparison)}
                for key, comparison in self.comparisons.items()
            }
        return fields


def to_json(entries: Sequence[Entry]) -> str:
    document = {"format": 1, "results": [entry.fields() for entry in entries]}
    return json.dumps(strict_json(document), allow_nan=False)


def numbers(result: Result) -> dict[str, float]:
    """The scores that are plain numbers."""
    return {key: score for key, score in result._scores.items() if isinstance(score, float)}


def _scored(result: Result, intervals: Intervals) -> dict[str, Any]:
    bounds = {key: list(interval) for key, interval in intervals.items()}
    return {"count": result.count, "scores": numbers(result), "intervals": bounds}
