"""The work of a run as plain data: which batches there are, under which keys, and which are done."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from samescore._errors import InputError, RowError
from samescore._loop.progress import Count
from samescore._store.batch_cache import BatchCache, SavedBatch
from samescore._store.fingerprint import fingerprint

Stage = Literal["predict", "score"]

#: The parts of a saved batch that stay on disk until they are scored.
_OUTPUTS = ("prediction", "details", "samples", "texts")


@dataclass(frozen=True)
class Failure:
    message: str
    #: Whether the data or the settings are at fault, and not the work.
    is_bad_input: bool = False
    #: The traceback's frames in the user's code.
    frames: str = ""


@dataclass(eq=False)
class Job:
    """One model's predictions on one dataset, or one scorer's scores of them."""

    stage: Stage
    model: str
    dataset: str
    #: Each batch's rows. They depend on the data and the batch size alone, never on the workers.
    batches: Sequence[list[int]]
    #: All that a worker is told of some rows.
    content: Callable[[Sequence[int]], dict[str, Any]]
    #: Turns an error about a row into one about its file and line.
    restate: Callable[[RowError], InputError]
    #: The result key or name of the scorer.
    scorer: str | None = None
    #: Whether a prediction may be None or NaN, which only a user's metric can score.
    allows_missing: bool = False
    #: The fields of the model's spec, if it is an adapter on its workload's base model.
    adapted: dict[str, Any] | None = None
    keys: list[str] = field(default_factory=list)
    #: By the number of the batch, without their outputs.
    done: dict[int, SavedBatch] = field(default_factory=dict)
    failure: Failure | None = None
    #: What its result should say of how the work went.
    notes: list[str] = field(default_factory=list)
    #: The "input" and "output" tokens of the finished batches, where the model counts them.
    tokens: Counter[str] = field(default_factory=Counter)
    _rows_done: int = 0

    @cached_property
    def _rows(self) -> int:
        return sum(map(len, self.batches))

    @property
    def title(self) -> str:
        action = f"{self.scorer} of" if self.scorer else self.stage
        return f"{action} {self.model} on {self.dataset}"

    @property
    def is_complete(self) -> bool:
        return len(self.done) == len(self.batches)

    @property
    def is_open(self) -> bool:
        return not (self.failure or self.is_complete)

    def count(self) -> Count:
        return Count(self._rows_done, self._rows, "samples")

    def facts(self) -> list[str]:
        devices, tokens = ",".join(sorted(set(made([self], "device")))), sum(self.tokens.values())
        facts = [tokens and f"{tokens:,} tokens", devices and f"on {devices}", self.failure and "failed"]
        return [str(each) for each in facts if each]

    def note_once(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def key_by(self, maker: str) -> None:
        """Key each batch by its content and by the fingerprint of the model or scorer."""
        self.keys = [fingerprint(self.stage, maker, self.content(rows)) for rows in self.batches]

    def finish(self, number: int, record: SavedBatch) -> None:
        if number not in self.done:
            self._rows_done += len(self.batches[number])
            for side in ("input", "output"):
                if counts := record.data.get("details", {}).get(f"{side}_tokens"):
                    self.tokens[side] += sum(filter(None, counts))
        small = {name: part for name, part in record.data.items() if name not in _OUTPUTS}
        self.done[number] = replace(record, data=small)

    def read(self, number: int, records: BatchCache) -> dict[str, Any]:
        """A finished batch with its outputs."""
        if (record := records.get(self.keys[number])) is None:
            raise InputError(f"A batch of `{self.title}` is gone from {records.folder}. Run this again.")
        return record.data


@dataclass(eq=False)
class Workload:
    """The jobs of one model, with any adapters, or of one scorer. A worker loads that once, and serves them all."""

    #: Such as "the model smol".
    title: str
    #: What `open_subject` loads. A user's own code also has the fields of its "origin".
    subject: dict[str, Any]
    #: For each worker.
    gpus: int
    jobs: list[Job] = field(default_factory=list)
    #: An endpoint has one worker, so that its `concurrency` bounds the whole run.
    has_one_worker: bool = False
    #: The bytes of its weights, if they are known.
    memory: int | None = None
    _known_failed: set[int] = field(default_factory=set)

    @property
    def is_open(self) -> bool:
        return any(job.is_open for job in self.jobs)

    def left(self) -> Iterator[tuple[int, int]]:
        """The job and the batch, by number, of all that is still to do."""
        for place, job in enumerate(self.jobs):
            if job.is_open:
                yield from ((place, number) for number in range(len(job.batches)) if number not in job.done)

    def work_item(self, place: int, number: int) -> dict[str, Any]:
        """A batch as a worker gets it."""
        job = self.jobs[place]
        item = {"job": place, "batch": number, "key": job.keys[number], "allows_missing": job.allows_missing}
        return item | {"adapted": job.adapted} | job.content(job.batches[number])

    def newly_failed(self) -> set[int]:
        """The jobs, by number, that have failed since the last call."""
        new = {place for place, job in enumerate(self.jobs) if job.failure} - self._known_failed
        self._known_failed |= new
        return new

    def fail(self, failure: Failure) -> None:
        for job in self.jobs:
            if job.is_open:
                job.failure = failure


def made(jobs: Sequence[Job], fact: str) -> list[Any]:
    """One fact of how each finished batch was made, such as its "device"."""
    return [record.data["made"][fact] for job in jobs for record in job.done.values()]


def listing(rows: Sequence[int]) -> str:
    """
    >>> listing(range(24, 34))
    'the samples 24, 25, 26, 27, 28, 29, 30, 31 and 2 more'
    """
    more = f" and {len(rows) - 8} more" if len(rows) > 8 else ""
    return f"the sample{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:8]))}{more}"
