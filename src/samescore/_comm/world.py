"""What `init` started in this process."""

import os
import weakref
from dataclasses import dataclass, field

from samescore._cluster import Launch, detect_ranks
from samescore._cluster.devices import checked_request
from samescore._cluster.hardware import announce, pick_device
from samescore._comm.communicator import Transport
from samescore._comm.liveness.heartbeat import Heartbeat


@dataclass(frozen=True, kw_only=True)
class World:
    """This process's place in the job, as `init` returns it."""

    rank: int
    size: int
    local_rank: int
    """The rank among those on this host."""
    device: str
    """Where this rank computes: "cpu", "mps" or "cuda:N"."""
    launcher: str
    loader_workers: int
    """A DataLoader's `num_workers`, from the CPUs that this rank may use and does not share."""


@dataclass(kw_only=True)
class Session:
    world: World
    launch: Launch
    cpus: int
    transport: Transport | None
    """None where the ranks talk through torch's default group, which is the user's to destroy or replace."""
    group: weakref.ref[object] | None = None
    heartbeat: Heartbeat | None = None
    owns_group: bool = False
    pid: int = field(default_factory=os.getpid)


_session: Session | None = None


def current_session() -> Session | None:
    """What `init` started, or None in a forked child, which inherits it but is not a rank."""
    return _session if _session and _session.pid == os.getpid() else None


def set_session(session: Session | None) -> None:
    global _session
    _session = session


def current_world() -> World | None:
    """What `init` returned, or None before it."""
    session = current_session()
    return session.world if session else None


def choose_device(request: str) -> str:
    """The device for "auto", "cpu", "cuda", "cuda:N" or "mps". After `init`, "auto" is the world's.

    >>> choose_device("cpu")
    'cpu'
    """
    request = checked_request(request)
    if request == "cpu":
        return request
    world = current_world()
    if world and request in ("auto", world.device, world.device.partition(":")[0]):
        return world.device
    rank, local_rank = (world.rank, world.local_rank) if world else detect_ranks()
    choice = pick_device(request, local_rank)
    announce(request, choice, rank)
    return choice.device
