"""The samples that go into the page: all if they fit, and else the worst and the most disputed."""

import json
import math
import os
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samescore._report.saved_samples import Table, cell_text

#: Of a longer text, the page holds the start and the end.
_LONGEST_TEXT = 20_000
_LARGEST_BLOCK = 1024


def select_samples(tables: Sequence[Table], room: int) -> tuple[dict[str, Any] | None, int]:
    """Plain data of about `room` characters, and how many it has. None if the tables have nothing but ids.

    Each distinct column is stored once, less the start that all its rows share, such as few-shot examples.
    A model names its columns by their place in that list.
    """
    first = tables[0]
    if all(column.role == "id" for column in first.columns):
        return None, 0
    tables = [aligned for table in tables if (aligned := table.in_order_of(first))]
    scores = [table.scores() for table in tables]
    directions = {key: higher for table in tables for key, higher in table.directions.items()}
    outputs = [table.prediction for table in tables]
    codes = _codes(outputs, len(first.data))
    columns: list[pa.ChunkedArray] = []

    def place(column: pa.ChunkedArray | None) -> int | None:
        if column is None:
            return None
        if (at := next((at for at, known in enumerate(columns) if known.equals(column)), None)) is not None:
            return at
        columns.append(column)
        return len(columns) - 1

    ids = place(first.data["id"])
    models: list[dict[str, Any]] = [
        {"name": table.model, "prediction": place(output), "target": place(table.target)}
        | {
            f"{role}s": [[title, place(column)] for title, column in table.by_role(role).items()]
            for role in ("slice", "input", "text")
        }
        for table, output in zip(tables, outputs, strict=True)
    ]
    order = _by_interest(scores, directions, codes)
    rows, cells, size = _fitting(columns, order, room, per_row=7 * sum(map(len, scores)))
    for model, own, alike in zip(models, scores, _renumbered(codes[:, rows]), strict=True):
        # Texts may be cut short, so equal outputs are told by these.
        model["codes"] = alike.tolist() if len(tables) > 1 else None
        model["scores"] = [_numbers(own[key][rows]) if key in own else None for key in directions]
        model["errors"] = [_error_count(own.get(key), higher) for key, higher in directions.items()]
    data = {
        "total": len(first.data),
        "columns": cells,
        "ids": ids,
        "keys": [{"name": key, "higher": higher} for key, higher in directions.items()],
        "models": models,
        "disputed": {
            f"{a} {b}": int((codes[a] != codes[b]).sum()) for a, b in combinations(range(len(codes)), 2)
        },
    }
    return data, size


def _error_count(scores: np.ndarray | None, higher: bool | None) -> int | None:
    """How many samples are wrong, where each is simply right or wrong."""
    if scores is None or higher is None or not (np.isin(scores, (0, 1)) | np.isnan(scores)).all():
        return None
    return int((scores == int(not higher)).sum())


def _codes(outputs: Sequence[Any], size: int) -> np.ndarray:
    """(models, samples) numbers that are equal where the outputs are."""
    codes = np.zeros((len(outputs), size), np.int64)
    known: dict[str, int] = {}
    for place, column in enumerate(outputs if len(outputs) > 1 else ()):
        if column is not None:
            codes[place] = [known.setdefault(str(value), len(known)) for value in column.to_pylist()]
    return codes


def _renumbered(codes: np.ndarray) -> np.ndarray:
    """For each sample, the first model that has the same output: one digit, where the codes have many."""
    first = np.zeros_like(codes)
    for place in reversed(range(len(codes))):
        first[codes == codes[place]] = place
    return first


def _by_interest(
    scores: Sequence[dict[str, np.ndarray]], directions: dict[str, bool | None], codes: np.ndarray
) -> np.ndarray:
    """The rows in order of their best place on any list: a model's worst on a key, or the models' widest gaps."""
    size, disputed = codes.shape[1], (codes != codes[0]).any(0)
    lists = [np.argsort(~disputed, kind="stable")] if disputed.any() else []
    for key, higher in directions.items():
        if higher is None:
            continue
        having = [own for own in scores if key in own]
        for own in having:  # NaN sorts last. Of equally wrong answers, the surest comes first.
            lists.append(
                np.lexsort([-own.get("confidence", np.zeros(size)), own[key] * (1 if higher else -1)])
            )
        if len(having) > 1:
            with np.errstate(invalid="ignore"):
                lists.append(np.lexsort([-np.ptp([own[key] for own in having], axis=0), ~disputed]))
    places = np.full(size, size)
    for order in lists:
        places[order] = np.minimum(places[order], np.arange(size))
    return np.argsort(places, kind="stable")


def _fitting(
    columns: Sequence[pa.ChunkedArray], order: np.ndarray, room: int, per_row: int
) -> tuple[np.ndarray, list[dict[str, Any]], int]:
    """The first rows of `order` that fit, in the order of the dataset, with their cells and their size."""
    starts = [_common_start(column) for column in columns]
    whole = [column.combine_chunks() for column in columns]
    cells: list[list[Any]] = [[] for _ in columns]
    count, size = 0, sum(map(len, starts))
    while count < len(order) and (size < room or not count):
        fitting = (room - size) * count // size if count else 0
        block = order[count : count + max(1, min(_LARGEST_BLOCK, count, fitting))]
        for column, start, own in zip(whole, starts, cells, strict=True):
            added = [_cell(value, len(start)) for value in column.take(block).to_pylist()]
            size += len(json.dumps(added, ensure_ascii=False))
            own += added
        count += len(block)
        size += per_row * len(block)
    back = np.argsort(order[:count])
    stored = [
        {"start": start, "rows": [own[row] for row in back.tolist()]}
        for start, own in zip(starts, cells, strict=True)
    ]
    return order[:count][back], stored, size


def _common_start(column: pa.ChunkedArray) -> str:
    if column.type != pa.string() or column.null_count == len(column):
        return ""
    extremes: list[str] = list(pc.min_max(column).as_py().values())
    return os.path.commonprefix(extremes)[:_LONGEST_TEXT]  # noqa: RUF071


def _cell(value: Any, skipped: int) -> str | list[str] | None:
    """Null stays null, and a list of texts, such as options or references, stays a list."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [_within_limit(item) for item in value]
    return None if value is None else _within_limit(cell_text(value)[skipped:])


def _within_limit(text: str) -> str:
    half, cut = _LONGEST_TEXT // 2, len(text) - _LONGEST_TEXT
    return (
        text
        if cut <= 0
        else f"{text[:half]}\n[{cut:,} characters are only in the folder's table]\n{text[-half:]}"
    )


def _numbers(values: np.ndarray) -> list[Any]:
    """Five digits each. JSON has no infinity, so that goes as the text which JavaScript reads as one."""
    return [
        None
        if math.isnan(x)
        else json.dumps(x)
        if math.isinf(x)
        else int(x)
        if x in (0, 1)
        else float(f"{x:.5g}")
        for x in values.tolist()
    ]
