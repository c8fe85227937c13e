"""From whatever `comm=` may be to a `Communicator`."""

import contextlib
import logging
import sys
from numbers import Integral

from samescore._cluster import detect
from samescore._cluster.notices import say_once
from samescore._comm.communicator import Communicator, Local
from samescore._comm.transports.jax import JaxTransport
from samescore._comm.transports.mpi import MpiTransport
from samescore._comm.transports.paddle import PaddleTransport
from samescore._comm.transports.torch import TorchTransport, default_group
from samescore._comm.world import current_session
from samescore._errors import InputError, suggestion

_BY_NAME: dict[str, type[Communicator]] = {"local": Local, "jax": JaxTransport, "paddle": PaddleTransport}
_CHOICES = 'None, "local", "jax", "paddle", a torch process group, an mpi4py communicator or a Communicator'


def resolve(comm: object) -> Communicator:
    """The communicator that `comm` stands for. Talks to no one, and imports only a library that `comm` names.

    None is torch's default group if there is one, else what `init` started, else one process.

    >>> resolve("local").size
    1
    """
    if comm is None:
        return _default()
    if isinstance(comm, Communicator):
        return _checked(comm)
    if isinstance(comm, str):
        if comm not in _BY_NAME:
            raise InputError(f"comm={comm!r} is unknown.{suggestion(comm, _BY_NAME)} It may be {_CHOICES}.")
        return _BY_NAME[comm]()
    if (dist := sys.modules.get("torch.distributed")) and dist.is_available():
        if isinstance(comm, dist.ProcessGroup):
            return TorchTransport(comm)
        if isinstance(comm, int) and comm == dist.GroupMember.NON_GROUP_MEMBER:
            raise InputError(
                'comm is a torch group that this rank is not in. Pass comm="local" on such ranks.'
            )
    if (mpi := sys.modules.get("mpi4py.MPI")) and isinstance(comm, mpi.Comm):
        return MpiTransport(comm)
    raise InputError(f"comm is a {type(comm).__name__}, but must be {_CHOICES}.")


def _default() -> Communicator:
    if (group := default_group()) is not None:
        return TorchTransport(group)
    session = current_session()
    if session and session.transport:
        return session.transport
    with contextlib.suppress(InputError):
        if (launch := detect()).size > 1 and launch.rank == 0:
            say_once(
                f"{launch.launcher} started {launch.size} ranks, but they are not connected, so each "
                'scores only its own samples. Call samescore.init() first, or pass comm="local" on purpose.',
                logging.WARNING,
            )
    return Local()


def _checked(comm: Communicator) -> Communicator:
    rank, size = getattr(comm, "rank", None), getattr(comm, "size", None)
    if not (isinstance(rank, Integral) and isinstance(size, Integral) and 0 <= int(rank) < int(size)):
        raise InputError(
            f"{type(comm).__name__} has rank={rank!r} and size={size!r}, but a Communicator needs whole "
            "numbers with 0 <= rank < size, as attributes or properties."
        )
    return comm
