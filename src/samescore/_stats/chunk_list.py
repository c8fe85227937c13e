"""A growing list of chunks that are joined when they are needed."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Chunk = TypeVar("Chunk")

_LOOSE_CHUNKS = 256


class ChunkList(Generic[Chunk]):
    """Chunks that never change. Runs of them are joined on the way, so tiny batches cost little memory."""

    __slots__ = ("_chunks", "_join", "_loose")

    def __init__(self, join: Callable[[Sequence[Chunk]], Chunk]) -> None:
        self._join = join
        self._chunks: list[Chunk] = []
        self._loose = 0

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def append(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._loose += 1
        if self._loose == _LOOSE_CHUNKS:
            self._chunks[-_LOOSE_CHUNKS:] = [self._join(self._chunks[-_LOOSE_CHUNKS:])]
            self._loose = 0

    def extend(self, other: "ChunkList[Chunk]") -> None:
        self._chunks += other._chunks
        self._loose = 0

    def whole(self) -> Chunk:
        if len(self._chunks) > 1:
            self._chunks, self._loose = [self._join(self._chunks)], 0
        return self._chunks[0]
