"""Apply workers' events to the jobs, and copy their output to the jobs' logs."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from samescore._cluster.notices import say_once
from samescore._errors import RowError, StorageError
from samescore._suite.code_dependencies.origin import origin_in
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Failure, Job, Workload, listing
from samescore._suite.workers.errors import failure_of
from samescore._suite.workers.queue import ItemId, WorkQueue


class Bookkeeper:
    def __init__(self, workload: Workload, folder: WorkFolder, queue: WorkQueue) -> None:
        self.workload, self._folder, self._queue = workload, folder, queue
        #: By job and batch: those that cannot be computed. Their job fails once its other batches are done.
        self.lost: dict[int, dict[int, Failure]] = defaultdict(dict)
        #: By worker: why it could not load, and what broke its GPU.
        self.load_failures: dict[str, Failure] = {}
        self.broken: dict[str, str] = {}
        #: By worker: the item that did not fit on its busy GPU, the failure if it fits on no other, and else the note.
        self.busy: dict[str, tuple[ItemId, Failure, str]] = {}

    def left(self) -> Iterator[tuple[int, int]]:
        return ((job, batch) for job, batch in self.workload.left() if batch not in self.lost[job])

    def read(self, worker: str, *, has_ended: bool = False) -> list[dict[str, Any]]:
        """Apply and return a worker's new events."""
        events = self._queue.new_events(worker)
        self.copy_output(worker, has_ended=has_ended)
        for event in events:
            self._apply(event, worker)
        if failed := self.workload.newly_failed():
            self._queue.withdraw(lambda item: item[0] in failed)
        return events

    def copy_output(self, worker: str, *, has_ended: bool) -> None:
        jobs = self.workload.jobs
        for job, text in self._queue.new_output(worker, has_ended=has_ended):
            owner = (
                next((each for each in jobs if not each.is_complete), jobs[0]) if job is None else jobs[job]
            )
            with contextlib.suppress(OSError), self._folder.log_of(owner).open("ab") as log:
                log.write(text)

    def lose(self, job: int, batch: int, failure: Failure) -> None:
        if batch not in self.workload.jobs[job].done:
            self.lost[job].setdefault(batch, failure)
            self._fail_if_over(job)

    def recover_lost_events(self, worker: str) -> None:
        """Look for batches that were claimed but never reported. A saved one may be stale, from an earlier run."""
        origin = origin_in(self.workload.subject)
        for item in list(self.left()):
            job = self.workload.jobs[item[0]]
            record = self._folder.records.get_new(job.keys[item[1]])
            if origin and record and not origin.accepts(record):
                job.failure = job.failure or Failure(
                    f"{worker} took a batch and did not save it. Run this again."
                )
            else:
                self._finish(item, worker)

    def _apply(self, event: dict[str, Any], worker: str) -> None:
        match event:
            case {"notice": text}:
                say_once(text)
            case {"full": text}:
                raise StorageError(text)
            case {"broken": text}:
                self.broken[worker] = text
            case {"busy": item, "error": error, "where": where, "others": others}:
                error["message"] += f"\n{others}"
                failure = batch_failure(self.workload.jobs[item[0]], item[1], error, worker)
                note = f"A worker on {where} ran out of memory, so its batch went to another. {others}"
                self.busy[worker] = tuple(item), failure, note
            case {"done": [job, batch]}:
                self._finish((job, batch), worker)
            case {"failed": [], "error": error, "where": where}:
                self.load_failures[worker] = failure_of(error)
                note_load_failure(self.workload, f"A worker on {where}", error)
            case {"failed": [job, batch], "error": error}:
                failure = batch_failure(self.workload.jobs[job], batch, error, worker)
                if error["is_refusal"]:
                    self.lose(job, batch, failure)
                else:
                    self.workload.jobs[job].failure = self.workload.jobs[job].failure or failure

    def _finish(self, item: ItemId, worker: str) -> None:
        job, records = self.workload.jobs[item[0]], self._folder.records
        if record := records.get_new(job.keys[item[1]]):
            job.finish(item[1], record)
            self.lost[item[0]].pop(item[1], None)
            self._fail_if_over(item[0])
        else:
            job.failure = job.failure or Failure(
                f"{worker} saved a batch that cannot be read here. Is {records.folder} one folder on all hosts?"
            )

    def _fail_if_over(self, number: int) -> None:
        job, lost = self.workload.jobs[number], self.lost[number]
        if lost and not job.failure and len(job.done) + len(lost) == len(job.batches):
            first = lost[min(lost)]
            count = f"{len(lost):,} of {len(job.batches):,} batches failed, and the others are saved."
            job.failure = (
                replace(first, message=f"{first.message}\n{count}") if len(job.batches) > 1 else first
            )


def note_load_failure(workload: Workload, worker: str, error: dict[str, Any]) -> None:
    cause = error["message"].partition("\n")[0]
    note = f"{worker} could not load {workload.title}, so others did the work: {cause}"
    for job in workload.jobs:
        if job.is_open:
            job.note_once(note)


def batch_failure(job: Job, batch: int, error: dict[str, Any], worker: str) -> Failure:
    rows = job.batches[batch]
    if "row" in error:
        argument, row, problem = error["row"]
        # The user's code may have raised it about data of its own.
        row = rows[row] if 0 <= row < len(rows) else rows[0]
        return Failure(str(job.restate(RowError(argument, row, problem))), is_bad_input=True)
    if error.get("is_bad_input"):
        return failure_of(error)
    message = f"{error['message']}\nThis came from {worker}, in the batch with {listing(rows)}."
    return Failure(message, frames=error.get("frames", ""))
