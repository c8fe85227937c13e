"""What a suite file may hold. Each value is checked here or by its task; `rules` checks which keys go together."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    ValidationInfo,
    create_model,
    field_validator,
)

from samescore._data import paths
from samescore._data.keys import Count, Entry, Names, Natural, Section, Text, as_list, base_of, short_for
from samescore._errors import InputError
from samescore._models.endpoint.address import checked_url
from samescore._models.python.source import REFERENCE
from samescore._models.spec import ModelSpec
from samescore._suite.executors.settings import SlurmSettings
from samescore._tasks import KEYS, TASKS

FORMAT = 1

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
    task = TASKS.get(str(tree.get("task"))) if isinstance(tree, Mapping) else None
    if task is None:
        return AnyTask.model_validate(tree, context=info.context)
    own = {key: value for key, value in tree.items() if key in task.model_fields or key not in KEYS}
    return task.model_validate(own, context=info.context)


Name = Annotated[str, AfterValidator(_name)]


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
