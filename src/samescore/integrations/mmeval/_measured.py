"""What the built-in classes keep in `_results`: each sample's statistics, in a form that can lose its last samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from samescore._arrays import to_host
from samescore._engine.batch import Batch
from samescore._engine.metric_set import MetricSet
from samescore._errors import InputError, RowError
from samescore._stats.layout import Layout, combined, layout_of
from samescore._stats.samples import Samples


class Columns(NamedTuple):
    """What one of samescore's metrics is given."""

    prediction: Any
    target: Any
    inputs: Mapping[str, Any] | None = None


class Translation(NamedTuple):
    """One call of `add` in samescore's terms."""

    #: By the label of the metric that takes them. All have the same number of rows.
    columns: Mapping[str, Columns]
    #: How many rows each sample has, such as the persons of an image; by default one.
    rows: Sequence[int] | None = None
    ids: np.ndarray | None = None
    #: Plain data for each sample, to be kept as it is.
    records: Sequence[Any] = ()


@dataclass(frozen=True)
class Measured:
    """Samples in the order in which they came."""

    #: How many rows of each table belong to each sample.
    rows: np.ndarray
    #: By the label of the metric. There are none if there is no row.
    tables: dict[str, Samples]
    records: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, size: int, translation: Translation, metric_sets: Mapping[str, MetricSet]) -> Self:
        rows = np.ones(size, np.int64) if translation.rows is None else np.array(translation.rows, np.int64)
        columns = translation.columns if rows.any() else {}
        try:
            tables = {
                label: _table(metric_sets[label], each, translation.ids) for label, each in columns.items()
            }
        except RowError as error:
            sample = int(np.searchsorted(rows.cumsum(), error.row, side="right"))
            # Its remedy would name options that MMEval's classes do not have.
            raise RowError(error.argument, sample, error.problem) from None
        return cls(rows, tables, list(translation.records))

    def first(self, count: int) -> "Measured":
        kept = np.arange(self.rows[:count].sum())
        tables = {label: table.take(kept) for label, table in self.tables.items() if len(kept)}
        return Measured(self.rows[:count], tables, self.records[:count])

    @classmethod
    def join(cls, parts: Sequence["Measured"], advice: str) -> Self:
        """`advice` is for parts that were read in different ways."""
        filled = alike(parts, advice)
        return cls(
            np.concatenate([np.empty(0, np.int64), *(part.rows for part in parts)]),
            {
                label: Samples.join([each[label] for each in filled])
                for label in (filled[0] if filled else ())
            },
            [record for part in parts for record in part.records],
        )

    def encode(self) -> dict[str, Any]:
        return vars(self) | {"tables": {label: table.encode() for label, table in self.tables.items()}}

    @classmethod
    def decode(cls, tree: dict[str, Any]) -> Self:
        tables = {label: Samples.decode(table) for label, table in tree["tables"].items()}
        return cls(tree["rows"], tables, tree["records"])


def alike(parts: Sequence[Measured], advice: str) -> list[dict[str, Samples]]:
    """The tables of the parts that have any, or an error if they cannot be joined."""
    filled = [part.tables for part in parts if part.tables]
    layouts: dict[str, Layout] = {}
    for tables in filled:
        if tables.keys() != filled[0].keys():
            first, other = (" and ".join(each) for each in (filled[0], tables))
            raise InputError(f"Some samples were read as {first}, and others as {other}. {advice}")
        for label, table in tables.items():
            layout = layout_of(table, kept=False)
            layouts[label] = combined(layouts.get(label, {}), layout, "Some samples", "others")
    return filled


def _table(metric_set: MetricSet, columns: Columns, ids: np.ndarray | None) -> Samples:
    """Measured on the prediction's device, and then brought to the host, so that a bad batch raises at once."""
    batch = Batch(*columns)
    batch.ids = ids
    statistics = metric_set.measure(batch.on_host() if metric_set.host_only else batch)
    for check in batch.checks:
        check.map(to_host).enforce()
    return Samples(batch.size, statistics, ids=ids).map(to_host).owned()
