"""Waiting in an exchange. A wait ends when a rank is lost or the deadline passes, and names the missing rank."""

import contextlib
import math
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import TypeVar

from samescore._cluster import log
from samescore._comm.communicator import Communicator, Transport
from samescore._comm.failure import Failure
from samescore._comm.liveness.barrier import Arrivals, Barrier, StoreBarrier
from samescore._comm.liveness.exit import prepare_exit
from samescore._comm.liveness.heartbeat import Heartbeat
from samescore._comm.world import current_session
from samescore._errors import RankError, SameScoreError

_T = TypeVar("_T")
_E = TypeVar("_E", bound=BaseException)

# All in seconds.
NOTICE_EVERY = 30.0
_LINGER = 10.0  # A failed rank stays this long for the others to hear of it, since its exit may end the job.
_HEARTBEAT_DELAY = 3.0  # A broken connection can be felt this much sooner than the heartbeat explains it.
_LEAST_FOR_COMBINING = 1800.0  # The deadline is for ranks that never come, and not for rank 0 at its work.

_BROKEN_CONNECTION = re.compile(r"gloo|nccl|connection (closed|reset)|broken pipe", re.IGNORECASE)


@dataclass(eq=False)
class History:
    """The state that a group of ranks keeps between exchanges."""

    members: Sequence[int]
    barrier: Barrier | None = None
    heartbeat: Heartbeat | None = None
    group: str = "world"
    count: int = 0
    open: list["Collective"] = field(default_factory=list)
    broken: str | None = None

    @property
    def watched(self) -> bool:
        # The heartbeat's hub leaves with rank 0, which a group without it may outlive.
        return self.heartbeat is not None and 0 in self.members


_histories: dict[int, History] = {}


def history_of(comm: Communicator) -> History:
    session = current_session()
    heartbeat = session.heartbeat if session else None
    if heartbeat and comm.size == heartbeat.size:
        owner: object = heartbeat
    else:
        owner = comm.identity if isinstance(comm, Transport) else comm
    if id(owner) not in _histories:
        _histories[id(owner)] = _new_history(comm, heartbeat)
        weakref.finalize(owner, _histories.pop, id(owner)).atexit = False
    return _histories[id(owner)]


def _new_history(comm: Communicator, heartbeat: Heartbeat | None) -> History:
    if heartbeat and comm.size == heartbeat.size:
        return History(range(comm.size), heartbeat, heartbeat)
    if not isinstance(comm, Transport) or comm.members is None:
        return History(range(comm.size))
    store = comm.store()
    barrier = None if store is None else StoreBarrier(store, comm.rank, comm.members)
    return History(comm.members, barrier, heartbeat, group=",".join(map(str, comm.members)))


class Collective:
    """One exchange, as one rank takes part in it."""

    def __init__(self, comm: Communicator, deadline: float) -> None:
        self.comm = comm
        self._history = history = history_of(comm)
        if history.broken:
            raise RankError(f"The ranks are out of step since an earlier error: {history.broken}")
        self.own_number = history.heartbeat.rank if history.heartbeat else history.members[comm.rank]
        self._deadline = deadline
        # An exchange inside another's contribution is numbered within it, as a rank that fails may skip it.
        self._outer = history.open[-1] if history.open else None
        counter = self._outer or history
        self._name: str = (f"{self._outer._name}." if self._outer else "") + str(counter.count)
        counter.count += 1
        self.count: int = 0
        self._arrivals = history.barrier.open(self._name) if history.barrier else Arrivals()
        self._arrived = False
        self._verdict: RankError | None = None

    def __enter__(self) -> "Collective":
        self._history.open.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        history = self._history
        history.open.pop()
        if error is not None and not isinstance(error, Exception):
            self._give_up(error)
        if not self._arrived:
            self._arrive(None)
        if history.barrier:
            history.barrier.close(self._name)
        if history.heartbeat and not history.broken and not self._outer:
            history.heartbeat.finish(history.group)

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Mark this rank's own work, during which the heartbeat may end it if it is stuck on a lost peer."""
        at_work = self._history.heartbeat.at_work if self._history.heartbeat else []
        at_work.append(self._why_stuck)
        try:
            yield
        finally:
            at_work.pop()

    def check(self) -> None:
        """Raise if a peer has failed or is gone."""
        collective: Collective | None = self
        while collective and not collective._arrivals.failure:
            collective = collective._outer
        if collective and (failure := collective._arrivals.failure):
            collective._verdict = self._verdict = failure.for_peers()
            raise self._break(self._verdict) if failure.final else self._verdict
        if loss := self._loss():
            raise self._break(RankError(loss))
        if self._arrivals.unreachable and 0 in self._history.members and not self._arrivals.everyone:
            raise self._break(RankError("rank 0 has exited or died: the group's store on its host is gone."))

    def blame_peer_for(self, error: Exception) -> None:
        """Raise a peer's failure if it caused `error`, as when a model's own collective breaks."""
        if not isinstance(error, SameScoreError) and _BROKEN_CONNECTION.search(str(error)):
            self._await_heartbeat()

    def report_failure(self, failure: Failure) -> bool:
        """Report this rank's failure through the barrier. Returns False if the collectives must carry it."""
        if self._verdict or self._history.broken:
            return True
        if not self._history.barrier or self._arrivals.unreachable:
            return False
        self._arrive(failure)
        arrivals = self._arrivals
        for waited in self._ticks():
            if arrivals.everyone or arrivals.unreachable or self._loss():
                break
            if waited > min(self._deadline, _LINGER):
                break
        self._keep_store_up()
        return True

    def await_all(self) -> None:
        """Arrive at the barrier, and wait until every rank has."""
        if self._history.barrier:
            self._arrive(None)
            self._wait(lambda: self._arrivals.everyone or self._arrivals.unreachable)
        self.check()

    def gather(self, message: bytes) -> list[bytes] | None:
        messages = self._collective(lambda: self.comm.gather(message))
        if not self._history.barrier:
            # Only so can the others tell a rank that never came from a rank 0 that takes long to combine.
            self.broadcast(b"\0" if self.comm.rank == 0 else None)
        self._arrivals.everyone = True
        return None if messages is None else list(messages)

    def broadcast(self, message: bytes | None) -> bytes:
        return bytes(self._collective(lambda: self.comm.broadcast(message)))

    def _collective(self, call: Callable[[], _T]) -> _T:
        """Run a collective in a thread, which can be abandoned: no transport can interrupt a blocked call."""
        outcome: list[tuple[_T] | Exception] = []

        def run() -> None:
            try:
                outcome.append((call(),))
            except Exception as error:
                outcome.append(error)
            self._arrivals.changed.set()

        if isinstance(self.comm, Transport) and not self.comm.allows_threads:
            run()
        else:
            thread = threading.Thread(target=run, name="samescore-collective", daemon=True)
            thread.start()
            try:
                self._wait(lambda: bool(outcome))
            except BaseException as error:
                self._history.broken = self._history.broken or str(error)
                prepare_exit(stuck=True)
                raise
            thread.join()
        result = outcome.pop()
        if not isinstance(result, Exception):
            return result[0]
        self._await_heartbeat()
        if isinstance(result, RankError):
            raise self._give_up(result)
        message = f"The exchange between the ranks broke off with {type(result).__name__}: {result}"
        raise self._give_up(RankError(message + self._advice())) from result

    def _wait(self, done: Callable[[], bool]) -> None:
        arrivals, history = self._arrivals, self._history
        every = min(NOTICE_EVERY, history.heartbeat.timeout) if history.heartbeat else NOTICE_EVERY
        next_notice = every
        for waited in self._ticks():
            if done():
                return
            self.check()
            if arrivals.everyone:
                limit = math.inf if history.watched else max(self._deadline, _LEAST_FOR_COMBINING)
            else:
                limit = self._deadline + (_HEARTBEAT_DELAY if history.barrier and not arrivals.absent else 0)
            if waited > limit:
                seconds = limit if arrivals.everyone else self._deadline
                raise self._give_up(
                    RankError(
                        f"Gave up after {seconds:g} s of waiting for {self._awaited()}. Every rank must "
                        "make the same calls to init, evaluate and compute, even one that has no samples; "
                        f"compute(local=True) waits for no one.{self._advice()}"
                    )
                )
            if waited > next_notice:
                # Each notice comes later than the last, so that hours of waiting do not fill the log.
                next_notice += min(max(every, waited / 2), 20 * NOTICE_EVERY)
                if arrivals.is_reporter if arrivals.absent else self.comm.rank < 2:
                    log.warning(
                        f"rank {self.own_number} has been waiting {waited:.0f} s for {self._awaited()}."
                    )

    def _ticks(self) -> Iterator[float]:
        """Yield the seconds waited so far: at once, on every change, and otherwise ten times a second."""
        start = time.monotonic()
        while True:
            self._arrivals.changed.clear()
            yield time.monotonic() - start
            self._arrivals.changed.wait(0.1)

    def _await_heartbeat(self) -> None:
        for waited in self._ticks():
            self.check()
            if waited > _HEARTBEAT_DELAY or not (self._history.barrier or self._history.heartbeat):
                return

    def _awaited(self) -> str:
        if self._arrivals.everyone:
            return "rank 0 to combine the results" if self.comm.rank else "the results to travel"
        if self._arrivals.absent:
            return self._arrivals.absent
        if self.comm.size == 2:
            return f"rank {self._history.members[1 - self.comm.rank]}"
        if self._history.barrier and not self._arrivals.unreachable:
            return "rank 0, whose host does not answer"
        return f"one of the other {self.comm.size - 1} ranks"

    def _advice(self) -> str:
        if self._history.heartbeat or self._arrivals.absent:
            return ""
        return " To have a dead or absent rank named, call samescore.init() on every rank first."

    def _loss(self) -> str | None:
        history = self._history
        return history.heartbeat.loss(history.group, history.members) if history.heartbeat else None

    def _why_stuck(self) -> str | None:
        """Why the model's own collectives can never finish, or None."""
        failure, heartbeat = self._arrivals.failure, self._history.heartbeat
        if failure and heartbeat and failure.rank in heartbeat.gone:
            return str(failure.for_peers())
        return self._loss()

    def _arrive(self, failure: Failure | None) -> None:
        self._arrived = True
        if self._history.barrier:
            self._history.barrier.arrive(self._name, failure)

    def _break(self, error: RankError) -> RankError:
        self._history.broken = self._history.broken or str(error)
        prepare_exit(stuck=False)
        return error

    def _give_up(self, error: _E) -> _E:
        """Abandon the exchange, and report that to the ranks that wait or arrive later."""
        self._history.broken = self._history.broken or str(error) or type(error).__name__
        prepare_exit(stuck=False)
        self._arrive(Failure.of(error, self.own_number, final=True))
        self._keep_store_up()
        return error

    def _keep_store_up(self) -> None:
        """The others learn of rank 0's error by polling a store that may end with its process."""
        if isinstance(self._history.barrier, StoreBarrier) and self.own_number == 0:
            time.sleep(0.5)
