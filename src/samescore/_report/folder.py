"""The folder that `--out` writes: results.json, and a table of samples for each result."""

import contextlib
import copy
import functools
import json
import math
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from samescore._engine.metric import BuiltIn, Metric
from samescore._errors import InputError
from samescore._report.entry import Entry, numbers
from samescore._report.predictions import Predictions
from samescore._report.summary import SUMMARIES
from samescore._report.table import MOST_CSV_ROWS, arrow_table, columns_of, write_csv, write_parquet
from samescore._results.result import strict_json
from samescore._store.digests import digest
from samescore._store.writing import atomically, writing_to

FORMAT = 1
RESULTS = "results.json"
PAGE = "report.html"
#: It also marks the folder as ours, so that the next run may have it even if this one is cut short.
_LOCK = ".samescore.lock"
#: The only paths that results.json may name, so that it cannot have any other file read or removed.
TABLE = r"samples/[0-9a-z-]+\.parquet"

_REGRESSION = {"mse", "rmse", "mae", "r2", "pearson", "spearman", "kendall"}


def check_folder(folder: Path) -> None:
    """Refuse, before the work and not after it, a folder that cannot be written or that holds others' files."""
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


def write_folder(
    folder: Path, entries: Iterable[Entry], run: Mapping[str, Any], **more: Any
) -> dict[str, Any]:
    """Replace whatever results a claimed folder held, and return results.json. Other files in it stay.

    `run` says how the run was made, and `more` has further parts of the document, which are left out if empty.
    """
    outdated = _own_tables(folder)
    _remove(folder, [PAGE, *SUMMARIES])  # First, so that no crash leaves them beside other results.
    results = [stored_result(folder, number, entry) for number, entry in enumerate(entries, 1)]
    document = document_of(results, **more, run=run)
    with atomically(folder / RESULTS) as file:
        file.write(json.dumps(document, allow_nan=False).encode() + b"\n")
    kept = {each["samples"][kind] for each in results if "samples" in each for kind in ("file", "csv")}
    _remove(
        folder, (name for table in outdated or () for name in (table, _csv_of(table)) if name not in kept)
    )
    return document


def discard_results(folder: Path) -> None:
    """Remove all that `write_folder` wrote into a claimed folder, and what was made from that."""
    if (tables := _own_tables(folder)) is not None:
        _remove(folder, [PAGE, *SUMMARIES, *tables, *map(_csv_of, tables), RESULTS])


def document_of(results: Sequence[Mapping[str, Any]], **more: Any) -> dict[str, Any]:
    given = {name: part for name, part in more.items() if part}
    tree = {"format": FORMAT, "results": list(results), **given}
    infinite = list(_infinite_scores(tree, ()))
    document: dict[str, Any] = strict_json(tree | ({"infinite": infinite} if infinite else {}))
    return document


def with_infinities(document: dict[str, Any]) -> dict[str, Any]:
    """JSON has null for an infinite score as for an undefined one, so `infinite` lists their places and signs.

    >>> with_infinities(document_of([{"scores": {"loss": -math.inf, "mcc": math.nan}}]))["results"]
    [{'scores': {'loss': -inf, 'mcc': None}}]
    """
    restored = copy.deepcopy(document) if "infinite" in document else document
    for *above, key, sign in document.get("infinite", ()):
        functools.reduce(operator.getitem, above, restored)[key] = sign * math.inf
    return restored


def _infinite_scores(tree: Any, keys: tuple[str | int, ...]) -> Iterator[list[str | int]]:
    if isinstance(tree, float) and math.isinf(tree):
        yield [*keys, 1 if tree > 0 else -1]
    elif isinstance(tree, Mapping | list) and keys[2:] not in (("details",), ("plots",)):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _infinite_scores(part, (*keys, key))


def stored_result(folder: Path, number: int, entry: Entry) -> dict[str, Any]:
    """Write an entry's tables, and return its part of results.json."""
    result = entry.result
    fields = entry.fields() | {
        "higher_is_better": {key: result.higher_is_better[key] for key in numbers(result)},
        "seconds": entry.seconds,
        "leads": entry.leads,
    }
    if entry.predictions is None:
        return fields
    metrics = [member.metric for member in result._kept("--out").metric_set.members]
    plots, derived = _derived(entry.predictions, metrics)
    columns = columns_of(result, entry.predictions, derived)
    roles = [
        {"name": name, "title": each.title, "role": each.role, "higher_is_better": each.higher_is_better}
        for name, each in columns.items()
    ]
    table = arrow_table(columns, {"format": FORMAT, "model": entry.model, "dataset": entry.dataset})
    name = table_name(number, entry.model, entry.dataset)
    write_parquet(folder / name, table)
    if fits := len(table) <= MOST_CSV_ROWS:
        with atomically(folder / _csv_of(name)) as file:
            write_csv(file, table)
    samples = {"file": name, "csv": _csv_of(name) if fits else None, "sha256": digest(folder / name)}
    return fields | {"plots": plots, "samples": samples | {"columns": roles}}


def table_name(number: int, model: str, dataset: str) -> str:
    """The number keeps it apart from the others, and from the names that Windows reserves.

    >>> table_name(2, "../org/Model_v1.5", "data/dev.tsv")
    'samples/2-model-v1-5-on-dev-tsv.parquet'
    """
    model, dataset = (re.split(r"[/\\]", name.rstrip("/"))[-1][:40] for name in (model, dataset))
    words = re.findall("[0-9a-z]+", f"{number} {model} on {dataset}".lower())
    return f"samples/{'-'.join(words)}.parquet"


def _derived(given: Predictions, metrics: Sequence[Metric]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plots, and the columns that find bad samples even where no metric scores one alone."""
    from samescore._report.classification import Classification

    if Classification.applies(given, metrics):
        found = Classification(given, metrics)
        return found.plots(), found.columns()
    names = {each.name for each in metrics if isinstance(each, BuiltIn)}
    if names & _REGRESSION and not names & {"mse", "rmse", "mae"}:
        prediction, target = (
            np.asarray(column, np.float64).reshape(len(given.ids), -1)
            for column in (given.prediction, given.target)
        )
        return {}, {"error": abs(prediction - target).mean(1)}
    return {}, {}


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
