"""Atomic writes, and the one writer of tables. Users' text stays text in every format."""

import contextlib
import csv
import errno
import io
import json
import os
import re
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from samescore._errors import InputError, StorageError

if TYPE_CHECKING:
    import pyarrow as pa

#: Each column is a list, a NumPy array or an Arrow array, with one entry for each row.
Columns = Mapping[str, Any]

_SUFFIXES = (".jsonl", ".parquet", ".csv", ".tsv")
_BLOCK_BYTES = 8 << 20

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(e[+-]?\d+)?", re.IGNORECASE)


@contextlib.contextmanager
def atomically(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete. A crash leaves the old one.

    Unless it is `durable`, a power cut may leave it cut short, so it needs a checksum.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn an `OSError` into an error that names the path and the remedy."""
    try:
        yield
    except OSError as error:
        problem = f"Cannot write {path}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageError(f"{problem} Make room, and run the same command again.") from error
        raise InputError(problem) from error


def check_table_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a path to which no table could be written. Call it before the work starts."""
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"Cannot tell in which format to write {path}. End its name in {', '.join(_SUFFIXES)}."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}. Name a file in a folder that is writable.")
    return path


class TableBuffer:
    """Collects rows batch by batch, in a temporary file once they are many, and gives them back in large blocks.

    All blocks have the same columns and types. A column whose values share no type becomes text.

    >>> table = TableBuffer()
    >>> table.add({"score": [1], "note": [None]})
    >>> table.add({"score": [0.5], "note": ["cut"]})
    >>> [(name, column.to_pylist()) for block in table for name, column in block.items()]
    [('score', [1.0, 0.5]), ('note', [None, 'cut'])]
    """

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.SpooledTemporaryFile(_BLOCK_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: list[tuple[int, int]] = []
        #: The type of each column, as far as the rows so far tell.
        self.types: dict[str, pa.DataType] = {}

    def add(self, columns: Columns) -> None:
        import pyarrow as pa

        batch = pa.record_batch({name: _array_or_text(values) for name, values in columns.items()})
        for each in batch.schema:
            self.types[each.name] = _common_type(self.types.get(each.name, each.type), each.type)
        with writing_to(Path(tempfile.gettempdir())):
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(batch.schema.serialize())
            self._file.write(batch.serialize())
            self._spans.append((start, self._file.tell() - start))
        self.size += len(batch)

    def __iter__(self) -> Iterator[dict[str, "pa.ChunkedArray"]]:
        import pyarrow as pa

        batches: list[pa.RecordBatch] = []
        held = 0
        for number, (start, length) in enumerate(self._spans, 1):
            self._file.seek(start)
            batches.append(pa.ipc.open_stream(self._file.read(length)).read_next_batch())
            held += length
            if held >= _BLOCK_BYTES or number == len(self._spans):
                yield {
                    name: pa.chunked_array([_cast(batch, name, dtype) for batch in batches], dtype)
                    for name, dtype in self.types.items()
                }
                batches, held = [], 0


def write_table(
    path: str | os.PathLike[str],
    table: Columns | Iterable[Columns],
    metadata: Mapping[str, Any] | None = None,
    *,
    bom: bool = False,
) -> None:
    """Write columns, or blocks of rows with the same columns and types, in the format that the suffix names.

    `metadata` goes into a Parquet file. `bom` starts delimited text with the mark by which Excel knows UTF-8.
    """
    path = check_table_path(path)
    blocks = iter([table] if isinstance(table, Mapping) else table)
    first = next(blocks, {})
    blocks = chain([first], blocks)
    with atomically(path) as file:
        match path.suffix.lower():
            case ".parquet":
                _write_parquet(file, blocks, metadata)
            case ".jsonl":
                for row in _rows(blocks):
                    file.write(
                        encodable(json.dumps(dict(zip(first, row, strict=True)), ensure_ascii=False)).encode()
                    )
                    file.write(b"\n")
            case suffix:
                text = io.TextIOWrapper(file, "utf-8-sig" if bom else "utf-8", "backslashreplace", newline="")
                writer = csv.writer(text, delimiter="," if suffix == ".csv" else "\t")
                writer.writerows(map(spreadsheet_cell, row) for row in chain([first], _rows(blocks)))
                text.detach()


def spreadsheet_cell(value: Any) -> Any:
    """A value for a CSV cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (list, dict)) else value


def encodable(text: str) -> str:
    """The text with lone surrogates, which UTF-8 cannot hold, written as escapes."""
    return text.encode(errors="backslashreplace").decode()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _rows(blocks: Iterable[Columns]) -> Iterator[tuple[Any, ...]]:
    for block in blocks:
        columns = (
            each.to_pylist() if hasattr(each, "to_pylist") else _plain(each) for each in block.values()
        )
        yield from zip(*columns, strict=True)


def _write_parquet(file: IO[bytes], blocks: Iterator[Columns], metadata: Mapping[str, Any] | None) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    stored = metadata and {"samescore": json.dumps(metadata)}
    tables = (
        pa.table({name: _array(each) for name, each in block.items()}, metadata=stored) for block in blocks
    )
    try:
        first = next(tables)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"Parquet needs one type in each column ({error}). Write .jsonl instead.") from None
    with parquet.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _array(values: Any) -> "pa.Array":
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        if values.ndim == 1 or values.shape[1:] == (1,):
            flat = values.reshape(-1).astype(np.float32) if values.dtype == np.float16 else values.reshape(-1)
            return pa.array(flat, from_pandas=True)  # NaN becomes an empty cell.
        rows = _array(values.reshape(-1, *values.shape[2:]))
        return pa.FixedSizeListArray.from_arrays(rows, values.shape[1])
    first = values[0] if len(values) else None
    if isinstance(first, np.ndarray) and first.ndim == 1 and first.dtype.kind in "biuf":
        return pa.array(list(values))  # Through lists, float32 would become float64.
    items = _plain(values)
    if any(isinstance(item, list) for item in items):
        items = [[item] if isinstance(item, str) else item for item in items]  # One reference among lists.
    return pa.array(items)


def _array_or_text(values: Any) -> "pa.Array":
    import pyarrow as pa

    try:
        return _array(values)
    except (pa.ArrowException, UnicodeError, OverflowError):
        return _text(_plain(values))


def _text(items: Iterable[Any]) -> "pa.Array":
    import pyarrow as pa

    texts = (
        item if item is None or isinstance(item, str) else json.dumps(item, ensure_ascii=False, default=str)
        for item in items
    )
    return pa.array([text and encodable(text) for text in texts], pa.string())


def _common_type(one: "pa.DataType", other: "pa.DataType") -> "pa.DataType":
    import pyarrow as pa

    if {one, other} == {pa.string(), pa.list_(pa.string())}:
        return pa.list_(pa.string())
    try:
        schemas = [pa.schema({"column": each}) for each in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _cast(batch: "pa.RecordBatch", name: str, dtype: "pa.DataType") -> "pa.Array":
    import pyarrow as pa

    if name not in batch.schema.names:
        return pa.nulls(len(batch), dtype)
    if (column := batch[name]).type == dtype:
        return column
    if dtype == pa.string():
        return _text(column.to_pylist())
    if column.type == pa.string():
        return pa.array([None if item is None else [item] for item in column.to_pylist()], dtype)
    return column.cast(dtype, safe=False)
