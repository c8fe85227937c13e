"""What workers report becomes the state of the jobs, whichever way it has travelled."""

from typing import Any

from samescore._cluster.notices import say_once
from samescore._errors import RowError, StorageError
from samescore._store.batch_cache import BatchCache
from samescore._suite.code_dependencies.origin import origin_in
from samescore._suite.jobs import Failure, Workload, listing


def enter(event: dict[str, Any], workload: Workload, records: BatchCache, worker: str) -> None:
    """The kinds of news are described at `serve`."""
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


def enter_unheard(workload: Workload, records: BatchCache, worker: str) -> None:
    """The batches that were taken, but of which no news came. What is saved for them may be from an earlier run."""
    origin = origin_in(workload.subject)
    for place, number in list(workload.left()):
        job = workload.jobs[place]
        if origin and (record := records.get_new(job.keys[number])) and not origin.accepts(record):
            job.failure = job.failure or Failure(
                f"{worker} took a batch and did not save it. Run this again."
            )
        else:
            enter({"done": [place, number]}, workload, records, worker)


def failure_of(error: dict[str, Any]) -> Failure:
    return Failure(error["message"], error.get("is_bad_input", False), error.get("frames", ""))


def _fail(place: list[int] | None, error: dict[str, Any], workload: Workload, worker: str) -> None:
    if place is None:
        workload.fail(failure_of(error))
        return
    job = workload.jobs[place[0]]
    rows = job.batches[place[1]]
    if "row" in error:
        argument, row, problem = error["row"]
        # A user's code may raise one about a batch of its own.
        row = rows[row] if 0 <= row < len(rows) else rows[0]
        failure = Failure(str(job.restate(RowError(argument, row, problem))), is_bad_input=True)
    elif error.get("is_bad_input"):
        failure = failure_of(error)
    else:
        message = f"{error['message']}\nThis came from {worker}, in the batch with {listing(rows)}."
        failure = Failure(message, frames=error.get("frames", ""))
    job.failure = job.failure or failure
