"""The contract of a task. Its fields are its keys in a suite, and an instance is one entry under `datasets`."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data import paths
from samescore._data.dataset import Metrics, Predicted
from samescore._data.keys import (
    ColumnName,
    ColumnNames,
    DataFiles,
    Entry,
    Hub,
    NamedBenchmark,
    PythonObject,
    Repeats,
    as_list,
    base_of,
    short_for,
)
from samescore._data.keys import Data as Files
from samescore._data.rows import Values
from samescore._data.wording import Keys
from samescore._engine.declaration import Columns, Declaration, Takes
from samescore._engine.metric import Metric, declaration_of, name_of
from samescore._errors import InputError
from samescore._files import Kind, Options, Table
from samescore._files.options import TABLE_OPTIONS
from samescore._models.backend import Backend
from samescore._models.requests import ModelInput, Request
from samescore._specs import catalogue

if TYPE_CHECKING:  # mypy lets no model inherit from a frozen dataclass.
    _TableKeys = object
else:
    _TableKeys = Options

#: What is wrong with an entry: the keys that lead to it, and a sentence.
Problems = Iterator[tuple[Keys, str]]


class Wanted(NamedTuple):
    """A field to read."""

    #: The suite's key that asks for it.
    key: str
    columns: Sequence[str]
    kind: Kind = "cells"
    #: What to say if it is missing.
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class Source:
    """A task's data, once its columns have been read."""

    values: Values
    #: The rows that are within the limit. They are the samples.
    kept: np.ndarray
    #: The same fields of the few-shot examples, if those have data of their own.
    examples: Values | None
    metrics: Sequence[Metric]
    #: Whether a user's Python model runs on it.
    own_models: bool


@dataclass(frozen=True, kw_only=True)
class Samples:
    """What a task makes of its data. Each column has one entry for each sample."""

    model_input: ModelInput
    #: For each of `Task.reading_of`. The first is hashed into the dataset's version.
    targets: Mapping[Any, Any] = field(default_factory=dict)
    #: What metrics may ask for by name.
    inputs: Mapping[str, Any] = field(default_factory=dict)
    #: What the per-sample table shows of the questions, by title.
    shown: Mapping[str, Any] = field(default_factory=dict)
    #: The column that names the files of `model_input`.
    file_column: str | None = None
    #: The data's own names for the target's class numbers.
    classes: Sequence[str] = ()
    #: What the model's class scores are, if that is known.
    score_type: Literal["logits"] | None = None
    #: Why the inputs are not text. Only a user's Python model can run on them then.
    unreadable: str | None = None
    notes: Sequence[str] = ()
    #: Whether a metric reads the model's untouched output.
    reads_output: bool = False
    #: If there are any, `model_input` has all samples once for each.
    repeats: Repeats | None = None
    #: The same questions for a model that can only write, and the metrics that then replace the entry's.
    in_writing: Callable[[], tuple["Samples", Metrics]] | None = None


@dataclass(frozen=True)
class Answers:
    """Part of `Graded`: what a task makes of a model's output."""

    columns: Mapping[Any, tuple[Any, Any]]
    remarks: Mapping[str, int] = field(default_factory=dict)
    #: For metrics, and for the per-sample table.
    inputs: Mapping[str, Any] = field(default_factory=dict)
    texts: Mapping[str, Any] = field(default_factory=dict)


class Task(Entry, _TableKeys):
    """A subclass in a file of `_tasks/` is a task, named after that file."""

    #: What it asks of a back end.
    request: ClassVar[Request]
    usual_metrics: ClassVar[Sequence[str]]
    #: The built-in metrics that suit it: what they take, and the further inputs that they may need.
    suits: ClassVar[Sequence[Takes]]
    supplies: ClassVar[Sequence[str]] = ()
    #: Its keys that are fields of `ModelInput`. They are hashed into the version in this order.
    asks_with: ClassVar[Sequence[str]] = ()
    #: Whether `input` may be two columns.
    takes_pair: ClassVar[bool] = False
    #: Whether the recordings of a `hub` dataset are saved as files.
    reads_audio: ClassVar[bool] = False

    task: str
    benchmark: NamedBenchmark | None = None
    data: DataFiles | None = None
    hub: Annotated[Hub, short_for("name")] | None = None
    #: A function from a row to a row, or to None to leave it out.
    process: PythonObject | None = None
    input: Annotated[ColumnNames, Field(max_length=2)] = []  # noqa: RUF012
    #: One spec for each metric.
    metrics: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=lambda _: [])
    by: Annotated[ColumnNames, AfterValidator(lambda names: list(dict.fromkeys(names)))] = []  # noqa: RUF012
    cluster: ColumnName | None = None

    def model_post_init(self, context: Any) -> None:
        self.metrics.extend([] if self.metrics else self.usual_metrics)

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        """Check which keys go together. `given` is unchecked, so that these come beside any bad value."""
        yield from ()

    def misfits(self, metric: Metric, *, own_models: bool) -> Iterator[str]:
        """What is wrong with a built-in metric for this task."""
        declared = declaration_of(metric)
        if declared.takes not in self.suits or not set(declared.inputs) <= set(self.supplies):
            suited = [name for name, each in catalogue().items() if each.takes in self.suits]
            yield f"{name_of(metric)} does not suit {self.task}. Metrics of its kind are {', '.join(suited)}."

    @property
    def batch_by_text(self) -> bool:
        """See `Dataset`. It must stay false for any entry that an earlier release could run."""
        return False

    def table(self, path: str) -> Table | None:
        """The rows of `data`, if the task has a file format of its own."""
        return None

    def completed(self, titles: Sequence[str]) -> Self:
        """The entry with the keys filled in that the data's columns decide."""
        return self

    @abstractmethod
    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        """The fields to read. The target comes first, so that an error about a prediction names its line."""

    def examples_from(self) -> Files | str | None:
        """The files of the few-shot examples, or their split of `hub`."""
        return None

    def example_columns(self) -> dict[str, Wanted]:
        return self.columns([])

    def reading_of(self, metric: Declaration) -> Hashable:
        """Metrics with an equal key get the same prediction and target. `Columns` has the target read that way."""
        return None

    @abstractmethod
    def samples(self, source: Source) -> Samples: ...

    def settings(self) -> dict[str, Any]:
        """What all samples share of the way they are asked and graded. It is hashed into the version."""
        return {key: getattr(self, key) for key in self.asks_with}

    def fitted(
        self, samples: Samples, metrics: Metrics, name: str, model: Backend
    ) -> tuple[Samples, Metrics]:
        """The samples and the metrics for one model. It raises an `InputError` if the model cannot do the task."""
        model.check(
            samples.model_input.request, images=samples.model_input.images is not None, task=self.task
        )
        return samples, metrics

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        """Turn a batch of replies into predictions. A `RowError` counts rows within the batch."""
        rows = np.asarray(output.rows)
        targets = {reading: take(target, rows) for reading, target in samples.targets.items()}
        return Answers({reading: (output.prediction, targets.get(reading)) for reading in readings})

    def model_input(self, size: int, **columns: Any) -> ModelInput:
        return ModelInput(task=self.request, size=size, **Task.settings(self) | columns)

    def target_readings(self, metrics: Sequence[Declaration]) -> list[Columns]:
        return [each for each in dict.fromkeys(map(self.reading_of, metrics)) if isinstance(each, Columns)]

    def options(self) -> Options:
        return Options(**{name: getattr(self, name) for name in TABLE_OPTIONS})

    @field_validator(*TABLE_OPTIONS)
    @classmethod
    def _suits_the_readers(cls, value: Any, info: ValidationInfo) -> Any:
        Options(**{str(info.field_name): value})
        return value

    @field_validator("input")
    @classmethod
    def _pair_has_a_use(cls, columns: list[str]) -> list[str]:
        if len(columns) > 1 and not cls.takes_pair:
            raise InputError("Give one column. This task takes no pair as `input`.")
        return columns

    @field_validator("metrics")
    @classmethod
    def _one_spec_each(cls, texts: list[str], info: ValidationInfo) -> list[str]:
        # Between [ and ], YAML also splits at the commas inside a spec's brackets.
        models = (info.context or {}).get("models", ())
        if not (specs := paths.metric_specs(", ".join(texts), base_of(info), models)):
            raise InputError("Name at least one metric, or leave `metrics` out for the task's usual ones.")
        return specs
