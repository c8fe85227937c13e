"""Run a stage on worker processes: start as many as are useful, read their events, and replace those that crash."""

import functools
import itertools
import sys
import time
from collections.abc import Callable, Sequence

from samescore._cluster.notices import log
from samescore._suite.executors.executor import Command, Executor, Needs, Status, Worker
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Failure, Workload
from samescore._suite.workers.bookkeeping import Bookkeeper
from samescore._suite.workers.crashes import ATTEMPTS, Crashes
from samescore._suite.workers.logs import note_in
from samescore._suite.workers.queue import ItemId
from samescore._suite.workers.slow_batches import SlowBatches, title_of

#: The seconds that a worker gets to exit by itself.
_EXIT_SECONDS = 3.0


class Coordinator:
    def __init__(
        self, executor: Executor, device: str, threads: int, batch_timeout: float | None = None
    ) -> None:
        self._executor, self._timeout = executor, batch_timeout
        # A worker's mask holds its own GPUs alone, whatever they are called here.
        self._device, self._threads = device.partition(":")[0], threads
        self._numbers = itertools.count(1)
        #: The most that ran at once.
        self.workers = 0

    def run(
        self,
        workloads: Sequence[Workload],
        folder: WorkFolder,
        tick: Callable[[], None],
        later: Callable[[], Sequence[Workload]],
    ) -> None:
        """Return once each job is complete or has failed.

        `later` gives the next stage's workloads so far, which gain jobs as those of this stage finish. They get the
        places that this stage leaves free.
        """
        pools: dict[Workload, _Pool] = {}
        try:
            while True:
                for workload in (each for each in (*workloads, *later()) if each.is_open):
                    if workload not in pools:
                        pools[workload] = _Pool(
                            workload, folder, self._executor, self._threads, self._timeout
                        )
                    pools[workload].queue_new_jobs()
                if not pools:
                    return
                first = [pool for workload, pool in pools.items() if workload in workloads]
                self._start_workers(first)
                if all(
                    pool.workers for pool in first
                ):  # One that waits for several GPUs must get them first.
                    self._start_workers([pool for pool in pools.values() if pool not in first])
                self.workers = max(self.workers, sum(len(pool.workers) for pool in pools.values()))
                tick()
                time.sleep(min(0.02 * (1 + self.workers), 1))
                for pool in pools.values():
                    pool.poll()
                pools = {workload: pool for workload, pool in pools.items() if workload.is_open}
        finally:
            for pool in pools.values():
                pool.stop()

    def _start_workers(self, pools: list["_Pool"]) -> None:
        """Free places are shared among the workloads, so that each model is loaded by as few workers as possible."""
        short = [pool for pool in pools if pool.wanted]
        short.sort(key=lambda pool: (len(pool.workers), -pool.workload.gpus))
        for place, pool in enumerate(short):
            share = -(-self._executor.room(pool.needs) // (len(short) - place))
            if names := [f"worker {next(self._numbers)}" for _ in range(pool.startable(share))]:
                pool.start(names, self._device)


class _Pool:
    """The workers of one workload."""

    def __init__(
        self, workload: Workload, folder: WorkFolder, executor: Executor, threads: int, timeout: float | None
    ) -> None:
        self.workload, self._folder, self._executor, self._timeout = workload, folder, executor, timeout
        self.workers: dict[str, Worker] = {}
        self._queue = folder.queue_for(workload, threads)
        self._queue.share()
        self._queued_jobs = len(workload.jobs)
        self._books = Bookkeeper(workload, folder, self._queue)
        self._crashes, self._slow = (
            Crashes(self._books, self._queue),
            SlowBatches(functools.partial(title_of, workload)),
        )
        # Workers by name: those seen running, those that have loaded, and those that have finished a batch.
        self._running: set[str] = set()
        self._loaded: set[str] = set()
        self._productive: set[str] = set()
        #: The GPUs or nodes on which the loading failed. No further worker starts there.
        self._unfit: set[str] = set()
        self._has_place = True
        #: By batch: those that were too busy for it, or on which it crashed a new worker. Others are preferred.
        self._suspect: dict[ItemId, set[str]] = {}
        #: Workers that ended before they took a batch, and how many may. Beyond that the others go on alone.
        self._failed_starts, self._most_failed_starts = 0, ATTEMPTS
        self._last_failure = ""

    @property
    def needs(self) -> Needs:
        careful = self._careful_needs()
        return (
            careful if self._executor.has_place(careful) else careful._replace(avoid=frozenset(self._unfit))
        )

    def _careful_needs(self) -> Needs:
        avoid = frozenset(self._unfit.union(*self._suspect.values()))
        return Needs(self.workload.gpus, self.workload.memory, avoid)

    @property
    def wanted(self) -> int:
        jobs = enumerate(self.workload.jobs)
        left = sum(
            len(job.batches) - len(job.done) - len(self._books.lost[at]) for at, job in jobs if job.is_open
        )
        useful = min(left, 1) if self.workload.has_one_worker else left
        may_start = self._has_place and self._failed_starts < self._most_failed_starts
        return max(useful - len(self.workers), 0) if may_start else 0

    def startable(self, places: int) -> int:
        """An engine's worker holds several batches at once, so those that are left may all be taken."""
        return min(places, self.wanted, len(self._queue.waiting())) if places > 0 else 0

    def queue_new_jobs(self) -> None:
        if self._queued_jobs < len(self.workload.jobs):
            new = (item for item in self.workload.left() if item[0] >= self._queued_jobs)
            self._queue.add((item, self.workload.work_item(*item)) for item in new)
            self._queued_jobs = len(self.workload.jobs)

    def start(self, names: Sequence[str], device: str) -> None:
        count = len(self.workers) + len(names)
        self._most_failed_starts = max(self._most_failed_starts, ATTEMPTS - 1 + count)
        argv = [
            sys.executable,
            "-P",
            "-u",
            "-m",
            "samescore._suite.workers.worker",
            str(self._queue.folder),
            device,
        ]
        commands = []
        for index, name in enumerate(names, len(self.workers)):
            self._queue.enrol(name)
            commands.append(Command([*argv, name, str(index), str(count)], self._queue.output_of(name)))
        self.workers |= zip(
            names, self._executor.start(self.workload.title, commands, self.needs), strict=True
        )

    def poll(self) -> None:
        if not self.workers:  # It is waiting for a place, and nothing can have happened.
            return
        for name in list(self.workers):
            self._poll_worker(name)
        self._slow.warn()
        if self._productive and not self.workers:
            self._productive, self._failed_starts = set(), 0
        # Jobs that are still queued may wait for hours, only to meet the same error.
        is_hopeless = not self.workers or not (self._loaded or self._running & self.workers.keys())
        if not self._has_place and is_hopeless:
            self.workload.fail(next(iter(self._books.load_failures.values())))
        elif self._failed_starts >= self._most_failed_starts and not self.workers:
            self.workload.fail(
                Failure(f"No worker could start, in {self._failed_starts} tries. {self._last_failure}")
            )
        elif not self.workers and self.workload.is_open and not self._queue.waiting():
            # All batches were taken and none is in flight, so only their events can have been lost.
            self._books.recover_lost_events("A worker")
        if not self.workload.is_open:
            self._wait_for_exit()
            self.stop()

    def stop(self) -> None:
        """End all workers, including those that are still queued or loading."""
        while self.workers:
            name, worker = self.workers.popitem()
            worker.stop()
            self._books.copy_output(name, has_ended=True)

    def _poll_worker(self, name: str) -> None:
        status = self.workers[name].status()  # Before the events, which are then all there if it has ended.
        for event in self._books.read(name):
            self._slow.see(name, event)
            self._crashes.see(event)
            if "done" in event:
                self._productive.add(name)
            elif "loaded" in event:
                self._loaded.add(name)
        if status.state in ("ended", "died"):
            self._remove(name, status, self._queue.held(name))
        elif self._timeout and (late := self._slow.over(name, self._timeout)):
            reason = (
                f"was ended after the --batch-timeout of {self._timeout:g} s. {next(iter(late.values()))}"
            )
            self._remove(name, Status("died", reason), list(late))
        elif status.state == "running":
            self._running.add(name)
        elif name in self._running:  # It was pre-empted, which is not the batch's fault.
            self._running.remove(name)
            self._slow.forget(name)
            self._queue.release(name)

    def _wait_for_exit(self) -> None:
        """A user's code may have files to close. Ours has none, and torch takes a second to shut down."""
        end = time.monotonic() + _EXIT_SECONDS * ("origin" in self.workload.subject)
        for name in self._loaded & self.workers.keys():
            while time.monotonic() < end and self.workers[name].status().state == "running":
                time.sleep(0.01)

    def _remove(self, name: str, status: Status, blamed: Sequence[ItemId]) -> None:
        worker = self.workers.pop(name)
        worker.stop()
        self._slow.forget(name)
        self._books.copy_output(name, has_ended=True)
        self._folder.check_room()
        if name in self._books.load_failures:
            return self._leave_out(name, worker.place)
        if name in self._books.busy:
            return self._move_batch(name, worker.place, *self._books.busy[name])
        reason = status.reason or "exited before it had finished."
        if name in self._books.broken:
            reason = f"could no longer use its GPU after this error: {self._books.broken[name]}"
        if status.state == "died" or blamed:
            log.warning(f"Of {self.workload.title}, {name} {reason}")
        if name not in self._productive and (status.state == "died" or self._queue.waiting() or blamed):
            self._suspect.setdefault(blamed[0][:2] if blamed else (), set()).update(worker.place)
            self._failed_starts += not blamed
            self._last_failure = f"The last one {reason}"
        for item in blamed:
            note_in(
                self._folder.log_of(self.workload.jobs[item[0]]),
                f"During batch {item[1] + 1}, {name} {reason}",
            )
            if not self._crashes.add(item, reason):
                self._queue.finish(name, item)
                self._suspect.pop(item[:2], None)  # The batch was at fault, and not where it ran.
        return self._queue.release(name)

    def _move_batch(self, name: str, place: Sequence[str], item: ItemId, failure: Failure, note: str) -> None:
        """A batch that did not fit on a busy GPU is tried on another. With none left, its job alone fails."""
        job = self.workload.jobs[item[0]]
        self._suspect.setdefault(item[:2], set()).update(place)
        if job.is_open and place and self._executor.has_place(self._careful_needs()):
            log.warning(note)
            job.note_once(note)
        else:
            if job.is_open:
                job.failure = failure
            self._queue.finish(name, item)
            del self._suspect[item[:2]]
        self._queue.release(name)

    def _leave_out(self, name: str, place: Sequence[str]) -> None:
        """A worker without a GPU or a node of its own has no other place to try."""
        self._unfit.update(place)
        self._has_place = bool(place) and self._executor.has_place(self.needs)
        if self._has_place:
            cause = self._books.load_failures[name].message
            log.warning(
                f"{name} could not load {self.workload.title}, so {', '.join(place)} is left out: {cause}"
            )
