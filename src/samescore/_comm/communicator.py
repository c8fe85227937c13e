"""The two collectives that samescore needs from a transport."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any


class Communicator(ABC):
    """Moves bytes between ranks. Subclass it to use a transport that samescore does not know.

    Give it `rank` and `size`, as attributes or properties. Every rank makes the same calls in the same order,
    with messages of any length, zero included. The calls come one at a time from a background thread, so that
    a deadline can end the wait.

    >>> class Alone(Communicator):
    ...     rank, size = 0, 1
    ...     def gather(self, data):
    ...         return [data]
    ...     def broadcast(self, data):
    ...         return data
    >>> Alone().gather(b"state")
    [b'state']
    """

    rank: int
    size: int

    @abstractmethod
    def gather(self, data: bytes) -> list[bytes] | None:
        """On rank 0, every rank's `data` in the order of the ranks. Elsewhere None."""

    @abstractmethod
    def broadcast(self, data: bytes | None) -> bytes:
        """Rank 0's `data`, on every rank. The others pass None."""


class Transport(Communicator):
    """A built-in communicator, which can tell `exchange` more than a user's has to."""

    name: str
    members: Sequence[int] | None = None
    """Each rank's number in the whole job, where that is known."""
    allows_threads = True

    @property
    def identity(self) -> object:
        """The object that outlives this wrapper, and so carries the count of its exchanges."""
        return self

    def store(self) -> Any:
        """A torch key-value store that these ranks share, if they have one."""
        return None


class Local(Transport):
    name, rank, size = "local", 0, 1

    def gather(self, data: bytes) -> list[bytes]:
        return [data]

    def broadcast(self, data: bytes | None) -> bytes:
        return data or b""
