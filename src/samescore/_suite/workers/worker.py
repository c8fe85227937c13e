"""A worker takes batches from a queue until none is left. As a process: `python -m samescore._suite.workers.worker`.

It reports these events, where an item is the list of numbers of an `ItemId`:

    started: item      loaded: device      running: item, stack      notice: text
    done: item         failed: item, error      busy: item, error      broken: text      full: text
"""

import contextlib
import functools
import logging
import os
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from samescore._cluster.devices import GPU_UNUSED, MASK
from samescore._cluster.notices import log
from samescore._errors import StorageError
from samescore._store.batch_cache import BatchCache
from samescore._suite.code_dependencies.origin import origin_in
from samescore._suite.workers.batch_runner import BatchRunner, has_broken_cuda, memory_of_others
from samescore._suite.workers.errors import caught
from samescore._suite.workers.logs import note_in
from samescore._suite.workers.queue import ItemId, WorkQueue
from samescore._suite.workers.slow_batches import LOADING, StackReporter, repeating

#: An item, its key, and either its data or its error. Neither, if it was saved already.
_Outcome = tuple[ItemId, str, dict[str, Any] | None, dict[str, Any] | None]


class _BrokenDeviceError(Exception):
    """This process can do no further work on its GPU."""


def serve(
    queue: WorkQueue,
    name: str,
    index: int,
    workers: int,
    *,
    device: str,
    pause: Callable[[], None] = lambda: None,
    is_replaceable: bool = False,
) -> None:
    """Work as number `index` of so many `workers`. `pause` is called after each batch.

    A worker that `is_replaceable` sees its own GPUs alone, and leaves its batch to another if they are busy.
    """
    queue.release(name)  # After a pre-emption, this is the same worker again.
    if waiting := queue.waiting():
        server = _Server(queue, name, pause, is_replaceable)
        with repeating(server.stacks.report_stacks, 0.25), contextlib.suppress(_BrokenDeviceError):
            # It loads before it claims a batch, so that no batch waits for a worker that is slow to start.
            if runner := server.load(waiting[0][0], device):
                server.work(runner, queue.claims(name, index, workers))


class _Server:
    def __init__(self, queue: WorkQueue, name: str, pause: Callable[[], None], is_replaceable: bool) -> None:
        self._queue, self._name, self._pause, self._is_replaceable = queue, name, pause, is_replaceable
        self._report = functools.partial(queue.report, name)
        self.stacks = StackReporter(self._report)
        self._subject = queue.config["subject"]
        self._records, self._origin = BatchCache(Path(queue.config["folder"])), origin_in(self._subject)
        self._who = f"{name} (process {os.getpid()} on {socket.gethostname()})"
        self._mask = f", with {MASK}={mask}" if (mask := os.environ.get(MASK)) else ""
        self._where = socket.gethostname() + self._mask
        self._job: int | None = None
        self._failed_jobs: set[int] = set()

    def load(self, job: int, device: str) -> BatchRunner | None:
        self._log_to(job)
        errors: list[dict[str, Any]] = []
        with self.stacks.running(LOADING), caught(errors):
            runner = BatchRunner(self._subject, device, self._queue.config["threads"])
        if errors:
            self._note(job, f"{self._who} failed:\n{errors[0].pop('traceback')}")
            self._report({"failed": LOADING, "error": errors[0], "where": self._where})
            return None
        self._report({"loaded": runner.device})
        self._pause()
        return runner

    def work(self, runner: BatchRunner, claims: Iterator[tuple[ItemId, dict[str, Any]]]) -> None:
        """An endpoint's batches run in threads, so that its requests stay in flight from one batch to the next."""
        outcomes: SimpleQueue[_Outcome] = SimpleQueue()
        in_flight, entered = 0, set()

        def run(item: ItemId, content: dict[str, Any]) -> None:
            outcomes.put(self._run(runner, item, content))

        try:
            for item, content in claims:
                if item[0] in self._failed_jobs:
                    self._queue.finish(self._name, item)
                    continue
                self._log_to(item[0])
                if item[0] not in entered:
                    entered.add(item[0])
                    self._note(item[0], f"{self._who} works on {runner.device}{self._mask}.")
                if runner.batches_at_once > 1:
                    threading.Thread(target=run, args=(item, content), daemon=True).start()
                else:
                    run(item, content)
                if (in_flight := in_flight + 1) == runner.batches_at_once:
                    self._finish(runner, *outcomes.get())
                    in_flight -= 1
            for _ in range(in_flight):
                self._finish(runner, *outcomes.get())
        except BaseException:
            runner.cancel()
            raise

    def _run(self, runner: BatchRunner, item: ItemId, content: dict[str, Any]) -> _Outcome:
        errors: list[dict[str, Any]] = []
        key, data = content["key"], None
        with caught(errors):
            # Another job may have the same batch, or a worker may have died just after saving it.
            record = self._records.get_loose(key)
            if not record or (self._origin and not self._origin.accepts(record)):
                with self.stacks.running(item):
                    data = runner.run(content)
        return item, key, data, errors[0] if errors else None

    def _finish(
        self,
        runner: BatchRunner,
        item: ItemId,
        key: str,
        data: dict[str, Any] | None,
        error: dict[str, Any] | None,
    ) -> None:
        job, batch, *alone = item
        if error:
            self._note(job, f"{self._who} failed:\n{error.pop('traceback')}")
            if has_broken_cuda():
                self._report({"broken": error["message"]})
                raise _BrokenDeviceError
            if self._is_replaceable and error["is_out_of_memory"] and (others := memory_of_others()):
                self._report({"busy": item, "error": error, "where": self._where, "others": others})
                raise _BrokenDeviceError
            error["is_refusal"] = "row" in error and runner.batches_at_once > 1
            if not (error["is_refusal"] or alone):
                self._failed_jobs.add(job)
        elif data and not alone:  # A sample that is tried alone may give other bits than in its batch.
            self._records.put(key, data)
            self._note(job, f"{self._name} finished batch {batch + 1} in {data['made']['seconds']:.2f} s.")
        self._report({"failed": item, "error": error} if error else {"done": item})
        self._queue.finish(self._name, item)
        self._pause()

    def _log_to(self, job: int) -> None:
        if job != self._job:
            self._job = job
            self._queue.mark_output(self._name, job)

    def _note(self, job: int, text: str) -> None:
        self._log_to(job)
        note_in(self._queue.output_of(self._name), text)


def main(folder: str, device: str, name: str, index: str, workers: str) -> int:
    queue = WorkQueue(Path(folder))
    try:
        with _notices_to(queue, name):
            serve(queue, name, int(index), int(workers), device=device, is_replaceable=True)
    except StorageError as error:
        with contextlib.suppress(StorageError):
            queue.report(name, {"full": str(error)})
        return 1
    return 0


@contextlib.contextmanager
def _notices_to(queue: WorkQueue, name: str) -> Iterator[None]:
    """A notice, such as that the work runs on the CPU after all, must reach the terminal and not only a log."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:  # The executor and the progress name the device already.
                queue.report(name, {"notice": record.getMessage()})

    def show(message: Warning | str, *details: Any) -> None:
        if isinstance(message, RuntimeWarning) and str(message).startswith(GPU_UNUSED):
            log.warning(str(message))
        else:
            usual(message, *details)

    log.addHandler(handler := Forward())
    usual, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = usual
        log.removeHandler(handler)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
