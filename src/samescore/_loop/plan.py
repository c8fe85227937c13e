"""Batches are fixed before they are dealt to ranks, because a model's outputs depend on a sample's batch mates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from samescore._arrays import as_array, kind, to_host
from samescore._errors import InputError


@dataclass(frozen=True)
class Plan(Sequence[list[int]]):
    """Batches of sample indices: those numbered `numbers`, of all that cutting `order` would give.

    >>> plan = Plan.of(5, batch_size=2, lengths=[3, 9, 1, 7, 5])
    >>> list(plan), list(plan.shard(0, 2)), list(plan.shard(1, 2))
    ([[1, 3], [4, 0], [2]], [[1, 3], [2]], [[4, 0]])
    """

    order: range | np.ndarray
    batch_size: int
    numbers: range

    @classmethod
    def of(cls, size: int, *, batch_size: int, lengths: Any = None) -> "Plan":
        """With `lengths`, the longest come first: batches need little padding, and memory runs out at once or never."""
        batch_size = checked_batch_size(batch_size)
        order: range | np.ndarray = range(size)
        if lengths is not None:
            lengths = to_host(as_array(lengths, "lengths"))
            if lengths.shape != (size,) or kind(lengths) == "U":
                raise InputError(
                    f"lengths has the shape {lengths.shape}. Pass one number for each of {size:,} samples."
                )
            order = np.argsort(-lengths.astype(np.float64), kind="stable")
        return cls(order, batch_size, range(-(-size // batch_size)))

    def shard(self, index: int, count: int) -> "Plan":
        """Every `count`-th batch. Shards are uneven, or even empty, rather than padded."""
        return self[index::count]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[list[int]]:
        return (self[position] for position in range(len(self)))

    @overload
    def __getitem__(self, position: int) -> list[int]: ...
    @overload
    def __getitem__(self, position: slice) -> "Plan": ...
    def __getitem__(self, position: int | slice) -> "list[int] | Plan":
        if isinstance(position, slice):
            return Plan(self.order, self.batch_size, self.numbers[position])
        start = self.numbers[position] * self.batch_size
        return [int(index) for index in self.order[start : start + self.batch_size]]


def checked_batch_size(batch_size: Any) -> int:
    if isinstance(batch_size, bool) or not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise InputError(f"batch_size is {batch_size!r}, but it must be a positive integer.")
    return int(batch_size)
