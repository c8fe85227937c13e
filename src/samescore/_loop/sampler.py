"""The plan of `evaluate`, for someone else's loader."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from samescore._arrays import as_array, kind, to_host
from samescore._comm import resolve
from samescore._errors import InputError
from samescore._loop.plan import Plan
from samescore._loop.shard import checked_shard, is_count, shard_or_rank


class ShardSampler:
    """A `batch_sampler` for torch's `DataLoader`. Together the ranks see each index exactly once.

    The batches are the same for any number of ranks, and are dealt out in turn. So ranks may get unequal
    numbers of batches, or none.

    >>> [list(ShardSampler(5, batch_size=2, shard=(index, 2))) for index in range(2)]
    [[[0, 1], [4]], [[2, 3]]]

    Args:
        indices: How many samples there are; or their indices, as a list, an array or a tensor on any device.
        batch_size: The number of samples in a batch.
        shuffle: Whether the order is random. It depends on `seed` and on `set_epoch`, and is the same on all ranks.
        seed: The seed of the order.
        drop_last: Give every rank the same number of full batches, and leave out the rest. See `dropped`.
        pad: Give every rank the same number of batches, by repeating the last. Pass the evaluator `ids` then.
        lengths: The length of each sample in `indices`. Samples of like length then share a batch.
        comm: Whose rank and size to use, as for `Evaluator`.
        shard: `(index, count)`, in place of that rank and size.
    """

    def __init__(
        self,
        indices: Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        pad: bool = False,
        lengths: Any = None,
        comm: Any = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        if drop_last and pad:
            raise InputError("drop_last and pad are two ways to even out the ranks. Choose one.")
        if not is_count(seed):
            raise InputError(f"seed is {seed!r}, but it must be an integer that is not negative.")
        self._indices = None if is_count(indices) else _checked(indices)
        size = int(indices) if self._indices is None else len(self._indices)
        self._plan = Plan.of(size, batch_size=batch_size, lengths=lengths)
        self._shard = checked_shard(shard) or shard_or_rank(None, resolve(comm))
        self._shuffle, self._seed, self._epoch, self._pad = shuffle, seed, 0, pad
        self.batch_size = self._plan.batch_size
        #: How many samples `drop_last` leaves out, on all ranks together.
        self.dropped = size % (self.batch_size * self._shard.of) if drop_last else 0
        self._batches = -(-(size - self.dropped) // self.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Shuffle anew. Call it with the same number on all ranks."""
        self._epoch = epoch

    def __len__(self) -> int:
        return len(range(0 if self._pad else self._shard.number, self._batches, self._shard.of))

    def __iter__(self) -> Iterator[list[int]]:
        plan = self._shuffled() if self._shuffle else self._plan
        for step in range(len(self)):
            batch = plan[min(self._shard.number + step * self._shard.of, self._batches - 1)]
            yield batch if self._indices is None else self._indices[batch].tolist()

    def _shuffled(self) -> Plan:
        """Where lengths have grouped the samples, whole batches change places."""
        plan, random = self._plan, np.random.default_rng([self._seed, self._epoch])
        if isinstance(plan.order, range):
            return Plan(random.permutation(len(plan.order)), plan.batch_size, plan.numbers)
        order = plan.order.copy()
        random.shuffle(order[: len(order) - len(order) % plan.batch_size].reshape(-1, plan.batch_size))
        return Plan(order, plan.batch_size, plan.numbers)


def _checked(indices: Any) -> np.ndarray:
    advice = "Pass len(dataset), or the indices as integers; for a mask, its nonzero places."
    try:
        array = to_host(as_array(indices, "indices"))
    except InputError:
        raise InputError(f"indices is {type(indices).__name__}. {advice}") from None
    if array.ndim != 1 or (len(array) and kind(array) != "i"):
        raise InputError(f"indices holds {array.dtype} in the shape {array.shape}. {advice}")
    return array.astype(np.int64)
