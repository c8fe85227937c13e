"""A workload's queue, as a folder that the coordinator and its workers share, on one host or many.

    config            what a worker loads, and where it saves and logs
    todo/N            a batch that no worker has claimed
    taken/WORKER/N    a batch in flight; a rename is the claim, so one worker wins it even on NFS
    events/WORKER     lines of JSON that only this worker appends

It lasts for one run. Finished batches are in the batch cache, so nothing here has to survive a crash.
"""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from samescore._store.codec import pack, unpack
from samescore._store.writing import writing_to


class WorkQueue:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._todo = folder / "todo"
        self._offsets: dict[str, int] = {}

    def fill(self, config: dict[str, Any], items: Iterable[dict[str, Any]]) -> None:
        """Before any worker starts."""
        self.config = config
        with writing_to(self.folder):
            for name in ("todo", "taken", "events"):
                (self.folder / name).mkdir(parents=True)
            for item in items:
                (self._todo / _name(item["job"], item["batch"])).write_bytes(pack("work item", item))

    def share(self) -> None:
        """Write the config for other processes. One that stays in this process may hold a live model."""
        with writing_to(self.folder):
            (self.folder / "config").write_bytes(pack("config", self.config))

    @cached_property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = unpack("config", (self.folder / "config").read_bytes())
        return config

    def waiting(self) -> list[tuple[int, int]]:
        return _listed(self._todo)

    def claims(self, worker: str, index: int, workers: int) -> Iterator[dict[str, Any]]:
        """The work items that this worker wins, until none is left. Each is in flight until the next is asked for.

        It first tries every `workers`-th, so that a thousand workers do not all reach for the same file.
        """
        own = self.folder / "taken" / worker
        with writing_to(own):
            own.mkdir(exist_ok=True)
        while waiting := self.waiting():
            misses = 0
            for job, batch in waiting[index % min(workers, len(waiting)) :: workers]:
                name = _name(job, batch)
                with writing_to(own), contextlib.suppress(FileNotFoundError):
                    (self._todo / name).rename(own / name)
                try:  # NFS may report a rename as failed that it has made.
                    payload = (own / name).read_bytes()
                except FileNotFoundError:
                    if (misses := misses + 1) > 8:
                        break
                    continue
                yield unpack("work item", payload)
                (own / name).unlink(missing_ok=True)

    def release(self, worker: str) -> list[tuple[int, int]]:
        """Put back the batches of a worker that has ended, and return them."""
        own = self.folder / "taken" / worker
        held = _listed(own)
        for name in (_name(*each) for each in held):
            with writing_to(self._todo), contextlib.suppress(FileNotFoundError):
                (own / name).rename(self._todo / name)
        return held

    def withdraw(self, jobs: Collection[int]) -> None:
        for each in self.waiting() if jobs else ():
            if each[0] in jobs:
                (self._todo / _name(*each)).unlink(missing_ok=True)

    def report(self, worker: str, event: dict[str, Any]) -> None:
        # The line break in front ends whatever a worker of this name left half-written.
        path = self.folder / "events" / worker
        with writing_to(path), path.open("ab") as file:
            file.write(f"\n{json.dumps(event)}\n".encode())

    def new_events(self, worker: str) -> list[dict[str, Any]]:
        """What a worker has reported since the last call."""
        try:
            with (self.folder / "events" / worker).open("rb") as file:
                file.seek(self._offsets.get(worker, 0))
                whole, end, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._offsets[worker] = self._offsets.get(worker, 0) + len(whole + end)
        events = []
        for line in filter(None, whole.split(b"\n")):
            with contextlib.suppress(ValueError):
                events.append(json.loads(line))
        return events


def _name(job: int, batch: int) -> str:
    return f"{job}-{batch}"


def _listed(folder: Path) -> list[tuple[int, int]]:
    try:
        names = [path.name.partition("-") for path in folder.iterdir() if path.name[0] != "."]
    except FileNotFoundError:
        return []
    return sorted((int(job), int(batch)) for job, _, batch in names)
