"""A split of a hub dataset, saved once in the cache folder as a Parquet table with its images beside it."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samescore._data.keys import Hub
from samescore._errors import InputError, install
from samescore._store.digests import cache_folder, digests
from samescore._store.writing import atomically

_FORMAT = 1
_ROWS_AT_ONCE = 256


def saved_split(hub: Hub, split: str, *, audio: bool = False) -> Path:
    """The split's table. A folder is cached by its content and a commit by its hash, so neither needs `datasets`
    again, which takes seconds to import. A branch does, since it may have moved.

    With `audio`, recordings become files, as images always do."""
    folder, dataset = Path(hub.name), None
    state: Any = None
    if folder.is_absolute():
        names = sorted(each.relative_to(folder) for each in _files_in(folder))
        state = [list(map(str, names)), digests([folder / name for name in names])]
    elif not re.fullmatch("[0-9a-f]{40}", hub.revision or ""):
        dataset = _loaded(hub, split)
        state = dataset._fingerprint
    key = json.dumps(
        [_FORMAT, hub.name, hub.config, split, hub.revision, state, *(["audio"] if audio else [])]
    )
    path = cache_folder() / "datasets" / hashlib.sha256(key.encode()).hexdigest()[:32] / "rows.parquet"
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The library's own cache knows a folder's files only by their times, so a folder gets a fresh one.
        with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as fresh:
            if dataset is None:
                dataset = _loaded(hub, split, fresh if folder.is_absolute() else None)
            _save(dataset, path, folder, audio=audio)
    except OSError as error:
        raise InputError(
            f"Cannot save {hub.name} in {path.parent}: {error.strerror or error}. XDG_CACHE_HOME moves the cache."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            path.parent.rmdir()  # It is empty after a failure.
    return path


def classes_of(path: Path, column: str) -> list[str]:
    """The names of a column's class numbers, if it has any."""
    from pyarrow import parquet

    names: list[str] = json.loads(parquet.read_schema(path).metadata[b"classes"]).get(column, [])
    return names


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (path for name in files if (path := Path(parent, name)).is_file())


def _loaded(hub: Hub, split: str, cache: str | None = None) -> Any:
    try:
        import datasets
    except ImportError:
        raise InputError(f"Reading a hub dataset needs the datasets library. {install('datasets')}") from None
    were_shown = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        return datasets.load_dataset(
            hub.name, hub.config, split=split, revision=hub.revision, cache_dir=cache
        )
    except Exception as error:  # The hub, the file formats and the builders each have errors of their own.
        reason = " ".join(str(error.__cause__ or error).split())[:400]
        raise InputError(f"Cannot load the split {split!r} of {hub.name}: {reason}") from None
    finally:
        if were_shown:
            datasets.enable_progress_bars()


def _save(dataset: Any, path: Path, home: Path, *, audio: bool) -> None:
    """The table comes last, so all its images exist if it does. An object's fields become columns such as `a.b`."""
    import datasets
    import pyarrow as pa
    from pyarrow import parquet

    features = dataset.features
    kinds = (datasets.Image, datasets.Audio) if audio else datasets.Image
    media = [name for name, feature in features.items() if isinstance(feature, kinds)]
    items = {
        name: each.feature if isinstance(each, datasets.List) else each for name, each in features.items()
    }
    classes = {name: each.names for name, each in items.items() if isinstance(each, datasets.ClassLabel)}
    if not len(dataset):
        raise InputError("The split has no rows of data.")
    with atomically(path) as file, contextlib.ExitStack() as stack:
        writer = None
        for table in dataset.with_format("arrow").iter(_ROWS_AT_ONCE):
            for name in media:
                files = [_media_file(cell, path.parent, home) for cell in table[name].to_pylist()]
                table = table.set_column(table.column_names.index(name), name, pa.array(files, pa.string()))
            while any(pa.types.is_struct(each) for each in table.schema.types):
                table = table.flatten()
            table = table.replace_schema_metadata({"classes": json.dumps(classes)})
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)


def _media_file(cell: dict[str, Any] | None, folder: Path, home: Path) -> str | None:
    """The file's own bytes, never decoded and saved anew. A file in the dataset's folder stays where it is."""
    if cell is None:
        return None
    if (content := cell["bytes"]) is None:
        if (path := Path(cell["path"])).is_relative_to(home) and path.is_absolute() and path.is_file():
            return str(path)
        from datasets.utils.file_utils import xopen  # It also opens a file inside an archive.

        with xopen(cell["path"], "rb") as packed:
            content = packed.read()
    digest = hashlib.sha256(content).hexdigest()
    name = f"images/{digest[:2]}/{digest}"
    if not (folder / name).exists():
        with atomically(folder / name) as file:
            file.write(content)
    return name
