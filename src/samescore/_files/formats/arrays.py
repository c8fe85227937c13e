"""Parquet and NumPy files, whose columns have types of their own. Nothing is ever unpickled."""

import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.lib import format as npy

from samescore._errors import InputError
from samescore._files.columns.paths import follow
from samescore._files.options import Options
from samescore._files.source import Source
from samescore._files.table import BLOCK_CELLS, Block, ColumnKey, Table

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError)

_FIRST_ROWS = 32
_BLOCK_BYTES = 8 * BLOCK_CELLS
_MAX_BLOCK_BYTES = 64 << 20  # of all columns, in case later rows are far larger than the first


class _Array(NamedTuple):
    member: str | None  # its name in an .npz
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]


class Arrays(Table):
    """An .npy file is one column, and an .npz has one for each array. The first axis is the row."""

    unit = "index"
    typed = True

    def __init__(self, source: Source, options: Options, members: Sequence[str] | None) -> None:
        super().__init__(source, options)
        self._arrays = []
        for member in [None] if members is None else members:
            with self._open(member) as (_, array):
                self._arrays.append(array)
        if members is None:
            self.number_columns(1)
            return
        scalars = [str(array.member).removesuffix(".npy") for array in self._arrays if not array.shape]
        if scalars:
            self.note("scalars", f"left out {', '.join(map(repr, scalars))}: a single value is no column.")
        self._arrays = [array for array in self._arrays if array.shape]
        self.columns = [str(array.member).removesuffix(".npy") for array in self._arrays]

    @contextmanager
    def _open(self, member: str | None) -> Iterator[tuple[IO[bytes], _Array]]:
        """An array's header, and its file at the first row."""
        try:
            with ExitStack() as stack:
                file = cast("IO[bytes]", stack.enter_context(self.source.open()))
                if member is not None:
                    file = stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(member))
                old = npy.read_magic(file) == (1, 0)
                array = _Array(
                    member, *(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
                )
                if min((*array.shape, array.dtype.itemsize)) < 0:
                    raise ValueError("its shape is negative")
                yield file, array
        except InputError:
            raise
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError, *ZIP_ERRORS) as error:
            raise InputError(f"{self.name} is damaged or cut short: {error}.") from None

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        arrays = [self._arrays[index] for index in indices]
        for index, array in zip(indices, arrays, strict=True):
            name = f"{self.name}, array {self.columns[index]!r}" if self.has_header else self.name
            if array.dtype.hasobject:
                raise InputError(
                    f"{name} holds pickled objects, which could run code if loaded. Save numbers or strings: "
                    "array.astype(float) or array.astype(str)."
                )
            if array.dtype.kind not in "biufUS" or not array.shape or 0 in array.shape[1:]:
                raise InputError(
                    f"{name} has dtype {array.dtype} and shape {array.shape}, where rows of numbers or "
                    "strings are needed."
                )
            if array.shape[0] != arrays[0].shape[0]:
                first = self.columns[indices[0]]
                raise InputError(
                    f"{name} has {array.shape[0]:,} rows, but {first!r} has {arrays[0].shape[0]:,}."
                )
        step = max(1, BLOCK_CELLS // max(math.prod(array.shape[1:]) for array in arrays))
        start = 0
        for cells in zip(*(self._rows(array, step) for array in arrays), strict=True):
            yield Block(range(start, start + len(cells[0])), list(cells))
            start += step

    def _rows(self, array: _Array, step: int) -> Iterator[np.ndarray[Any, Any]]:
        count, *shape = array.shape
        row_bytes = math.prod(shape) * array.dtype.itemsize

        def take(rows: int) -> np.ndarray[Any, Any]:
            data = file.read(rows * row_bytes)
            if len(data) < rows * row_bytes:
                raise EOFError("it ends before its last row")
            return np.frombuffer(data, array.dtype).reshape(rows, *shape, order="F" if array.fortran else "C")

        with self._open(array.member) as (file, _):
            if array.member is None and not self.source.packed and count * row_bytes > self.source.size:
                raise EOFError("it ends before its last row")
            self.source.check_unpacked(count * row_bytes)
            # A Fortran array is stored by column, so no row is complete before the end of the file.
            whole = take(count) if array.fortran else None
            for start in range(0, count, step):
                rows = take(min(step, count - start)) if whole is None else whole[start : start + step]
                rows = rows[:, 0] if shape == [1] else rows
                if rows.dtype.kind == "U":
                    _check_characters(rows)
                yield np.strings.decode(rows, "utf-8") if rows.dtype.kind == "S" else rows


def _check_characters(strings: np.ndarray[Any, Any]) -> None:
    """NumPy takes any 32 bits for a character."""
    codes = strings.ravel().view(f"{strings.dtype.byteorder}u4")
    if codes.max() >= 0xD800 and np.any((codes > 0x10FFFF) | (codes >> 11 == 0xD800 >> 11)):
        raise ValueError("a string is not Unicode")


class Parquet(Table):
    unit = "row"
    typed = True

    def __init__(self, source: Source, options: Options, wanted: Sequence[ColumnKey]) -> None:
        super().__init__(source, options)
        with self._open() as file:
            schema = file.schema_arrow
        self.columns = schema.names
        self.class_names = _class_names(schema)
        #: For each wanted path into a nested column: that column's place, and the rest of the path.
        self._paths: dict[int, tuple[int, list[str]]] = {}
        for name in map(str, wanted):
            first, *rest = name.split(".")
            if (
                rest
                and not self.has(name)
                and self.has(first)
                and schema.field(self.index(first)).type.num_fields
            ):
                self._paths[len(self.columns)] = self.index(first), rest
                self.columns.append(name)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow as pa
        from pyarrow import parquet

        try:
            with self.source.open() as data:
                yield parquet.ParquetFile(
                    data, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"{self.name} is damaged or cut short: {error}") from None

    def blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        paths = [self._paths.get(index, (index, [])) for index in indices]
        for numbers, stored in self._stored_blocks([index for index, _ in paths]):
            cells = [
                [follow(cell, path) for cell in column.tolist()] if path else column
                for column, (_, path) in zip(stored, paths, strict=True)
            ]
            yield Block(numbers, cells)

    def _stored_blocks(self, indices: Sequence[int]) -> Iterator[Block]:
        def plain(cells: Any) -> Any:
            cells.validate(full=True)
            return cells if (wanted := _plain_type(cells.type)) == cells.type else cells.cast(wanted)

        def batches(rows: int) -> Iterator[list[Any]]:
            names = list(dict.fromkeys(name for name, _ in places))
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                if batch.num_rows:
                    yield [
                        plain(batch[batch.schema.get_all_field_indices(name)[twin]]) for name, twin in places
                    ]

        # Asking for a name gives all the columns that have it.
        places = [(self.columns[index], self.columns[:index].count(self.columns[index])) for index in indices]
        start = 1
        with self._open() as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            self.source.check_unpacked(sum(group.total_byte_size for group in groups))
            # Lists and long texts make rows large, and the batches smaller. The first rows are measured, since
            # the file counts a repeated text once, and Arrow ends the process if asked about a damaged column.
            wanted = sum(cells.nbytes / len(cells) for cells in next(batches(_FIRST_ROWS), []))
            stored = max((group.total_byte_size / max(1, group.num_rows) for group in groups), default=0)
            step = 1 + int(min(_BLOCK_BYTES / max(8, wanted), _MAX_BLOCK_BYTES / max(1, stored)))
            for cells in batches(step):
                yield Block(range(start, start + len(cells[0])), cells)
                start += len(cells[0])
            if start - 1 != file.metadata.num_rows:
                raise InputError(
                    f"{self.name} is damaged: {start - 1:,} of its {file.metadata.num_rows:,} rows can be read."
                )


def _class_names(schema: Any) -> dict[int, list[str]]:
    """What Hugging Face's `datasets` saves about each ClassLabel column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        names = {place: features.get(name, {}) for place, name in enumerate(schema.names)}
        return {
            place: list(map(str, each["names"]))
            for place, each in names.items()
            if "_type" in each and each["_type"] == "ClassLabel"
        }
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return {}


def _plain_type(stored: Any) -> Any:
    """The nearest Arrow type whose values JSON could hold, at any depth."""
    import pyarrow as pa

    if pa.types.is_dictionary(stored):
        return _plain_type(stored.value_type)
    if pa.types.is_decimal(stored) or pa.types.is_temporal(stored) or pa.types.is_large_string(stored):
        return pa.string()
    fields = [stored.field(place) for place in range(stored.num_fields)]
    plain = [field.with_type(_plain_type(field.type)) for field in fields]
    if plain == fields and not pa.types.is_map(stored):
        return stored
    return pa.struct(plain) if pa.types.is_struct(stored) else pa.list_(plain[0])
