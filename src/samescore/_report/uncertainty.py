"""Which intervals the command line works out, and what it says about those that it skips."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from samescore._report.entry import Entry, Intervals, numbers
from samescore._results.intervals import Resampling
from samescore._results.result import Result
from samescore._stats.statistics import Sum

#: Unless intervals were asked for, the bootstrap is skipped above these: samples in all, numbers that one metric
#: keeps as rows or keys, and values of a slice column.
MOST_SAMPLES = 100_000
_MOST_NUMBERS = 500_000
_MOST_SLICES = 50


@dataclass(frozen=True)
class Uncertainty:
    #: True for --intervals, False for --no-intervals, and None to show those that are quick.
    wanted: bool | None = None
    resamples: int = 1000
    seed: int = 0
    cluster: str | None = None

    def keeps(self, count: int) -> bool:
        """Whether the intervals of this many samples need them kept."""
        return count <= MOST_SAMPLES if self.wanted is None else self.wanted

    def add_intervals(self, entry: Entry) -> None:
        entry.intervals_wanted = self.wanted
        entry.resampling = Resampling(resamples=self.resamples, seed=self.seed, cluster=self.cluster)
        if self.wanted is False:
            return
        keys = [key for key, score in numbers(entry.result).items() if not math.isnan(score)]
        biased = [key for key in keys if entry.result._is_biased(key)]
        entry.notes += [
            f"{key} has no interval, as repeated samples would bias a bootstrap." for key in biased
        ]
        slow = [key for key in keys if key not in biased and not self._is_quick(entry.result, key)]
        keys = [key for key in keys if key not in (*biased, *slow)]
        entry.intervals = self._intervals(entry.result, keys)
        skipped = [f"for {', '.join(slow)} on this much data"] if slow else []
        for column in entry.by:
            parts = entry.result.by(column)
            if self.wanted is None and len(parts) > _MOST_SLICES:
                skipped.append(f"for the {len(parts):,} values of {column}")
                continue
            entry.slice_intervals |= {
                (column, value): self._intervals(part, keys) for value, part in parts.items()
            }
        if skipped:
            entry.notes.append(
                f"The bootstrap was skipped {' and '.join(skipped)}. Pass --intervals to run it."
            )

    def _intervals(self, result: Result, keys: Sequence[str]) -> Intervals:
        return {
            key: result.interval(key, resamples=self.resamples, seed=self.seed, cluster=self.cluster)
            for key in keys
            if key in result and (result._kept_samples is not None or result._is_proportion(key))
        }

    def _is_quick(self, result: Result, key: str) -> bool:
        if self.wanted or (self.cluster is None and result._is_proportion(key)):
            return True
        if result._kept_samples is None or result.count > MOST_SAMPLES:
            return False
        statistics = result._member(key).own(result._kept_samples.everything.statistics).values()
        held = (
            column.size
            for each in statistics
            if not isinstance(each, Sum)
            for column in each._columns.values()
        )
        return bool(sum(held) <= _MOST_NUMBERS)
