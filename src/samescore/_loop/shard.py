"""Which part of the data a rank holds."""

from typing import Any, NamedTuple

import numpy as np

from samescore._comm import Communicator
from samescore._errors import InputError


class Shard(NamedTuple):
    number: int
    of: int


def checked_shard(shard: Any) -> Shard | None:
    if shard is None:
        return None
    if not (
        isinstance(shard, tuple | list)
        and len(shard) == 2
        and all(map(is_count, shard))
        and shard[0] < shard[1]
    ):
        raise InputError(f"shard is {shard!r}, but it must be (index, count) with 0 <= index < count.")
    return Shard(int(shard[0]), int(shard[1]))


def shard_or_rank(shard: Shard | None, comm: Communicator) -> Shard:
    return shard or Shard(comm.rank, comm.size)


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= 0)
