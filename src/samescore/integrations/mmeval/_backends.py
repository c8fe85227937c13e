"""MMEval's backends, which say how ranks talk, as names for samescore's communicators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from samescore._comm import Communicator, exchange, resolve
from samescore._comm.transports.torch import default_group
from samescore._errors import InputError, suggestion
from samescore._loop.evaluator import DEADLINE
from samescore.integrations._libraries import library
from samescore.integrations.mmeval._wire import decode, encode

#: For each backend, its `comm=` as things stand; None until its ranks are connected.
_COMMS: dict[str, Callable[[], Any]] = {
    "non_dist": lambda: None,
    "mpi4py": lambda: library("mpi4py.MPI", extra="mpi").COMM_WORLD,
    "torch_cpu": default_group,
    "torch_cuda": default_group,
    "paddle_dist": lambda: "paddle",
}
_default = "non_dist"


@dataclass(frozen=True)
class Backend:
    """A metric's `dist_comm`. It looks for the ranks anew at each use, so it may be made before they connect."""

    name: str

    @property
    def is_initialized(self) -> bool:
        return _COMMS[self.name]() is not None

    @property
    def communicator(self) -> Communicator:
        comm = _COMMS[self.name]()
        return resolve("local" if comm is None else comm)

    @property
    def rank(self) -> int:
        return self.communicator.rank

    @property
    def world_size(self) -> int:
        return self.communicator.size

    def all_gather_object(self, obj: Any) -> list[Any]:
        """Every rank's `obj`, on every rank."""
        return [decode(message)["obj"] for message in self._all_gather(lambda: encode(obj=obj))]

    def broadcast_object(self, obj: Any, src: int = 0) -> Any:
        """The `obj` of rank `src`, on every rank."""
        return decode(self._all_gather(lambda: encode(obj=obj) if self.rank == src else b"")[src])["obj"]

    def _all_gather(self, contribute: Callable[[], bytes]) -> list[bytes]:
        reply = exchange(self.communicator, contribute, lambda each: encode(messages=each), deadline=DEADLINE)
        return list(decode(reply)["messages"])


def list_all_backends() -> list[str]:
    """The names that `dist_backend` takes."""
    return list(_COMMS)


def get_dist_backend(dist_backend: str | None = None) -> Backend:
    """The backend of that name, or the default one."""
    name = _default if dist_backend is None else dist_backend
    if name not in _COMMS:
        raise InputError(
            f"dist_backend={name!r} is unknown.{suggestion(str(name), _COMMS)} It may be {', '.join(_COMMS)}."
        )
    return Backend(name)


def set_default_dist_backend(dist_backend: str) -> None:
    """Choose the backend of the metrics that are made from now on without one."""
    global _default
    _default = get_dist_backend(dist_backend).name
