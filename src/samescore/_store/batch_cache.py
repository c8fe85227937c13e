"""Finished batches on disk, each under the fingerprint of what determines it.

A record is written atomically, and holds its own key and a checksum. So there is no lock, and any run or worker may
use any record that it finds. It starts as a loose file, `batches/ab/cdef.safetensors`. A finished job's records are
then packed, byte for byte, into an uncompressed `batches/NAME.zip`. A loose record is newer than a packed one.
"""

import contextlib
import hashlib
import os
import struct
import uuid
import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from samescore._errors import InputError
from samescore._store.codec import pack, unpack
from samescore._store.writing import atomically, writing_to

_SUFFIX = ".safetensors"
#: A zip member's header ends with the lengths of its name and its extra field, which come before its data.
_HEADER = struct.Struct("<26xHH")
#: What reading a damaged file can raise.
_DAMAGE = (OSError, InputError, zipfile.BadZipFile, ValueError, EOFError, RuntimeError)


@dataclass(frozen=True)
class SavedBatch:
    data: dict[str, Any]
    #: The SHA-256 of the stored bytes. It changes when the batch is computed again.
    digest: str


class BatchCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._batches = folder / "batches"

    def get(self, key: str) -> SavedBatch | None:
        """None if the record is absent or damaged."""
        if record := self.get_loose(key):
            return record
        for path, entry in self._packed.get(key, {}).items():
            with contextlib.suppress(*_DAMAGE):
                return _opened(key, _member(path, entry))
        return None

    def get_loose(self, key: str) -> SavedBatch | None:
        """For workers, which would otherwise each read the index of every pack."""
        with contextlib.suppress(OSError, InputError):
            return _opened(key, self._path(key).read_bytes())
        return None

    def get_new(self, key: str) -> SavedBatch | None:
        """A record that another host has just written. NFS remembers that a file was absent, until its folder is
        listed."""
        if (record := self.get_loose(key)) is not None:
            return record
        with contextlib.suppress(OSError):
            for folder in reversed(self._path(key).parents[:3]):
                next(folder.iterdir(), None)
        return self.get_loose(key)

    def put(self, key: str, data: dict[str, Any]) -> SavedBatch:
        """Save a batch, and return it as `get` would."""
        payload = pack("batch", {"key": key, **data})
        with atomically(self._path(key), durable=False) as file:
            file.write(payload)
        return _opened(key, payload)

    def discard(self, keys: Collection[str]) -> None:
        """Delete these batches, so that they are computed again."""
        self._remove_packed(set(keys))
        self._remove_loose(keys)

    def pack(self, keys: Iterable[str]) -> None:
        """Move the loose records among these into one file. A crash at any point loses none."""
        if loose := [key for key in dict.fromkeys(keys) if self._path(key).exists()]:
            self._remove_packed(set(loose))
            self._write_pack((key, self._path(key).read_bytes()) for key in loose)
            self._remove_loose(loose)

    @cached_property
    def _packed(self) -> dict[str, dict[Path, zipfile.ZipInfo]]:
        """By key. After a crash while a pack was being rewritten, a record is in two."""
        index: dict[str, dict[Path, zipfile.ZipInfo]] = {}
        for path in self._batches.glob("*.zip"):
            for key, entry in _entries(path):
                index.setdefault(key, {})[path] = entry
        return index

    def _write_pack(self, records: Iterable[tuple[str, bytes]]) -> None:
        path = self._batches / f"{uuid.uuid4().hex}.zip"
        with atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
            for key, payload in records:
                archive.writestr(zipfile.ZipInfo(key + _SUFFIX), payload)
        for key, entry in _entries(path):
            self._packed.setdefault(key, {})[path] = entry

    def _remove_packed(self, keys: set[str]) -> None:
        for path in {path for key in keys for path in self._packed.pop(key, ())}:
            if kept := [(key, entry) for key, entry in _entries(path) if key not in keys]:
                self._write_pack(((key, _member(path, each)) for key, each in kept))
            with writing_to(path):
                path.unlink(missing_ok=True)

    def _remove_loose(self, keys: Collection[str]) -> None:
        with writing_to(self._batches):
            for key in keys:
                self._path(key).unlink(missing_ok=True)
        for folder in {self._path(key).parent for key in keys}:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def _path(self, key: str) -> Path:
        return self._batches / key[:2] / f"{key[2:]}{_SUFFIX}"


def _entries(path: Path) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Each record's key and place. A damaged index gives fewer."""
    with contextlib.suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        size = path.stat().st_size
        for entry in archive.infolist():
            if 0 <= entry.header_offset <= size - entry.file_size:
                yield entry.filename.removesuffix(_SUFFIX), entry


def _member(path: Path, entry: zipfile.ZipInfo) -> bytes:
    """`ZipFile` would read the whole index again for each record. The record's own checksum covers what is read."""
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        file.seek(sum(_HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))), os.SEEK_CUR)
        return file.read(entry.file_size)


def _opened(key: str, payload: bytes) -> SavedBatch:
    data = unpack("batch", payload)
    if not isinstance(data, dict) or data.pop("key", None) != key:
        raise InputError("is the record of another batch")
    return SavedBatch(data, hashlib.sha256(payload).hexdigest())
