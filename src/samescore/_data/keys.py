"""The types of a suite's values, and the keys that every dataset entry has."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from samescore._data import paths
from samescore._errors import InputError
from samescore._models.python.source import REFERENCE

_DATA_FORMS = "Give a table, a mapping of column names to files, or a list of one table and such a mapping."


@dataclasses.dataclass(frozen=True)
class Data:
    table: str | None
    #: For each further column, a file with one line for each row, or `FILE:COLUMN`.
    columns: Mapping[str, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The benchmark from which an entry was made."""

    name: str
    version: int
    #: Its own keys, from which the entry may depart.
    keys: Mapping[str, Any] = dataclasses.field(compare=False)
    #: The column whose values are its parts, and the one part that is wanted.
    subjects: str | None
    subject: str | None
    #: Whether long texts are scored in lm-eval's rolling windows.
    rolling: bool
    #: The keys in which the entry departs from its protocol.
    changed: tuple[str, ...] = ()


def base_of(info: ValidationInfo) -> Path:
    """The folder to which the suite's paths are relative."""
    return (info.context or {}).get("base") or Path.cwd()


def anchored(anchor: Callable[[str, Path], str]) -> AfterValidator:
    return AfterValidator(lambda text, info: anchor(text, base_of(info)))


def short_for(key: str) -> BeforeValidator:
    """Read a single value as a mapping with this one key."""
    return BeforeValidator(lambda value: {key: str(value)} if isinstance(value, str | int | Path) else value)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def is_texts(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(each, str | Path) and each for each in values)


def distinct(names: list[str]) -> list[str]:
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise InputError(f"{repeated[0]!r} is named twice. Delete one.")
    return names


def given_keys(tree: Any) -> dict[str, Any]:
    """The keys of an unchecked mapping that have a value."""
    items = tree.items() if isinstance(tree, Mapping) else ()
    return {str(key): value for key, value in items if value is not None and value not in ([], ())}


def _data(value: Any, info: ValidationInfo) -> Data:
    parts = value if isinstance(value, list) else [value]
    tables = [part for part in parts if not isinstance(part, Mapping)]
    pairs = [pair for part in parts if isinstance(part, Mapping) for pair in part.items()]
    columns = dict(pairs)
    if len(tables) > 1 or not (tables or pairs) or not is_texts([*tables, *columns, *columns.values()]):
        raise InputError(_DATA_FORMS)
    if len(columns) < len(pairs):
        raise InputError("Two of its files have the same column name. Rename one.")
    missing = []

    def found(text: str | Path, *, is_column: bool) -> str:
        whole = paths.column(str(text), base_of(info)) if is_column else str(text)
        try:
            if is_column and paths.split_column(whole).file:
                return whole
            return paths.data_file(str(text), base_of(info))
        except InputError as error:
            missing.append(str(error))
            return whole

    data = Data(
        found(tables[0], is_column=False) if tables else None,
        {name: found(file, is_column=True) for name, file in columns.items()},
    )
    if missing:
        raise InputError(" ".join(missing))
    return data


def _data_as_given(data: Data) -> Any:
    parts: list[Any] = [part for part in (data.table, dict(data.columns)) if part]
    return parts if len(parts) > 1 else parts[0]


def _hub_name(text: str, info: ValidationInfo) -> str:
    name = paths.folder_or_hub_name(text, base_of(info))
    if (data_dir := (info.context or {}).get("data_dir")) is None or Path(name).is_absolute():
        return name
    if not (folder := data_dir / name).is_dir():
        raise InputError(
            f"--data-dir has no folder {paths.near(folder)}. Fetch it with: hf download {name} --repo-type dataset "
            f"--local-dir {paths.near(folder)}"
        )
    return str(folder)


def _benchmark(value: Any) -> Benchmark:
    """`_benchmarks.entries.expanded` has replaced a known name by this object."""
    if not isinstance(value, Benchmark):
        raise InputError("Name one of those that `samescore benchmarks` lists.")
    return value


def _python_object(text: str, info: ValidationInfo) -> str:
    if not REFERENCE.fullmatch(text):
        raise InputError("Name a function, as file.py:name or package.module:name.")
    return paths.python_object(text, base_of(info))


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(as_list), Field(min_length=1), AfterValidator(distinct)]
Count = Annotated[int, Field(ge=1, lt=2**63)]
Natural = Annotated[int, Field(ge=0, lt=2**63)]
ColumnName = Annotated[Text, anchored(paths.column)]
ColumnNames = Annotated[list[ColumnName], BeforeValidator(as_list)]
Targets = Annotated[ColumnNames, AfterValidator(distinct)]
PythonObject = Annotated[Text, AfterValidator(_python_object)]
NamedBenchmark = Annotated[Benchmark, PlainValidator(_benchmark), PlainSerializer(lambda it: it.name)]
DataFiles = Annotated[Data, PlainValidator(_data), PlainSerializer(_data_as_given)]


class Section(BaseModel):
    """A mapping in a suite."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, tree: Any, info: ValidationInfo) -> Any:
        """A null stands for the default, and so does a repeatable flag that was never given."""
        if not isinstance(tree, Mapping):
            return tree
        absent: list[Any] = [None, [], ()] if (info.context or {}).get("flags") else [None]
        return {
            key: value for key, value in tree.items() if value not in absent or key not in cls.model_fields
        }


class Hub(Section):
    """The arguments of `datasets.load_dataset`."""

    name: Annotated[Text, AfterValidator(_hub_name)]
    config: Text | None = None
    split: Text
    revision: Text | None = None


class Repeats(Section):
    count: Count
    #: For pass@k and the majority of k. By default, `count`.
    k: Annotated[list[Count], BeforeValidator(as_list), Field(min_length=1)] = Field(
        default_factory=lambda fields: [fields.get("count")]
    )

    @field_validator("k")
    @classmethod
    def _is_within_count(cls, k: list[int], info: ValidationInfo) -> list[int]:
        if max(k) > (count := info.data.get("count", max(k))):
            raise InputError(f"It is {max(k)}, but there are only {count} outputs. Raise `count`.")
        return k


class Entry(Section):
    """An entry under `datasets`."""

    limit: Count | None = None
    batch_size: Count | None = None
    #: The models that run on it. By default, all.
    models: Names | None = None
