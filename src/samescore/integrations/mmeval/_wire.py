"""Python values to bytes and back without pickle. A value is one of JSON's scalars, or a list `[tag, ...]`."""

import functools
import sys
from collections import Counter, OrderedDict, namedtuple
from collections.abc import Mapping
from typing import Any

import numpy as np

from samescore._arrays import as_array, is_array, to_host
from samescore._errors import InputError
from samescore._store.codec import pack, unpack

_KIND = "mmeval message"
_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS = {each.__name__: each for each in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {each.__name__: each for each in (dict, OrderedDict, Counter)}
_WHAT_TRAVELS = "arrays, tensors, numbers, strings, bytes, None, and tuples, lists, sets and dicts of these"


class _StrandedError(Exception):
    """A value that cannot travel. The path to it is filled in on the way out, so that others pay nothing."""

    path = ""


def encode(**values: Any) -> bytes:
    """The values by name. An error calls a value by that name.

    >>> decode(encode(results=[(1, np.float32(0.5)), {2: b"x"}]))
    {'results': [(1, np.float32(0.5)), {2: b'x'}]}
    """
    trees = []
    for name, value in values.items():
        try:
            trees.append([name, _tree(value)])
        except _StrandedError as error:
            raise InputError(
                f"{name}{error.path} is {error}, which cannot go to another rank without pickle. Use {_WHAT_TRAVELS}."
            ) from None
    return pack(_KIND, trees)


def decode(message: bytes) -> dict[str, Any]:
    """What `encode` was given. Torch's tensors arrive on the CPU, and other libraries' as NumPy arrays."""
    return {name: _value(tree) for name, tree in unpack(_KIND, message)}


def _tree(value: Any) -> Any:
    kind, torch = type(value), sys.modules.get("torch")
    if kind in _SCALARS:
        return value
    if kind in _COLLECTIONS.values():
        return [kind.__name__, [_within(place, each) for place, each in enumerate(value)]]
    if isinstance(value, Mapping):
        tag = kind.__name__ if kind in _MAPPINGS.values() else "dict"
        return [tag, [[_within(key, key), _within(key, each)] for key, each in value.items()]]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return ["namedtuple", kind.__name__, value._fields, _tree(tuple(value))]
    if isinstance(value, np.generic):
        return ["scalar", _tree(np.asarray(value))]
    if kind is bytes:
        return ["bytes", np.frombuffer(value, np.uint8)]
    if kind is np.ndarray and value.dtype.kind in "biufcmMSU":
        return ["array", value.dtype.str, value.shape, np.frombuffer(value.tobytes(), np.uint8)]
    if kind is np.ndarray and value.dtype == object and set(map(type, value.flat)) <= {str}:
        return value  # This is how statistics hold strings, and the codec takes it as it is.
    if torch is not None and isinstance(value, torch.Tensor):
        return [
            "tensor",
            str(value.dtype).removeprefix("torch."),
            _tree(to_host(as_array(value, "A tensor"))),
        ]
    if torch is not None and kind is torch.Size:
        return _tree(tuple(value))
    if isinstance(value, np.ndarray):
        raise _StrandedError(f"of type {kind.__name__} with the dtype {value.dtype}")
    if is_array(value) and hasattr(value, "dtype"):
        return _tree(to_host(as_array(value, "An array")))
    raise _StrandedError(f"of type {kind.__qualname__}")


def _within(key: Any, value: Any) -> Any:
    try:
        return _tree(value)
    except _StrandedError as error:
        error.path = f"[{key!r}]{error.path}"
        raise


def _value(tree: Any) -> Any:
    match tree:
        case [tag, items] if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(_value, items))
        case [tag, pairs] if tag in _MAPPINGS:
            return _MAPPINGS[tag]({_value(key): _value(each) for key, each in pairs})
        case ["namedtuple", name, fields, items]:
            return _look_alike(name, tuple(fields))(*_value(items))
        case ["scalar", array]:
            return _value(array)[()]
        case ["bytes", data]:
            return data.tobytes()
        case ["array", dtype, shape, data]:
            return np.frombuffer(data, dtype).reshape(shape).copy()
        case ["tensor", dtype, array]:
            import torch

            return torch.from_numpy(_value(array)).to(getattr(torch, dtype))
    return tree


@functools.cache
def _look_alike(name: str, fields: tuple[str, ...]) -> Any:
    """A class with a named tuple's fields. Finding the original would mean importing what a message names."""
    return namedtuple(name, fields, rename=True)
