"""Whatever users hand over becomes a NumPy array, a tensor on its accelerator, or a list."""

import numbers
import reprlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samescore._arrays.operations import Array, device_of, kind, namespace, to_device, to_host
from samescore._errors import InputError, RowError

#: What the kernels take as it is: bool, the integers but uint64, float32 and float64.
_READY = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8"]))
_PAD = "If these are tokens, pad them to one length and pass ignore_index=."
_NUMBER = (numbers.Real, np.bool_)


def adopt(value: Any, name: str) -> Any:
    """Any library's array as an `Array`, without a copy where possible. Python sequences pass as they are.

    `name` is the argument's name, for errors.
    """
    if type(value) is np.ndarray:
        return value if value.dtype in _READY else _from_numpy(value, name)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(value, name)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise InputError(f"{name} is a masked array. Pass its data, and the rows to keep as mask=.")
    if type(value).__module__.startswith("paddle"):
        # NumPy would read Paddle's bfloat16 as the raw bits.
        halved = "float16" in str(value.dtype).lower()
        return adopt((value.detach().astype("float32") if halved else value).numpy(), name)
    if items := _integers_with_nulls(value):
        return items
    if hasattr(value, "__array__"):
        try:
            return adopt(np.asarray(value), name)
        except TypeError as error:  # CuPy, for one, will not be copied to the host unasked.
            if not hasattr(value, "__dlpack__"):
                raise InputError(f"NumPy cannot read {name}: {error}") from None
    if hasattr(value, "__dlpack__"):
        return adopt(_from_dlpack(value, name), name)
    advice = "Pick the entry to score" if isinstance(value, Mapping) else "Pass a list or an array"
    raise InputError(
        f"{name} is of type {type(value).__name__}, but one entry per sample is needed. {advice}."
    )


def as_array(value: Any, name: str) -> Array:
    """Like `adopt`, but a sequence becomes an array too, or the error names the row that prevents it.

    Strings become an array of `str` objects, in which each costs its own length (see `_stats/strings.py`).
    """
    if type(value) is np.ndarray and value.dtype in _READY:
        return value
    value = adopt(value, name)
    if not isinstance(value, Sequence):
        return value.astype(object) if is_text(value) else value
    if value and is_array(value[0]):
        return _stack([as_array(row if is_array(row) else np.asarray(row), name) for row in value], name)
    try:
        array = np.asarray(value, object if is_text(value) else None)
    except ValueError:
        raise _first_misfit(value, name) from None
    if array.dtype.kind not in "OSU":
        return adopt(array, name)
    types = set(map(type, array.flat))
    # NumPy turns numbers into strings if there is one string among them.
    if array.dtype != object or not all(issubclass(each, str) for each in types):
        raise _first_misfit(value, name)
    return array if types == {str} else np.frompyfunc(str.__str__, 1, 1)(array)


def is_array(value: Any) -> bool:
    """Whether this is an array of any library, rather than a number, a string or a container."""
    return not isinstance(value, np.generic) and (hasattr(value, "__array__") or hasattr(value, "__dlpack__"))


def length_of(value: Any) -> int | None:
    """How many samples a column has; None if it is no column."""
    is_column = (
        hasattr(value, "__len__")
        and getattr(value, "shape", None) != ()
        and not isinstance(value, str | Mapping)
    )
    return len(value) if is_column else None


def is_text(column: Any) -> bool:
    """Whether an adopted column holds strings, or lists of them."""
    if isinstance(column, np.ndarray):
        return kind(column) == "U"
    if isinstance(column, Sequence):
        first = next((row for row in column if not isinstance(row, list | tuple) or row), None)
        return isinstance(first, str) or (isinstance(first, list | tuple) and is_text(first))
    return False


def listed(column: Any) -> Sequence[Any]:
    """An adopted column as a sequence of samples. Strings become Python's own."""
    if isinstance(column, Sequence):
        return column
    return column.tolist() if is_text(column) else list(column)


def _integers_with_nulls(column: Any) -> list[Any] | None:
    """Such a column of pandas, Polars or Arrow as a list with None, since NumPy would make floats of it."""
    if getattr(column, "hasnans", False) and column.dtype.kind in "biu":
        return [None if gap else item for item, gap in zip(column, column.isna(), strict=True)]
    if hasattr(column, "has_nulls") and column.has_nulls() and column.dtype.is_integer():
        return list(column)
    if hasattr(column, "to_pylist") and getattr(column, "null_count", 0) > 0 and "int" in str(column.type):
        return list(column.to_pylist())
    return None


def _from_numpy(array: np.ndarray, name: str) -> Any:
    dtype = array.dtype
    if dtype.kind == "U":
        return array
    if dtype.kind in "OT":
        return adopt(array.tolist(), name)
    if dtype.kind == "S":
        return np.char.decode(array)
    if dtype.kind == "u" and array.size and int(array.max()) >= 2**63:
        row = int(np.argwhere(np.atleast_1d(array) >= 2**63)[0, 0])
        raise RowError(name, row, "does not fit a signed 64-bit integer.", "Pass such values as strings.")
    # The bfloat16, float8 and int4 of ml_dtypes, which JAX and TensorFlow use, have the kind "V".
    if dtype.kind in "iu" or dtype.name.startswith(("int", "uint")):
        return array.astype(np.int64)
    if dtype.kind == "f" or dtype.name.startswith(("float", "bfloat")):
        return array.astype(np.float32 if dtype.itemsize <= 4 else np.float64)
    raise InputError(f"{name} has the dtype {dtype}. Pass real numbers, bools or strings.")


def _is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu)


def _from_torch(tensor: Any, name: str) -> Any:
    torch = sys.modules["torch"]
    if _is_on_host(tensor):
        try:
            # torch widens float16 many times faster than NumPy does.
            array = (tensor.float() if tensor.dtype is torch.float16 else tensor).numpy()
            return array if array.dtype in _READY else _from_numpy(array, name)
        except (RuntimeError, TypeError):  # It needs a gradient, or NumPy lacks its dtype or layout.
            pass
    if tensor.is_nested:
        return list(tensor.detach().unbind())
    if tensor.is_complex():
        raise InputError(f"{name} has the dtype {tensor.dtype}. Pass real numbers, bools or strings.")
    if hasattr(tensor, "full_tensor"):
        raise InputError(f"{name} is a DTensor. Pass its .to_local() or its .full_tensor().")
    tensor = tensor.detach().resolve_neg()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):  # Few operations accept these.
        tensor = tensor.long()
    elif tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    return to_host(tensor) if _is_on_host(tensor) else tensor


def _from_dlpack(value: Any, name: str) -> Any:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:  # It is bfloat16, or on an accelerator.
        try:
            from torch.utils.dlpack import from_dlpack
        except ImportError:
            raise InputError(
                f"NumPy cannot read {name} ({error}). Pass float32 on the CPU, or install torch."
            ) from None
        return from_dlpack(value)


def _stack(rows: list[Array], name: str) -> Array:
    for index, row in enumerate(rows):
        if row.shape != rows[0].shape:
            raise RowError(
                name, index, f"has the shape {tuple(row.shape)}, but the first has {tuple(rows[0].shape)}."
            )
    return namespace(rows[0]).stack([to_device(row, device_of(rows[0])) for row in rows])


def _first_misfit(rows: Sequence[Any], name: str) -> InputError:
    first = _outline(rows[0])
    for index, row in enumerate(rows):
        outline = _outline(row)
        if outline is None:
            return RowError(
                name, index, f"is {reprlib.repr(row)}, but numbers of up to 64 bits or strings are needed."
            )
        if outline != first:
            return RowError(
                name, index, f"is {outline}, but the first is {first}.", _PAD if "list" in outline else ""
            )
    return InputError(f"{name} does not form an array. Pass numbers or strings of one shape.")


def _outline(row: Any) -> str | None:
    """What a row is, in words that are equal for rows that fit in one array; None if it fits in none."""
    if isinstance(row, str):
        return "a string"
    if isinstance(row, _NUMBER):
        return None if isinstance(row, int) and not -(2**63) <= row < 2**63 else "a number"
    if not isinstance(row, Sequence | np.ndarray) or isinstance(row, bytes):
        return None
    inner = {_outline(item) for item in row}
    if None in inner or len(inner) > 1:
        return None
    return f"a list of {len(row)}, each {inner.pop()}" if inner else "an empty list"
