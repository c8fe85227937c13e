"""Workers as processes on this machine, each with GPUs of its own."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cached_property

from samescore._cluster import log, visible_devices
from samescore._cluster.cpus import usable_cpus
from samescore._cluster.devices import MASK, checked_request
from samescore._cluster.hardware import has_driver
from samescore._cluster.notices import say_once
from samescore._comm.liveness.processes import (
    CleanupOnExit,
    Process,
    exit_status,
    kill_groups,
    kill_on_exit,
    start_leader,
    suspended_together,
)
from samescore._comm.liveness.watchdog import is_stopped
from samescore._errors import DeviceError, InputError
from samescore._suite.executors.executor import Command, Executor, Needs, Status, Worker
from samescore._suite.executors.gpus import find_gpus, usable
from samescore._suite.executors.memory import free_memory
from samescore._suite.executors.process import status_after, worker_environment

# In seconds: how long a worker may stay stopped, and how often that is looked at.
_FROZEN = 60.0
_CHECK_INTERVAL = 0.5
#: In bytes. For a smaller model, starting a further worker takes longer than most jobs.
_SMALL_MODEL = 2**25


class LocalExecutor(Executor):
    def __init__(self, *, workers: int | None, device: str, threads: int) -> None:
        if os.name != "posix":
            raise InputError("The local executor needs Linux or macOS. Use --executor inline.")
        self._most, self._threads = workers, threads
        self._device = checked_request(device)
        self._cpus, self._free_memory = usable_cpus(), free_memory()
        self._workers: list[_LocalWorker] = []
        self._stack = contextlib.ExitStack()
        self._gpu_check: threading.Thread | None = None

    @cached_property
    def _pool(self) -> list[str]:
        kind, _, index = self._device.partition(":")
        if kind in ("cpu", "mps"):
            return []
        pool = find_gpus()
        if kind == "cuda" and not pool:
            pool = usable(pool)
        if not index:
            return pool
        if int(index) >= len(pool):
            raise DeviceError(
                f"The device {self._device} does not exist: this machine offers {_named(pool)}, "
                f"numbered from cuda:0 whatever {MASK} calls them."
            )
        return [pool[int(index)]]

    def check(self, needs: Mapping[str, int]) -> None:
        pool = self._pool
        for who, gpus in needs.items():
            if pool and gpus > len(pool):
                raise InputError(
                    f"Cannot give {who} {gpus} GPUs: the pool has only {_named(pool)}. "
                    f"Lower its `gpus`, widen {MASK}, or use --executor slurm."
                )
        if needs and self._device.startswith("cuda"):
            usable(pool)

    def describe(self, gpus: int) -> str:
        if not gpus or not self._pool:
            return "mps" if self._device.startswith("mps") else "cpu"
        return _named(self._pool) if gpus == len(self._pool) else f"{gpus} of {_named(self._pool)}"

    def has_place(self, needs: Needs) -> bool:
        return not self._pool or len(_allowed(self._pool, needs)) >= needs.gpus

    def room(self, needs: Needs) -> int:
        running = self._running()
        if needs.gpus and self._pool:
            served = len(_allowed(self._free(), needs)) // needs.gpus
            return served if self._most is None else min(served, self._most - len(running))
        if self._most is not None:
            return self._most - len(running)
        on_cpu = [worker for worker in running if not worker.gpus]  # They go on beside those that hold GPUs.
        if (needs.weights or 0) < _SMALL_MODEL or self._may_choose_a_gpu:
            return int(not on_cpu)
        memory = self._free_memory - sum(_memory_for(worker.weights) for worker in on_cpu)
        places = min(self._cpus // self._threads - len(on_cpu), memory // _memory_for(needs.weights))
        return max(places, int(not on_cpu))

    @cached_property
    def _may_choose_a_gpu(self) -> bool:
        """Workers would then share a GPU that is in no pool."""
        is_possible = sys.platform == "darwin" or (has_driver() and visible_devices(os.environ) != [])
        return self._device != "cpu" and not self._pool and is_possible

    def start(self, title: str, commands: Sequence[Command], needs: Needs) -> list[Worker]:
        gpus, free = needs.gpus, _allowed(self._free(), needs)
        share = gpus if self._pool else 0
        if share * len(commands) > len(free):
            raise ValueError(f"{title} asks for {share * len(commands)} GPUs, but {len(free)} are free.")
        started: list[Worker] = []
        for number, command in enumerate(commands):
            own = free[number * share : (number + 1) * share]
            mask = own if self._pool or self._device == "cpu" else None
            self._workers.append(
                _LocalWorker(command, worker_environment(os.environ, self._threads, mask), own, needs.weights)
            )
            started.append(self._workers[-1])
        if gpus:
            self._announce(gpus)
        return started

    def __enter__(self) -> "LocalExecutor":
        self._stack.enter_context(suspended_together(self._leaders))
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            kill_groups(self._leaders())
            for worker in self._workers:
                worker.stop()

    def _leaders(self) -> list[Process]:
        return [worker.process for worker in self._workers if worker.process and not worker.end]

    def _running(self) -> list["_LocalWorker"]:
        self._workers = [worker for worker in self._workers if worker.status().state == "running"]
        return self._workers

    def _free(self) -> list[str]:
        free = list(self._pool)
        for worker in self._running():
            for entry in worker.gpus:
                free.remove(entry)
        return free

    def _announce(self, gpus: int) -> None:
        """Say whatever differs from what was asked for."""
        pool = self._pool
        if pool and self._most and (served := len(pool) // gpus) < self._most:
            say_once(
                f"--workers is {self._most}, but {_named(pool)} can serve only {served} at once, "
                f"with {gpus} for each."
            )
        if self._device != "auto":
            return
        if self._may_choose_a_gpu:
            say_once("NVML lists no GPU, so each worker chooses its own device. The results name it.")
        elif not pool:
            say_once("There is no GPU, so the work runs on the CPU.")
        elif not has_driver():
            say_once(
                f"The workers get {_named(pool)}, but no GPU driver was found, so the work runs on the CPU.",
                logging.WARNING,
            )
        elif self._gpu_check is None:
            # Asking torch takes seconds, which pass anyway while the workers load it.
            self._gpu_check = threading.Thread(target=_warn_unless_usable, args=(pool,), daemon=True)
            self._gpu_check.start()


class _LocalWorker(Worker):
    def __init__(
        self, command: Command, env: Mapping[str, str], gpus: list[str], weights: int | None
    ) -> None:
        self.weights = weights
        self.gpus, self.place = gpus, [_place_of(entry) for entry in gpus]
        self.process: Process | None = None
        self.end: Status | None = None
        self._cleanup: CleanupOnExit | None = None
        self._checked_at, self._stopped_for = time.monotonic(), 0.0
        try:
            command.log.parent.mkdir(parents=True, exist_ok=True)
            with command.log.open("ab") as output:
                self.process = start_leader(
                    command.argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )
            self._cleanup = kill_on_exit([self.process])
        except OSError as error:
            self._finish(Status("died", f"could not be started: {error}."))

    def status(self) -> Status:
        if self.process and not self.end:
            status = exit_status(self.process)
            if status is not None:
                self._finish(status_after(status))
            elif self._is_frozen(self.process.pid):
                self._finish(Status("died", f"was frozen for {_FROZEN:g} s, and has been killed."))
        return self.end or Status("running")

    def stop(self) -> None:
        if self.status().state == "running":
            self._finish(Status("died", "was stopped."))

    def _is_frozen(self, pid: int) -> bool:
        elapsed = time.monotonic() - self._checked_at
        if elapsed >= _CHECK_INTERVAL:
            self._checked_at += elapsed
            # Time in which this process did not run either, as after Ctrl-Z, proves nothing.
            self._stopped_for = (
                self._stopped_for + min(elapsed, 4 * _CHECK_INTERVAL) if is_stopped(pid) else 0
            )
        return self._stopped_for >= _FROZEN

    def _finish(self, end: Status) -> None:
        """Children that are left would hold on to the GPUs."""
        if self.process:
            kill_groups([self.process])
        self.end = end
        if self._cleanup:
            self._cleanup.revoke()


def _memory_for(weights: int | None) -> int:
    """Twice the weights, for the loading and the activations, and room for Python and torch."""
    return 2 * (weights or 0) + 2**31


def _place_of(entry: str) -> str:
    return f"GPU {entry}"


def _allowed(entries: Sequence[str], needs: Needs) -> list[str]:
    return [entry for entry in entries if _place_of(entry) not in needs.avoid]


def _named(pool: Sequence[str]) -> str:
    """UUIDs are cut, as CUDA allows.

    >>> _named(["5"]), _named(["GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", "7"])
    ('the GPU 5', 'the GPUs GPU-8932f937,7')
    """
    return f"the GPU{'s' * (len(pool) > 1)} {','.join(entry[:12] for entry in pool)}"


def _warn_unless_usable(pool: Sequence[str]) -> None:
    try:
        usable(pool)
    except DeviceError as error:
        log.warning(f"{error} A worker without a usable GPU runs on the CPU.")
