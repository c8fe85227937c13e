"""A batch that keeps crashing its worker is set aside, and its samples are tried alone to find the one at fault."""

from collections import Counter
from typing import Any

from samescore._errors import RowError
from samescore._store.fingerprint import fingerprint
from samescore._suite.jobs import Failure, listing
from samescore._suite.workers.bookkeeping import Bookkeeper
from samescore._suite.workers.queue import ItemId, WorkQueue

#: Maximum attempts at a batch, or at starting, when workers crash.
ATTEMPTS = 3
#: A job stops once it has lost so many batches while not even one sample has worked.
_HOPELESS = 5


class Crashes:
    def __init__(self, bookkeeper: Bookkeeper, queue: WorkQueue) -> None:
        self._bookkeeper, self._queue, self._jobs = bookkeeper, queue, bookkeeper.workload.jobs
        self._counts: Counter[ItemId] = Counter()
        #: For each batch that is being searched: what happened to it, and its samples that are still to try.
        self._searches: dict[ItemId, tuple[str, set[int]]] = {}
        self._working_jobs: set[int] = set()

    def see(self, event: dict[str, Any]) -> None:
        match event:
            case {"done": [job, batch, sample]} | {"failed": [job, batch, sample]} if (
                job,
                batch,
            ) in self._searches:
                self._working_jobs.add(job)
                story, untried = self._searches[job, batch]
                untried.discard(sample)
                if not untried:
                    advice = "Each of its samples works alone, so try a smaller --batch-size."
                    self._lose(job, batch, f"{story}\n{advice}")

    def add(self, item: ItemId, reason: str) -> bool:
        """Count a crash, and return whether the item should be tried again. `reason` continues "The worker"."""
        job, batch, *sample = item
        rows = self._rows(job, batch)
        if sample:
            if (job, batch) in self._searches:
                self._blame(job, batch, rows[sample[0]], self._searches[job, batch][0])
            return False
        self._counts[item] += 1
        if self._counts[item] < ATTEMPTS or batch in self._jobs[job].done:
            return True
        story = f"The batch with {listing(rows[::-1])} ended {ATTEMPTS} workers. The last one {reason}"
        if len(rows) == 1:
            self._blame(job, batch, rows[0], story)
        else:
            self._searches[item] = story, set(range(len(rows)))
            whole = self._bookkeeper.workload.work_item(job, batch)
            self._queue.add(
                (
                    (*item, number),
                    whole | self._jobs[job].content([row]) | {"key": fingerprint(whole["key"], row)},
                )
                for number, row in enumerate(rows)
            )
        return False

    def _rows(self, job: int, batch: int) -> list[int]:
        """The shortest first, which is the likeliest to work."""
        return list(reversed(self._jobs[job].batches[batch]))

    def _blame(self, job: int, batch: int, row: int, story: str) -> None:
        place = self._jobs[job].restate(
            RowError("sample", row, "ends its worker even when it is tried alone.")
        )
        self._lose(job, batch, f"The sample {row} is at fault. {place}\n{story}")

    def _lose(self, job: int, batch: int, message: str) -> None:
        self._searches.pop((job, batch), None)
        self._queue.withdraw(lambda item: item[:2] == (job, batch))
        self._bookkeeper.lose(job, batch, Failure(message))
        has_worked = self._jobs[job].done or job in self._working_jobs
        if len(self._bookkeeper.lost[job]) >= _HOPELESS and not has_worked:
            stop = f"So did {_HOPELESS - 1} other batches, and nothing has worked, so the job was stopped."
            self._jobs[job].failure = self._jobs[job].failure or Failure(f"{message}\n{stop}")
