"""Fast conversions of Arrow and NumPy arrays. Each returns None unless its result equals that of `cells.py`."""

import sys
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samescore._files.columns.cells import Notation, as_list
from samescore._files.table import Cells


@dataclass(frozen=True)
class Coded:
    """Cells as their distinct values and, for each cell, its index among them."""

    values: list[Any]
    codes: NDArray[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> "Coded":
        return Coded(self.values, self.codes[rows])

    def tolist(self) -> list[Any]:
        return [self.values[code] for code in self.codes.tolist()]

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + sum(map(sys.getsizeof, self.values))


def narrowed(integers: NDArray[Any]) -> NDArray[Any]:
    """The same integers in the smallest signed type that holds them."""
    reach = max(-int(integers.min()), int(integers.max()))
    return integers.astype(np.min_scalar_type(-reach - 1), copy=False)


def to_list(cells: Cells) -> list[Any]:
    if isinstance(cells, list):
        return cells
    values: list[Any] = cells.tolist()
    return values


def to_numpy(array: Any) -> NDArray[Any]:
    """A view of Arrow numbers without nulls. Arrow's own `to_numpy` would import pandas."""
    dtype = np.dtype({"double": "f8", "float": "f4", "halffloat": "f2"}.get(str(array.type), str(array.type)))
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def is_strings(cells: Cells) -> bool:
    return type(cells).__name__ == "StringArray" and not cells.null_count


def string_bytes(strings: Any) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Where each string starts, followed by where the last ends, and the bytes of all."""
    _, offsets, data = strings.buffers()
    starts = np.frombuffer(offsets, np.int32, len(strings) + 1, strings.offset * 4)
    return starts - starts[0], np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]


def split_lines(data: bytes) -> Any:
    """Lines that each end in LF, as Arrow strings."""
    import pyarrow as pa

    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    starts = np.concatenate([[0], ends - np.arange(len(ends))]).astype(np.int32)
    return pa.StringArray.from_buffers(
        len(ends), pa.py_buffer(starts), pa.py_buffer(data.replace(b"\n", b""))
    )


def stored_numbers(cells: Cells) -> NDArray[Any] | None:
    """Cells that the file stores as numbers, or as lists of them that all have one length."""
    if isinstance(cells, list | Coded):
        return None
    if isinstance(cells, np.ndarray):
        return cells if cells.dtype.kind in "iuf" else None
    import pyarrow as pa

    if cells.null_count:
        return None
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return to_numpy(cells)
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths = to_numpy(cells.value_lengths())
        if lengths.min() == lengths.max() > 0 and (items := stored_numbers(cells.flatten())) is not None:
            return items.reshape(len(cells), lengths[0], *items.shape[1:])
    return None


def plain_integers(cells: Cells) -> NDArray[Any] | None:
    """Strings of up to 18 digits, without signs or leading zeros."""
    if not is_strings(cells):
        return None
    starts, data = string_bytes(cells)
    if not len(data) or data.min() < ord("0") or data.max() > ord("9"):
        return None
    lengths = np.diff(starts)
    if lengths.min() < 1 or lengths.max() > 18:
        return None
    if len(data) == len(cells):
        return (data - ord("0")).view(np.int8)
    if np.any((data.take(starts[:-1]) == ord("0")) & (lengths > 1)):
        return None
    return narrowed(to_numpy(cells.cast("int64")))


def plain_floats(cells: Cells, notation: Notation) -> NDArray[np.float64] | None:
    """Numbers, or equally long lists of them, from Python's values or from text with nothing else in it."""
    if is_strings(cells) and cells[0].as_py().startswith("["):
        floats = _printed_lists(cells)
        return _python_floats(cells.tolist()) if floats is None else floats
    if isinstance(cells, list):
        return _python_floats(cells)
    if not is_strings(cells):
        return None
    import pyarrow as pa

    if notation.mark == ",":
        starts, data = string_bytes(cells)
        if np.any(data == ord(".")):
            return None
        pointed = np.where(data == ord(","), np.uint8(ord(".")), data)
        cells = pa.StringArray.from_buffers(len(cells), pa.py_buffer(starts), pa.py_buffer(pointed))
    try:
        # A cast that fails is slow, so a few cells go first.
        cells[:8].cast("float64")
        floats = to_numpy(cells.cast("float64"))
    except pa.ArrowInvalid:
        return None
    return None if np.isnan(floats).any() else floats


def _printed_lists(strings: Any) -> NDArray[np.float64] | None:
    """Text such as "[0.25, 0.75]", which is what pandas writes for a list."""
    from pyarrow import compute

    for bracketed in compute.starts_with(strings, "["), compute.ends_with(strings, "]"):
        if bracketed.false_count:
            return None
    lists = compute.split_pattern(compute.utf8_slice_codeunits(strings, 1, -1), ", ")
    floats = plain_floats(lists.flatten(), Notation())
    if floats is None or floats.ndim > 1 or np.ptp(to_numpy(lists.value_lengths())):
        return None
    return floats.reshape(len(strings), -1)


def _python_floats(cells: list[Any]) -> NDArray[np.float64] | None:
    listed = as_list(cells[0]) is not None
    rows = [as_list(cell) or [None] for cell in cells] if listed else [cells]
    if len(set(map(len, rows))) > 1 or not set(map(type, chain.from_iterable(rows))) <= {int, float}:
        return None
    try:
        floats = np.array(rows if listed else cells, np.float64)
    except OverflowError:
        return None
    return None if np.isnan(floats).any() else floats


def plain_matrix(columns: list[Cells], notation: Notation) -> NDArray[np.float64] | None:
    """Columns of `plain_floats` side by side, in one conversion rather than one for each of 1,000 classes."""
    if not all(map(is_strings, columns)):
        return None
    import pyarrow as pa

    floats = plain_floats(pa.concat_arrays(columns), notation)
    return None if floats is None or floats.ndim > 1 else floats.reshape(len(columns), -1).T.copy()


def distinct(cells: Cells) -> tuple[list[Any], NDArray[Any] | None]:
    """Values and, for each cell, its index among them; or all cells and None."""
    if isinstance(cells, Coded):
        return cells.values, cells.codes
    if is_strings(cells):
        encoded = cells.dictionary_encode()
        return encoded.dictionary.tolist(), narrowed(to_numpy(encoded.indices))
    if (numbers := stored_numbers(cells)) is not None and numbers.ndim == 1:
        values, codes = np.unique(numbers, return_inverse=True)
        return values.tolist(), codes
    cells = to_list(cells)
    if set(map(type, cells)) != {str}:
        return cells, None
    index = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return list(index), narrowed(np.fromiter(map(index.__getitem__, cells), np.intp, len(cells)))
