"""The totals or kept samples of an evaluation, in a form that can be merged and stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from samescore._engine.checks import InputEvidence, slice_notes
from samescore._engine.dedup import SeenIds, distinct
from samescore._errors import CoverageError, InputError
from samescore._stats.chunk_list import ChunkList
from samescore._stats.gram import GramTotal
from samescore._stats.layout import Layout, combined, layout_of
from samescore._stats.samples import Samples
from samescore._stats.tally import TallyTotal
from samescore._stats.totals import MaxTotal, MinTotal, MomentsTotal, RowsTotal, SumTotal, Total

_TOTALS: dict[str, type[Total]] = {
    total._kind: total
    for total in (SumTotal, MinTotal, MaxTotal, TallyTotal, RowsTotal, MomentsTotal, GramTotal)
}


@dataclass(slots=True)
class Totals:
    """The total of every statistic over some samples."""

    count: int = 0
    parts: dict[str, Total] = field(default_factory=dict)

    @classmethod
    def of(cls, samples: Samples) -> Self:
        self = cls()
        self.add(samples)
        return self

    def add(self, samples: Samples) -> None:
        if not self.parts:
            self.parts = {name: _TOTALS[type(each).__name__]() for name, each in samples.statistics.items()}
        for name, statistic in samples.statistics.items():
            self.parts[name]._add(statistic, samples.weight)
        self.count += samples.size

    def merge(self, other: "Totals") -> None:
        for name, part in other.parts.items():
            if name not in self.parts:
                self.parts[name] = type(part)()
            self.parts[name]._merge(part)
        self.count += other.count

    def encode(self) -> dict[str, Any]:
        parts = {name: {"kind": part._kind, **part._encode()} for name, part in self.parts.items()}
        return {"count": self.count, "parts": parts}

    @classmethod
    def decode(cls, tree: dict[str, Any]) -> Self:
        self = cls(int(tree["count"]))
        for name, entry in tree["parts"].items():
            self.parts[name] = _TOTALS[entry["kind"]]()
            self.parts[name]._decode(entry)
        return self


@dataclass(slots=True)
class Summary:
    """Totals over all samples, and over each slice of them."""

    totals: Totals = field(default_factory=Totals)
    slices: dict[str, dict[Any, Totals]] = field(default_factory=dict)

    def add(self, samples: Samples) -> None:
        self.totals.add(samples)
        for column in samples.slices:
            for value, part in samples.by(column):
                self._slice(column, value).add(part)

    def merge(self, other: "Summary") -> None:
        self.totals.merge(other.totals)
        for column, groups in other.slices.items():
            for value, totals in groups.items():
                self._slice(column, value).merge(totals)

    def encode(self) -> dict[str, Any]:
        slices = {
            column: [[value, totals.encode()] for value, totals in groups.items()]
            for column, groups in self.slices.items()
        }
        return {"totals": self.totals.encode(), "slices": slices}

    @classmethod
    def decode(cls, tree: dict[str, Any]) -> Self:
        slices = {
            column: {value: Totals.decode(totals) for value, totals in groups}
            for column, groups in tree["slices"].items()
        }
        return cls(Totals.decode(tree["totals"]), slices)

    def _slice(self, column: str, value: Any) -> Totals:
        return self.slices.setdefault(column, {}).setdefault(value, Totals())


@dataclass(frozen=True)
class Settled:
    """A state after duplicate ids were removed. `samples` is there if they were kept."""

    summary: Summary
    samples: Samples | None
    notes: list[str]
    layout: Layout
    file: str | None = None

    def require_samples(self) -> None:
        if not self.summary.totals.count:
            raise CoverageError(" ".join(["No samples were added, so there is no score.", *self.notes]))


class EvalState:
    """Either running totals or kept samples, for one set of metrics. A call that raises changes nothing."""

    def __init__(self, metrics: Iterable[str]) -> None:
        self.metrics = sorted(set(metrics))
        self.layout: Layout = {}
        #: Samples added, repeats included.
        self.count = 0
        #: Rows that a mask removed, padding apart.
        self.masked = 0
        #: A file that some of the samples came from.
        self.file: str | None = None
        self.evidence = InputEvidence()
        self._summary = Summary()
        self._kept: ChunkList[Samples] = ChunkList(Samples.join)
        self._seen_ids: SeenIds | None = None
        self.refusals = 0
        self._refusal = ""

    def add(self, samples: Samples, *, keep: bool, size: int | None) -> None:
        """Add samples that are on the host. Ids that are not kept are marked as seen in `range(size)`."""
        layout = layout_of(samples, keep)
        if layout != self.layout:
            layout = combined(self.layout, layout, "Earlier batches", "this batch")
        if keep:
            self._kept.append(samples.owned())
        else:
            if samples.ids is not None:
                if size is None:
                    raise InputError("With keep_samples=False, ids need size= too.")
                seen_ids = self._seen_ids or SeenIds(size)
                seen_ids.mark(samples.ids)
                self._seen_ids = seen_ids
            self._summary.add(samples)
        self.layout = layout
        self.count += samples.size

    def note_refusal(self, reason: str, times: int = 1) -> None:
        """Remember one reason only, so that the state cannot grow: the first in the alphabet."""
        self._refusal = min(self._refusal or reason, reason)
        self.refusals += times

    def merge(self, other: "EvalState", mine: str = "This state", theirs: str = "the other") -> None:
        """Take in the other's samples. `mine` and `theirs` name the two in errors."""
        if other.metrics != self.metrics:
            raise InputError(metrics_differ(self.metrics, other.metrics, mine, theirs))
        layout = combined(self.layout, other.layout, mine, theirs)
        if other._seen_ids:
            seen_ids = self._seen_ids or SeenIds(other._seen_ids.size)
            seen_ids.merge(other._seen_ids)
            self._seen_ids = seen_ids
        self._summary.merge(other._summary)
        self._kept.extend(other._kept)
        self.evidence.merge(other.evidence)
        if other.refusals:
            self.note_refusal(other._refusal, other.refusals)
        self.layout = layout
        self.count += other.count
        self.masked += other.masked
        self.file = other.file or self.file

    def copy(self) -> "EvalState":
        copied = EvalState(self.metrics)
        copied.merge(self)
        return copied

    def settle(self) -> Settled:
        notes = []
        if self.refusals:
            which = "1 batch was" if self.refusals == 1 else f"{self.refusals:,} batches were"
            notes.append(f"{which} refused and not scored: {self._refusal}")
        notes += self.evidence.notes()
        summary = Summary()
        if not self._kept:
            summary.merge(self._summary)
            return Settled(summary, None, notes + slice_notes(summary.slices), self.layout, self.file)
        samples, disputes = self._kept.whole(), list[str]()
        if samples.ids is not None:
            samples, disputes = distinct(samples)
        summary.add(samples)
        return Settled(
            summary, samples, notes + disputes + slice_notes(summary.slices), self.layout, self.file
        )

    def encode(self, *, as_share: bool = False) -> dict[str, Any]:
        """`as_share` gives a compact form for sending to rank 0. That form is never stored, so it may change."""
        return {
            "metrics": self.metrics,
            "layout": self.layout,
            "count": self.count,
            "masked": self.masked,
            **self._summary.encode(),
            "samples": self._kept.whole().encode() if self._kept else None,
            "roll": self._seen_ids.encode(as_share=as_share) if self._seen_ids else None,
            "refusals": {"count": self.refusals, "reason": self._refusal},
            "evidence": self.evidence.encode(),
        }

    @classmethod
    def decode(cls, tree: dict[str, Any], *, as_share: bool = False) -> Self:
        self = cls(map(str, tree["metrics"]))
        self.layout, self.count, self.masked = dict(tree["layout"]), int(tree["count"]), int(tree["masked"])
        self._summary = Summary.decode(tree)
        self.evidence = InputEvidence.decode(tree.get("evidence"))
        if tree["samples"] is not None:
            self._kept.append(Samples.decode(tree["samples"]))
        if tree["roll"] is not None:
            self._seen_ids = SeenIds.decode(tree["roll"], as_share=as_share)
        self.note_refusal(str(tree["refusals"]["reason"]), int(tree["refusals"]["count"]))
        return self


def metrics_differ(ours: list[str], others: list[str], mine: str, theirs: str) -> str:
    """A sentence that lists what each side has and the other lacks."""
    sides = [(mine[0].lower() + mine[1:], ours, others), (theirs, others, ours)]
    extras = [(side, [metric for metric in has if metric not in lacks]) for side, has, lacks in sides]
    differences = "; ".join(f"only {side} has {', '.join(extra)}" for side, extra in extras if extra)
    return f"The metrics differ: {differences}. Use the same metrics and options on both sides."
