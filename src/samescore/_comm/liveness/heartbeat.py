"""A rank's side of the heartbeat: it starts the watchdog process, and keeps what that reports."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from samescore._cluster import log
from samescore._comm.failure import Failure, name_ranks
from samescore._comm.liveness.barrier import Arrivals

_SHORTEST_GRACE = 10.0


class Heartbeat:
    """Knows which ranks are gone, and serves as the barrier of exchanges among all ranks."""

    def __init__(
        self,
        rank: int,
        size: int,
        peers: Sequence[socket.socket],
        *,
        timeout: float,
        patience: float,
    ) -> None:
        """Takes over `peers`: the connection to rank 0, or on rank 0 those to all others, in order.

        A peer may take `patience` seconds for its first beat, and `timeout` for each later one.
        """
        self.rank, self.size, self.timeout = rank, size, timeout
        self.gone: dict[int, tuple[str, dict[str, int]]] = {}
        """In the order in which they went: why each rank went, and how many exchanges of each group it finished."""
        self.finished: Counter[str] = Counter()
        self.at_work: list[Callable[[], str | None]] = []
        """For each contribution that is being worked on, a function that says why it can never finish."""
        self._watches: dict[str, Arrivals] = {}
        self._leaving = False
        self._why_stuck: Callable[[], str | None] | None = None
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        descriptors = [peer.fileno() for peer in peers]
        settings: dict[str, Any] = {
            "pid": os.getpid(),
            "rank": rank,
            "timeout": timeout,
            "patience": patience,
            "own": theirs.fileno(),
            "peers": descriptors,
        }
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"), json.dumps(settings)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno(), *descriptors],
        )
        for connection in (theirs, *peers):
            connection.close()
        threading.Thread(target=self._listen, name="samescore-heartbeat", daemon=True).start()

    def open(self, name: str) -> Arrivals:
        return self._watches.setdefault(name, Arrivals())

    def arrive(self, name: str, failure: Failure | None) -> None:
        self._send("sign", name, self.rank, failure.encode() if failure else None)

    def close(self, name: str) -> None:
        self._watches.pop(name, None)

    def finish(self, group: str) -> None:
        """Mark an exchange as finished, so that this rank may exit without failing the ranks still in it."""
        self.finished[group] += 1
        self._send("finished", group, self.finished[group])

    def loss(self, group: str, members: Collection[int]) -> str | None:
        """The first rank that was lost before it finished the group's current exchange, and why."""
        for rank, (reason, finished) in list(self.gone.items()):
            if rank in members and finished.get(group, 0) <= self.finished[group]:
                return f"rank {rank} {reason}."
        return None

    def stop(self, reason: str) -> None:
        self._leaving = True
        self._send("leaving", reason)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._watchdog.wait(2)

    def _send(self, *message: Any) -> None:
        # If the watchdog is gone, the listener says so.
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def _listen(self) -> None:
        with contextlib.suppress(OSError), self._socket, self._socket.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._note(json.loads(line))
        if not self._leaving:
            self._note(["gone", [self.rank], "lost its heartbeat: something killed the watchdog process", {}])

    def _note(self, message: list[Any]) -> None:
        match message:
            case ["failed", name, failure]:
                self.open(name).failure = self.open(name).failure or Failure.decode(failure)
            case ["everyone", name] if watch := self._watches.get(name):
                watch.everyone = True
            case ["absent", name, ranks, total, lowest] if watch := self._watches.get(name):
                watch.absent, watch.is_reporter = name_ranks(ranks, total), lowest == self.rank
            case ["gone", ranks, reason, finished]:
                first = not self.gone
                for rank in ranks:
                    self.gone.setdefault(rank, (reason, finished))
                self._react(ranks[0], reason, first=first)
        for arrivals in list(self._watches.values()):
            arrivals.changed.set()

    def _react(self, rank: int, reason: str, *, first: bool) -> None:
        doom = next(iter(self.at_work), None)
        doomed = doom is not None and doom() is not None
        # Said at once, as the launcher may end this rank before it can raise, or it may be blocked.
        sudden = reason.startswith("is frozen") or (doomed and reason.startswith("died"))
        if sudden and first and self.rank == int(rank == 0):
            log.warning(f"rank {rank} {reason}.")
        if doom and doomed and doom != self._why_stuck:
            self._why_stuck = doom
            threading.Thread(target=self._end_if_stuck, args=(doom,), daemon=True).start()

    def _end_if_stuck(self, doom: Callable[[], str | None]) -> None:
        """Exit if this rank is blocked on a lost peer in the model's own collective, where it cannot raise."""
        reason, grace = doom(), max(self.timeout, _SHORTEST_GRACE)
        time.sleep(grace)
        if doom in self.at_work:
            log.error(f"RankError: {reason} Ending rank {self.rank}, still in its batch {grace:g} s later.")
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(1)
