"""Plain data to bytes and back, for files and for the wire. Reading never executes anything.

The bytes are a safetensors file. Its tensor `header` is UTF-8 JSON: `{"format": 1, "kind": ..., "data": ...}`.
Each array in the data is replaced by `{"$array": [tensor, start, shape]}` and lies in the one flat tensor of
its dtype. An array of `str` objects has its distinct strings as a fourth item, and their numbers in the tensor.
Fixed-width strings lie in `text`, as UTF-32. `checksum` is the CRC-32 of all other tensors.
A key of the data's own that is `$array`, `$$array` and so on is stored with one more `$`.
"""

import functools
import json
import math
import re
import sys
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from samescore._errors import InputError

FORMAT = 1

_MARK = re.compile(r"\$+array")


def pack(kind: str, data: Any) -> bytes:
    """`data` is a tree of dicts with string keys, lists, JSON's scalars and NumPy arrays."""
    arrays: dict[str, list[np.ndarray]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        if array.dtype == object:
            numbers: dict[str, int] = {}
            codes = np.array([numbers.setdefault(each, len(numbers)) for each in array.flat], np.uint32)
            return {"$array": [*set_aside(codes.reshape(array.shape))["$array"], list(numbers)]}
        name, shape = array.dtype.name, list(array.shape)
        flat = array.ravel().astype(array.dtype.newbyteorder("<"), copy=False)
        if array.dtype.kind == "U":
            width = max(1, array.itemsize // 4)
            name, shape, flat = "text", [*shape, width], flat.astype(f"<U{width}", copy=False).view(np.uint32)
        start = sizes[name]
        arrays[name].append(flat)
        sizes[name] += len(flat)
        return {"$array": [name, start, shape]}

    tree = {"format": FORMAT, "kind": kind, "data": data}
    header = json.dumps(tree, default=set_aside, separators=(",", ":"))
    if header.count('$array":') > sum(map(len, arrays.values())):  # That is rare, and the walk is slow.
        arrays.clear()
        sizes.clear()
        header = json.dumps(_escaped(tree), default=set_aside, separators=(",", ":"))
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

    text = tensors.pop("header").tobytes()
    has_escapes = b'$$array":' in text
    ends: dict[str, int] = defaultdict(int)

    def restore(node: dict[str, Any]) -> Any:
        if "$array" not in node:
            return {key[bool(_MARK.fullmatch(key)) :]: node[key] for key in node} if has_escapes else node
        name, start, shape, *strings = node["$array"]
        # Arrays that overlapped could stand for far more data than the file holds.
        if start != ends[name] or not all(type(length) is int and length >= 0 for length in shape):
            raise ValueError("an array is out of place")
        ends[name] += math.prod(shape)
        flat = tensors[name][start : ends[name]]
        if strings:
            return np.array(list(map(str.__str__, *strings)), object)[flat].reshape(shape)
        if name != "text":
            return flat.reshape(shape)
        if flat.dtype != np.uint32 or flat.max(initial=0) > sys.maxunicode:
            raise ValueError("a string is not Unicode")
        return flat.view(f"<U{shape[-1]}").reshape(shape[:-1])

    try:
        header = json.loads(text, object_hook=restore)
        found_format, found_kind, data = header["format"], header["kind"], header["data"]
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"is damaged ({error})") from None
    if found_kind != kind:
        raise InputError(f"is a samescore {found_kind}, not a {kind}")
    if found_format != FORMAT:
        raise InputError(f"has format {found_format}, but this samescore reads format {FORMAT}; upgrade it")
    return data


def _escaped(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {f"${key}" if _MARK.fullmatch(str(key)) else key: _escaped(tree[key]) for key in tree}
    return [*map(_escaped, tree)] if isinstance(tree, list | tuple) else tree


def _checksum(tensors: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(tensor.data, zlib.crc32(f"{name}:{_name_of(tensor.dtype)}".encode(), checksum))
    return checksum


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which for a short message takes longer than its checksum."""
    return dtype.name
