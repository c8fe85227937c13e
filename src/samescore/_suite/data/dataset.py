"""A dataset that has been read: what its models are asked, and how their answers are graded."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError
from samescore._files import Chunk
from samescore._files.columns.cells import shown
from samescore._models.requests import ModelInput, Task
from samescore._report.predictions import Predictions
from samescore._suite.config.schema import DatasetEntry
from samescore._suite.config.wording import spoken
from samescore._suite.data import head
from samescore._suite.data.choices import padded_scores
from samescore._suite.data.metrics import misfits
from samescore._suite.data.prompts import extracted


@dataclass(frozen=True, kw_only=True)
class Graded:
    """The arguments of `Evaluator.add` for one model on the whole dataset, and the metrics that fit them."""

    metrics: list[tuple[str | None, Metric]]
    prediction: Any
    target: Any
    inputs: dict[str, Any]
    slices: dict[str, np.ndarray]
    #: About these predictions. The dataset's own notes are not repeated.
    notes: list[str]
    #: For the per-sample table and the report.
    shown: Predictions


@dataclass(frozen=True, kw_only=True)
class Samples:
    """The rows within the limit, as their task reads them."""

    model_input: ModelInput
    target: Any = None
    #: What the per-sample table shows of the questions, by title.
    titled: dict[str, list[Any]] = field(default_factory=dict)
    #: The data's own names for the target's class numbers.
    classes: Sequence[str] = ()
    #: Why the inputs are no text, which only a user's own model can bear.
    unreadable: str | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Dataset:
    name: str
    size: int
    #: Of the data, the targets, the prompt and the settings; not of names, paths or file formats.
    version: str
    #: Of all that scoring depends on, but for the predictions and the metrics.
    digest: str
    notes: list[str]
    #: The titles of the slices to show, and of the one to resample by.
    by: list[str]
    cluster: str | None
    #: One text for each metric, from which any process can build it.
    specs: list[str]
    metrics: list[tuple[str | None, Metric]]

    _entry: DatasetEntry
    _samples: Samples
    #: Every column, if a user's own model or metric may read them.
    _columns: dict[str, list[Any]] | None
    _inputs: dict[str, Any]
    _slices: dict[str, np.ndarray]
    _chunk: Chunk
    _flags: bool

    @property
    def task(self) -> Task:
        return self._entry.task

    @property
    def has_images(self) -> bool:
        return self._entry.image is not None

    def model_input(self, *, own: bool) -> ModelInput:
        """`own` adds every column, for a user's own model."""
        if own:
            assert self._columns is not None, "The dataset was read without own_models."
            return dataclasses.replace(self._samples.model_input, columns=self._columns)
        if self._samples.unreadable:
            raise InputError(self._samples.unreadable)
        return self._samples.model_input

    def check_labels(self, model_name: str, labels: list[str] | None) -> None:
        """Refuse a model whose head does not fit the targets or the metrics."""
        with self._restating():
            self._fitted(model_name, labels)

    def graded(self, prediction: Any, *, model_name: str, labels: list[str] | None) -> Graded:
        """`prediction` is for all samples, in order. `labels` are those of the model's head, if it has one."""
        model_input, titled = self._samples.model_input, dict(self._samples.titled)
        notes: list[str] = []
        with self._restating():
            metrics, target = self._fitted(model_name, labels)
            if model_input.choices is not None:
                prediction = padded_scores(prediction, model_input.choices)
            if self.task == "generation":
                outputs = _strings(prediction)
                prediction = [output.strip() for output in outputs]
                if pattern := self._entry.extract and self._entry.extract.prediction:
                    answers = extracted(pattern, outputs)
                    prediction, titled["output"] = [answer or "" for answer in answers], outputs
                    if missed := answers.count(None):
                        notes.append(
                            f"{missed:,} of {self.size:,} samples had an output in which `extract` found nothing, "
                            "and were scored as if it were empty."
                        )
        has_logits = self.task == "multiple_choice" or (labels is not None and self.task == "classification")
        return Graded(
            metrics=[(label, metric) for (label, _), metric in zip(self.metrics, metrics, strict=True)],
            prediction=prediction,
            target=target,
            inputs=self._inputs,
            slices=self._slices,
            notes=[spoken(note, flags=self._flags) for note in notes],
            shown=Predictions(
                np.arange(self.size),
                prediction,
                target,
                slices=self._slices,
                inputs=_unreserved(titled),
                scores="logits" if has_logits else None,
            ),
        )

    def restate(self, error: RowError) -> InputError:
        """A complaint about a sample, as one about its place in the file."""
        return self._chunk.restate(error)

    def _fitted(self, model_name: str, labels: list[str] | None) -> tuple[list[Metric], Any]:
        metrics, target = [metric for _, metric in self.metrics], self._samples.target
        if (choices := self._samples.model_input.choices) is not None:
            places = [str(place) for place in range(max(map(len, choices)))]
            return [head.for_logits(model_name, places, metric) for metric in metrics], target
        if labels is None or self.task not in ("classification", "regression"):
            return metrics, target
        for problem in misfits(metrics, self._entry, own_models=False):
            raise InputError(f"For {model_name}, {problem}")
        if self.task == "regression":
            head.check_outputs(model_name, labels, target)
            return metrics, target
        return head.fit(model_name, labels, metrics, target, self._samples.classes)

    @contextlib.contextmanager
    def _restating(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise self.restate(error) from None
        except InputError as error:
            raise InputError(spoken(str(error), flags=self._flags)) from None


def _strings(prediction: Any) -> list[str]:
    for row, output in enumerate(prediction):
        if not isinstance(output, str):
            raise RowError("prediction", row, f"is {shown(output)}, but generation needs a string.")
    return [str(output) for output in prediction]


def _unreserved(columns: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name}_" if name in ("prediction", "target") else name: each for name, each in columns.items()}
