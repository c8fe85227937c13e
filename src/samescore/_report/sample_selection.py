"""The samples that go into the page: all if they fit, and else the worst and the most disputed."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samescore._report.document import TableColumn

_LONGEST_TEXT = 2000
_BLOCK = 1024


@dataclass(frozen=True)
class Table:
    model: str
    columns: Sequence[TableColumn]
    data: pa.Table

    def by_role(self, role: str) -> dict[str, TableColumn]:
        return {column.title: column for column in self.columns if column.role == role}

    def shown(self, role: str, label: str) -> Any:
        """The prediction or the target; as a class's name where there is one."""
        column = self.by_role("label").get(label) or next(iter(self.by_role(role).values()), None)
        return None if column is None or column.name not in self.data.column_names else self.data[column.name]

    def scores(self) -> dict[str, np.ndarray]:
        return {
            key: np.asarray(self.data[column.name].to_numpy(), np.float64)
            for key, column in self.by_role("score").items()
        }


def select_samples(tables: Sequence[Table], room: int) -> dict[str, Any]:
    """Plain data of about `room` characters, in columns, with the rows in the order of the first table."""
    first = tables[0]
    tables = [aligned for table in tables if (aligned := _aligned(table, first))]
    scores = [table.scores() for table in tables]
    directions = {
        key: each.higher_is_better for table in tables for key, each in table.by_role("score").items()
    }
    outputs = [table.shown("prediction", "predicted") for table in tables]
    codes = _codes(outputs, len(first.data))

    beside = {role: _beside(tables, role) for role in ("slice", "input", "text")}
    shared = {
        "id": first.data["id"],
        "target": first.shown("target", "expected"),
        **{f"{role} {title}": column for role, each in beside.items() for title, column in each.items()},
    }
    columns = {
        name: column for name, column in (shared | dict(enumerate(outputs))).items() if column is not None
    }
    order = _by_interest(scores, directions, codes)
    rows, texts = _fitting(columns, order, room, per_row=7 * sum(map(len, scores)))
    alike = _renumbered(codes[:, rows])

    def titled(role: str) -> list[Any]:
        return [[title, texts[f"{role} {title}"]] for title in beside[role]]

    return {
        "total": len(first.data),
        "ids": texts["id"],
        "target": texts.get("target"),
        "slices": titled("slice"),
        "inputs": titled("input") + titled("text"),
        "keys": [{"name": key, "higher": higher} for key, higher in directions.items()],
        "models": [
            {
                "name": table.model,
                "prediction": texts.get(place),
                # Texts may be cut short, so equal outputs are told by these.
                "codes": alike[place].tolist() if len(tables) > 1 else None,
                "scores": [_numbers(own[key][rows]) if key in own else None for key in directions],
            }
            for place, (table, own) in enumerate(zip(tables, scores, strict=True))
        ],
        "disputed": {
            f"{a} {b}": int((codes[a] != codes[b]).sum()) for a, b in combinations(range(len(codes)), 2)
        },
    }


def _beside(tables: Sequence[Table], role: str) -> dict[str, Any]:
    """The columns by title: once where the models have the same, else once for each, as with raw outputs."""
    found: dict[str, dict[str, Any]] = {}
    for table in tables:
        for title, column in table.by_role(role).items():
            found.setdefault(title, {})[table.model] = table.data[column.name]
    shown: dict[str, Any] = {}
    for title, by_model in found.items():
        first, *others = by_model.values()
        alike = all(first.equals(each) for each in others)
        shown |= (
            {title: first} if alike else {f"{title} of {model}": each for model, each in by_model.items()}
        )
    return shown


def _aligned(table: Table, first: Table) -> Table | None:
    """The table with its rows in the order of the first one's ids. One with other ids cannot stand beside it."""
    ids, wanted = table.data["id"], first.data["id"]
    if ids.equals(wanted):
        return table
    places = pc.index_in(wanted, value_set=ids.combine_chunks()) if ids.type == wanted.type else None
    return (
        None
        if places is None or places.null_count
        else Table(table.model, table.columns, table.data.take(places))
    )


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
    columns: dict[Any, Any], order: np.ndarray, room: int, per_row: int
) -> tuple[np.ndarray, dict[Any, list[Any]]]:
    """The first rows of `order` that fit, in the order of the dataset, and their cells."""
    whole = {name: column.combine_chunks() for name, column in columns.items()}
    cells: dict[Any, list[Any]] = {name: [] for name in columns}
    count = 0
    while count < len(order) and room > 0:
        block = order[count : count + min(_BLOCK, max(64, count))]
        for name, column in whole.items():
            texts = [_text(value) for value in column.take(block).to_pylist()]
            room -= sum(map(len, texts)) + 3 * len(texts)
            cells[name] += texts
        count += len(block)
        room -= per_row * len(block)
    back = np.argsort(order[:count])
    return order[:count][back], {name: [texts[row] for row in back.tolist()] for name, texts in cells.items()}


def _text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        text = "\n".join(value)
    elif isinstance(value, list):
        text = f"[{', '.join(map(_text, value[:12]))}{', …' if len(value) > 12 else ''}]"
    elif isinstance(value, dict):
        text = json.dumps(value, ensure_ascii=False, default=str)
    else:
        text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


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
