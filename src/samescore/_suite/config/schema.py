"""What a suite file may hold. Each value is checked here or by its task; `rules` checks which keys go together."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainValidator,
    SerializeAsAny,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from samescore._benchmarks.entries import LmEvalEntry, is_lm_eval
from samescore._data import paths
from samescore._data.keys import (
    Count,
    Entry,
    Names,
    Natural,
    Section,
    Text,
    anchored,
    as_list,
    base_of,
    given_keys,
    short_for,
)
from samescore._data.task import Task
from samescore._errors import InputError
from samescore._models.endpoint.address import checked_url
from samescore._models.engine.commands import ENGINE_DEFAULTS
from samescore._models.python.source import REFERENCE
from samescore._models.requests import Request
from samescore._models.spec import ModelSpec
from samescore._suite.config.tree import Unquoted
from samescore._suite.executors.settings import SlurmSettings
from samescore._tasks import KEYS, TASKS

FORMAT = 1

_BESIDE_PROTOCOL = {"benchmark", "data", "hub", "metrics", "by", "cluster", *Entry.model_fields}

#: An entry with the keys of all tasks. It reports the problems of one whose task is missing or unknown.
AnyTask = create_model(
    "AnyTask",
    __base__=Section,
    **{key: (each.annotation, each) for key, each in KEYS.items()} | {"task": (Literal[tuple(TASKS)], ...)},
)  # type: ignore[call-overload]


def _name(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise InputError("A name must be one line of visible text.")
    return text


def _entry(tree: Any, info: ValidationInfo) -> Any:
    """The entry as an instance of its task. Other tasks' keys are left to `rules`."""
    if isinstance(tree, Entry):
        return tree
    if is_lm_eval(tree):
        return LmEvalEntry.model_validate(tree, context=info.context)
    task = TASKS.get(str(tree.get("task"))) if isinstance(tree, Mapping) else None
    if task is None:
        return AnyTask.model_validate(tree, context=info.context)
    own = {key: value for key, value in tree.items() if key in task.model_fields or key not in KEYS}
    entry = task.model_validate(own, context=info.context)
    if entry.benchmark is None:
        return entry
    return entry.model_copy(update={"benchmark": replace(entry.benchmark, changed=_departures(entry, info))})


def _departures(entry: Task, info: ValidationInfo) -> tuple[str, ...]:
    """The keys in which an entry leaves its benchmark's protocol. Where the data lies is no part of that."""
    assert entry.benchmark is not None
    keys = {key: value for key, value in entry.benchmark.keys.items() if key not in ("data", "hub")}
    usual = (
        TASKS[keys["task"]].model_validate(keys, context=info.context).model_dump(exclude=_BESIDE_PROTOCOL)
    )
    given = entry.model_dump(exclude=_BESIDE_PROTOCOL)
    shots, usual_shots = (each.get("few_shot") or {"count": 0} for each in (given, usual))
    has_effect = {
        "few_shot": shots["count"] or usual_shots["count"],
        "seed": given.get("temperature") or (shots["count"] and shots["order"] != "first"),
        "max_new_tokens": entry.request == Request.GENERATION,
    }
    changed = [key for key, value in given.items() if value != usual.get(key) and has_effect.get(key, True)]
    hub = entry.benchmark.keys.get("hub")
    if hub and (
        entry.hub is None or (entry.hub.config, entry.hub.split) != (hub.get("config"), hub["split"])
    ):
        changed.append("hub" if entry.hub else "data")
    return tuple(changed)


def _typed(value: Any) -> Any:
    """Give unquoted values the types that they spell, for options whose types the schema cannot know."""
    if isinstance(value, Mapping):
        return {str(key): _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, Unquoted):
        with contextlib.suppress(ValueError):
            return json.loads(value.lower() if value.lower() in ("true", "false") else value)
        return str(value)
    return value


Name = Annotated[str, AfterValidator(_name)]
Keywords = Annotated[dict[str, JsonValue], BeforeValidator(_typed)]
FolderOrName = Annotated[Text, anchored(paths.folder_or_hub_name)]


class ModelEntry(Section):
    """The fields of `ModelSpec`, and the size of this model's batches."""

    # It comes first, since it decides what `path` means.
    url: Annotated[Text, AfterValidator(checked_url)] | None = None
    engine: Text | None = None
    path: Text
    gpus: Natural = Field(default_factory=lambda fields: 0 if fields.get("url") else 1)
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = ModelSpec.dtype
    revision: Text | None = None
    trust_remote_code: bool = False
    chat: bool | None = None
    max_length: Annotated[int, Field(ge=2)] | None = None
    adapter: FolderOrName | None = None
    tokenizer: FolderOrName | None = None
    model_kwargs: Keywords | None = None
    chat_template_kwargs: Keywords | None = None
    extra_body: Keywords | None = None
    files: Annotated[list[Annotated[Text, anchored(paths.existing)]], BeforeValidator(as_list)] | None = None
    key_variable: Text = ModelSpec.key_variable
    concurrency: Count = ModelSpec.concurrency
    timeout: Annotated[float, Field(gt=0)] = ModelSpec.timeout
    retries: Natural = ModelSpec.retries
    batch_size: Count | None = None

    @field_validator("files")
    @classmethod
    def _empty_as_absent(cls, files: list[str] | None) -> list[str] | None:
        return files or None

    def spec(self) -> ModelSpec:
        return ModelSpec(**self.model_dump(exclude={"batch_size"}))

    @model_validator(mode="before")
    @classmethod
    def _with_engine_defaults(cls, tree: Any) -> Any:
        given = given_keys(tree)
        return ENGINE_DEFAULTS | given if "engine" in given else tree

    @field_validator("path")
    @classmethod
    def _is_found(cls, path: str, info: ValidationInfo) -> str:
        if info.data.get("url", "refused"):
            return path
        if (found := REFERENCE.fullmatch(path)) and not (found["module"] and (base_of(info) / path).is_dir()):
            return paths.python_object(path, base_of(info))
        if path.endswith(".py"):
            raise InputError(f"`path` {path} does not say what to call in that file. Write {path}:name.")
        if "://" in path:
            raise InputError("Give an endpoint's address as `url`, and as `path` the name of its model.")
        return paths.folder_or_hub_name(path, base_of(info))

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


class Suite(Section):
    format: int = FORMAT
    #: Other suite files, whose entries have been merged into this one.
    include: Annotated[list[Text], BeforeValidator(as_list)] = Field(default=[], exclude=True)
    models: Annotated[dict[Name, Annotated[ModelEntry, short_for("path")]], Field(min_length=1)]
    datasets: Annotated[
        dict[Name, SerializeAsAny[Annotated[Entry, PlainValidator(_entry)]]], Field(min_length=1)
    ]
    groups: dict[Name, Names] = {}  # noqa: RUF012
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
            key: as_list(value) if key == "setup" else value
            for key, value in tree.items()
            if value is not None
        }
        if isinstance(options := tree.get("options"), Mapping):
            switches = {"true": True, "false": False}
            tree["options"] = {name: switches.get(str(each).lower(), each) for name, each in options.items()}
        return tree


class Included(Suite):
    """A file that another includes. It may lack models or datasets."""

    models: dict[Name, Annotated[ModelEntry, short_for("path")]] = Field(default={})
    datasets: dict[Name, SerializeAsAny[Annotated[Entry, PlainValidator(_entry)]]] = Field(default={})
