"""No wait without a word: a worker reports where its code stands, and the coordinator names what is overdue."""

import contextlib
import statistics
import sys
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from samescore._cluster.notices import log
from samescore._errors import SameScoreError
from samescore._suite.jobs import Workload, listing
from samescore._suite.workers.queue import ItemId

#: A batch is overdue when it has taken this many times the median of its job.
_FACTOR = 10
# In seconds: the least that counts as overdue, the limits without a median, and when a stack is first reported.
_LEAST, _FIRST_BATCH, _LOADING, _FIRST_STACK = 10.0, 60.0, 300.0, 1.0
_FRAMES = 8

#: Stands for the loading of the model, in place of an item.
LOADING: ItemId = ()


@contextlib.contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` from a thread of its own while the block runs."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            with contextlib.suppress(SameScoreError):  # A full disk, which the main thread will meet too.
                action()

    threading.Thread(target=repeat, name="samescore-watch", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


class StackReporter:
    """The worker's side. It reports the stack of an item that is still running, at growing intervals."""

    def __init__(self, report: Callable[[dict[str, Any]], None]) -> None:
        self._report = report
        #: Each item's thread, its start, and the seconds after which its stack is due.
        self._running: dict[ItemId, tuple[int, float, float]] = {}

    @contextlib.contextmanager
    def running(self, item: ItemId) -> Iterator[None]:
        self._report({"started": item})
        self._running[item] = threading.get_ident(), time.monotonic(), _FIRST_STACK
        try:
            yield
        finally:
            del self._running[item]

    def report_stacks(self) -> None:
        for item, (thread, start, due) in self._running.copy().items():
            if (seconds := time.monotonic() - start) > due and (frame := sys._current_frames().get(thread)):
                stack = "".join(traceback.format_stack(frame, _FRAMES)).rstrip()
                if item in self._running:
                    self._running[item] = thread, start, seconds * 1.5
                    self._report({"running": item, "stack": stack})


@dataclass
class _Running:
    start: float
    #: The seconds after which it may be named (again).
    quiet: float = 0.0
    stack: str = ""


def title_of(workload: Workload, item: ItemId) -> str:
    """It continues "has spent 20 s"."""
    if item == LOADING:
        return f"loading {workload.title}"
    job = workload.jobs[item[0]]
    return f"on batch {item[1] + 1} of `{job.title}` ({listing(job.batches[item[1]])})"


class SlowBatches:
    """The coordinator's side."""

    def __init__(self, title: Callable[[ItemId], str]) -> None:
        self._title = title
        self._running: dict[str, dict[ItemId, _Running]] = defaultdict(dict)
        self._seconds: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=101))
        self._clock, self._read_at = 0.0, time.monotonic()

    def see(self, worker: str, event: dict[str, Any]) -> None:
        running = self._running[worker]
        match event:
            case {"started": item}:
                if not item:  # After a pre-emption, the worker starts anew.
                    running.clear()
                running[tuple(item)] = _Running(self._now())
            case {"running": item, "stack": stack} if tuple(item) in running:
                running[tuple(item)].stack = stack
            case {"loaded": _}:
                running.pop(LOADING, None)
            case {"done": item} | {"failed": item} if ended := running.pop(tuple(item), None):
                if "done" in event and len(item) == 2:
                    self._seconds[item[0]].append(self._now() - ended.start)

    def forget(self, worker: str) -> None:
        self._running.pop(worker, None)

    def over(self, worker: str, seconds: float) -> dict[ItemId, str]:
        """The worker's batches that have run for longer, each with a sentence on where its code stands."""
        running = self._running[worker].items()
        return {item: _place(each) for item, each in running if item and self._now() - each.start > seconds}

    def warn(self) -> None:
        for worker, running in self._running.items():
            # Only the oldest is named, since an endpoint's later batches wait for the same server.
            if running and (message := self._overdue(*next(iter(running.items())))):
                log.warning(f"{worker} has spent {message}")

    def _overdue(self, item: ItemId, running: _Running) -> str | None:
        if (seconds := self._now() - running.start) <= max(running.quiet, _LEAST):
            return None
        if item and self._seconds[item[0]]:
            usual = statistics.median(self._seconds[item[0]])
            limit, remark = _FACTOR * usual, f", where others took {usual:.1f} s. {_place(running)}"
        elif running.quiet:
            limit, remark = 0, f". {_place(running)}"
        else:  # With no other time to go by, it may well be healthy, and a stack would look like a crash.
            limit, remark = _FIRST_BATCH if item else _LOADING, " so far."
        if seconds <= limit:
            return None
        running.quiet = 4 * seconds
        return f"{seconds:.0f} s {self._title(item)}{remark}"

    def _now(self) -> float:
        """A clock that stands still while this process does, as after Ctrl-Z."""
        before, self._read_at = self._read_at, time.monotonic()
        self._clock += min(self._read_at - before, 5.0)
        return self._clock


class OwnSlowBatches:
    """Both sides in one process, for a rank whose events cannot reach rank 0 while it works."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.Lock()
        self._title = ""
        self._slow, self._stacks = SlowBatches(lambda _: self._title), StackReporter(self._see)

    @contextlib.contextmanager
    def running(self, item: ItemId, title: str) -> Iterator[None]:
        with self._lock:
            self._slow.forget(self._name)
            self._title = title
        with self._stacks.running(item), repeating(self._watch, 0.5):
            yield
        self._see({"done": item})

    def _see(self, event: dict[str, Any]) -> None:
        with self._lock:
            self._slow.see(self._name, event)

    def _watch(self) -> None:
        self._stacks.report_stacks()
        with self._lock:
            self._slow.warn()


def _place(running: _Running) -> str:
    if running.stack:
        return f"Its code stands at:\n{running.stack}"
    return "It has not said where its code stands, so it may be inside a library that holds Python's lock."
