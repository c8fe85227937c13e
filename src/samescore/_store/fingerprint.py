"""A hash of content, the same in every process and release: saved work is found by it."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from samescore._arrays import adopt, is_array, to_host
from samescore._errors import InputError


def fingerprint(*parts: Any) -> str:
    """The SHA-256 of plain data, arrays of any library, and objects that are made of those.

    >>> fingerprint(np.arange(6)[::2]) == fingerprint(np.array([0, 2, 4])) != fingerprint(np.array([0.0, 2, 4]))
    True
    """
    running = hashlib.sha256()
    for piece in _pieces(parts, ()):
        running.update(piece)
    return running.hexdigest()


def _pieces(value: Any, above: tuple[int, ...]) -> Iterator[bytes | memoryview]:
    if id(value) in above:
        yield b"cycle"
        return
    above = (*above, id(value))
    try:
        yield json.dumps(value).encode()
    except (TypeError, ValueError):
        if isinstance(value, bytes | bytearray):
            value = np.frombuffer(value, np.uint8)
        elif is_array(value) and not isinstance(value, np.ndarray) and not hasattr(value, "columns"):
            value = adopt(value, "the batch")
            value = to_host(value) if is_array(value) else value
        if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
            yield f"{value.dtype.str}{value.shape}".encode()
            yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        else:
            yield b"["
            for part in _parts(value):
                yield from _pieces(part, above)
                yield b","
            yield b"]"


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, np.ndarray | np.generic):
        return [value.tolist()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, Sequence):
        return value
    if hasattr(value, "__array_interface__"):  # A PIL image.
        return [np.asarray(value)]
    if callable(getattr(value, "to_dict", None)):  # A graph, or a data frame.
        return [value.to_dict()]
    if isinstance(value, type):
        return [value.__qualname__]
    if hasattr(value, "__dict__") or hasattr(value, "__slots__"):
        return [type(value).__qualname__, value.__getstate__() or str(value)]
    if " at 0x" not in repr(value):  # A date, a decimal, a dtype.
        return [repr(value)]
    raise InputError(
        f"A batch holds a {type(value).__name__}, which cannot be hashed to find its saved outputs. "
        "Make batches of arrays, text and numbers."
    )
