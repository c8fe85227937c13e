"""Local ranks for `--workers N`. They talk over inherited sockets: nothing listens, and no torch loads."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from samescore._cluster import log, thread_environment
from samescore._cluster.devices import checked_request
from samescore._cluster.launchers import workers as variables
from samescore._comm.liveness.processes import (
    Process,
    kill_groups,
    kill_on_exit,
    killed_by,
    signal_groups,
    start_leader,
    suspended_together,
)
from samescore._comm.liveness.watchdog import is_stopped
from samescore._errors import InputError

_LINKS = "SAMESCORE_WORKER_LINKS"
# In seconds: for a worker to tidy up when it is told to end, and for rank 0 to report another's failure.
_TIDY_UP = 3.0
_REPORT = 60.0


@dataclass(frozen=True)
class Links:
    """What a worker inherits: its connections to rank 0, or on rank 0 those to all others."""

    data: list[socket.socket]
    heartbeat: list[socket.socket]
    device: str


def run_workers(argv: Sequence[str], count: int, *, threads: int, device: str) -> int:
    """Run `count` copies of a command, which `init()` joins as ranks, and return the exit status.

    That is 0, 2 if a worker found bad input, 1 for any other failure, or 128 plus a signal's number.
    However this process ends, no worker outlives it.
    """
    if count < 1 or threads < 1:
        raise InputError(
            f"The numbers of workers and of threads must be at least 1, but are {count} and {threads}."
        )
    if os.name != "posix":
        raise InputError(
            "Several workers need Linux or macOS. Use one worker, or start the command with torchrun."
        )
    device = checked_request(device)
    running: list[Process] = []
    with _caught_signals() as signals, suspended_together(lambda: running), contextlib.ExitStack() as stack:
        stack.callback(kill_groups, running)
        with contextlib.ExitStack() as sockets:
            pairs = [
                [
                    [sockets.enter_context(end).fileno() for end in socket.socketpair()]
                    for _ in range(1, count)
                ]
                for _ in range(2)
            ]
            for rank in range(count):
                data, heartbeat = (
                    [kind[rank - 1][1]] if rank else [pair[0] for pair in kind] for kind in pairs
                )
                links = {"data": data, "heartbeat": heartbeat, "device": device}
                place = {variables.RANK: str(rank), variables.SIZE: str(count), _LINKS: json.dumps(links)}
                worker = start_leader(
                    argv,
                    env=os.environ | thread_environment(threads) | place,
                    stdin=subprocess.DEVNULL if rank else None,
                    pass_fds=[*data, *heartbeat],
                )
                running.append(worker)
        stack.callback(kill_on_exit(running).revoke)
        return _supervise(running, signals)


def inherited() -> Links:
    """In a worker, take over what `run_workers` passed. Its own children are then no workers."""
    if _LINKS not in os.environ:
        raise InputError(f"{variables.RANK} is set, but samescore did not start this process. Unset it.")
    links = json.loads(os.environ.pop(_LINKS))
    del os.environ[variables.RANK], os.environ[variables.SIZE]
    for descriptor in (*links["data"], *links["heartbeat"]):
        os.set_inheritable(descriptor, False)
    data, heartbeat = ([socket.socket(fileno=end) for end in links[kind]] for kind in ("data", "heartbeat"))
    return Links(data, heartbeat, links["device"])


def _supervise(running: list[Process], signals: list[int]) -> int:
    end = float("inf")
    reported: set[int] = set()
    while not signals and time.monotonic() < end:
        statuses = [worker.poll() for worker in running]
        for rank, status in enumerate(statuses):
            if status and rank not in reported:
                reported.add(rank)
                if status < 0:
                    log.error(f"rank {rank} {killed_by(-status)}")
                end = min(end, time.monotonic() + (_TIDY_UP if status < 0 or rank == 0 else _REPORT))
        left = [rank for rank, status in enumerate(statuses) if status is None]
        if not left:
            return 2 if 2 in statuses else int(any(statuses))
        if len(left) < len(running) and all(is_stopped(running[rank].pid) for rank in left):
            end = min(end, time.monotonic() + (0 if reported else _REPORT))
        time.sleep(0.01)
    if signals:
        signal_groups(running, signals[0])
        end = time.monotonic() + _TIDY_UP
        while (
            time.monotonic() < end and len(signals) == 1 and any(worker.poll() is None for worker in running)
        ):
            time.sleep(0.01)
        return 128 + signals[0]
    for rank, worker in enumerate(running):
        if worker.poll() is None and is_stopped(worker.pid):
            log.error(f"rank {rank} is frozen, and is being killed.")
        elif worker.returncode is not None and worker.returncode > 0 and running[0].returncode is None:
            log.error(f"rank {rank} exited with status {worker.returncode}.")
    return 2 if any(worker.returncode == 2 for worker in running) else 1


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Collect the signals that end the run."""
    caught: list[int] = []

    def handle(number: int, _frame: object) -> None:
        caught.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    stack.callback(signal.signal, number, signal.signal(number, handle))
        yield caught
