"""One model's result on one dataset while it is being worked out, and its place in the results document."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from samescore._engine.metric import declaration_of, name_of
from samescore._engine.options import spec_of
from samescore._report.document import Group, ModelResult, Scores
from samescore._results.intervals import Interval, Resampling
from samescore._results.result import Result

if TYPE_CHECKING:
    from samescore._report.samples import SampleTable

Intervals = dict[str, Interval]


@dataclass
class Entry:
    """The fields are those of `ModelResult`, but `result` may still hold each sample's statistics."""

    model: str
    dataset: str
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
    seconds: dict[str, float] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    tokens: dict[str, int] = field(default_factory=dict)
    #: Needs the result's samples kept, under the same ids.
    samples: "SampleTable | None" = None
    #: A slice column over whose values each score is also averaged, as KEY_macro.
    macro: str | None = None
    #: `Uncertainty.add_intervals` sets the rest.
    intervals_wanted: bool | None = None
    resampling: Resampling = field(default_factory=Resampling)
    intervals: Intervals = field(default_factory=dict)
    slice_intervals: dict[tuple[str, Any], Intervals] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.macro is not None:
            self.result._add_macros(self.macro)

    def record(self) -> ModelResult:
        result, public = self.result, self.result._public()
        return ModelResult(
            model=self.model,
            dataset=self.dataset,
            version=self.version,
            mode=self.mode,
            **vars(_scores(result, self.intervals, self._notes())),
            interval_methods={key: interval.method for key, interval in self.intervals.items()},
            signatures=public["signatures"],
            details=public["details"],
            settings=self.settings,
            tokens=self.tokens,
            devices=self.devices,
            threads=self.threads,
            slices={
                column: {
                    str(value): _scores(part, self.slice_intervals.get((column, value), {}), part.notes)
                    for value, part in result.by(column).items()
                }
                for column in self.by
            },
            higher_is_better={key: result.higher_is_better[key] for key in numbers(result)},
            seconds=self.seconds,
            specs=self._specs(),
            cluster=self.resampling.cluster,
            macro=self.macro,
        )

    def _specs(self) -> dict[str, str]:
        members = {key: self.result._member(key) for key in numbers(self.result) if self.samples}
        return {
            key: f"{each.label + '=' if each.label else ''}{spec_of(name_of(each.metric), each.metric)}"
            for key, each in members.items()
            if declaration_of(each.metric).built_in
        }

    def _notes(self) -> list[str]:
        """A note that several keys share is given once, after all their names."""
        keys: dict[str, list[str]] = {}
        for note in dict.fromkeys([*self.notes, *self.result.notes]):
            key, _, rest = note.partition(": ")
            keys.setdefault(rest if key in self.result else note, []).extend([key] * (key in self.result))
        return [f"{', '.join(owners)}: {note}" if owners else note for note, owners in keys.items()]


@dataclass
class GroupEntry:
    record: Group
    #: The result over all its samples together.
    pooled: Entry


def numbers(result: Result) -> dict[str, float]:
    """The scores that are plain numbers."""
    return {key: score for key, score in result._scores.items() if isinstance(score, float)}


def _scores(result: Result, intervals: Mapping[str, Interval], notes: list[str]) -> Scores:
    bounds = {key: (each.low, each.high) for key, each in intervals.items()}
    return Scores(count=result.count, scores=numbers(result), intervals=bounds, notes=notes)
