"""A workload's queue, as a folder that the coordinator and its workers share, on one host or many.

    config              what a worker loads, and where it saves
    todo/ITEM           a work item that no worker has claimed
    taken/WORKER/ITEM   one in flight. A rename is the claim, so one worker wins it even on NFS
    events/WORKER       lines of JSON
    output/WORKER       what the worker prints

Each file has one writer, since appending from several hosts is not safe on NFS. The queue lasts for one run: finished
batches are in the batch cache, so nothing here has to survive a crash.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from samescore._store.codec import pack, unpack
from samescore._store.writing import writing_to

#: The numbers of a job and of its batch. A third number stands for one sample of that batch, tried alone.
ItemId = tuple[int, ...]

#: In a worker's output, this line says that what follows belongs to that job's log.
_MARK = re.compile(rb"\0job (\d+)\n")


class WorkQueue:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._todo = folder / "todo"
        self._offsets: dict[Path, int] = {}
        self._job_of: dict[str, int] = {}

    def create(self, config: dict[str, Any]) -> None:
        self.config = config
        with writing_to(self.folder):
            for name in ("todo", "taken", "events", "output"):
                (self.folder / name).mkdir(parents=True)

    def share(self) -> None:
        """Write the config for other processes. One that stays in this process may hold a live model."""
        with writing_to(self.folder):
            (self.folder / "config").write_bytes(pack("config", self.config))

    @cached_property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = unpack("config", (self.folder / "config").read_bytes())
        return config

    def add(self, items: Iterable[tuple[ItemId, dict[str, Any]]]) -> None:
        partial = self._todo / ".partial"
        with writing_to(self.folder):
            for item, content in items:
                partial.write_bytes(pack("work item", content))
                partial.rename(self._todo / _name(item))

    def enrol(self, worker: str) -> None:
        """Make a worker's files before it starts, since NFS remembers for up to a minute that a file was absent."""
        with writing_to(self.folder):
            (self.folder / "taken" / worker).mkdir()
            (self.folder / "events" / worker).touch()
            self.output_of(worker).touch()

    def waiting(self) -> list[ItemId]:
        return _listed(self._todo)

    def withdraw(self, unwanted: Callable[[ItemId], bool]) -> None:
        for item in filter(unwanted, self.waiting()):
            (self._todo / _name(item)).unlink(missing_ok=True)

    def claims(self, worker: str, index: int, workers: int) -> Iterator[tuple[ItemId, dict[str, Any]]]:
        """The items that this worker wins, until none is left. It holds each until `finish`.

        It first tries every `workers`-th, so that a thousand workers do not all reach for the same file.
        """
        own = self.folder / "taken" / worker
        while waiting := self.waiting():
            misses = 0
            for item in waiting[index % min(workers, len(waiting)) :: workers]:
                with writing_to(own), contextlib.suppress(FileNotFoundError):
                    (self._todo / _name(item)).rename(own / _name(item))
                try:  # NFS may report a rename as failed that it has made.
                    payload = (own / _name(item)).read_bytes()
                except FileNotFoundError:
                    if (misses := misses + 1) > 8:
                        break
                    continue
                yield item, unpack("work item", payload)

    def held(self, worker: str) -> list[ItemId]:
        return _listed(self.folder / "taken" / worker)

    def finish(self, worker: str, item: ItemId) -> None:
        (self.folder / "taken" / worker / _name(item)).unlink(missing_ok=True)

    def release(self, worker: str) -> None:
        """Put back the items of a worker that has ended."""
        for name in map(_name, self.held(worker)):
            with writing_to(self._todo), contextlib.suppress(FileNotFoundError):
                (self.folder / "taken" / worker / name).rename(self._todo / name)

    def report(self, worker: str, event: dict[str, Any]) -> None:
        # The line break in front ends whatever a worker of this name left half-written.
        path = self.folder / "events" / worker
        with writing_to(path), path.open("ab") as file:
            file.write(f"\n{json.dumps(event)}\n".encode())

    def new_events(self, worker: str) -> list[dict[str, Any]]:
        """What a worker has reported since the last call."""
        events = []
        for line in filter(None, self._new_lines(self.folder / "events" / worker).split(b"\n")):
            with contextlib.suppress(ValueError):
                events.append(json.loads(line))
        return events

    def output_of(self, worker: str) -> Path:
        return self.folder / "output" / worker

    def mark_output(self, worker: str, job: int) -> None:
        """What the worker prints from now on belongs to this job."""
        with contextlib.suppress(OSError), self.output_of(worker).open("ab") as file:
            file.write(b"\0job %d\n" % job)

    def new_output(self, worker: str, *, has_ended: bool) -> Iterator[tuple[int | None, bytes]]:
        """What a worker has printed since the last call, by job. The job is None before the worker's first mark."""
        parts = _MARK.split(self._new_lines(self.output_of(worker), whole=has_ended))
        for mark, text in zip([None, *parts[1::2]], parts[::2], strict=True):
            if mark:
                self._job_of[worker] = int(mark)
            if text:
                yield self._job_of.get(worker), text.removesuffix(b"\n") + b"\n"

    def _new_lines(self, path: Path, *, whole: bool = False) -> bytes:
        """Unless `whole`, a line that is still being written is left for the next call."""
        try:
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                new = file.read()
        except FileNotFoundError:
            return b""
        new = new if whole else new[: new.rfind(b"\n") + 1]
        self._offsets[path] = self._offsets.get(path, 0) + len(new)
        return new


def _name(item: ItemId) -> str:
    return "-".join(map(str, item))


def _listed(folder: Path) -> list[ItemId]:
    try:
        names = [path.name for path in folder.iterdir() if path.name[0] != "."]
    except FileNotFoundError:
        return []
    return sorted(tuple(map(int, name.split("-"))) for name in names)
