"""Rows as dicts, for templates and for `process`; and the table of the rows that `process` returns."""

import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from samescore._errors import InputError
from samescore._files import Table
from samescore._files.columns.cells import shown
from samescore._files.table import Block
from samescore._models.python.source import load_object

Record = dict[str, Any]


def records_of(columns: Mapping[str, Sequence[Any]]) -> list[Record]:
    """
    >>> records_of({"choices.text": [["x", "y"]], "No. 1": [5]})
    [{'choices': {'text': ['x', 'y']}, 'No. 1': 5}]
    """
    records: list[Record] = [{} for _ in next(iter(columns.values()))]
    for title, cells in columns.items():
        parts = title.split(".")
        parents = {".".join(parts[:length]) for length in range(1, len(parts))}
        is_nested = all(map(str.isidentifier, parts)) and not parents & columns.keys()
        *path, last = parts if is_nested else [title]
        for record, cell in zip(records, cells, strict=True):
            for part in path:
                record = record.setdefault(part, {})
            record[last] = cell
    return records


class RecordTable(Table):
    """Rows that are in memory, as dicts."""

    typed = True

    def fill(self, records: Iterable[Mapping[Any, Any]], places: Sequence[int]) -> None:
        rows = [dict(_flattened(record)) for record in records]
        self.columns = list(dict.fromkeys(key for row in rows for key in row))
        self.cells = [[row.get(key) for row in rows] for key in self.columns]
        self._places = np.array(places)

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        yield Block(self._places, [self.cells[index] for index in indices])


class ProcessedTable(RecordTable):
    """The rows that a user's function returned. Each keeps its place in the original file."""

    def __init__(self, original: Table, records: Sequence[Record], reference: str) -> None:
        super().__init__(original.source, original.options)
        self.name, self.unit = original.name, original.unit
        function = load_object(reference)
        places = [int(number) for block in original.blocks([0]) for number in block.numbers]
        rows = {}
        for row, (place, record) in enumerate(zip(places, records, strict=True)):
            try:
                result = function(record)
            except Exception as error:
                # Without a frame but this one, the call itself failed, as for a wrong number of arguments.
                frames = traceback.extract_tb(error.__traceback__)[1:]
                where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else reference
                raise InputError(f"{self.place(place)}: `process` raised {error!r} in {where}.") from None
            if isinstance(result, Mapping):
                rows[row] = dict(_flattened(result))
            elif result is not None:
                raise InputError(
                    f"{self.place(place)}: `process` returned {shown(result)}. Return a dict, or None to leave "
                    "the row out."
                )
        self.fill(rows.values(), [places[row] for row in rows])
        if not self.columns:
            raise InputError(f"`process` left no row of {self.name}. Return each row that is to be kept.")


def _flattened(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, np.ndarray | np.generic):
            yield f"{prefix}{key}", value.tolist()
        else:
            yield f"{prefix}{key}", list(value) if isinstance(value, tuple) else value
