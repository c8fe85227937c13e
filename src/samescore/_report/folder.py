"""The folder that `--out` writes: results.json, a table of samples for each result, the summaries and the page."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from samescore._errors import InputError
from samescore._report.document import FORMAT, TABLE, Document
from samescore._report.entry import Entry
from samescore._report.formats import SUMMARIES, summary_files
from samescore._report.reading import PAGE, RESULTS, checksum, page_checksum, read_document
from samescore._store.digests import digest
from samescore._store.writing import atomically, writing_to

#: It also marks the folder as ours, so that the next run may have it even if this one is cut short.
_LOCK = ".samescore.lock"


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written or that holds others' files. Call it before the work starts."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(
                f"Cannot write to {folder}, as {nearest} is not a writable folder. Give another --out."
            )
        names = (
            sorted(path.name for path in folder.iterdir() if path.name[0] != ".") if nearest == folder else []
        )
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give another --out.") from None
    if names and not (folder / _LOCK).is_file() and _own_tables(folder) is None:
        raise InputError(
            f"{folder} holds files, such as {names[0]}, but no {RESULTS} that this release of samescore wrote. "
            "Give --out a new or empty folder."
        )


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it. The claim ends with this process, however that ends."""
    check_folder(folder)
    with contextlib.ExitStack() as stack:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((folder / _LOCK).open("ab"))
        try:
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is using {folder}. Wait for it to end, or give another --out."
            ) from None
        except (
            ImportError,
            OSError,
        ):  # Without locks two runs repeat each other's work, but no file is torn.
            pass
        yield


def save_results(folder: Path, document: Document, entries: Sequence[Entry]) -> None:
    """Write the entries' tables and results.json into a claimed folder. The document gains their files and plots."""
    with replacing_results(folder, document):
        for number, (entry, record) in enumerate(zip(entries, document.results, strict=True), 1):
            if entry.samples is not None:
                record.plots = entry.samples.plots()
                name = table_name(number, entry.model, entry.dataset)
                metadata = {"format": FORMAT, "model": entry.model, "dataset": entry.dataset}
                record.samples = entry.samples.write(folder, name, entry.result, metadata)


@contextlib.contextmanager
def replacing_results(folder: Path, document: Document) -> Iterator[None]:
    """The block writes the document's tables. Then results.json is written, and earlier tables are removed."""
    outdated = _own_tables(folder) or []
    _remove(folder, [PAGE, *SUMMARIES])  # First, so that no crash leaves them beside other results.
    yield
    tree = document.stored_tree()
    with atomically(folder / RESULTS) as file:
        file.write(json.dumps(tree | {"checksum": checksum(tree)}, allow_nan=False).encode() + b"\n")
    kept = {
        name for each in document.results if each.samples for name in (each.samples.file, each.samples.csv)
    }
    _remove(folder, {*outdated, *map(_csv_of, outdated)}.difference(kept))


def current_results(folder: Path, key: str) -> Document | None:
    """The folder's results, if they were made from what `key` stands for, and none of their files has changed."""
    with contextlib.suppress(InputError, OSError):
        document = read_document(folder, unedited=True)
        tables = [each.samples for each in document.results if each.samples]
        if document.key == key and all(
            digest(folder / each.file) == each.sha256 and (each.csv is None or (folder / each.csv).is_file())
            for each in tables
        ):
            return document
    return None


def update_report(folder: Path, document: Document) -> None:
    """Write each summary and the page, unless it is there, whole and current."""
    for name, content in summary_files(document).items():
        if not (folder / name).is_file() or (folder / name).read_bytes() != content:
            with atomically(folder / name) as file:
                file.write(content)
    page = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    if not page.endswith(page_checksum(folder, page.rpartition(b"<!--")[0])):
        from samescore._report.page import write_page

        write_page(folder)


def discard_results(folder: Path) -> None:
    """Remove all that `save_results` and `update_report` wrote into a claimed folder."""
    if (tables := _own_tables(folder)) is not None:
        _remove(folder, [PAGE, *SUMMARIES, *tables, *map(_csv_of, tables), RESULTS])


def table_name(number: int, model: str, dataset: str) -> str:
    """The number makes it unique, and unlike the names that Windows reserves.

    >>> table_name(2, "../org/Model_v1.5", "data/dev.tsv")
    'samples/2-model-v1-5-on-dev-tsv.parquet'
    """
    model, dataset = (re.split(r"[/\\]", name.rstrip("/"))[-1][:40] for name in (model, dataset))
    words = re.findall("[0-9a-z]+", f"{number} {model} on {dataset}".lower())
    return f"samples/{'-'.join(words)}.parquet"


def _remove(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            (folder / name).unlink()


def _csv_of(table: str) -> str:
    return table.removesuffix(".parquet") + ".csv"


def _own_tables(folder: Path) -> list[str] | None:
    """The tables of the folder's last run, or None if the folder is not ours."""
    try:
        document = json.loads((folder / RESULTS).read_bytes())
        if document["format"] != FORMAT or "samescore" not in document["run"]["versions"]:
            return None
        names = [each["samples"]["file"] for each in document["results"] if "samples" in each]
        return [name for name in names if re.fullmatch(TABLE, name)]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
