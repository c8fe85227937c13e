"""Who has come to an exchange, learnt outside the collectives.

A collective cannot be called off, and never says whom it waits for. So ranks sign a barrier first, and enter
the collectives only when all have signed and none has failed.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from samescore._comm.failure import Failure, name_ranks

_FAILURE = 2**32  # What a failure adds to the count of those who have signed.
# Every rank that waits reads a list as long as the job, so a longer one is read less often.
_SECONDS_PER_NAME = 0.001


@dataclass(eq=False)
class Attendance:
    """What is known of one exchange. A background thread writes it, and then sets `changed`."""

    everyone: bool = False
    absent: str | None = None
    """The ranks that have not signed, in words. Known only once this rank has."""
    spokesman: bool = False
    """Whether this is the lowest of the ranks that wait, and so the one to tell the user."""
    failure: Failure | None = None
    unreachable: bool = False
    changed: threading.Event = field(default_factory=threading.Event)


class Barrier(Protocol):
    def open(self, name: str) -> Attendance:
        """Start to follow the exchange that every rank calls `name`."""

    def sign(self, name: str, failure: Failure | None) -> None:
        """Say that this rank has come. A rank that gives up later signs again, with the reason."""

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
        self._pages: dict[str, _Page] = {}

    def open(self, name: str) -> Attendance:
        page = self._pages[name] = _Page()
        page.thread = threading.Thread(target=self._follow, args=(name, page), name="samescore", daemon=True)
        page.thread.start()
        return page.attendance

    def sign(self, name: str, failure: Failure | None) -> None:
        page = self._pages[name]
        page.unsent.append(failure)
        page.wake.set()

    def close(self, name: str) -> None:
        page = self._pages.pop(name)
        page.closed = True
        page.wake.set()
        page.thread.join(1)

    def _follow(self, name: str, page: "_Page") -> None:
        try:
            # torchrun's store outlives a group, and a new group takes the old one's name.
            self._generation = self._generation or self._store.add(f"samescore/generation/{self._rank}", 1)
            key = f"samescore/{self._generation}/{name}"
            signed_at = None
            while True:
                page.wake.clear()
                closed = page.closed
                while page.unsent:
                    self._write(key, page.unsent.pop(0), again=signed_at is not None)
                    signed_at = time.monotonic()
                if closed:
                    return
                if not page.attendance.everyone and self._store.check([key]):
                    self._read(key, page, signed_at)
                if signed_at is None or page.attendance.everyone:
                    page.wake.wait(1)
                else:
                    page.wake.wait(min(0.0005 + (time.monotonic() - signed_at) / 10, 0.25))
        except RuntimeError:
            page.attendance.unreachable = True
            page.attendance.changed.set()

    def _write(self, key: str, failure: Failure | None, *, again: bool) -> None:
        """The count comes last, so that whoever reads it finds the rest."""
        if failure:
            self._store.compare_set(f"{key}/failure", "", failure.encode())
        if not again:
            self._store.append(f"{key}/names", f"{self._rank} ")
        self._store.add(key, (not again) + (_FAILURE if failure else 0))

    def _read(self, key: str, page: "_Page", signed_at: float | None) -> None:
        attendance, size = page.attendance, len(self._members)
        failures, count = divmod(int(self._store.get(key)), _FAILURE)
        if failures and not attendance.failure:
            attendance.failure = Failure.decode(self._store.get(f"{key}/failure"))
        quiet_for = 0 if signed_at is None else time.monotonic() - max(signed_at, page.named_at)
        if count == size:
            attendance.absent, attendance.everyone = None, True
        elif count > page.named and quiet_for > size * _SECONDS_PER_NAME:
            present = set(map(int, self._store.get(f"{key}/names").split()))
            absent = [member for rank, member in enumerate(self._members) if rank not in present]
            attendance.absent = name_ranks(absent) if absent else None
            attendance.spokesman = self._rank == min(present)
            page.named, page.named_at = len(present), time.monotonic()
        attendance.changed.set()


@dataclass(eq=False)
class _Page:
    attendance: Attendance = field(default_factory=Attendance)
    unsent: list[Failure | None] = field(default_factory=list)
    #: How many names the list had when it was last read, and when that was.
    named: int = 0
    named_at: float = 0.0
    wake: threading.Event = field(default_factory=threading.Event)
    closed: bool = False
    thread: threading.Thread = field(init=False)
