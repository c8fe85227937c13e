"""Apply workers' events to the jobs."""

from typing import Any

from samescore._cluster.notices import say_once
from samescore._errors import RowError, StorageError
from samescore._store.batch_cache import BatchCache
from samescore._suite.code_dependencies.origin import origin_in
from samescore._suite.jobs import Failure, Workload, listing
from samescore._suite.workers.errors import failure_of


def apply_event(event: dict[str, Any], workload: Workload, records: BatchCache, worker: str) -> None:
    """`serve` lists the kinds of event."""
    if "notice" in event:
        say_once(event["notice"])
    elif "full" in event:
        raise StorageError(event["full"])
    elif "done" in event:
        place, number = event["done"]
        job = workload.jobs[place]
        if record := records.get_new(job.keys[number]):
            job.finish(number, record)
        else:
            job.failure = job.failure or Failure(
                f"{worker} saved a batch that cannot be read here. Is {records.folder} one folder on all hosts?"
            )
    elif "failed" in event:
        _fail(event["failed"], event["error"], workload, worker)


def recover_lost_events(workload: Workload, records: BatchCache, worker: str) -> None:
    """Look for batches that were claimed but never reported. A saved one may be stale, from an earlier run."""
    origin = origin_in(workload.subject)
    for place, number in list(workload.left()):
        job = workload.jobs[place]
        if origin and (record := records.get_new(job.keys[number])) and not origin.accepts(record):
            job.failure = job.failure or Failure(
                f"{worker} took a batch and did not save it. Run this again."
            )
        else:
            apply_event({"done": [place, number]}, workload, records, worker)


def _fail(place: list[int] | None, error: dict[str, Any], workload: Workload, worker: str) -> None:
    if place is None:
        workload.fail(failure_of(error))
        return
    job = workload.jobs[place[0]]
    rows = job.batches[place[1]]
    if "row" in error:
        argument, row, problem = error["row"]
        # The user's code may have raised it about data of its own.
        row = rows[row] if 0 <= row < len(rows) else rows[0]
        failure = Failure(str(job.restate(RowError(argument, row, problem))), is_bad_input=True)
    elif error.get("is_bad_input"):
        failure = failure_of(error)
    else:
        message = f"{error['message']}\nThis came from {worker}, in the batch with {listing(rows)}."
        failure = Failure(message, frames=error.get("frames", ""))
    job.failure = job.failure or failure
