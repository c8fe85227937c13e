"""A folder of results, read back and checked. What a later release adds to a format is ignored."""

import functools
import hashlib
import json
import math
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samescore._errors import InputError
from samescore._report.document import FORMAT, Document, TableColumn, TableFiles
from samescore._store.digests import digest
from samescore._store.writing import encodable

if TYPE_CHECKING:
    import pyarrow as pa
    from pydantic import TypeAdapter

RESULTS = "results.json"
PAGE = "report.html"

_AGAIN = "Restore the folder, or run the command with --out again."


def read_document(folder: Path, *, unedited: bool = False) -> Document:
    """A file that no longer fits its checksum is refused if `unedited`. Otherwise its results get a note."""
    path = folder / RESULTS
    if not path.is_file():
        found = f"has no {RESULTS}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {found}. Give the folder that --out wrote.")
    try:
        tree = json.loads(path.read_bytes())
        document = parse_document(tree, path)
        stated = tree.pop("checksum", None)  # The first release wrote none.
        is_edited = stated is not None and stated != checksum(tree)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. {_AGAIN}") from None
    if not document.results and not document.failures:
        raise InputError(f"{path} holds no results, as its run did not finish. Run it again.")
    if is_edited and unedited:
        raise InputError(f"{path} was edited after it was written. {_AGAIN}")
    for result in document.results if is_edited else ():
        result.notes.append(f"{RESULTS} was edited after it was written.")
    return document


def parse_document(tree: Any, path: Path = Path(RESULTS)) -> Document:
    from pydantic import ValidationError

    number = tree.get("format") if isinstance(tree, dict) else None
    if not isinstance(number, int) or number < 1:
        raise InputError(
            f"{path} has no format number, so samescore did not write it. Give the folder of --out."
        )
    if number > FORMAT:
        raise InputError(
            f"{path} has format {number}, but this release reads up to {FORMAT}. Upgrade samescore."
        )
    tree = _encodable(tree)
    try:
        for *above, key, sign in tree.get("infinite", ()):
            functools.reduce(operator.getitem, above, tree)[key] = sign * math.inf
    except (LookupError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path} is damaged at infinite. {_AGAIN}") from None
    try:
        return _validator().validate_python(tree)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged at {place}: {first['msg']}. {_AGAIN}") from None


def checksum(tree: Any) -> str:
    return hashlib.sha256(json.dumps(tree).encode()).hexdigest()


def page_checksum(folder: Path, content: bytes) -> bytes:
    """The comment that ends a page. It shows that the page is whole, and is of the folder's present results."""
    return f"<!-- {hashlib.sha256((folder / RESULTS).read_bytes() + content).hexdigest()} -->\n".encode()


def read_table(folder: Path, samples: TableFiles, columns: Sequence[TableColumn]) -> "pa.Table":
    """These columns of a result's table, among which is `id`."""
    import pyarrow as pa
    from pyarrow import parquet

    path, names = folder / samples.file, list(dict.fromkeys(each.name for each in columns))
    try:
        if digest(path) != samples.sha256:
            raise InputError(
                f"{path} is damaged, or is not the table that {RESULTS} was written with. {_AGAIN}"
            )
        with path.open("rb") as file:
            table = parquet.ParquetFile(file).read(names, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. {_AGAIN}"
        ) from None
    if missing := {"id", *names} - set(table.column_names):
        raise InputError(f"{folder / RESULTS} is damaged: {path} has no column {min(missing)!r}. {_AGAIN}")
    for name in (each.name for each in columns if each.role == "score"):
        if not pa.types.is_floating(table[name].type) and not pa.types.is_integer(table[name].type):
            raise InputError(f"{folder / RESULTS} is damaged: {name!r} in {path} is no score. {_AGAIN}")
    return table


@functools.cache
def _validator() -> "TypeAdapter[Document]":
    from pydantic import TypeAdapter

    return TypeAdapter(Document)


def _encodable(tree: Any) -> Any:
    """The tree with lone surrogates written out. A file name that is not UTF-8 has them."""
    if isinstance(tree, dict):
        return {encodable(key): _encodable(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_encodable(item) for item in tree]
    return encodable(tree) if isinstance(tree, str) else tree
