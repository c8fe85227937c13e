"""The rendezvous: the launcher's variables and the caller's arguments give a transport between the ranks."""

import contextlib
import importlib
import os
import socket
import struct
import sys
import threading
from collections.abc import Mapping
from concurrent import futures
from dataclasses import replace
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from samescore._cluster import Launch, detect
from samescore._cluster.launch import derived_port
from samescore._comm.communicator import Transport
from samescore._comm.startup import tcp
from samescore._comm.transports.mpi import MpiTransport
from samescore._comm.transports.sockets import SocketTransport
from samescore._comm.transports.store import StoreTransport
from samescore._errors import InputError, RankError

_MPI_LAUNCHERS = ("openmpi", "pmi")
# By port. A store stays up for a later `init`, to which the other ranks may come before rank 0.
_served: dict[int, Any] = {}


def plan(
    env: Mapping[str, str], init_method: str | None, rank: int | None, size: int | None
) -> tuple[Launch, str | None]:
    """The launch as the caller's arguments override it, and the path of the rendezvous file, if any.

    >>> launch, _ = plan({}, "tcp://node7:2345", 1, 4)
    >>> launch.rank, launch.size, launch.address, launch.port
    (1, 4, 'node7', 2345)
    """
    url = urlsplit(init_method or "env://")
    if url.scheme not in ("env", "tcp", "file"):
        raise InputError(
            f"init_method is {init_method!r}, but must be env://, tcp://HOST:PORT or file:///PATH."
        )
    query = {name: values[-1] for name, values in parse_qs(url.query).items()}
    given = {"RANK": query.get("rank") if rank is None else rank}
    given["WORLD_SIZE"] = query.get("world_size") if size is None else size
    launch = _with_place(env, {name: str(value) for name, value in given.items() if value is not None})
    if url.scheme == "tcp":
        try:
            address, port = url.hostname, url.port
        except ValueError:
            address = port = None
        if not address or not port:
            raise InputError(f"init_method is {init_method!r}, but needs a host and a port: tcp://HOST:PORT.")
        launch = replace(launch, address=address, port=port, node_order=None)
    if url.scheme == "file" and (not url.path or url.netloc):
        raise InputError(f"init_method is {init_method!r}, but needs an absolute path: file:///PATH.")
    if url.scheme != "env" and launch.launcher == "local":
        raise InputError(
            f"init_method is {init_method!r}, but no launcher tells the rank. Pass rank= and size=."
        )
    return launch, unquote(url.path) if url.scheme == "file" else None


def _with_place(env: Mapping[str, str], given: dict[str, str]) -> Launch:
    """What the caller gave wins, and the launcher supplies the rest."""
    if not given:
        return detect(env)
    found = None
    with contextlib.suppress(InputError):
        found = detect(env)
    known = {name: env[name] for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT") if name in env}
    if found and found.launcher != "local":
        known |= {"RANK": str(found.rank), "WORLD_SIZE": str(found.size)}
    try:
        launch = detect(known | given)
    except InputError as error:
        message = str(error)
        for name, argument in (("RANK", "rank="), ("WORLD_SIZE", "size=")):
            message = message.replace(name, argument if name in given or name not in known else name)
        raise InputError(message) from None
    if found and (found.rank, found.size) == (launch.rank, launch.size) and found.launcher != "local":
        return found
    launch = replace(launch, launcher="explicit", reason="rank= or size= was given")
    if found and found.launcher != "local":
        launch = replace(launch, address=found.address, port=found.port, job=found.job)
    return launch


def meet(launch: Launch, path: str | None, patience: float) -> Transport:
    """Connect through MPI under mpirun if it is in use or needed, else through torch's store, else sockets."""
    under_mpi = launch.launcher in _MPI_LAUNCHERS
    if path is None and under_mpi:
        if "mpi4py.MPI" in sys.modules or launch.address is None or launch.port is None:
            with contextlib.suppress(ImportError, RuntimeError):  # mpi4py is missing, or finds no library
                from mpi4py import MPI

                return MpiTransport(MPI.COMM_WORLD)
        if launch.port is None and launch.local_size == launch.size:
            job = f"{launch.launcher}-{_launcher_pid()}"
            launch = replace(launch, job=job, port=derived_port(job))
    if path is None and (launch.address is None or launch.port is None):
        missing = "MASTER_ADDR" if launch.address is None else "MASTER_PORT"
        other_way = "install samescore's `mpi` extra" if under_mpi else "pass init_method="
        raise InputError(
            f"This is rank {launch.rank} of {launch.size} ({launch.reason}), but {missing} is not set. Set "
            f"MASTER_ADDR to the host of rank 0 and MASTER_PORT to a free port there, or {other_way}."
        )
    if path is None and launch.node_order is not None and launch.size > 1:
        launch = replace(launch, address=_host_of_rank_0(launch, patience))
    if (path or not under_mpi or sys.modules.get("torch")) and _has_torch():
        return StoreTransport(open_store(launch, path, patience), launch.rank, launch.size)
    if path is not None:
        raise InputError("init_method=file:// needs torch, which is not installed. Use tcp://HOST:PORT.")
    return _sockets(launch, patience)


def open_store(launch: Launch, path: str | None, patience: float, server: socket.socket | None = None) -> Any:
    """A store for this launch alone, even if another job or an earlier group uses the same server."""
    dist = importlib.import_module("torch.distributed")  # whose stores are untyped
    address, port = launch.address or "", launch.port or 0
    # torchrun's agent serves a store at MASTER_PORT itself.
    hosted = (os.environ.get("TORCHELASTIC_USE_AGENT_STORE"), os.environ.get("MASTER_PORT")) == (
        "True",
        str(port),
    )
    try:
        if path is not None:
            store = dist.FileStore(path, launch.size)
            store.set_timeout(timedelta(seconds=patience))
        elif launch.rank == 0 and not hosted:
            if server or port not in _served:
                # Left to itself, the store would listen on every interface, even for 127.0.0.1.
                descriptor = (server or tcp.listen(address, port, launch.size)).detach()
                options = {"wait_for_workers": False, "multi_tenant": True, "master_listen_fd": descriptor}
                options["use_libuv"] = (
                    sys.modules["torch"].__version__ >= "2.8"
                )  # Before, it takes no socket.
                _served[port] = _tcp_store(address, port, patience, is_master=True, **options)
            store = _served[port]
        else:
            # torch's own retries print stack traces, and overrun the timeout.
            tcp.reach(address, port, patience).close()
            store = _tcp_store(address, port, patience)
        job = f"samescore/{launch.job}/{launch.size}/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        return dist.PrefixStore(f"{job}/{store.add(f'{job}/starts/{launch.rank}', 1)}", store)
    except RuntimeError as error:
        place = path or f"rank 0 at {address}:{port}"
        raise RankError(f"rank {launch.rank} cannot meet the others through {place}: {error}") from error


def _tcp_store(address: str, port: int, patience: float, **options: Any) -> Any:
    """Where a port accepts a connection and never answers, torch waits for ever, so it waits in a thread."""
    dist, outcome = importlib.import_module("torch.distributed"), futures.Future[Any]()

    def connect() -> None:
        try:
            outcome.set_result(dist.TCPStore(address, port, timeout=timedelta(seconds=patience), **options))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=connect, name="samescore-store", daemon=True).start()
    for _ in tcp.attempts(patience, lambda: f"torch's store at {address}:{port}"):
        if futures.wait([outcome], 0.1).done:
            return outcome.result()
    raise RankError(
        f"{address}:{port} accepted the connection, but did not answer within {patience:g} s. Check that rank 0 is "
        "running, and that no other program listens on MASTER_PORT."
    )


def _sockets(launch: Launch, patience: float) -> SocketTransport:
    address, port, job = launch.address or "", launch.port or 0, f"{launch.job}/{launch.size}"
    if launch.rank == 0:
        peers = tcp.accept(tcp.listen(address, port, launch.size), job, launch.size, patience)
        tcp.admit(peers)
    else:
        peers = [tcp.join(address, port, job, launch.rank, patience)]
        tcp.await_admission(peers[0], patience)
    return SocketTransport(launch.rank, launch.size, peers)


def _host_of_rank_0(launch: Launch, patience: float) -> str:
    """Meet on the first host, to learn which one holds rank 0."""
    with contextlib.closing(_sockets(replace(launch, rank=launch.node_order or 0), patience)) as connections:
        hosts = connections.gather(socket.gethostname().encode() if launch.rank == 0 else b"")
        return connections.broadcast(b"".join(hosts) if hosts else None).decode()


def _has_torch() -> bool:
    try:
        import torch.distributed as dist
    except ImportError:
        return False
    return dist.is_available()


def _launcher_pid() -> int:
    """MPICH's mpiexec gives a job no name, but on one host its process id will do. The other end of PMI_FD
    tells it even where a wrapper script stands between."""
    if sys.platform == "linux":
        with (
            contextlib.suppress(KeyError, ValueError, OSError),
            socket.fromfd(int(os.environ["PMI_FD"]), socket.AF_UNIX, socket.SOCK_STREAM) as connection,
        ):
            pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return int(pid)
    return os.getppid()
