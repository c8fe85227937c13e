"""A worker takes batches from a queue until none is left. As a process: `python -m samescore._suite.workers.worker`."""

import contextlib
import logging
import os
import socket
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from samescore._cluster.devices import GPU_UNUSED
from samescore._cluster.notices import log
from samescore._errors import StorageError
from samescore._store.batch_cache import BatchCache
from samescore._suite.code_dependencies.origin import origin_in
from samescore._suite.workers.batch_runner import BatchRunner
from samescore._suite.workers.errors import caught
from samescore._suite.workers.logs import note_in
from samescore._suite.workers.queue import WorkQueue


def serve(
    queue: WorkQueue,
    name: str,
    index: int,
    workers: int,
    *,
    device: str,
    log_to: Callable[[Path], None] = lambda _: None,
    pause: Callable[[], None] = lambda: None,
) -> None:
    """`log_to` is told the log of the job that comes next, and `pause` is called after each batch.

    The events are `loaded` (the device), `done` (a job and a batch), and `failed` (those, or None for the loading)
    with an `error`.
    """
    queue.release(name)  # After a pre-emption, this is the same worker again.
    if not (waiting := queue.waiting()):
        return None
    config = queue.config
    records, logs = BatchCache(Path(config["folder"])), [Path(each) for each in config["logs"]]
    who = f"{name} (process {os.getpid()} on {socket.gethostname()})"
    origin = origin_in(config["subject"])
    errors: list[dict[str, Any]] = []

    def fail(place: list[int] | None, path: Path) -> None:
        error = errors.pop()
        note_in(path, f"{who} failed:\n{error.pop('traceback')}")
        queue.report(name, {"failed": place, "error": error})

    # It loads before it takes a batch, so that no batch waits for a worker that is slow to start.
    log_to(current := logs[waiting[0][0]])
    with caught(errors):
        runner = BatchRunner(config["subject"], device, config["threads"])
    if errors:
        return fail(None, current)
    queue.report(name, {"loaded": runner.device})
    pause()
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    where = f"on {runner.device}" + (f", with CUDA_VISIBLE_DEVICES={mask}" if mask else "")
    entered: set[int] = set()
    failed: set[int] = set()
    for item in queue.claims(name, index, workers):
        job, batch = place = [item["job"], item["batch"]]
        if job in failed:
            continue
        if current != logs[job]:
            log_to(current := logs[job])
        if job not in entered:
            entered.add(job)
            note_in(current, f"{who} works {where}.")
        # Another job may have the same batch, or a worker may have died just after saving it.
        record = records.get(item["key"])
        if not record or (origin and not origin.accepts(record)):
            with caught(errors):
                data = runner.run(item)
            if errors:
                failed.add(job)
                fail(place, current)
                pause()
                continue
            records.put(item["key"], data)
            note_in(current, f"{name} finished batch {batch + 1} in {data['made']['seconds']:.2f} s.")
        queue.report(name, {"done": place})
        pause()
    return None


def main(folder: str, device: str, name: str, index: str, workers: str) -> int:
    queue = WorkQueue(Path(folder))
    try:
        with _notices_to(queue, name):
            serve(queue, name, int(index), int(workers), device=device, log_to=_send_output_to)
    except StorageError as error:
        with contextlib.suppress(StorageError):
            queue.report(name, {"full": str(error)})
        return 1
    return 0


def _send_output_to(path: Path) -> None:
    """At the level of descriptors, so that it holds for C libraries and child processes too."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
        with path.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)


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
