"""TCP connections from every rank to rank 0."""

import contextlib
import hashlib
import hmac
import os
import selectors
import socket
import sys
import time
from collections.abc import Callable, Iterator

from samescore._cluster import log
from samescore._cluster.launch import LOOPBACK
from samescore._comm.collective import NOTICE_EVERY
from samescore._comm.failure import name_ranks
from samescore._comm.transports.sockets import receive_exactly
from samescore._errors import RankError

_HELLO = 32 + 4  # the job's digest, and a rank


def listen(address: str, port: int, size: int) -> socket.socket:
    """Rank 0's listening socket: on loopback if that is its address, else on every interface.

    A host name will not do, as it often resolves to loopback on the host itself, and only there.
    """
    _allow_open_files(3 * size + 256)
    try:
        if address == "::1":
            return socket.create_server((address, port), family=socket.AF_INET6, backlog=size + 128)
        if address == "localhost" or address.startswith("127."):
            return socket.create_server(
                (LOOPBACK if address == "localhost" else address, port), backlog=size + 128
            )
        if socket.has_dualstack_ipv6():
            return socket.create_server(
                ("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=size + 128
            )
        return socket.create_server(("", port), backlog=size + 128)
    except OSError as error:
        raise RankError(
            f"rank 0 cannot listen on port {port}: {os.strerror(error.errno or 0)}. Set MASTER_PORT to a free port "
            "on every rank, and check that only one process is rank 0."
        ) from None


def accept(server: socket.socket, job: str, size: int, patience: float) -> list[socket.socket]:
    """The connections of ranks 1 and up, in order. Whatever is not a rank of this job is turned away."""
    peers: dict[int, socket.socket] = {}

    def absent() -> str:
        return name_ranks([rank for rank in range(1, size) if rank not in peers])

    with server, selectors.DefaultSelector() as selector:
        selector.register(server, selectors.EVENT_READ)
        for _ in attempts(patience, absent):
            for key, _events in selector.select(0.1):
                if key.fileobj is server:
                    connection = server.accept()[0]
                    selector.register(connection, selectors.EVENT_READ, connection)
                    continue
                selector.unregister(key.data)
                rank = _greet(key.data, job)
                if 0 < rank < size and rank not in peers:
                    peers[rank] = _tuned(key.data)
                else:
                    key.data.close()
            if len(peers) == size - 1:
                return [peers[rank] for rank in range(1, size)]
    for connection in peers.values():
        with connection, contextlib.suppress(OSError):
            connection.sendall(absent().encode())
    raise RankError(_never_joined(absent(), patience))


def join(address: str, port: int, job: str, rank: int, patience: float) -> socket.socket:
    """This rank's connection to rank 0."""
    connection = reach(address, port, patience)
    connection.sendall(_digest(job) + rank.to_bytes(4, "little"))
    return _tuned(connection)


def admit(peers: list[socket.socket]) -> None:
    """On rank 0, tell the others that everyone has come."""
    for connection in peers:
        connection.sendall(b"\0")


def await_admission(connection: socket.socket, patience: float) -> None:
    connection.settimeout(patience + 5)
    try:
        first = receive_exactly(connection, 1)
        if first != b"\0":
            raise RankError(_never_joined((first + connection.recv(1024)).decode(errors="replace"), patience))
    except OSError:
        raise RankError(
            "rank 0 did not let this rank join: it has died, it belongs to another job on the same port, "
            "or two processes have the same rank."
        ) from None
    connection.settimeout(None)


def reach(address: str, port: int, patience: float) -> socket.socket:
    """Connect to rank 0, which may not be listening yet."""
    problem = None
    for waited in attempts(patience, lambda: f"rank 0 at {address}:{port}"):
        try:
            connection = socket.create_connection((address, port), timeout=5)
            # Where nobody listens on a local port, TCP now and then connects the caller to itself.
            if connection.getsockname() != connection.getpeername():
                return connection
            connection.close()
        except OSError as error:
            problem = error
            time.sleep(min(0.01 + waited / 10, 0.5))
    raise RankError(
        f"rank 0 did not answer at {address}:{port} within {patience:g} s ({problem}). Check that it was "
        "started, that MASTER_ADDR is its host, and that no firewall blocks the port."
    )


def _never_joined(absent: str, patience: float) -> str:
    return f"Gave up after {patience:g} s of waiting for {absent} to join. Every rank must call init."


def attempts(patience: float, awaited: Callable[[], str]) -> Iterator[float]:
    start, next_notice = time.monotonic(), NOTICE_EVERY
    while (waited := time.monotonic() - start) < patience:
        if waited > next_notice:
            log.warning(f"Have been waiting {waited:.0f} s for {awaited()} to start.")
            next_notice += NOTICE_EVERY
        yield waited


def _greet(connection: socket.socket, job: str) -> int:
    """The rank that a new connection comes from, or -1."""
    connection.settimeout(1)
    try:
        hello = receive_exactly(connection, _HELLO)
    except OSError:
        return -1
    return int.from_bytes(hello[-4:], "little") if hmac.compare_digest(hello[:-4], _digest(job)) else -1


def _digest(job: str) -> bytes:
    return hashlib.sha256(job.encode()).digest()


def _tuned(connection: socket.socket) -> socket.socket:
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _allow_open_files(count: int) -> None:
    """Rank 0 holds connections to every rank, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
