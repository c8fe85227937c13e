"""Finished batches on disk, each under the fingerprint of what determines it.

A record is written atomically, and holds its own key and a checksum. So there is no lock, and any run or worker may
use any record that it finds.
"""

import contextlib
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samescore._errors import InputError
from samescore._store.codec import pack, unpack
from samescore._store.writing import atomically, writing_to


@dataclass(frozen=True)
class SavedBatch:
    data: dict[str, Any]
    #: The SHA-256 of the stored bytes. It changes when the batch is computed again.
    digest: str


@dataclass(frozen=True)
class BatchCache:
    folder: Path

    def get(self, key: str) -> SavedBatch | None:
        """None if the record is absent or damaged."""
        with contextlib.suppress(OSError, InputError):
            return _opened(key, self._path(key).read_bytes())
        return None

    def get_new(self, key: str) -> SavedBatch | None:
        """A record that another host has just written. NFS remembers that a file was absent, until its folder is
        listed."""
        if (record := self.get(key)) is not None:
            return record
        with contextlib.suppress(OSError):
            for folder in reversed(self._path(key).parents[:3]):
                next(folder.iterdir(), None)
        return self.get(key)

    def put(self, key: str, data: dict[str, Any]) -> SavedBatch:
        """Save a batch, and return it as `get` would."""
        payload = pack("batch", {"key": key, **data})
        with atomically(self._path(key), durable=False) as file:
            file.write(payload)
        return _opened(key, payload)

    def discard(self, keys: Iterable[str]) -> None:
        """Delete these batches, so that they are computed again."""
        with writing_to(self.folder):
            for key in keys:
                self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / "batches" / key[:2] / f"{key[2:]}.safetensors"


def _opened(key: str, payload: bytes) -> SavedBatch:
    data = unpack("batch", payload)
    if not isinstance(data, dict) or data.pop("key", None) != key:
        raise InputError("is the record of another batch")
    return SavedBatch(data, hashlib.sha256(payload).hexdigest())
