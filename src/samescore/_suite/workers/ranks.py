"""Run a stage on the processes that exist already: this one alone, or the ranks of a launcher.

Rank 0 plans, and gives the others their instructions. Ranks that see its work folder share a queue, like any
workers. If they do not, batches go out and records come back in rounds.
"""

import functools
import gc
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from samescore._comm import Communicator, check_peers, exchange
from samescore._engine.scorer import unload_scorers
from samescore._loop.evaluate import patience
from samescore._store.codec import pack, unpack
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Failure, Workload
from samescore._suite.workers.batch_runner import BatchRunner, has_broken_cuda
from samescore._suite.workers.bookkeeping import Bookkeeper, batch_failure, note_load_failure
from samescore._suite.workers.errors import caught, failure_of
from samescore._suite.workers.logs import note_in
from samescore._suite.workers.queue import WorkQueue
from samescore._suite.workers.slow_batches import LOADING, OwnSlowBatches, SlowBatches, repeating, title_of
from samescore._suite.workers.worker import serve

#: Batches for each rank in a round.
_ROUND = 4


class Ranks:
    def __init__(self, comm: Communicator, device: str, threads: int) -> None:
        self._comm, self._device, self._threads = comm, device, threads
        self._runner: BatchRunner | None = None
        self._slow = OwnSlowBatches(self._name(comm.rank))
        self.workers = comm.size

    def run(
        self, workloads: Sequence[Workload], folder: WorkFolder, tick: Callable[[], None], _later: object
    ) -> None:
        """On rank 0. Return once each job is complete or has failed. No rank is ever free for a later stage."""
        for workload in (each for each in workloads if each.is_open):
            ranks = 1 if workload.has_one_worker else self._comm.size
            queue = folder.queue_for(workload, self._threads)
            if ranks == 1 or all(self._instruct({"look": str(queue.folder)})):
                self._from_queue(Bookkeeper(workload, folder, queue), queue, ranks, tick)
            else:
                self._in_rounds(workload, folder, tick)
            self._instruct({"unload": True})

    def dismiss(self) -> None:
        """On rank 0."""
        self._broadcast(None)

    def follow(self) -> None:
        """On the other ranks, until they are dismissed."""
        while (instruction := self._broadcast(None)) is not None:
            self._execute(instruction, lambda: None)

    def _from_queue(self, books: Bookkeeper, queue: WorkQueue, ranks: int, tick: Callable[[], None]) -> None:
        names, due = [self._name(rank) for rank in range(ranks)], 0.0
        # Rank 0 may be the one that is stuck, so a thread looks for slow batches, with its own view of the events.
        slow, view = SlowBatches(functools.partial(title_of, books.workload)), WorkQueue(queue.folder)

        def watch() -> None:
            for name in names:
                for event in view.new_events(name):
                    slow.see(name, event)
            slow.warn()

        def poll() -> None:
            nonlocal due
            if time.monotonic() >= due:
                for name in names:
                    books.read(name)
                tick()
                due = time.monotonic() + (ranks - 1) / 100  # Rank 0 has batches of its own to do.

        for name in names:
            queue.enrol(name)
        with repeating(watch, 0.5 + ranks / 100):
            if self._comm.size == 1:
                serve(queue, names[0], 0, 1, device=self._device, pause=poll)
            else:
                queue.share()
                self._instruct({"serve": str(queue.folder), "ranks": ranks}, poll)
        for name in names:
            books.read(name, has_ended=True)
        _fail_what_is_left(books, queue)
        books.recover_lost_events("A rank")  # Events may be slow to cross a network file system.

    def _in_rounds(self, workload: Workload, folder: WorkFolder, tick: Callable[[], None]) -> None:
        """A rank that cannot load, or whose GPU has broken, gets no further batch."""
        usable = list(range(self._comm.size))
        while places := list(itertools.islice(workload.left(), _ROUND * len(usable))):
            items = [[workload.work_item(*place), title_of(workload, place)] for place in places]
            subject, ranks = [workload.subject, title_of(workload, LOADING)], usable.copy()
            replies = self._instruct({"subject": subject, "items": items, "ranks": ranks})
            for index, rank in enumerate(ranks):
                for place, outcome in zip(places[index :: len(ranks)], replies[rank], strict=False):
                    job, name = workload.jobs[place[0]], self._name(rank)
                    if not (error := outcome.get("error")):
                        job.finish(place[1], folder.records.put(job.keys[place[1]], outcome["data"]))
                        note_in(folder.log_of(job), f"{name} finished batch {place[1] + 1}.")
                        continue
                    note_in(folder.log_of(job), f"{name} failed:\n{error.pop('traceback')}")
                    if outcome["is_loading"]:
                        note_load_failure(workload, name.capitalize(), error)
                    else:
                        job.failure = job.failure or batch_failure(job, place[1], error, name)
                    if outcome["is_loading"] or outcome["is_broken"]:
                        usable.remove(rank)
                    if not usable:
                        workload.fail(failure_of(error))
            tick()

    def _instruct(self, instruction: dict[str, Any], pause: Callable[[], None] = lambda: None) -> list[Any]:
        """Have all ranks execute it, and return their replies."""
        self._broadcast(instruction)
        return self._execute(instruction, pause)

    def _broadcast(self, instruction: dict[str, Any] | None) -> Any:
        message = pack("instruction", instruction)
        received = exchange(self._comm, lambda: b"", lambda _: message, deadline=patience(self._comm))
        return unpack("instruction", received)

    def _execute(self, instruction: dict[str, Any], pause: Callable[[], None]) -> list[Any]:
        replies: list[Any] = []

        def collect(messages: list[bytes]) -> bytes:
            replies.extend(unpack("reply", message) for message in messages)
            return b""

        exchange(
            self._comm,
            lambda: pack("reply", self._reply(instruction, pause)),
            collect,
            deadline=patience(self._comm),
        )
        return replies

    def _reply(self, instruction: dict[str, Any], pause: Callable[[], None]) -> Any:
        rank = self._comm.rank

        def between_batches() -> None:
            check_peers(self._comm)
            pause()

        match instruction:
            case {"look": folder}:
                return os.access(Path(folder, "todo"), os.W_OK)
            case {"serve": folder, "ranks": ranks} if rank < ranks:
                queue = WorkQueue(Path(folder))
                serve(queue, self._name(rank), rank, ranks, device=self._device, pause=between_batches)
            case {"subject": [subject, title], "items": items, "ranks": ranks} if rank in ranks:
                return self._run_items(subject, title, items[ranks.index(rank) :: len(ranks)])
            case {"unload": _}:
                self._runner, self._slow = None, OwnSlowBatches(self._name(rank))
                _free_memory()
        return None

    def _run_items(
        self, subject: dict[str, Any], loading: str, items: Sequence[tuple[dict[str, Any], str]]
    ) -> list[dict[str, Any]]:
        """Run the work items, up to the first that fails. Each comes with its title, and `loading` is one too."""
        outcomes: list[dict[str, Any]] = []
        errors: list[dict[str, Any]] = []
        with caught(errors):
            for item, title in items:
                if self._runner is None:
                    with self._slow.running(LOADING, loading):
                        self._runner = BatchRunner(subject, self._device, self._threads)
                with self._slow.running((item["job"], item["batch"]), title):
                    outcomes.append({"data": self._runner.run(item)})
        return outcomes + [
            {"error": error, "is_loading": self._runner is None, "is_broken": has_broken_cuda()}
            for error in errors
        ]

    def _name(self, rank: int) -> str:
        return f"rank {rank}" if self._comm.size > 1 else "this process"


def _fail_what_is_left(books: Bookkeeper, queue: WorkQueue) -> None:
    """A rank cannot be replaced. One whose GPU broke leaves its batch, and batches wait if no rank could go on."""
    failures = list(books.load_failures.values())
    for name, cause in books.broken.items():
        advice = "Only a new process can use it again, which --executor local and slurm start."
        failures.append(Failure(f"{name} could no longer use its GPU after this error: {cause}\n{advice}"))
        for job, batch in queue.held(name):
            books.lose(job, batch, failures[-1])
    if failures and queue.waiting():
        books.workload.fail(failures[-1])


def _free_memory() -> None:
    """Unload what has finished, since the next model needs the memory."""
    unload_scorers()
    if torch := sys.modules.get("torch"):
        gc.collect()
        if not has_broken_cuda():
            torch.cuda.empty_cache()
