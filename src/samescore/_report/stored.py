"""A folder of results, read back and checked. What a later release adds to a format is ignored."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from samescore._errors import InputError
from samescore._report.folder import FORMAT, RESULTS, TABLE
from samescore._report.table import Role, encodable
from samescore._store.digests import digest

if TYPE_CHECKING:
    import pyarrow as pa

_AGAIN = "Restore the folder, or run the command with --out again."

_Count = Annotated[int, Field(ge=0, lt=2**63)]
#: A place on a plot's axis. A model's probabilities may be rounded to a little over 1.
_Share = Annotated[float, Field(gt=-0.1, lt=1.1)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Scored(_Part):
    count: _Count
    scores: dict[str, float | None]
    intervals: dict[str, tuple[float | None, float | None]] = {}


class Test(_Part):
    p_value: float | None
    method: str = ""


class Comparison(Test):
    baseline: str
    difference: float | None
    low: float | None
    high: float | None


class Matrix(_Part):
    classes: list[str]
    cells: list[tuple[str, str, Annotated[float, Field(ge=0)]]]


class Curve(_Part):
    label: str
    area: float
    points: list[tuple[_Share, _Share]]


class Roc(_Part):
    classes: _Count
    curves: list[Curve]


class Reliability(_Part):
    ece: float
    binary: bool
    bins: list[tuple[_Share, _Share, Annotated[float, Field(gt=0)]]]


class Plots(_Part):
    confusion: Matrix | None = None
    roc: Roc | None = None
    reliability: Reliability | None = None


class Column(_Part):
    name: str
    title: str
    role: Role
    higher_is_better: bool | None = None


class Samples(_Part):
    file: Annotated[str, Field(pattern=f"^{TABLE}$")]
    sha256: str
    columns: list[Column]


class Stored(Scored):
    """One model's result on one dataset."""

    model: str
    dataset: str
    version: str
    mode: str
    higher_is_better: dict[str, bool | None] = {}
    interval_methods: dict[str, str] = {}
    signatures: dict[str, str] = {}
    devices: dict[str, str] = {}
    threads: int | None = None
    seconds: dict[str, Annotated[float, Field(ge=0)]] = {}
    notes: list[str] = []
    slices: dict[str, dict[str, Scored]] = {}
    comparisons: dict[str, Comparison] = {}
    leads: dict[str, Test] = {}
    plots: Plots = Plots()
    samples: Samples | None = None


class Group(_Part):
    """One model's scores on several datasets together."""

    model: str
    group: str
    datasets: list[str]
    count: _Count
    pooled: dict[str, float | None]
    mean: dict[str, float | None]
    notes: list[str] = []


class Failure(_Part):
    model: str
    dataset: str
    stage: str
    error: str
    log: str | None = None


class Run(_Part):
    command: list[str] = []
    finished: str | None = None
    workers: int | None = None
    launcher: str | None = None
    platform: str | None = None
    gpu: str | None = None
    versions: dict[str, str] = {}


class Document(_Part):
    results: list[Stored]
    groups: list[Group] = []
    failures: list[Failure] = []
    run: Run = Run()


def read_document(folder: Path) -> Document:
    path = folder / RESULTS
    if not path.is_file():
        found = f"has no {RESULTS}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {found}. Give the folder that --out wrote.")
    try:
        tree = _encodable(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. {_AGAIN}") from None
    number = tree.get("format") if isinstance(tree, dict) else None
    if not isinstance(number, int) or number < 1:
        raise InputError(
            f"{path} has no format number, so samescore did not write it. Give the folder of --out."
        )
    if number > FORMAT:
        raise InputError(
            f"{path} has format {number}, but this release reads up to {FORMAT}. Upgrade samescore."
        )
    try:
        document = Document.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged at {place}: {first['msg']}. {_AGAIN}") from None
    if not document.results and not document.failures:
        raise InputError(f"{path} holds no results, as its run did not finish. Run it again.")
    return document


def read_table(folder: Path, samples: Samples) -> "pa.Table":
    """The table, less the raw class scores where labels stand for them."""
    import pyarrow as pa
    from pyarrow import parquet

    path = folder / samples.file
    labelled = any(column.role == "label" for column in samples.columns)
    names = [each.name for each in samples.columns if not (labelled and each.role == "prediction")]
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
    for name in (each.name for each in samples.columns if each.role == "score"):
        if not pa.types.is_floating(table[name].type) and not pa.types.is_integer(table[name].type):
            raise InputError(f"{folder / RESULTS} is damaged: {name!r} in {path} is no score. {_AGAIN}")
    return table


def _encodable(tree: Any) -> Any:
    """The tree with lone surrogates written out. A file name that is not UTF-8 has them."""
    if isinstance(tree, dict):
        return {encodable(key): _encodable(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_encodable(item) for item in tree]
    return encodable(tree) if isinstance(tree, str) else tree
