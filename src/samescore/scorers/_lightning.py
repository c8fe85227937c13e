"""Weights and settings from a Lightning checkpoint, without running any code that the file names.

Such a file is a zip archive: a pickled outline, and the raw bytes of each tensor. `torch.load` either runs
what the outline names, or (with `weights_only`) refuses the whole file for one callback or enum in it. Here
every name but those of tensors stands for an inert dictionary, and nothing is ever imported.
"""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from samescore._errors import InputError

_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
}


class Foreign(dict[Any, Any]):
    """Stands in for any class or function. It keeps the items that it is given, and ignores all else."""

    __slots__ = ()

    def _ignore(self, *arguments: Any, **options: Any) -> None: ...

    __init__ = __setstate__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __call__(self, *arguments: Any) -> "Foreign":
        return self


class _Stored(NamedTuple):
    """Where a tensor lies in the archive."""

    storage: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _Outline(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name == "_rebuild_tensor_v2":
            return lambda *arguments: _Stored(*arguments[:4])
        if module == "torch._utils" and name == "_rebuild_parameter":
            return lambda tensor, *_: tensor
        return name if module == "torch" and name in _DTYPES else Foreign

    def persistent_load(self, storage: Any) -> Any:
        return storage


@dataclass(frozen=True)
class Checkpoint:
    #: The hyperparameters. One that is no plain data is a `Foreign`.
    settings: dict[str, Any]
    _weights: dict[str, _Stored]
    _archive: zipfile.ZipFile
    _root: str
    #: The storage that was read last, since many tensors may be views of one.
    _last_read: dict[str, bytearray] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def weight(self, name: str, dtype: torch.dtype, device: str) -> torch.Tensor:
        """Tensors are read one at a time, so the host never holds a GPU's model. Each checksum is verified."""
        (_, kind, key, *_), offset, shape, stride = self._weights[name]
        if key not in self._last_read:
            self._last_read.clear()
            self._last_read[key] = bytearray(self._archive.read(f"{self._root}data/{key}"))
        data = torch.frombuffer(self._last_read[key], dtype=_DTYPES[kind])
        # The copy is aligned as torch's own tensors are. Some kernels round differently where it is not.
        return data.as_strided(shape, stride, offset).to(device, dtype, copy=True)


@contextmanager
def read_checkpoint(path: Path) -> Iterator[Checkpoint]:
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} ({path.stat().st_size:,} bytes) is not a checkpoint of torch 1.6 or later. "
            "Was its download cut short, or is it a Git LFS pointer?"
        )
    with zipfile.ZipFile(path) as archive:
        name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
        outline = None if name is None else _Outline(archive.open(name)).load()
        if name is None or not (isinstance(outline, dict) and isinstance(outline.get("state_dict"), dict)):
            raise InputError(f"{path} is not a Lightning checkpoint: it holds no state_dict.")
        weights = {key: each for key, each in outline["state_dict"].items() if isinstance(each, _Stored)}
        yield Checkpoint(
            dict(outline.get("hyper_parameters") or {}), weights, archive, name.removesuffix("data.pkl")
        )
