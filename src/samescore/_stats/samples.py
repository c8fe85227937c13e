"""Per-sample statistics of all metrics, with the ids, weights and slices that go with them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from samescore._arrays import Array
from samescore._stats.statistics import KINDS, Statistic
from samescore._stats.strings import factorize
from samescore._stats.totals import join_weights


@dataclass(slots=True)
class Samples:
    """A table with one entry per sample. Statistics are named `measurement/name`."""

    size: int
    statistics: dict[str, Statistic]
    weight: Array | None = None
    ids: Array | None = None
    slices: dict[str, Array] = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> "Samples":
        statistics = {name: statistic._take(rows) for name, statistic in self.statistics.items()}
        return self._with(len(rows), statistics, lambda column: column[rows])

    def map(self, function: Callable[[Array], Array]) -> "Samples":
        """These samples with `function` applied to every array, in a fixed order."""
        statistics = {name: statistic._map(function) for name, statistic in self.statistics.items()}
        return self._with(self.size, statistics, function)

    def owned(self) -> "Samples":
        """These samples in memory that the caller cannot overwrite. The other columns are ours already."""
        statistics = {name: statistic._owned() for name, statistic in self.statistics.items()}
        return Samples(self.size, statistics, self.weight, self.ids, self.slices)

    def by(self, column: str) -> Iterator[tuple[Any, "Samples"]]:
        """Each value of a slice column, in order, with its samples."""
        values, codes = factorize(self.slices[column])
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return ((value, self.take(rows)) for value, rows in zip(values.tolist(), groups, strict=True))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        return cls(
            sum(part.size for part in parts),
            {
                name: statistic._join([part.statistics[name] for part in parts])
                for name, statistic in first.statistics.items()
            },
            join_weights([part.weight for part in parts], [part.size for part in parts]),
            None if first.ids is None else np.concatenate([part.ids for part in parts]),
            {name: np.concatenate([part.slices[name] for part in parts]) for name in first.slices},
        )

    def encode(self) -> dict[str, Any]:
        statistics = {
            name: {
                "kind": type(statistic).__name__,
                "columns": statistic._columns,
                "lengths": statistic._lengths,
            }
            for name, statistic in self.statistics.items()
        }
        tags = {"weight": self.weight, "ids": self.ids, "slices": self.slices}
        return {"size": self.size, "statistics": statistics, **tags}

    @classmethod
    def decode(cls, tree: dict[str, Any]) -> Self:
        statistics = {
            name: KINDS[entry["kind"]]._of(entry["columns"], entry["lengths"])
            for name, entry in tree["statistics"].items()
        }
        self = cls(int(tree["size"]), statistics, tree["weight"], tree["ids"], dict(tree["slices"]))
        for column in (*statistics.values(), self.weight, self.ids, *self.slices.values()):
            if column is not None and len(column) != self.size:
                raise ValueError("the samples' columns differ in length")
        for statistic in statistics.values():
            height = self.size if statistic._lengths is None else np.abs(statistic._lengths).sum()
            if any(len(column) != height for column in statistic._columns.values()):
                raise ValueError("a statistic's columns differ in length")
        return self

    def _with(
        self, size: int, statistics: dict[str, Statistic], change: Callable[[Array], Array]
    ) -> "Samples":
        return Samples(
            size,
            statistics,
            None if self.weight is None else change(self.weight),
            None if self.ids is None else change(self.ids),
            {name: change(column) for name, column in self.slices.items()},
        )
