"""Files that samescore writes: whole or not at all, and with users' text staying text."""

import contextlib
import csv
import errno
import io
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from samescore._errors import InputError, StorageError

#: Each column is an array or a list, with one entry for each row.
Columns = Mapping[str, Any]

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
    """Explain an `OSError`."""
    try:
        yield
    except OSError as error:
        problem = f"Cannot write {path}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageError(f"{problem} Make room, and run the same command again.") from error
        raise InputError(problem) from error


def check_table_path(path: str | os.PathLike[str]) -> Path:
    """Refuse, before the work and not after it, a path to which no table could be written."""
    path = Path(path)
    if path.suffix.lower() not in _WRITERS:
        raise InputError(
            f"Cannot tell in which format to write {path}. End its name in {', '.join(_WRITERS)}."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}. Name a file in a folder that is writable.")
    return path


def write_table(path: str | os.PathLike[str], columns: Columns) -> None:
    """Write a table in the format that the name's ending says."""
    path = check_table_path(path)
    with atomically(path) as file:
        _WRITERS[path.suffix.lower()](file, columns)


def spreadsheet_cell(value: Any) -> Any:
    """A value for a CSV cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return (
        f"'{value}"
        if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
        else value
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _rows(columns: Columns) -> Iterator[list[Any]]:
    return (_plain(row) for row in zip(*columns.values(), strict=True))


def _json_lines(file: IO[bytes], columns: Columns) -> None:
    for row in _rows(columns):
        line = json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False)
        file.write(line.encode(errors="backslashreplace") + b"\n")


def _delimited(delimiter: str) -> Callable[[IO[bytes], Columns], None]:
    def write(file: Any, columns: Columns) -> None:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow(map(spreadsheet_cell, columns))
        writer.writerows(map(spreadsheet_cell, row) for row in _rows(columns))
        text.detach()

    return write


def _parquet(file: IO[bytes], columns: Columns) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def converted(column: Any) -> Any:
        flat = isinstance(column[0], np.ndarray) and column[0].ndim == 1 and column[0].dtype.kind != "U"
        return pa.array(list(column) if flat else _plain(column))

    try:
        table = pa.table({name: converted(column) for name, column in columns.items()})
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"Parquet needs one type in each column ({error}). Write .jsonl instead.") from None
    parquet.write_table(table, file)


_WRITERS = {".jsonl": _json_lines, ".parquet": _parquet, ".csv": _delimited(","), ".tsv": _delimited("\t")}
