"""A worker takes batches from a spool until none is left. As a process: `python -m samescore._suite.worker`."""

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
from samescore._core.records import Records
from samescore._errors import StorageError
from samescore._suite.logs import note_in
from samescore._suite.origin import origin_in
from samescore._suite.performer import Performer, caught
from samescore._suite.spool import Spool


def serve(
    spool: Spool,
    name: str,
    seat: int,
    seats: int,
    *,
    device: str,
    enter: Callable[[Path], None] = lambda _: None,
    pause: Callable[[], None] = lambda: None,
) -> None:
    """`enter` is told the log of the job that comes next, and `pause` is called after each batch.

    The news are `loaded` (the device), `done` (a job and a batch), and `failed` (those, or None for the loading)
    with an `error`.
    """
    spool.release(name)  # After a pre-emption, this is the same worker again.
    if not (waiting := spool.waiting()):
        return None
    brief = spool.brief()
    records, logs = Records(Path(brief["folder"])), [Path(each) for each in brief["logs"]]
    who = f"{name} (process {os.getpid()} on {socket.gethostname()})"
    origin = origin_in(brief["subject"])
    errors: list[dict[str, Any]] = []

    def fail(place: list[int] | None, path: Path) -> None:
        error = errors.pop()
        note_in(path, f"{who} failed:\n{error.pop('traceback')}")
        spool.tell(name, {"failed": place, "error": error})

    # It loads before it takes a batch, so that no batch waits for a worker that is slow to start.
    enter(current := logs[waiting[0][0]])
    with caught(errors):
        performer = Performer(brief["subject"], device, brief["threads"])
    if errors:
        return fail(None, current)
    spool.tell(name, {"loaded": performer.device})
    pause()
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    where = f"on {performer.device}" + (f", with CUDA_VISIBLE_DEVICES={mask}" if mask else "")
    entered: set[int] = set()
    failed: set[int] = set()
    for order in spool.claims(name, seat, seats):
        job, batch = place = [order["job"], order["batch"]]
        if job in failed:
            continue
        if current != logs[job]:
            enter(current := logs[job])
        if job not in entered:
            entered.add(job)
            note_in(current, f"{who} works {where}.")
        # Another job may have the same batch, or a worker may have died just after saving it.
        record = records.get(order["key"])
        if not record or (origin and not origin.accepts(record)):
            with caught(errors):
                data = performer.perform(order)
            if errors:
                failed.add(job)
                fail(place, current)
                pause()
                continue
            records.put(order["key"], data)
            note_in(current, f"{name} finished batch {batch + 1} in {data['made']['seconds']:.2f} s.")
        spool.tell(name, {"done": place})
        pause()
    return None


def main(folder: str, device: str, name: str, seat: str, seats: str) -> int:
    spool = Spool(Path(folder))
    try:
        with _notices_to(spool, name):
            serve(spool, name, int(seat), int(seats), device=device, enter=_send_output_to)
    except StorageError as error:
        with contextlib.suppress(StorageError):
            spool.tell(name, {"full": str(error)})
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
def _notices_to(spool: Spool, name: str) -> Iterator[None]:
    """A notice, such as that the work runs on the CPU after all, must reach the terminal and not only a log."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:  # The executor and the progress name the device already.
                spool.tell(name, {"notice": record.getMessage()})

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
