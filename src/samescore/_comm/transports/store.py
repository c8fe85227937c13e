"""torch's key-value store as a transport, for the little that ranks must settle before they form a group."""

from typing import Any

from samescore._comm.communicator import Transport


class StoreTransport(Transport):
    name = "store"

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store = store
        self.rank, self.size, self.members = rank, size, range(size)
        self._calls = 0

    def store(self) -> Any:
        return self._store

    def gather(self, data: bytes) -> list[bytes] | None:
        self._calls += 1
        self._store.set(f"gather/{self._calls}/{self.rank}", data)
        if self.rank != 0:
            return None
        return [self._store.get(f"gather/{self._calls}/{rank}") for rank in range(self.size)]

    def broadcast(self, data: bytes | None) -> bytes:
        self._calls += 1
        if self.rank == 0:
            self._store.set(f"broadcast/{self._calls}", data or b"")
        return bytes(self._store.get(f"broadcast/{self._calls}"))
