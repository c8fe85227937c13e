"""The per-sample table of one result: exact in Parquet, and in CSV for spreadsheets."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

import numpy as np

from samescore._report.predictions import Predictions
from samescore._results.result import Result
from samescore._store.writing import atomically, spreadsheet_cell

if TYPE_CHECKING:
    import pyarrow as pa

Role = Literal["id", "slice", "input", "prediction", "target", "weight", "label", "score"]

#: What a spreadsheet can hold, less the header.
MOST_CSV_ROWS = 2**20 - 1
_LONGEST_CSV_LIST = 100

#: The scores that no metric names, and whether higher is better.
_DERIVED = {"correct": True, "confidence": None, "outranked": False, "error": False}


@dataclass(frozen=True)
class Column:
    #: What the user or the metric calls it. Its name in the table differs only where two titles are the same.
    title: str
    role: Role
    values: Any
    higher_is_better: bool | None = None


def columns_of(result: Result, given: Predictions, derived: Mapping[str, Any]) -> dict[str, Column]:
    """The columns by name. `derived` has further labels and scores, worked out from the predictions."""
    kept_samples = result._kept("--out")
    # Without the slices and weights, so that none can hide a score of the same name.
    bare = replace(kept_samples.everything, ids=None, slices={}, weight=None)
    scores = replace(kept_samples, everything=bare).per_sample()
    assert kept_samples.everything.ids is not None
    order = kept_samples.everything.ids.searchsorted(given.ids)
    columns = [
        Column("id", "id", given.ids),
        *(Column(title, "slice", values) for title, values in given.slices.items()),
        *(Column(title, "input", values) for title, values in given.inputs.items()),
        Column("prediction", "prediction", given.prediction),
        Column("target", "target", given.target),
        Column("weight", "weight", given.weight),
        *(Column(title, "label", values) for title, values in derived.items() if title not in _DERIVED),
        *(
            Column(key, "score", values[order], result.higher_is_better.get(key))
            for key, values in scores.items()
        ),
        *(
            Column(title, "score", values, _DERIVED[title])
            for title, values in derived.items()
            if title in _DERIVED and not (title == "correct" and "accuracy" in scores)
        ),
    ]
    columns = [column for column in columns if column.values is not None and not _is_nested(column.values)]
    # Programs look for the fixed columns and the scores by name, so the users' own give way to them.
    names: dict[int, str] = {}
    for place in sorted(range(len(columns)), key=lambda place: columns[place].role in ("slice", "input")):
        name = encodable(columns[place].title)
        while name in names.values():
            name += "_"
        names[place] = name
    return {names[place]: column for place, column in enumerate(columns)}


def arrow_table(columns: Mapping[str, Column], metadata: Mapping[str, Any]) -> "pa.Table":
    import pyarrow as pa

    arrays = {name: _array(column.values) for name, column in columns.items()}
    return pa.table(arrays, metadata={"samescore": json.dumps(metadata)})


def write_parquet(path: Path, table: "pa.Table") -> None:
    from pyarrow import parquet

    with atomically(path) as file:
        parquet.write_table(table, file, compression="zstd")


def write_csv(file: IO[bytes], table: "pa.Table") -> None:
    """With the BOM by which Excel knows UTF-8, and without lists of scores too long for anyone to read in a cell."""
    import pyarrow as pa

    names = [each.name for each in table.schema if getattr(each.type, "list_size", 0) <= _LONGEST_CSV_LIST]
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_cell, names))
    for batch in table.select(names).to_batches(1 << 16):
        cells = (
            column.to_pylist()
            if pa.types.is_primitive(column.type)
            else map(spreadsheet_cell, column.to_pylist())
            for column in batch.columns
        )
        writer.writerows(zip(*cells, strict=True))
    text.detach()


def _is_nested(values: Any) -> bool:
    """Whether each sample is a record of arrays, such as an image's detections, for which a cell is no place."""
    return isinstance(values[0], Mapping) and any(isinstance(part, np.ndarray) for part in values[0].values())


def _array(values: Any) -> "pa.Array":
    import pyarrow as pa

    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        if values.ndim == 1 or values.shape[1:] == (1,):
            flat = values.reshape(-1).astype(np.float32) if values.dtype == np.float16 else values.reshape(-1)
            return pa.array(flat, from_pandas=True)  # A score that is undefined is an empty cell.
        return pa.FixedSizeListArray.from_arrays(
            _array(values.reshape(-1, *values.shape[2:])), values.shape[1]
        )
    items: Sequence[Any] = values.tolist() if isinstance(values, np.ndarray) else values
    if any(isinstance(item, list) for item in items):
        items = [[item] if isinstance(item, str) else item for item in items]  # One reference among lists.
    try:
        return pa.array(items)
    except (pa.ArrowException, UnicodeError, OverflowError):
        return pa.array([encodable(item if isinstance(item, str) else _spelled(item)) for item in items])


def _spelled(item: Any) -> str:
    return json.dumps(
        item, ensure_ascii=False, default=lambda value: getattr(value, "tolist", value.__str__)()
    )


def encodable(text: str) -> str:
    """The text with lone surrogates, which UTF-8 cannot hold, written out."""
    return text.encode(errors="backslashreplace").decode()
