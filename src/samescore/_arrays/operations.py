"""The few operations that NumPy and torch spell differently. Only the `to_host` pair waits for a device."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

#: A NumPy array, or a torch tensor on an accelerator.
Array: TypeAlias = Any


def namespace(array: Array) -> Any:
    """`numpy` or `torch`, for the many functions that the two share."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def device_of(array: Array) -> Any:
    """A tensor's torch device; None for the host."""
    return None if isinstance(array, np.ndarray) else array.device


def kind(array: Array) -> str:
    """NumPy's letter for the dtype: "b" for bool, "i" for any integer, "f" for floats, "U" for strings."""
    if isinstance(array, np.ndarray):
        letter = array.dtype.kind
        return "i" if letter == "u" else "U" if letter == "O" else letter
    if array.is_floating_point():
        return "f"
    return "b" if array.dtype == sys.modules["torch"].bool else "i"


def cast(array: Array, dtype: str) -> Array:
    """The array in the named dtype; not a copy if it has that dtype already."""
    if isinstance(array, np.ndarray):
        return array.astype(dtype, copy=False)
    return array.to(getattr(sys.modules["torch"], dtype))


def widen(array: Array) -> Array:
    """Floats as float64, integers and bools as int64, and strings as they are."""
    letter = kind(array)
    return array if letter == "U" else cast(array, "float64" if letter == "f" else "int64")


def copy(array: Array) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array.clone()


def pick(array: Array, indices: Array) -> Array:
    """One element of each vector along the last axis: `array[i, indices[i]]`."""
    if isinstance(array, np.ndarray):
        return np.take_along_axis(array, indices[..., None], -1)[..., 0]
    return array.gather(-1, indices[..., None])[..., 0]


def take(column: Any, rows: np.ndarray) -> Any:
    """The given rows of an array or a list."""
    if isinstance(column, np.ndarray):
        return column[rows]
    if isinstance(column, Sequence):
        return [column[row] for row in rows.tolist()]
    return column[to_device(rows, column.device)]


def has_float64(device: Any) -> bool:
    return bool(device.type != "mps")


def to_device(array: Array, device: Any) -> Array:
    """The array on a torch device, or on the host if `device` is None. Strings stay on the host."""
    if device is None:
        return to_host(array)
    if isinstance(array, np.ndarray):
        if kind(array) == "U":
            return array
        if array.dtype.kind == "u" and array.itemsize > 1:
            array = array.astype(np.int64)
        # The copy is pageable and ours: the caller may refill a pinned buffer before the transfer runs.
        array = sys.modules["torch"].from_numpy(array.copy())
    # Only CUDA stages a pageable source before it returns. MPS would read it after it has been freed.
    # The meta device reads nothing.
    return array.to(device, non_blocking=str(device).startswith(("cuda", "meta")))


def to_host(array: Array) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    if array.is_floating_point() and array.element_size() < 4:
        array = array.float()
    return np.asarray(array.cpu().numpy())


def to_host_together(arrays: Sequence[Array]) -> list[np.ndarray]:
    """`to_host` for many small arrays, with one transfer per device and dtype."""
    moved = list(arrays)
    groups = defaultdict(list)
    for index, array in enumerate(arrays):
        if not isinstance(array, np.ndarray):
            groups[array.device, array.dtype].append(index)
    for indices in groups.values():
        flat = to_host(sys.modules["torch"].cat([arrays[index].reshape(-1) for index in indices]))
        start = 0
        for index in indices:
            stop = start + arrays[index].numel()
            moved[index] = flat[start:stop].reshape(arrays[index].shape)
            start = stop
    return moved
