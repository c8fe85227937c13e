"""Run a stage on worker processes: start as many as are useful, read their events, and replace those that crash."""

import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence

from samescore._cluster.notices import log
from samescore._suite.executors.executor import Command, Executor, Status, Worker
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Failure, Workload, listing
from samescore._suite.workers.bookkeeping import apply_event, recover_lost_events
from samescore._suite.workers.logs import note_in

#: Maximum attempts at a batch, or at loading, when workers crash.
ATTEMPTS = 3
#: The seconds that a worker gets to exit by itself.
_EXIT_SECONDS = 3.0


class Coordinator:
    def __init__(self, executor: Executor, device: str, threads: int) -> None:
        self._executor = executor
        # A worker's mask holds its own GPUs alone, whatever they are called here.
        self._device, self._threads = device.partition(":")[0], threads
        self._numbers = itertools.count(1)
        #: The most that ran at once.
        self.workers = 0

    def run(self, workloads: Sequence[Workload], folder: WorkFolder, tick: Callable[[], None]) -> None:
        """Return once each job is complete or has failed."""
        pools = [
            _Pool(workload, folder, self._device, self._threads)
            for workload in sorted(workloads, key=lambda workload: -workload.gpus)
            if workload.is_open
        ]
        try:
            while pools:
                for pool in pools:
                    pool.poll()
                pools = [pool for pool in pools if pool.workload.is_open]
                self._start_workers(pools)
                tick()
                time.sleep(min(0.02 * (1 + self.workers), 1) if pools else 0)
        finally:
            for pool in pools:
                pool.stop()

    def _start_workers(self, pools: list["_Pool"]) -> None:
        """Free places are shared among the workloads, so that each model is loaded by as few workers as possible."""
        short = sorted((pool for pool in pools if pool.wanted), key=lambda pool: len(pool.workers))
        for place, pool in enumerate(short):
            workload = pool.workload
            share = -(-self._executor.room(workload.gpus) // (len(short) - place))
            names = [f"worker {next(self._numbers)}" for _ in range(min(share, pool.wanted))]
            if names:
                started = self._executor.start(workload.title, pool.commands(names), workload.gpus)
                pool.workers |= dict(zip(names, started, strict=True))
        self.workers = max(self.workers, sum(len(pool.workers) for pool in pools))


class _Pool:
    """The workers of one workload."""

    def __init__(self, workload: Workload, folder: WorkFolder, device: str, threads: int) -> None:
        self.workload, self._folder = workload, folder
        self.workers: dict[str, Worker] = {}
        self._queue = folder.queue_for(workload, threads)
        self._queue.share()
        self._device = device
        self._running: set[str] = set()
        self._loaded: set[str] = set()
        self._crashes: Counter[tuple[int, int]] = Counter()
        #: Those that have finished a batch.
        self._productive: set[str] = set()
        #: Workers that ended before they took a batch, and how many may. Beyond that the others go on alone, so that
        #: one broken node is not sent job after job.
        self._failed_starts, self._most_failed_starts = 0, ATTEMPTS
        self._last_failure = ""

    @property
    def wanted(self) -> int:
        left = sum(len(job.batches) - len(job.done) for job in self.workload.jobs if job.is_open)
        useful = min(left, 1) if self.workload.has_one_worker else left
        return max(useful - len(self.workers), 0) if self._failed_starts < self._most_failed_starts else 0

    def commands(self, names: Sequence[str]) -> list[Command]:
        workers = len(self.workers) + len(names)
        self._most_failed_starts = max(self._most_failed_starts, ATTEMPTS - 1 + workers)
        start = [sys.executable, "-P", "-u", "-m", "samescore._suite.workers.worker", str(self._queue.folder)]
        path = self._folder.log_of(next(job for job in self.workload.jobs if job.is_open))
        return [
            Command([*start, self._device, name, str(index), str(workers)], path)
            for index, name in enumerate(names, len(self.workers))
        ]

    def poll(self) -> None:
        for name, worker in list(self.workers.items()):
            status = worker.status()  # Before the events, which are then all there if it has ended.
            for event in self._queue.new_events(name):
                apply_event(event, self.workload, self._folder.records, name)
                if "done" in event:
                    self._productive.add(name)
                elif "loaded" in event:
                    self._loaded.add(name)
            if status.state == "running":
                self._running.add(name)
            elif status.state != "queued":
                self._remove(name, status)
            elif name in self._running:  # It was pre-empted, which is not the batch's fault.
                self._running.remove(name)
                self._queue.release(name)
        if self._productive and not self.workers:
            self._productive, self._failed_starts = set(), 0
        if self._failed_starts >= self._most_failed_starts and not self.workers:
            tries = f"No worker could start, in {self._failed_starts} tries."
            self.workload.fail(Failure(f"{tries} {self._last_failure}"))
        elif not self.workers and self.workload.is_open and not self._queue.waiting():
            # All batches were taken and none is in flight, so only their events can have been lost.
            recover_lost_events(self.workload, self._folder.records, "A worker")
        self._queue.withdraw(self.workload.newly_failed())
        if not self.workload.is_open:
            self._wait_for_exit()
            self.stop()

    def stop(self) -> None:
        """End all workers, including those that are still queued or loading."""
        while self.workers:
            self.workers.popitem()[1].stop()

    def _wait_for_exit(self) -> None:
        """A user's code may have files to close. Ours has none, and torch takes a second to shut down."""
        end = time.monotonic() + _EXIT_SECONDS * ("origin" in self.workload.subject)
        for name in self._loaded & self.workers.keys():
            while time.monotonic() < end and self.workers[name].status().state == "running":
                time.sleep(0.01)

    def _remove(self, name: str, status: Status) -> None:
        self.workers.pop(name).stop()
        self._folder.check_room()
        held = self._queue.release(name)
        reason = status.reason or "exited before it had finished."
        if status.state == "died" or held:
            log.warning(f"Of {self.workload.title}, {name} {reason}")
        if not held and name not in self._productive and (status.state == "died" or self._queue.waiting()):
            self._failed_starts += 1
            self._last_failure = f"The last one {reason}"
        for place, number in held:
            job = self.workload.jobs[place]
            note_in(self._folder.log_of(job), f"During batch {number + 1}, {name} {reason}")
            self._crashes[place, number] += 1
            if self._crashes[place, number] >= ATTEMPTS and number not in job.done:
                job.failure = job.failure or Failure(
                    f"The batch with {listing(job.batches[number])} ended {ATTEMPTS} workers. The last one {reason}"
                )
