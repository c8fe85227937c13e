"""Thousands of ranks in one process, one after another.

Every rank's evaluator makes its real call of `compute`, and rank 0 reads the real messages through the code that
gloo, NCCL and MPI share. Only the network is left out.
"""

import contextlib
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import samescore as ss
from samescore._comm.transports.arrays import ArrayTransport, Bytes, split

#: Makes the evaluator of the communicator's rank, and adds that rank's samples.
Filler = Callable[[ss.Communicator], ss.Evaluator]


@dataclass(frozen=True)
class Exchange:
    """One `compute` on all ranks. Times are in seconds of CPU, and sizes in bytes."""

    result: ss.Result
    #: What the last rank made of the reply.
    copy: ss.Result
    #: The most that any rank sends, and what each gets back.
    sent: int
    received: int
    on_first: float
    on_another: float
    #: The most that rank 0 holds at once, beyond its own samples.
    peak: int

    @property
    def seconds(self) -> float:
        return self.on_first + self.on_another


class _First(ArrayTransport):
    """Rank 0, for which the others' messages lie ready."""

    name, rank = "simulated", 0

    def __init__(self, messages: Sequence[bytes]) -> None:
        self.size = len(messages) + 1
        self.replies: list[bytes] = []
        self._messages = messages
        self._unread: list[Bytes] = []

    def all_gather(self, piece: Bytes) -> Sequence[Bytes]:
        self._unread, self.replies = [np.frombuffer(message, np.uint8) for message in self._messages], []
        return [piece, *np.array([[len(message)] for message in self._messages], "<u8").view(np.uint8)]

    def gather_pieces(self, piece: Bytes, lengths: list[int]) -> Sequence[Bytes]:
        pieces = [piece]
        for place, length in enumerate(lengths[1:]):
            if length:
                pieces.append(self._unread[place][:length])
                self._unread[place] = self._unread[place][length:]
        return split(np.concatenate(pieces), lengths)

    def broadcast(self, data: bytes | None) -> bytes:
        self.replies.append(data or b"")
        return super().broadcast(data)

    def broadcast_piece(self, piece: Bytes) -> Bytes:
        return piece


class _Another(ss.Communicator):
    """A further rank, which leaves its message here and hears recorded replies."""

    def __init__(self, rank: int, size: int, replies: Sequence[bytes]) -> None:
        self.rank, self.size, self.message = rank, size, b""
        self.replies = iter(replies)

    def gather(self, data: bytes) -> None:
        self.message = data

    def broadcast(self, data: bytes | None) -> bytes:
        return next(self.replies)


def simulate(fill: Filler, size: int, *, rounds: int = 1) -> Exchange:
    """Times are the best of `rounds`. One more round, which also warms the kernels, is traced for its memory."""
    messages = list(_messages(fill, size))
    first = _First(messages)
    evaluator = fill(first)
    tracemalloc.start()
    try:
        result = evaluator.compute()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    on_first = min(_timed(evaluator)[0] for _ in range(rounds))
    last = _Another(size - 1, size, first.replies * rounds)
    evaluator = fill(last)
    times, copies = zip(*(_timed(evaluator) for _ in range(rounds)), strict=True)
    sent, received = max(map(len, messages)), sum(map(len, first.replies))
    return Exchange(result, copies[0], sent, received, on_first, min(times), peak)


def _messages(fill: Filler, size: int) -> Iterator[bytes]:
    """There is no result until all have spoken, so for now the ranks hear what a rank 0 that failed would say."""
    failed = _First([b"\0"])
    with contextlib.suppress(ss.InputError):
        ss.Evaluator("mean", comm=failed).compute()
    for rank in range(1, size):
        comm = _Another(rank, size, failed.replies)
        evaluator = fill(comm)
        with contextlib.suppress(ss.InputError):
            evaluator.compute()
        yield comm.message


def _timed(evaluator: ss.Evaluator) -> tuple[float, ss.Result]:
    start = time.process_time()
    result = evaluator.compute()
    return time.process_time() - start, result
