"""`init`: from a launcher's variables to connected ranks, each on its device."""

import atexit
import contextlib
import logging
import math
import os
import sys
import weakref
from dataclasses import replace

from samescore._cluster import Launch, cpus, detect
from samescore._cluster.devices import Choice, checked_request, choose_backend
from samescore._cluster.hardware import announce, bind, pick_device
from samescore._cluster.notices import say_once
from samescore._comm.communicator import Local, Transport
from samescore._comm.liveness.exit import out_of_step
from samescore._comm.startup import rendezvous
from samescore._comm.startup.handshake import Handshake
from samescore._comm.transports.sockets import SocketTransport
from samescore._comm.transports.store import StoreTransport
from samescore._comm.transports.torch import TorchTransport, default_group
from samescore._comm.world import Session, World, current_session, set_session
from samescore._errors import InputError

DEFAULT_TIMEOUT = 60.0
# Ranks start unevenly: importing torch from a cold network file system can take minutes.
_DEFAULT_PATIENCE = 300.0
_LEAST_PATIENCE = 20.0


def init(
    *,
    init_method: str | None = None,
    rank: int | None = None,
    size: int | None = None,
    device: str = "auto",
    timeout: float | None = None,
) -> World:
    """Connect this process to the job's other ranks, under any launcher or none, and bind its device.

    Every rank must call it. It starts torch's default group (gloo, with NCCL for GPU tensors if each rank has its
    own GPU) or adopts one that exists, starts the heartbeat, and cleans up at exit. A second call returns the
    same world.

    Args:
        init_method: Where to meet, if the launcher does not say: "env://", "tcp://HOST:PORT" or "file:///PATH".
        rank: This process's rank, in place of the launcher's.
        size: The number of ranks, in place of the launcher's.
        device: "auto" (CUDA, then MPS, then the CPU), "cpu", "cuda", "cuda:N" or "mps".
        timeout: The seconds after which a frozen or silent rank counts as lost, by default 60. A busy rank is
            not silent. It also limits the wait for all ranks to start (at least 20 s, by default 5 minutes).

    >>> world = init(device="cpu")
    >>> world.rank, world.size, world.device
    (0, 1, 'cpu')
    """
    request = checked_request(device)
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise InputError(f"timeout is {timeout!r}, but must be a positive number of seconds.")
    session = current_session()
    if session and _still_joined(session):
        return _again(session.world, rank, size, request)
    adopted = _adopted(rank, size)
    launch, path = (adopted, None) if adopted else rendezvous.plan(os.environ, init_method, rank, size)
    alone_as_before = session and session.launch == launch and session.group is None and not adopted
    if session and alone_as_before and request in ("auto", session.world.device):
        return session.world
    _shut_down()
    if launch.notice:
        say_once(launch.notice, logging.WARNING)
    patience = _DEFAULT_PATIENCE if timeout is None else max(timeout, _LEAST_PATIENCE)
    atexit.register(_shut_down)
    try:
        return _start(launch, path, request, timeout or DEFAULT_TIMEOUT, patience, bool(init_method))
    except BaseException as error:
        _shut_down(error)
        raise


def _start(
    launch: Launch, path: str | None, request: str, timeout: float, patience: float, explicit: bool
) -> World:
    group = default_group()
    comm: Transport
    if group is not None:
        request = _device_of_group(request)
        comm = TorchTransport(group)
    elif launch.size > 1 or ((explicit or launch.launcher == "torchrun") and _may_start_group(launch, path)):
        comm = rendezvous.meet(launch, path, patience)
    else:
        comm = Local()
    ranks = Handshake(comm, launch, patience)
    world = World(
        rank=comm.rank, size=comm.size, local_rank=0, device="cpu", launcher=launch.launcher, loader_workers=0
    )
    session = Session(world=world, launch=launch, cpus=1, transport=None if group is not None else comm)
    session.group = None if group is None else weakref.ref(group)
    set_session(session)
    local_rank, session.cpus, address = ranks.neighbours()
    if comm.size > 1:
        session.heartbeat = ranks.start_heartbeat(address, timeout)

    choice = Choice("cpu", "")

    def take_device() -> tuple[str | None, bool]:
        nonlocal choice
        choice = pick_device(request, local_rank)
        return bind(choice.device), sys.modules.get("torch") is not None

    backend, reason, any_gpu, all_use_torch = ranks.agree(take_device, _backend_for)
    announce(request, choice, comm.rank)
    session.world = replace(
        world, local_rank=local_rank, device=choice.device, loader_workers=cpus.loader_workers(session.cpus)
    )
    # Under mpirun, a torch group is started only for ranks that use torch.
    if isinstance(comm, StoreTransport) or (comm.size > 1 and group is None and all_use_torch):
        if backend == "gloo" and any_gpu and comm.rank == 0:
            say_once(f"The ranks talk over gloo, as {reason}. They still compute on their own devices.")
        ranks.start_group(backend, address)
        if isinstance(comm, SocketTransport):
            comm.close()
        session.transport, session.group, session.owns_group = None, weakref.ref(default_group()), True
    return session.world


def _backend_for(told: list[tuple[str | None, bool]]) -> tuple[str, str, bool, bool]:
    """From each rank's GPU and use of torch: the backend, why, whether any has a GPU, and whether all use torch."""
    gpus, use_torch = zip(*told, strict=True)
    return *choose_backend(gpus), any(gpus), all(use_torch)


def _still_joined(session: Session) -> bool:
    """Whether the ranks are still connected. False for one process, and after the user destroyed the group."""
    if session.group is not None:
        return default_group() is not None and session.group() is default_group()
    return not isinstance(session.transport, Local)


def _may_start_group(launch: Launch, path: str | None) -> bool:
    """Whether to start a group of one rank, so that a script's own torch.distributed calls work."""
    return sys.modules.get("torch") is not None and (path is not None or launch.port is not None)


def _adopted(rank: int | None, size: int | None) -> Launch | None:
    """The launch as an existing torch group has it, with whatever the launcher adds."""
    group = default_group()
    if group is None:
        return None
    place = group.rank(), group.size()
    if rank not in (None, place[0]) or size not in (None, place[1]):
        raise InputError(
            f"init got rank={rank} and size={size}, but torch's group says {place[0]} of {place[1]}."
        )
    with contextlib.suppress(InputError):
        if (launch := detect()).launcher != "local" and (launch.rank, launch.size) == place:
            return launch
    return Launch(
        launcher="torch",
        reason="a torch.distributed group exists already",
        rank=place[0],
        size=place[1],
        local_rank=None,
        local_size=None,
        address=os.environ.get("MASTER_ADDR"),
    )


def _device_of_group(request: str) -> str:
    """The GPU that an existing group uses, since an NCCL group cannot move to another."""
    import torch

    if request in ("auto", "cuda"):
        if bound := getattr(default_group(), "bound_device_id", None):
            return str(bound)
        if torch.cuda.is_initialized() and torch.cuda.current_device() != 0:  # type: ignore[no-untyped-call]
            return f"cuda:{torch.cuda.current_device()}"
    return request


def _again(world: World, rank: int | None, size: int | None, request: str) -> World:
    same_device = request in ("auto", world.device, world.device.partition(":")[0])
    if not same_device or rank not in (None, world.rank) or size not in (None, world.size):
        raise InputError(
            f"init has already made this rank {world.rank} of {world.size} on {world.device}, and a "
            "second call cannot change that. Give the arguments to the first call."
        )
    return world


def _shut_down(error: BaseException | None = None) -> None:
    atexit.unregister(_shut_down)
    session = current_session()
    if session is None:
        return
    set_session(None)
    error = error or getattr(sys, "last_value", None)
    if session.heartbeat:
        cause = f" with {type(error).__name__}: {str(error)[:1000].rstrip('.')}" if error else ""
        session.heartbeat.stop(
            f"has exited{cause}"
            if error
            else "has exited without calling compute or evaluate as the others did"
        )
    if out_of_step():
        return  # An orderly end would wait for ranks that may never come.
    if isinstance(session.transport, SocketTransport):
        session.transport.close()
    # Destroying an NCCL group can wait for peers, which know nothing of this rank's error yet.
    if (
        session.owns_group
        and _still_joined(session)
        and not (error and session.world.device.startswith("cuda"))
    ):
        import torch.distributed as dist

        dist.destroy_process_group()
