"""Plain data to bytes and back, for files and for the wire. Reading never executes anything.

The bytes are a safetensors file. Its tensor `header` is UTF-8 JSON: `{"format": 1, "kind": ..., "data": ...}`.
Each array in the data is replaced by `{"$array": [tensor, start, shape]}` and lies in the one flat tensor of
its dtype. Strings lie in `text`, as UTF-32 of a fixed width. `checksum` is the CRC-32 of all other tensors.
"""

import json
import math
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from samescore._errors import InputError

FORMAT = 1


def pack(kind: str, data: Any) -> bytes:
    """`data` is a tree of dicts with string keys, lists, JSON's scalars and NumPy arrays."""
    arrays: dict[str, list[np.ndarray]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        name, shape, flat = array.dtype.name, list(array.shape), array.ravel()
        if array.dtype.kind == "U":
            width = max(1, array.itemsize // 4)
            name, shape, flat = "text", [*shape, width], flat.astype(f"<U{width}", copy=False).view(np.uint32)
        start = sizes[name]
        arrays[name].append(flat)
        sizes[name] += len(flat)
        return {"$array": [name, start, shape]}

    header = json.dumps(
        {"format": FORMAT, "kind": kind, "data": data}, default=set_aside, separators=(",", ":")
    )
    tensors = {name: parts[0] if len(parts) == 1 else np.concatenate(parts) for name, parts in arrays.items()}
    tensors["header"] = np.frombuffer(header.encode(), np.uint8)
    return save({**tensors, "checksum": np.array([_checksum(tensors)], np.uint32)})


def unpack(kind: str, payload: bytes) -> Any:
    """The data that `pack` was given, or an `InputError` whose message continues "The file ..."."""
    try:
        tensors = load(payload)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"is damaged, or is not a samescore {kind} ({error})") from None
    if "header" not in tensors or "checksum" not in tensors:
        raise InputError(f"is not a samescore {kind}")
    if tensors.pop("checksum").tolist() != [_checksum(tensors)]:
        raise InputError("is damaged (its checksum does not match)")

    def restore(node: dict[str, Any]) -> Any:
        if not isinstance(node.get("$array"), list):
            return node
        name, start, shape = node["$array"]
        flat = tensors[name][start : start + math.prod(shape)]
        return flat.view(f"<U{shape[-1]}").reshape(shape[:-1]) if name == "text" else flat.reshape(shape)

    try:
        header = json.loads(tensors["header"].tobytes(), object_hook=restore)
        found_format, found_kind, data = header["format"], header["kind"], header["data"]
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"is damaged ({error})") from None
    if found_kind != kind:
        raise InputError(f"is a samescore {found_kind}, not a {kind}")
    if found_format != FORMAT:
        raise InputError(f"has format {found_format}, but this samescore reads format {FORMAT}; upgrade it")
    return data


def _checksum(tensors: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(tensor.data, zlib.crc32(f"{name}:{tensor.dtype.name}".encode(), checksum))
    return checksum
