"""The total of a `Tally`: exact counts by key, for keys that nobody knows ahead.

Small non-negative integer keys, the usual case, are counted in a dense grid. All others go to a sparse table
with one row per key and place, worth `count * 2^(24 * place)`. A weight is cut into four such 24-bit pieces,
so weighted counts are integer sums too, and stay exact up to 2^39 samples for each key.
"""

from fractions import Fraction
from typing import Any, Self

import numpy as np

from samescore._arrays import kernel, kind, widen
from samescore._stats.exact import rounded
from samescore._stats.statistics import Statistic
from samescore._stats.strings import for_users, lexical_order
from samescore._stats.totals import Total

_GRID_CELLS = 2**22
_FREE_CELLS = 2**12  # A grid this small is worth having whatever its filling.
_CELLS_PER_COUNT = 16  # A larger one must be earned, lest one stray key or many slices cost megabytes each.
_PIECE = 24

#: The key columns, then the places, then the counts.
_Table = list[np.ndarray]


class TallyTotal(Total):
    """The total of a `Tally`. A key that came with zero weight is listed, with the count zero."""

    _kind = "Tally"

    def __init__(self) -> None:
        self._arity = 0
        self._weighted = False
        self._grid = np.zeros((0, 0), np.int64)
        self._tables: list[_Table] = []
        self._offered = 0  # How many keys were offered to the grid.
        self._loose_rows = 0

    @property
    def keys(self) -> np.ndarray:
        """The distinct keys in order: of the shape (n,) for one key, and (n, k) for k keys."""
        columns = self._read()[0]
        if len(columns) == 1:
            return for_users(columns[0])
        if len(set(map(kind, columns))) > 1:
            return np.stack([column.astype(object) for column in columns], axis=1)
        return for_users(np.stack(columns, axis=1))

    @property
    def counts(self) -> np.ndarray:
        """How often each key came (int64), or the sum of its weights (float64, rounded once)."""
        return self._read()[1]

    def _read(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The key columns apart, and the counts."""
        *keys, places, counts = _grouped([*self._tables, self._grid_table()])
        if not self._weighted:
            return keys, counts
        starts = _starts(keys)
        lowest = min(0, int(places.min(initial=0)))
        pieces = counts.astype(object) << (_PIECE * (places - lowest)).astype(object)
        sums: Any = np.add.reduceat(pieces, starts) if len(starts) else []
        weights = [rounded(Fraction(total, 1 << (-_PIECE * lowest))) for total in sums]
        return [key[starts] for key in keys], np.array(weights, np.float64)

    def _add(self, statistic: Statistic, weight: np.ndarray | None) -> None:
        keys = [*statistic._columns.values()]
        if weight is not None:
            weight = statistic._spread(weight)
        if "where" in statistic._columns:
            counted = keys.pop().astype(bool)
            keys = [key[counted] for key in keys]
            weight = None if weight is None else weight[counted]
        self._arity = len(keys)
        if not len(keys[0]):
            return
        if weight is not None:
            self._weighted = True
            self._append([*(np.tile(widen(key), 4) for key in keys), *_pieces(weight)])
        elif not self._count_densely(keys):
            size = len(keys[0])
            self._append(
                [*(widen(key).copy() for key in keys), np.zeros(size, np.int64), np.ones(size, np.int64)]
            )

    def _count_densely(self, keys: list[np.ndarray]) -> bool:
        first, last = keys[0], keys[-1]
        if len(keys) > 2 or first.dtype.kind in "OU" or last.dtype.kind in "OU":
            return False
        self._offered += len(first)
        if _count(self._grid, first, last, len(keys) == 2):
            return True
        if min(first.min(), last.min()) < 0:
            return False
        shape = (int(first.max()) + 1, int(last.max()) + 1 if len(keys) == 2 else 1)
        # Keys that come in ascending order would otherwise have the grid copied for every batch.
        roomy = tuple(
            old if new <= old else max(new, old + old // 2)
            for new, old in zip(shape, self._grid.shape, strict=True)
        )
        return (self._grow(roomy) or self._grow(shape)) and _count(self._grid, first, last, len(keys) == 2)

    def _grow(self, needed: tuple[int, ...]) -> bool:
        height, width = map(max, needed, self._grid.shape)
        if height * width > min(_GRID_CELLS, _FREE_CELLS + _CELLS_PER_COUNT * self._offered):
            return False
        self._enlarge(height, width)
        return True

    def _enlarge(self, height: int, width: int) -> None:
        if (height, width) != self._grid.shape:
            old, self._grid = self._grid, np.zeros((height, width), np.int64)
            self._grid[: old.shape[0], : old.shape[1]] = old

    def _append(self, table: _Table) -> None:
        self._tables.append(table)
        self._loose_rows += len(table[0])
        # Regrouping only when the loose rows outnumber the grouped ones keeps the work near-linear.
        if self._loose_rows > max(1024, len(self._tables[0][0])) or len(self._tables) > 4096:
            self._tables, self._loose_rows = [_grouped(self._tables)], 0

    def _grid_table(self) -> _Table:
        cells = np.nonzero(self._grid)
        keys = [cells[min(place, 1)] for place in range(self._arity)]
        return [*keys, np.zeros(len(cells[0]), np.int64), self._grid[cells]]

    def _merge(self, other: Self) -> None:
        self._arity = other._arity
        self._weighted |= other._weighted
        self._offered += other._offered
        tables = list(other._tables)
        if self._grow(other._grid.shape):
            self._grid[: other._grid.shape[0], : other._grid.shape[1]] += other._grid
        else:
            tables.append(other._grid_table())
        for table in tables:
            self._append(table)

    def _encode(self) -> dict[str, Any]:
        """Whichever of grid and table is smaller, the grid being preferred since its size is steady."""
        table = _grouped([*self._tables, self._grid_table()])
        *keys, _, counts = table
        grid = np.zeros((0, 0), np.int64)
        plain = not self._weighted and len(keys) <= 2 and len(counts)
        if plain and all(key.dtype.kind == "i" and key.min() >= 0 for key in keys):
            cells = (keys[0], keys[1] if len(keys) == 2 else np.zeros_like(counts))
            height, width = (int(axis.max()) + 1 for axis in cells)
            if height * width <= _CELLS_PER_COUNT * len(counts):
                grid = np.zeros((height, width), np.int64)
                grid[cells] = counts
                table = [column[:0] for column in table]
        return {"weighted": self._weighted, "grid": grid, "table": table}

    def _decode(self, tree: dict[str, Any]) -> None:
        table = list(tree["table"])
        self._arity, self._weighted = len(table) - 2, bool(tree["weighted"])
        self._enlarge(*tree["grid"].shape)
        self._grid += tree["grid"]
        self._offered = self._grid.size
        if self._arity < 1 or len({column.shape for column in table}) != 1:
            raise ValueError("a tally's columns differ in length")
        self._tables = [table]


def _pieces(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places and counts, four for each weight, that add up to it exactly."""
    place = (np.frexp(weights)[1].astype(np.int64) - 1) // _PIECE
    rest = np.ldexp(weights, (-_PIECE * place).astype(np.int32))
    counts = []
    for _ in range(4):
        counts.append(np.floor(rest))
        rest = (rest - counts[-1]) * 2.0**_PIECE
    return np.concatenate([place - step for step in range(4)]), np.concatenate(counts).astype(np.int64)


def _grouped(tables: list[_Table]) -> _Table:
    """The tables as one, sorted, with equal keys and places added up."""
    filled = [table for table in tables if len(table[0])]
    if not filled:
        return tables[-1]
    *keys, counts = (np.concatenate(columns) for columns in zip(*filled, strict=True))
    order = lexical_order(keys)
    keys = [key[order] for key in keys]
    starts = _starts(keys)
    return [*(key[starts] for key in keys), np.add.reduceat(counts[order], starts)]


def distinct_keys(keys: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The distinct rows of key columns, sorted, and for each row its place among them."""
    order = lexical_order(keys)
    starts = _starts([key[order] for key in keys])
    places = np.empty(len(order), np.int64)
    places[order] = np.searchsorted(starts, np.arange(len(order)), side="right") - 1
    return [key[order[starts]] for key in keys], places


def _starts(sorted_keys: list[np.ndarray]) -> np.ndarray:
    new = np.zeros(len(sorted_keys[0]), bool)
    new[:1] = True
    for key in sorted_keys:
        new[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(new)


@kernel
def _count(grid: np.ndarray, first: np.ndarray, second: np.ndarray, paired: bool) -> bool:
    """Count the keys if all of them fall inside the grid; else count none."""
    height, width = grid.shape
    inside = True
    for index in range(len(first)):
        row, column = np.int64(first[index]), np.int64(second[index]) * paired
        inside &= bool((row >= 0) & (row < height) & (column >= 0) & (column < width))
    if inside:
        for index in range(len(first)):
            grid[np.uint64(first[index]), np.uint64(np.int64(second[index]) * paired)] += 1
    return inside
