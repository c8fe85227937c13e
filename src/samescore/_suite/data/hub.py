"""A split of a hub dataset, saved once in the cache folder as a Parquet table with its images beside it."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from samescore._errors import InputError, install
from samescore._files.digests import cache_folder
from samescore._files.writing import atomically
from samescore._suite.schema import Hub

_FORMAT = 1
_ROWS_AT_ONCE = 256


def saved_split(hub: Hub, split: str) -> Path:
    """A commit never changes, so its split is found again without the library, which takes seconds to import."""
    is_pinned = re.fullmatch("[0-9a-f]{40}", hub.revision or "") and not Path(hub.name).is_absolute()
    dataset = None if is_pinned else _loaded(hub, split)
    key = [
        _FORMAT,
        hub.name,
        hub.config,
        split,
        hub.revision,
        None if dataset is None else dataset._fingerprint,
    ]
    path = (
        cache_folder()
        / "datasets"
        / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
        / "rows.parquet"
    )
    if not path.exists():
        _save(_loaded(hub, split) if dataset is None else dataset, path)
    return path


def classes_of(path: Path, column: str) -> list[str]:
    """The names of a column's class numbers, if it has any."""
    from pyarrow import parquet

    names: list[str] = json.loads(parquet.read_schema(path).metadata[b"classes"]).get(column, [])
    return names


def _loaded(hub: Hub, split: str) -> Any:
    try:
        import datasets
    except ImportError:
        raise InputError(f"`hub` needs the datasets library. {install('datasets')}") from None
    were_shown = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        return datasets.load_dataset(hub.name, hub.config, split=split, revision=hub.revision)
    except Exception as error:  # The hub, the file formats and the builders each have errors of their own.
        reason = " ".join(str(error.__cause__ or error).split())[:400]
        raise InputError(f"Cannot load the split {split!r} of {hub.name}: {reason}") from None
    finally:
        if were_shown:
            datasets.enable_progress_bars()


def _save(dataset: Any, path: Path) -> None:
    """The table comes last, so all its images exist if it does. An object's fields become columns such as `a.b`."""
    import datasets
    import pyarrow as pa
    from pyarrow import parquet

    features = dataset.features
    images = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    classes = {name: each.names for name, each in features.items() if isinstance(each, datasets.ClassLabel)}
    if not len(dataset):
        raise InputError(f"The split {dataset.split} has no rows of data.")
    with atomically(path) as file, contextlib.ExitStack() as stack:
        writer = None
        for table in dataset.with_format("arrow").iter(_ROWS_AT_ONCE):
            for name in images:
                files = [_image_file(cell, path.parent) for cell in table[name].to_pylist()]
                table = table.set_column(table.column_names.index(name), name, pa.array(files, pa.string()))
            while any(pa.types.is_struct(each) for each in table.schema.types):
                table = table.flatten()
            table = table.replace_schema_metadata({"classes": json.dumps(classes)})
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)


def _image_file(cell: dict[str, Any] | None, folder: Path) -> str | None:
    """The image's own bytes, never decoded and saved anew. A file that is on this machine stays where it is."""
    if cell is None:
        return None
    content = cell["bytes"]
    if content is None and Path(cell["path"]).is_file():
        return str(Path(cell["path"]).absolute())
    if content is None:  # It is inside an archive.
        from datasets.utils.file_utils import xopen

        with xopen(cell["path"], "rb") as packed:
            content = packed.read()
    digest = hashlib.sha256(content).hexdigest()
    name = f"images/{digest[:2]}/{digest}"
    if not (folder / name).exists():
        with atomically(folder / name) as file:
            file.write(content)
    return name
