"""Running a stage on worker processes: start as many as are of use, hear their news, and replace those that die."""

import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence

from samescore._cluster.notices import log
from samescore._suite.executors.executor import Command, Executor, Standing, Worker
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Failure, Workload, listing
from samescore._suite.workers.bookkeeping import enter, enter_unheard
from samescore._suite.workers.logs import note_in

#: How often a batch, or the loading, may cost a worker its life.
ATTEMPTS = 3
#: The seconds that a worker gets to exit by itself.
_FAREWELL = 3.0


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
                    pool.attend()
                pools = [pool for pool in pools if pool.workload.is_open]
                self._hire(pools)
                tick()
                time.sleep(min(0.02 * (1 + self.workers), 1) if pools else 0)
        finally:
            for pool in pools:
                pool.dismiss()

    def _hire(self, pools: list["_Pool"]) -> None:
        """Room is shared out among the workloads, so that each model is loaded by as few workers as possible."""
        short = sorted((pool for pool in pools if pool.vacancies), key=lambda pool: len(pool.workers))
        for place, pool in enumerate(short):
            workload = pool.workload
            share = -(-self._executor.room(workload.gpus) // (len(short) - place))
            names = [f"worker {next(self._numbers)}" for _ in range(min(share, pool.vacancies))]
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
        self._device = device
        self._running: set[str] = set()
        self._loaded: set[str] = set()
        self._crashes: Counter[tuple[int, int]] = Counter()
        #: Those that have finished a batch.
        self._fruitful: set[str] = set()
        #: Workers that ended before they took a batch, and how many may. Beyond that the others go on alone, so that
        #: one broken node is not sent job after job.
        self._false_starts, self._patience = 0, ATTEMPTS
        self._last_words = ""

    @property
    def vacancies(self) -> int:
        left = sum(len(job.batches) - len(job.done) for job in self.workload.jobs if job.is_open)
        useful = min(left, 1) if self.workload.has_one_worker else left
        return max(useful - len(self.workers), 0) if self._false_starts < self._patience else 0

    def commands(self, names: Sequence[str]) -> list[Command]:
        indices = len(self.workers) + len(names)
        self._patience = max(self._patience, ATTEMPTS - 1 + indices)
        start = [sys.executable, "-P", "-u", "-m", "samescore._suite.workers.worker", str(self._queue.folder)]
        path = self._folder.log_of(next(job for job in self.workload.jobs if job.is_open))
        return [
            Command([*start, self._device, name, str(index), str(indices)], path)
            for index, name in enumerate(names, len(self.workers))
        ]

    def attend(self) -> None:
        for name, worker in list(self.workers.items()):
            standing = worker.standing()  # Before the news, which are then all there if it has ended.
            for event in self._queue.hear(name):
                enter(event, self.workload, self._folder.records, name)
                if "done" in event:
                    self._fruitful.add(name)
                elif "loaded" in event:
                    self._loaded.add(name)
            if standing.state == "running":
                self._running.add(name)
            elif standing.state != "queued":
                self._bury(name, standing)
            elif name in self._running:  # It was pre-empted, which is not the batch's fault.
                self._running.remove(name)
                self._queue.release(name)
        if self._fruitful and not self.workers:
            self._fruitful, self._false_starts = set(), 0
        if self._false_starts >= self._patience and not self.workers:
            tries = f"No worker could start, in {self._false_starts} tries."
            self.workload.fail(Failure(f"{tries} {self._last_words}"))
        elif not self.workers and self.workload.is_open and not self._queue.waiting():
            # All batches were taken and none is in flight, so only their news can have gone astray.
            enter_unheard(self.workload, self._folder.records, "A worker")
        self._queue.withdraw(self.workload.newly_failed())
        if not self.workload.is_open:
            self._see_off()
            self.dismiss()

    def dismiss(self) -> None:
        """Those that are still queued or loading have nothing left to do."""
        while self.workers:
            self.workers.popitem()[1].stop()

    def _see_off(self) -> None:
        """A user's code may have files to close. Ours has none, and torch takes a second to shut down."""
        end = time.monotonic() + _FAREWELL * ("origin" in self.workload.subject)
        for name in self._loaded & self.workers.keys():
            while time.monotonic() < end and self.workers[name].standing().state == "running":
                time.sleep(0.01)

    def _bury(self, name: str, standing: Standing) -> None:
        self.workers.pop(name).stop()
        self._folder.check_room()
        held = self._queue.release(name)
        reason = standing.reason or "exited before it had finished."
        if standing.state == "died" or held:
            log.warning(f"Of {self.workload.title}, {name} {reason}")
        if not held and name not in self._fruitful and (standing.state == "died" or self._queue.waiting()):
            self._false_starts += 1
            self._last_words = f"The last one {reason}"
        for place, number in held:
            job = self.workload.jobs[place]
            note_in(self._folder.log_of(job), f"With batch {number + 1} in hand, {name} {reason}")
            self._crashes[place, number] += 1
            if self._crashes[place, number] >= ATTEMPTS and number not in job.done:
                job.failure = job.failure or Failure(
                    f"The batch with {listing(job.batches[number])} ended {ATTEMPTS} workers. The last one {reason}"
                )
