"""Plain sockets between rank 0 and each other rank, for where torch is missing."""

import contextlib
import io
import socket
import struct
from collections.abc import Iterator, Sequence

from samescore._comm.communicator import Transport
from samescore._errors import RankError

_LENGTH = struct.Struct("<Q")


class SocketTransport(Transport):
    name = "sockets"

    def __init__(self, rank: int, size: int, peers: Sequence[socket.socket]) -> None:
        """`peers` is the connection to rank 0, or on rank 0 those to all others, in order."""
        self.rank, self.size = rank, size
        self._peers = {0: peers[0]} if rank else dict(enumerate(peers, 1))

    def gather(self, data: bytes) -> list[bytes] | None:
        if self.rank == 0:
            return [data, *map(self._receive, self._peers)]
        self._send(0, data)
        return None

    def broadcast(self, data: bytes | None) -> bytes:
        if self.rank != 0:
            return self._receive(0)
        for peer in self._peers:
            self._send(peer, data or b"")
        return data or b""

    def close(self) -> None:
        for connection in self._peers.values():
            connection.close()

    def _send(self, peer: int, data: bytes) -> None:
        with self._connection(peer) as connection:
            connection.sendall(_LENGTH.pack(len(data)))
            if data:
                connection.sendall(data)

    def _receive(self, peer: int) -> bytes:
        with self._connection(peer) as connection:
            (length,) = _LENGTH.unpack(receive_exactly(connection, _LENGTH.size))
            return receive_exactly(connection, length)

    @contextlib.contextmanager
    def _connection(self, peer: int) -> Iterator[socket.socket]:
        try:
            yield self._peers[peer]
        except OSError as error:
            raise RankError(f"rank {peer} has exited or died: its connection closed.") from error


def receive_exactly(connection: socket.socket, length: int) -> bytes:
    received = io.BytesIO()  # whose getvalue, unlike a join, makes no second copy
    while length:
        piece = connection.recv(min(length, 1 << 20))
        if not piece:
            raise ConnectionError("the connection closed")
        received.write(piece)
        length -= len(piece)
    return received.getvalue()
