"""Chunks of rows from one table or several, paired in order or by an id."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samescore._errors import InputError, RowError
from samescore._files.alignment import note_unused_ids
from samescore._files.columns.cells import shown
from samescore._files.columns.fast_paths import narrowed
from samescore._files.columns.fields import Field, convert, no_rows
from samescore._files.table import BLOCK_CELLS, Block, ColumnKey, Table, counted


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows: `chunk[name]` has a field's values, and `start` counts the rows before them."""

    start: int
    values: dict[str, Any]
    _places: dict[str, tuple[Table, Any]]

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def place(self, row: int, name: str | None = None) -> str:
        """Where a row of this chunk stands in the file of the named field, or else of the first field."""
        table, numbers = self._places.get(name or "", next(iter(self._places.values())))
        return table.place(numbers[row])

    def restate(self, error: RowError) -> InputError:
        """The error about a row of this chunk, reworded to name the file and the line."""
        return InputError(f"{self.place(error.row, error.argument)}: {error.argument} {error.problem}")


def stream(fields: Mapping[str, Field], *, join: ColumnKey | None = None) -> Iterator[Chunk]:
    """All rows in the order of the first field's table, in chunks whose size depends on the files.

    With `join`, every table must hold the same ids in that column, each once. The ids, and the wanted
    columns of all tables but the first, are then held in memory.
    """
    names: dict[Table, list[str]] = {}
    for name, field in fields.items():
        names.setdefault(field.table, []).append(name)
    for field in fields.values():
        _ = field.indices  # a missing column is reported before any reading
    if join is None:
        note_unused_ids(fields)
    orders = {} if join is None else _orders(list(names), join)
    blocks = convert(fields)
    blocks |= {table: _reordered(blocks[table], order) for table, order in orders.items()}
    start = 0
    for paired in _in_step(blocks):
        values: dict[str, Any] = {}
        places = {}
        for table, block in paired.items():
            values.update(zip(names[table], block.cells, strict=True))
            places.update(dict.fromkeys(names[table], (table, block.numbers)))
        chunk = Chunk(start, values, places)
        yield chunk
        start += len(chunk)


def read(fields: Mapping[str, Field], *, join: ColumnKey | None = None) -> Chunk:
    """What `stream` gives, as one chunk."""
    chunks = list(stream(fields, join=join))
    return Chunk(
        0,
        {name: _concatenate([chunk[name] for chunk in chunks]) for name in fields},
        {
            name: (field.table, _concatenate([chunk._places[name][1] for chunk in chunks]))
            for name, field in fields.items()
        },
    )


def _concatenate(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], list):
        return list(chain.from_iterable(parts))
    return np.concatenate([_array(part) for part in parts])


def _array(numbers: Any) -> NDArray[Any]:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


def _cut(block: Block, rows: slice) -> Block:
    return Block(block.numbers[rows], [cells[rows] for cells in block.cells])


def _in_step(blocks: Mapping[Table, Iterator[Block]]) -> Iterator[dict[Table, Block]]:
    """Equally long blocks from every table."""
    held = {table: next(source, None) for table, source in blocks.items()}
    count = 0
    while len(ready := {table: block for table, block in held.items() if block}) == len(held):
        size = min(len(block.numbers) for block in ready.values())
        yield {table: _cut(block, slice(size)) for table, block in ready.items()}
        count += size
        for table, block in ready.items():
            used_up = len(block.numbers) == size
            held[table] = next(blocks[table], None) if used_up else _cut(block, slice(size, None))
    short = next(table for table in held if table not in ready)
    if ready:
        long, block = next(iter(ready.items()))
        total = count + sum(len(rest.numbers) for rest in chain([block], blocks[long]))
        if short.has_header or long.has_header:
            noun, advice = "row", "Rows are paired in order; to pair them by a column, pass --id."
        else:
            noun, advice = "line" if short.unit == "line" else "row", "Each sample needs one in every file."
        if long.blank_end:
            advice += f" {long.name} ends in {counted(long.blank_end, 'blank line')}, and each is a sample."
        said = " ".join([advice, *short.notes, *long.notes])
        raise InputError(f"{short.name} has {counted(count, noun)}, but {long.name} has {total:,}. {said}")
    if not count:
        raise no_rows(short)


def _orders(tables: Sequence[Table], join: ColumnKey) -> dict[Table, NDArray[np.intp]]:
    """For each table but the first, its rows in the order of the first table's ids."""
    fields = {str(number): Field(table, table.id_column(join), "ids") for number, table in enumerate(tables)}
    codes: dict[str, int] = {}  # text ids are numbered, so that they too can be sorted quickly

    def sorted_ids(table: Table, blocks: Iterator[Block]) -> tuple[NDArray[Any], NDArray[np.intp]]:
        parts = [
            narrowed(
                np.array([codes.setdefault(key, len(codes)) for key in ids]) if isinstance(ids, list) else ids
            )
            for _, [ids] in blocks
        ]
        if not parts:
            raise no_rows(table)
        ids = np.concatenate(parts)
        del parts
        order = narrowed(np.argsort(ids))
        ids.sort()
        if len(repeats := np.flatnonzero(ids[1:] == ids[:-1])):
            first, second = np.sort(order[ids == ids[repeats[0]]])[:2]
            raise InputError(
                f"{table.place(_number(table, second))}: id {listed(ids[repeats[:1]])} is already on "
                f"{table.unit} {_number(table, first)}. Each id must occur once; "
                f"found {counted(len(repeats), 'repeat')} in all."
            )
        return ids, order

    def listed(ids: NDArray[Any]) -> str:
        keys = list(codes)
        named = [shown(keys[code] if keys else code) for code in ids[:5].tolist()]
        return ", ".join(named) + (", ..." if len(ids) > 5 else "")

    found = ((table, *sorted_ids(table, blocks)) for table, blocks in convert(fields).items())
    leader, expected, leading = next(found)
    orders = {}
    for table, ids, order in found:
        if not np.array_equal(ids, expected):
            gaps = [
                (table, leader, np.setdiff1d(expected, ids, assume_unique=True)),
                (leader, table, np.setdiff1d(ids, expected, assume_unique=True)),
            ]
            raise InputError(
                " ".join(
                    f"{one.name} lacks {counted(len(gap), 'id')} that {other.name} has: {listed(gap)}."
                    for one, other, gap in gaps
                    if len(gap)
                )
            )
        orders[table] = np.empty_like(order)
        orders[table][leading] = order
    return orders


def _number(table: Table, row: int) -> int:
    return int(next(islice(chain.from_iterable(block.numbers for block in table.blocks([0])), row, None)))


def _reordered(blocks: Iterator[Block], order: NDArray[np.intp]) -> Iterator[Block]:
    held: list[Any] = []
    start = 0
    for block in blocks:
        for position, part in enumerate([_array(block.numbers), *block.cells]):
            if isinstance(part, list):
                part = np.fromiter(part, object, len(part))
            if not start:
                held.append(np.empty((len(order), *part.shape[1:]), part.dtype))
            held[position][start : start + len(part)] = part
        start += len(block.numbers)
    step = max(1, BLOCK_CELLS // max(column[:1].size for column in held))
    for start in range(0, len(order), step):
        numbers, *cells = (column[order[start : start + step]] for column in held)
        yield Block(numbers, [part.tolist() if part.dtype == object else part for part in cells])
