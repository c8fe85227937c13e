"""What the coordinator needs of a place that runs workers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Command:
    """One worker. Several may be started together, and a scheduler may start the same one again."""

    argv: Sequence[str]
    #: Where its output is appended.
    log: Path


class Status(NamedTuple):
    #: A worker that was pre-empted is "queued" again. "ended" is exit status 0, and "died" is any other end.
    state: Literal["queued", "running", "ended", "died"]
    #: Of a death, what continues "The worker ...", such as "was killed by signal 9 (Killed)."
    reason: str = ""


class Needs(NamedTuple):
    """What each worker of a model or a scorer needs."""

    gpus: int
    #: The bytes of its weights, if they are known.
    weights: int | None = None
    #: The places at which it must not start, as `Worker.place` names them.
    avoid: frozenset[str] = frozenset()


class Worker(ABC):
    #: Its GPUs or its node, where it has any to itself.
    place: Sequence[str] = ()

    @abstractmethod
    def status(self) -> Status:
        """Asked many times a second, so it must be cheap."""

    @abstractmethod
    def stop(self) -> None:
        """End it with all that it has started, and free its GPUs."""


class Executor(ABC):
    """A context manager. No worker outlives it."""

    @abstractmethod
    def check(self, needs: Mapping[str, int]) -> None:
        """Refuse, before any work, what can never be met. `needs` maps such as "the model smol" to its GPUs."""

    @abstractmethod
    def describe(self, gpus: int) -> str:
        """Where a worker with this need would run, for a dry run: "cpu", or "2 of the GPUs 5,7,8"."""

    @abstractmethod
    def has_place(self, needs: Needs) -> bool:
        """Whether such a worker could start somewhere, if no others were running."""

    @abstractmethod
    def room(self, needs: Needs) -> int:
        """How many more such workers can be started now. With none running and a place, it is at least 1."""

    @abstractmethod
    def start(self, title: str, commands: Sequence[Command], needs: Needs) -> list[Worker]:
        """Start a worker for each command, with GPUs of its own if there are any to give."""

    def __enter__(self) -> "Executor":
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...
