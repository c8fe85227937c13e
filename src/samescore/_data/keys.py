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
    model_validator,
)

from samescore._data import paths
from samescore._errors import InputError

_DATA_FORMS = "Give a table, a mapping of column names to files, or a list of one table and such a mapping."


@dataclasses.dataclass(frozen=True)
class Data:
    table: str | None
    #: For each further column, a file with one line for each row, or `FILE:COLUMN`.
    columns: Mapping[str, str]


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


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(as_list), Field(min_length=1), AfterValidator(distinct)]
Count = Annotated[int, Field(ge=1, lt=2**63)]
Natural = Annotated[int, Field(ge=0, lt=2**63)]
ColumnName = Annotated[Text, anchored(paths.column)]
ColumnNames = Annotated[list[ColumnName], BeforeValidator(as_list)]
Targets = Annotated[ColumnNames, AfterValidator(distinct)]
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

    name: Annotated[Text, anchored(paths.folder_or_hub_name)]
    config: Text | None = None
    split: Text
    revision: Text | None = None


class Entry(Section):
    """An entry under `datasets`."""

    limit: Count | None = None
    batch_size: Count | None = None
    #: The models that run on it. By default, all.
    models: Names | None = None
