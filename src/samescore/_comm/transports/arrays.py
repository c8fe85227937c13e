"""Bytes of any length over a library whose collectives take arrays of known shape."""

import io
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from samescore._comm.communicator import Transport

Bytes: TypeAlias = npt.NDArray[np.uint8]

# Transports count in 32 bits, and NCCL stages every byte in GPU memory.
CHUNK = 1 << 26


def windows(lengths: Sequence[int]) -> Iterator[list[slice]]:
    """Cut messages, laid end to end, into pieces of at most CHUNK bytes: for each piece, each message's part.

    >>> [[part.stop - part.start for part in parts] for parts in windows([CHUNK - 1, 0, 3])]
    [[67108863, 0, 1], [0, 0, 2]]
    """
    for start in range(0, sum(lengths), CHUNK):
        parts, offset = [], start
        for length in lengths:
            parts.append(slice(min(max(offset, 0), length), min(max(offset + CHUNK, 0), length)))
            offset -= length
        yield parts


class ArrayTransport(Transport):
    """Sends the lengths first, and then the messages in pieces. Everything travels as uint8, which no library
    narrows or rounds."""

    @abstractmethod
    def all_gather(self, piece: Bytes) -> Sequence[Bytes]:
        """Every rank's piece, on every rank. All have one length."""

    @abstractmethod
    def broadcast_piece(self, piece: Bytes) -> Bytes:
        """Rank 0's piece. The others pass a buffer of its length, which may be filled and returned."""

    @abstractmethod
    def gather_pieces(self, piece: Bytes, lengths: list[int]) -> Sequence[Bytes]:
        """On rank 0, every rank's piece."""

    def cut(self, lengths: list[int]) -> Iterator[list[slice]]:
        """For each call of `gather_pieces`, each message's part."""
        return windows(lengths)

    def gather(self, data: bytes) -> list[bytes] | None:
        lengths = [_decode(row) for row in self.all_gather(_encode(len(data)))]
        received = [io.BytesIO() for _ in lengths]  # whose getvalue, unlike a join, makes no second copy
        for parts in self.cut(lengths):
            piece = np.frombuffer(data, np.uint8)[parts[self.rank]].copy()
            pieces = self.gather_pieces(piece, [part.stop - part.start for part in parts])
            if self.rank == 0:
                for message, piece in zip(received, pieces, strict=True):
                    message.write(piece.data)
        return [message.getvalue() for message in received] if self.rank == 0 else None

    def broadcast(self, data: bytes | None) -> bytes:
        data = data or b""
        length = _decode(self.broadcast_piece(_encode(len(data))))
        received = io.BytesIO()
        for (part,) in windows([length]):
            if self.rank == 0:
                self.broadcast_piece(np.frombuffer(data, np.uint8)[part].copy())
            else:
                received.write(self.broadcast_piece(np.zeros(part.stop - part.start, np.uint8)).data)
        return data if self.rank == 0 else received.getvalue()


class EvenTransport(ArrayTransport):
    """For a library in which every rank must send as much as any other."""

    @abstractmethod
    def gather_even(self, piece: Bytes) -> Sequence[Bytes]:
        """On rank 0, every rank's piece. All have one length."""

    def gather_pieces(self, piece: Bytes, lengths: list[int]) -> Sequence[Bytes]:
        rows = self.gather_even(np.pad(piece, (0, max(lengths) - len(piece))))
        return [] if self.rank else [row[:length] for row, length in zip(rows, lengths, strict=True)]

    def cut(self, lengths: list[int]) -> Iterator[list[slice]]:
        """All messages advance together, or the padding would make a call as large as CHUNK for every rank."""
        step = max(CHUNK // len(lengths), 1)
        for start in range(0, max(lengths), step):
            yield [slice(min(start, length), min(start + step, length)) for length in lengths]


def split(whole: Bytes, lengths: Sequence[int]) -> list[Bytes]:
    return np.split(whole, np.cumsum(lengths[:-1]))


def _encode(length: int) -> Bytes:
    return np.array([length], "<u8").view(np.uint8)


def _decode(row: Bytes) -> int:
    return int.from_bytes(row.tobytes(), "little")
