"""A barrier that can name the ranks that have not arrived.

A collective cannot be called off, and never says whom it waits for. So ranks meet at a barrier first, and enter
the collectives only when all have arrived and none has failed.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from samescore._comm.failure import Failure, name_ranks

_FAILURE = 2**32  # What a failure adds to the count of those who have arrived.
# Every rank that waits reads a list as long as the job, so a longer one is read less often.
_SECONDS_PER_NAME = 0.001


@dataclass(eq=False)
class Arrivals:
    """Which ranks have arrived at one exchange. A background thread writes it, and then sets `changed`."""

    everyone: bool = False
    absent: str | None = None
    """The ranks that have not arrived, in words. Known only once this rank has."""
    is_reporter: bool = False
    """Whether this is the lowest of the ranks that wait, and so the one to tell the user."""
    failure: Failure | None = None
    unreachable: bool = False
    changed: threading.Event = field(default_factory=threading.Event)


class Barrier(Protocol):
    def open(self, name: str) -> Arrivals:
        """Start to follow the exchange that every rank calls `name`."""

    def arrive(self, name: str, failure: Failure | None) -> None:
        """Mark this rank as arrived. A rank that fails later calls this again, with the reason."""

    def close(self, name: str) -> None: ...


class StoreBarrier:
    """A barrier in torch's key-value store, for groups that have no heartbeat. Each exchange has a count, which
    the ranks poll, and beside it the first failure and a list of names, which they read only at need.

    Calls to a store whose host is frozen never return, so a thread makes them, which can be left behind.
    """

    def __init__(self, store: Any, rank: int, members: Sequence[int]) -> None:
        self._store = store
        self._rank = rank
        self._members = members
        self._generation = 0
        self._watches: dict[str, _Watch] = {}

    def open(self, name: str) -> Arrivals:
        watch = self._watches[name] = _Watch()
        watch.thread = threading.Thread(
            target=self._follow, args=(name, watch), name="samescore", daemon=True
        )
        watch.thread.start()
        return watch.arrivals

    def arrive(self, name: str, failure: Failure | None) -> None:
        watch = self._watches[name]
        watch.unsent.append(failure)
        watch.wake.set()

    def close(self, name: str) -> None:
        watch = self._watches.pop(name)
        watch.closed = True
        watch.wake.set()
        watch.thread.join(1)

    def _follow(self, name: str, watch: "_Watch") -> None:
        try:
            # torchrun's store outlives a group, and a new group takes the old one's name.
            self._generation = self._generation or self._store.add(f"samescore/generation/{self._rank}", 1)
            key = f"samescore/{self._generation}/{name}"
            arrived_at = None
            while True:
                watch.wake.clear()
                closed = watch.closed
                while watch.unsent:
                    self._write(key, watch.unsent.pop(0), again=arrived_at is not None)
                    arrived_at = time.monotonic()
                if closed:
                    return
                if not watch.arrivals.everyone and self._store.check([key]):
                    self._read(key, watch, arrived_at)
                if arrived_at is None or watch.arrivals.everyone:
                    watch.wake.wait(1)
                else:
                    watch.wake.wait(min(0.0005 + (time.monotonic() - arrived_at) / 10, 0.25))
        except RuntimeError:
            watch.arrivals.unreachable = True
            watch.arrivals.changed.set()

    def _write(self, key: str, failure: Failure | None, *, again: bool) -> None:
        """Write the count last, so that a reader who sees it also finds the name and the failure."""
        if failure:
            self._store.compare_set(f"{key}/failure", "", failure.encode())
        if not again:
            self._store.append(f"{key}/names", f"{self._rank} ")
        self._store.add(key, (not again) + (_FAILURE if failure else 0))

    def _read(self, key: str, watch: "_Watch", arrived_at: float | None) -> None:
        arrivals, size = watch.arrivals, len(self._members)
        failures, count = divmod(int(self._store.get(key)), _FAILURE)
        if failures and not arrivals.failure:
            arrivals.failure = Failure.decode(self._store.get(f"{key}/failure"))
        quiet_for = 0 if arrived_at is None else time.monotonic() - max(arrived_at, watch.named_at)
        if count == size:
            arrivals.absent, arrivals.everyone = None, True
        elif count > watch.named and quiet_for > size * _SECONDS_PER_NAME:
            present = set(map(int, self._store.get(f"{key}/names").split()))
            absent = [member for rank, member in enumerate(self._members) if rank not in present]
            arrivals.absent = name_ranks(absent) if absent else None
            arrivals.is_reporter = self._rank == min(present)
            watch.named, watch.named_at = len(present), time.monotonic()
        arrivals.changed.set()


@dataclass(eq=False)
class _Watch:
    arrivals: Arrivals = field(default_factory=Arrivals)
    unsent: list[Failure | None] = field(default_factory=list)
    #: How many names the list had when it was last read, and when that was.
    named: int = 0
    named_at: float = 0.0
    wake: threading.Event = field(default_factory=threading.Event)
    closed: bool = False
    thread: threading.Thread = field(init=False)
