"""The table that `evaluate(predictions=)` writes: all ranks' batches, in the order of the dataset."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from samescore._arrays import as_array, take, to_host
from samescore._errors import InputError
from samescore._models.python.plain import plain

#: One batch as plain data: `place`, `id`, `prediction` and `target`, each with one entry for each sample.
SavedBatch = dict[str, Any]


def record_of(arguments: Mapping[str, Any], indices: Sequence[int] | None) -> SavedBatch:
    """From the arguments of an `add` that succeeded. Rows that are not the dataset's items go in order of id."""
    ids = arguments["ids"] if arguments["ids"] is not None else indices
    if ids is None:
        raise InputError("The step's rows are not the batch's items, so predictions= needs its ids.")
    size = len(ids)
    kept = np.arange(size) if arguments["mask"] is None else np.flatnonzero(_vector(arguments["mask"]))
    record: SavedBatch = {
        "place": np.zeros(size, np.int64) if indices is None else np.array(indices),
        "id": _vector(ids),
    }
    for name in ("prediction", "target"):
        record[name] = [None] * size if arguments[name] is None else plain(arguments[name], name)
    return {name: take(column, kept) for name, column in record.items()}


def table_of(datasets: Mapping[str | None, Iterable[SavedBatch]]) -> dict[str, list[Any]]:
    """All records as columns. Of the rows with one id, the first in the dataset stays."""
    table: dict[str, list[Any]] = {"dataset": [], "id": [], "prediction": [], "target": []}
    for name, records in datasets.items():
        rows = [
            row
            for record in records
            for row in zip(
                record["place"].tolist(),
                record["id"].tolist(),
                record["prediction"],
                record["target"],
                strict=True,
            )
        ]
        seen = set()
        for _, identity, prediction, target in sorted(rows, key=lambda row: row[:2]):
            if identity not in seen:
                seen.add(identity)
                for column, value in zip(table.values(), (name, identity, prediction, target), strict=True):
                    column.append(value)
    return {name: column for name, column in table.items() if any(value is not None for value in column)}


def _vector(values: Any) -> np.ndarray:
    return to_host(as_array(values, "ids")).reshape(-1)
