"""What a suite file may hold. Each value is checked here; which keys go together is checked in `rules`."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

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

from samescore._errors import InputError
from samescore._files import Options
from samescore._models.endpoint.address import checked_url
from samescore._models.python.source import REFERENCE
from samescore._models.requests import ModelInput, Task
from samescore._models.spec import ModelSpec
from samescore._suite.config import paths
from samescore._suite.config.template import Template
from samescore._suite.executors.settings import SlurmSettings

FORMAT = 1
TABLE_OPTIONS = tuple(field.name for field in dataclasses.fields(Options))

_USUAL_METRICS = {
    "classification": ["accuracy"],
    "regression": ["mse", "pearson", "spearman"],
    "generation": ["exact_match", "bleu", "chrf"],
    "multiple_choice": ["accuracy", "accuracy_norm"],
    "perplexity": ["perplexity"],
}
_ASKED = ModelInput(task="generation", size=0)
_DATA_FORMS = "Give a table, a mapping of column names to files, or a list of one table and such a mapping."


@dataclasses.dataclass(frozen=True)
class Data:
    table: str | None
    #: For each further column, a file with one line for each row, or `FILE:COLUMN`.
    columns: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Choices:
    #: One column of lists, or one column for each option.
    columns: tuple[str, ...] = ()
    #: Or options that all questions share.
    texts: tuple[str, ...] = ()


def _base(info: ValidationInfo) -> Path:
    return (info.context or {}).get("base") or Path.cwd()


def _anchored(anchor: Callable[[str, Path], str]) -> AfterValidator:
    return AfterValidator(lambda text, info: anchor(text, _base(info)))


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _is_texts(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(each, str | Path) and each for each in values)


def _data(value: Any, info: ValidationInfo) -> Data:
    parts = value if isinstance(value, list) else [value]
    tables = [part for part in parts if not isinstance(part, Mapping)]
    pairs = [pair for part in parts if isinstance(part, Mapping) for pair in part.items()]
    columns = dict(pairs)
    if len(tables) > 1 or not (tables or pairs) or not _is_texts([*tables, *columns, *columns.values()]):
        raise InputError(_DATA_FORMS)
    if len(columns) < len(pairs):
        raise InputError("Two of its files have the same column name. Rename one.")
    missing = []

    def found(text: str | Path, *, is_column: bool) -> str:
        anchored = paths.column(str(text), _base(info)) if is_column else str(text)
        try:
            if is_column and paths.split_column(anchored).file:
                return anchored
            return paths.data_file(str(text), _base(info))
        except InputError as error:
            missing.append(str(error))
            return anchored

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


def _choices(value: Any, info: ValidationInfo) -> Choices:
    if isinstance(value, Mapping) and list(value) == ["texts"] and _is_texts(value["texts"]):
        if len(set(value["texts"])) < max(2, len(value["texts"])):
            raise InputError("Give at least two texts, and none twice.")
        return Choices(texts=tuple(value["texts"]))
    if not (value and _is_texts(value := _as_list(value))):
        raise InputError(
            "Give a column of lists, a list with one column for each option, or {texts: [yes, no]} for options "
            "that all questions share."
        )
    return Choices(columns=tuple(_distinct([paths.column(text, _base(info)) for text in value])))


def _choices_as_given(choices: Choices) -> Any:
    return list(choices.columns) or {"texts": list(choices.texts)}


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise InputError(f"{repeated[0]!r} is named twice. Delete one.")
    return names


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{text!r} is no regular expression: {error}.") from None
    return text


def _name(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise InputError("A name must be one line of visible text.")
    return text


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: str(value)} if isinstance(value, str | int | Path) else value)


Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[list[Text], BeforeValidator(_as_list), Field(min_length=1), AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=1, lt=2**63)]
Natural = Annotated[int, Field(ge=0, lt=2**63)]
Pattern = Annotated[Text, AfterValidator(_pattern)]
ColumnName = Annotated[Text, _anchored(paths.column)]
ColumnNames = Annotated[list[ColumnName], BeforeValidator(_as_list)]
DataFiles = Annotated[Data, PlainValidator(_data), PlainSerializer(_data_as_given)]


class Section(BaseModel):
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


class ModelEntry(Section):
    """The fields of `ModelSpec`, and the size of this model's batches."""

    # It comes first, since it decides what `path` means.
    url: Annotated[Text, AfterValidator(checked_url)] | None = None
    path: Text
    gpus: Natural = Field(default_factory=lambda fields: 0 if fields.get("url") else 1)
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = ModelSpec.dtype
    revision: Text | None = None
    trust_remote_code: bool = False
    chat: bool | None = None
    max_length: Annotated[int, Field(ge=2)] | None = None
    key_variable: Text = ModelSpec.key_variable
    concurrency: Count = ModelSpec.concurrency
    timeout: Annotated[float, Field(gt=0)] = ModelSpec.timeout
    retries: Natural = ModelSpec.retries
    batch_size: Count | None = None

    def spec(self) -> ModelSpec:
        return ModelSpec(**self.model_dump(exclude={"batch_size"}))

    @field_validator("path")
    @classmethod
    def _is_found(cls, path: str, info: ValidationInfo) -> str:
        if info.data.get("url", "refused"):
            return path
        if REFERENCE.fullmatch(path):
            return paths.python_object(path, _base(info))
        if path.endswith(".py"):
            raise InputError(f"`path` {path} does not say what to call in that file. Write {path}:name.")
        if "://" in path:
            raise InputError("Give an endpoint's address as `url`, and as `path` the name of its model.")
        return paths.folder_or_hub_name(path, _base(info))

    @field_validator("gpus")
    @classmethod
    def _none_for_an_endpoint(cls, gpus: int, info: ValidationInfo) -> int:
        if gpus and info.data.get("url"):
            raise InputError("An endpoint computes on its own GPUs. Leave `gpus` out.")
        return gpus

    @field_validator("key_variable")
    @classmethod
    def _is_no_key(cls, name: str) -> str:
        if not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
            raise InputError(
                "Give the name of an environment variable, in capitals and without $; never the key."
            )
        return name


class Hub(Section):
    """The arguments of `datasets.load_dataset`."""

    name: Annotated[Text, _anchored(paths.folder_or_hub_name)]
    config: Text | None = None
    split: Text
    revision: Text | None = None


class FewShot(Section):
    count: Natural
    #: Where the examples come from. By default, from the dataset's other samples.
    data: DataFiles | None = None
    split: Text | None = None


class Extract(Section):
    prediction: Pattern | None = None
    target: Pattern | None = None


class DatasetEntry(Section):
    task: Task
    data: DataFiles | None = None
    hub: Annotated[Hub, _short_for("name")] | None = None

    input: Annotated[ColumnNames, Field(max_length=2)] = []
    image: ColumnName | None = None
    prompt: Text | None = None
    system: Text | None = None
    choices: Annotated[Choices, PlainValidator(_choices), PlainSerializer(_choices_as_given)] | None = None
    target: Annotated[ColumnNames, AfterValidator(_distinct)] = []
    #: How a multiple-choice target names its option. An index counts from 0, and a number from 1.
    target_is: Literal["index", "number", "letter", "text"] | None = None

    few_shot: Annotated[FewShot, _short_for("count")] | None = None
    seed: int = 0
    answer_separator: str = _ASKED.answer_separator
    shot_separator: str = _ASKED.shot_separator
    max_new_tokens: Count = _ASKED.max_new_tokens
    temperature: Annotated[float, Field(ge=0)] = _ASKED.temperature
    top_p: Annotated[float, Field(gt=0, le=1)] = _ASKED.top_p
    stop: Annotated[list[Text], BeforeValidator(_as_list)] = []
    extract: Annotated[Extract, _short_for("prediction")] | None = None
    window: Annotated[int, Field(ge=2)] | None = None
    stride: Count | None = None

    #: One spec for each metric.
    metrics: Annotated[list[str], BeforeValidator(_as_list)] = Field(
        default_factory=lambda fields: list(_USUAL_METRICS.get(fields.get("task", ""), []))
    )
    by: Annotated[ColumnNames, AfterValidator(lambda names: list(dict.fromkeys(names)))] = []
    cluster: ColumnName | None = None
    limit: Count | None = None
    batch_size: Count | None = None
    #: The models that run on it. By default, all.
    models: Names | None = None

    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    ragged: bool = False

    def options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in TABLE_OPTIONS})

    @field_validator(*TABLE_OPTIONS)
    @classmethod
    def _suits_the_readers(cls, value: Any, info: ValidationInfo) -> Any:
        Options(**{str(info.field_name): value})
        return value

    @field_validator("input")
    @classmethod
    def _pair_has_a_use(cls, columns: list[str], info: ValidationInfo) -> list[str]:
        if len(columns) > 1 and info.data.get("task") in ("generation", "multiple_choice", "perplexity"):
            raise InputError("Give one column. Only classification and regression take a pair as `input`.")
        return columns

    @field_validator("target")
    @classmethod
    def _one_right_option(cls, columns: list[str], info: ValidationInfo) -> list[str]:
        if len(columns) > 1 and info.data.get("task") == "multiple_choice":
            raise InputError("Give one column: the one that names the right option.")
        return columns

    @field_validator("prompt")
    @classmethod
    def _is_a_template(cls, prompt: str, info: ValidationInfo) -> str:
        columns = Template(prompt).columns
        if file := next(filter(None, (paths.split_column(each).file for each in columns)), None):
            raise InputError(f"A prompt reads no file. Give {file} a column name under `data`.")
        if not columns and info.data.get("task") == "generation":
            raise InputError("It names no {column}, so every sample would get the same prompt.")
        return prompt

    @field_validator("top_p")
    @classmethod
    def _is_sampled(cls, top_p: float, info: ValidationInfo) -> float:
        if top_p < 1 and info.data.get("temperature") == 0:
            raise InputError(
                "Generation is greedy unless `temperature` is above 0. Give one, or leave `top_p` out."
            )
        return top_p

    @field_validator("stride")
    @classmethod
    def _skips_no_token(cls, stride: int, info: ValidationInfo) -> int:
        if stride > (info.data.get("window") or stride):
            raise InputError(
                f"It is more than `window`, which is {info.data['window']}, so tokens would be skipped."
            )
        return stride

    @field_validator("metrics")
    @classmethod
    def _one_spec_each(cls, texts: list[str], info: ValidationInfo) -> list[str]:
        # Between [ and ], YAML also splits at the commas inside a spec's brackets.
        if not (specs := paths.metric_specs(", ".join(texts), _base(info))):
            raise InputError("Name at least one metric, or leave `metrics` out for the task's usual ones.")
        return specs


class Suite(Section):
    format: int = FORMAT
    models: Annotated[dict[Name, Annotated[ModelEntry, _short_for("path")]], Field(min_length=1)]
    datasets: Annotated[dict[Name, DatasetEntry], Field(min_length=1)]
    groups: dict[Name, Names] = {}
    slurm: SlurmSettings = SlurmSettings()

    def pairs(self) -> list[tuple[str, str]]:
        """Each model with each dataset that it runs on, in the order of the file."""
        return [
            (model, name)
            for model in self.models
            for name, dataset in self.datasets.items()
            if dataset.models is None or model in dataset.models
        ]

    @field_validator("slurm", mode="before")
    @classmethod
    def _slurm_as_typed(cls, tree: Any) -> Any:
        if not isinstance(tree, Mapping):
            return tree
        tree = {
            key: _as_list(value) if key == "setup" else value
            for key, value in tree.items()
            if value is not None
        }
        if isinstance(options := tree.get("options"), Mapping):
            switches = {"true": True, "false": False}
            tree["options"] = {name: switches.get(str(each).lower(), each) for name, each in options.items()}
        return tree
