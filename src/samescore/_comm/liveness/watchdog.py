"""The heartbeat's process: one beside each rank, linked to the one beside rank 0, which is the hub.

A thread could not do this job, since it falls silent whenever its rank holds the GIL in a long call. This
file is run as a script, and imports only the standard library, so it starts in a few milliseconds.

Messages are lines of JSON, and an empty line is a beat:

    rank to hub       ["sign", exchange, rank, failure or null]
    rank to watchdog  ["finished", group, count], ["leaving", reason]
    hub to ranks      ["failed", exchange, failure], ["everyone", exchange],
                      ["absent", exchange, the first few ranks, their total, the lowest rank present]
    either way        ["gone", ranks, reason, {group: count}]
"""

import contextlib
import json
import os
import selectors
import signal
import socket
import sys
import time
from typing import Any

_MOST_NAMED = 8
_DIED = "died: it was killed, or it crashed"


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger holds the process."""
    try:
        if sys.platform == "linux":
            with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
                return file.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
        with os.popen(f"ps -o state= -p {pid}") as output:
            return output.read().strip().startswith("T")
    except (OSError, IndexError):
        return False


def _line(message: Any) -> bytes:
    return json.dumps(message).encode() + b"\n"


class _Link:
    """A connection that never blocks, so that a frozen reader cannot freeze the writer."""

    def __init__(self, descriptor: int, rank: int, patience: float) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(False)
        self.rank = rank
        self.patience = patience
        """The seconds of silence that are left."""
        self.unsent = bytearray()
        self._unread = b""

    def send(self, *message: Any) -> None:
        self.unsent += _line(message)

    def flush(self) -> None:
        # A broken connection shows when it is read, after what came before the break.
        with contextlib.suppress(OSError):
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]

    def receive(self) -> list[Any] | None:
        """The messages that have come, or None at the end."""
        try:
            data = self.socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError:
            return None
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line) for line in lines if line] if data else None


class _Watchdog:
    def __init__(
        self, pid: int, rank: int, timeout: float, patience: float, own: int, peers: list[int]
    ) -> None:
        self.pid, self.rank, self.timeout = pid, rank, timeout
        self.size = len(peers) + 1  # of use to the hub only
        self.own = _Link(own, rank, timeout)
        self.peers = [_Link(peer, 0 if rank else index, patience) for index, peer in enumerate(peers, 1)]
        self.selector = selectors.DefaultSelector()
        for link in (self.own, *self.peers):
            self.selector.register(link.socket, selectors.EVENT_READ, link)
        self.finished: dict[str, int] = {}
        self.gone: set[int] = set()
        self.signed: dict[str, set[int]] = {}
        self.failed: set[str] = set()
        self.untold: set[str] = set()
        self.news: list[list[Any]] = []
        """For all links, at the end of this turn. When a job ends every rank goes, and every rank is told."""
        self.end: str | None = None

    def run(self) -> None:
        """Serve until the rank is gone."""
        tick = min(0.2, self.timeout / 10)
        last_tick = last_beat = time.monotonic()
        while self.end is None:
            for key, _ in self.selector.select(tick):
                self.read(key.data)
            now = time.monotonic()
            if now - last_tick >= tick:
                # Time in which we did not run either (a suspended job, a swamped host) proves nothing.
                self.keep_watch(min(now - last_tick, 2 * tick))
                last_tick = now
            if now - last_beat >= min(1, self.timeout / 10):
                for link in self.peers:
                    link.unsent += b"\n"
                last_beat = now
            self.pass_on_news()
            for link in (self.own, *self.peers):
                if link.unsent:
                    link.flush()
        self.hang_up()

    def read(self, link: _Link) -> None:
        messages = link.receive()
        if messages is None:
            self.selector.unregister(link.socket)
            if link is self.own:
                self.leave(_DIED)
            else:
                link.socket.close()
                self.peers.remove(link)
                self.announce([link.rank], "died, or its host or the network did", {})
            return
        link.patience = self.timeout
        for message in messages:
            match message:
                case ["finished", group, count]:
                    self.finished[group] = count
                case ["leaving", reason]:
                    self.leave(reason)
                case ["gone", ranks, reason, finished]:
                    self.announce(ranks, reason, finished)
                case ["sign", name, rank, failure] if self.rank == 0:
                    self.sign(name, rank, failure)
                case _:
                    self.pass_on_news()
                    for onward in self.peers if link is self.own else [self.own]:
                        onward.send(*message)

    def keep_watch(self, elapsed: float) -> None:
        # A forked child may hold the rank's end of our connection open after the rank has died.
        if os.getppid() != self.pid:
            self.read(self.own)
            self.leave(_DIED)
        self.own.patience = self.own.patience - elapsed if is_stopped(self.pid) else self.timeout
        if self.own.patience <= 0:
            self.announce(
                [self.rank], f"is frozen: it has been stopped for {self.timeout:g} s", self.finished
            )
        for link in self.peers:
            link.patience -= elapsed
            if link.patience <= 0:
                self.announce([link.rank], f"is frozen or cut off: no heartbeat for {self.timeout:g} s", {})
        for name in self.untold:
            absent = [rank for rank in range(self.size) if rank not in self.signed[name]]
            line = _line(["absent", name, absent[:_MOST_NAMED], len(absent), min(self.signed[name])])
            for link in (self.own, *self.peers):
                if link.rank in self.signed[name]:
                    link.unsent += line
        self.untold.clear()

    def sign(self, name: str, rank: int, failure: str | None) -> None:
        if failure and name not in self.failed:  # The ranks heed only the first, and all of them may fail.
            self.failed.add(name)
            self.news.append(["failed", name, failure])
        self.signed.setdefault(name, set()).add(rank)
        self.untold.add(name)
        if len(self.signed[name]) == self.size:
            del self.signed[name]
            self.untold.remove(name)
            self.news.append(["everyone", name])

    def announce(self, ranks: list[int], reason: str, finished: dict[str, int]) -> None:
        if not (ranks := [rank for rank in ranks if rank not in self.gone]):
            return
        self.gone.update(ranks)
        if self.news and self.news[-1][0] == "gone" and self.news[-1][2:] == [reason, finished]:
            self.news[-1][1] += ranks
        else:
            self.news.append(["gone", ranks, reason, dict(finished)])

    def pass_on_news(self) -> None:
        if self.news:
            lines, self.news = b"".join(map(_line, self.news)), []
            for link in (self.own, *self.peers):
                link.unsent += lines

    def leave(self, reason: str) -> None:
        self.announce([self.rank], reason, self.finished)
        self.end = self.end or reason

    def hang_up(self) -> None:
        """Read to the end before closing, since closing with unread data resets the connection."""
        end = time.monotonic() + 0.5
        for link in self.peers:
            with contextlib.suppress(OSError):
                link.socket.shutdown(socket.SHUT_WR)
        for link in self.peers:
            with contextlib.suppress(OSError):
                link.socket.settimeout(max(end - time.monotonic(), 0))
                while link.socket.recv(1 << 16) and time.monotonic() < end:
                    pass


if __name__ == "__main__":
    # Schedulers and terminals signal a whole process group. Whether that ends the rank is the rank's affair.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    _Watchdog(**json.loads(sys.argv[1])).run()
