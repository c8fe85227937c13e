"""What a launcher says about this process, and the checked reading of its variables."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from samescore._errors import InputError

LOOPBACK = "127.0.0.1"

# Below the ephemeral ports (from 32768), Kubernetes' node ports (from 30000) and torchrun's default (29500).
_PORTS = range(15000, 29000)
_NUMBER = re.compile("[0-9]{1,18}")


@dataclass(frozen=True, kw_only=True)
class Launch:
    """This process's place in the job. None stands for what the environment does not tell."""

    launcher: str
    """torchrun, slurm, openmpi, pmi, lsf, env, or local for one process."""
    reason: str
    """The evidence for that launcher."""
    rank: int = 0
    size: int = 1
    local_rank: int | None = 0
    local_size: int | None = 1
    address: str | None = None
    """The host of rank 0."""
    port: int | None = None
    node_order: int | None = None
    """Set where rank 0 need not be at `address`: this task's number when counted host by host."""
    job: str | None = None
    """A name that the ranks of this launch share, and no other launch does."""
    notice: str | None = None
    """Something that the user probably did not intend."""


def derived_port(job: str, step: int = 0) -> int:
    """A port that every rank can work out alone. Neighbouring jobs and steps never get the same one.

    >>> len({derived_port(str(job), step) for job in range(100) for step in range(100)})
    10000
    """
    number = int(job) if _NUMBER.fullmatch(job) else zlib.crc32(job.encode(errors="backslashreplace"))
    return _PORTS[(number * 101 + step) % len(_PORTS)]


@dataclass(frozen=True)
class Variables:
    """An environment whose errors name the variable. An empty variable counts as unset."""

    env: Mapping[str, str]

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, *names: str) -> str | None:
        """The value of the first of `names` that is set."""
        return next(filter(None, (self.env.get(name, "").strip() for name in names)), None)

    def require(self, name: str, *, because: str) -> str:
        value = self.get(name)
        if value is None:
            raise InputError(
                f"{because} is set, but {name} is not. Set both, or neither to run as one process."
            )
        return value

    def number(self, name: str, *, least: int = 0) -> int | None:
        value = self.get(name)
        if value is None:
            return None
        if not _NUMBER.fullmatch(value) or int(value) < least:
            raise InputError(f"{name} is {value!r}, but must be a whole number from {least} up.")
        return int(value)

    def place(self, rank_name: str, size_name: str) -> tuple[int, int]:
        """A rank and a size, both of which must be there."""
        self.require(rank_name, because=size_name)
        self.require(size_name, because=rank_name)
        size = self.number(size_name, least=1) or 1
        return self.index(rank_name, size, size_name) or 0, size

    def index(self, name: str, count: int, source: str) -> int | None:
        """A number that must lie below `count`, which came from the variable `source`."""
        index = self.number(name)
        if index is not None and index >= count:
            raise InputError(f"{name} is {index}, but {source} allows only 0 to {count - 1}.")
        return index

    def local_place(self, rank_name: str, size_name: str, size: int) -> tuple[int | None, int | None]:
        """A local rank and a local size, either of which may be missing."""
        local_size = self.number(size_name, least=1)
        if local_size is None:
            return self.index(rank_name, size, f"a world of {size} ranks"), None
        if local_size > size:
            raise InputError(f"{size_name} is {local_size}, but the whole job has only {size} ranks.")
        return self.index(rank_name, local_size, size_name), local_size
