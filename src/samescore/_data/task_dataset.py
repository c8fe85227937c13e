"""A suite entry's dataset, once it has been read."""

import contextlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from samescore._arrays import take
from samescore._data.dataset import Dataset, Graded, Metrics, Predicted
from samescore._data.task import Samples, Task
from samescore._data.wording import spoken
from samescore._engine.metric import Metric, declaration_of
from samescore._errors import InputError, RowError
from samescore._files import Chunk
from samescore._models.backend import Backend
from samescore._models.requests import ModelInput

_SHOWN_DETAILS = ("model_input", "output", "reasoning", "finish_reason")
_RESERVED = ("prediction", "target")


@dataclass(kw_only=True)
class TaskDataset(Dataset):
    """The questions are in memory, since batches are made by length. The predictions never are."""

    name: str
    task: str
    size: int
    version: str
    digest: str
    metrics: Metrics
    specs: Sequence[str]
    notes: Sequence[str]
    by: Sequence[str]
    cluster: str | None

    entry: Task
    samples: Samples
    #: Every column, if a user's model or metric may read them.
    columns: dict[str, list[Any]]
    slices: Mapping[str, Any]
    #: The place of each row in its file, and the rows that are samples.
    chunk: Chunk
    kept: np.ndarray
    flags: bool

    def settings(self, model: Backend | None) -> dict[str, Any]:
        keys = self.entry.model_dump(
            mode="json", exclude_none=True, exclude=set(Task.model_fields) - {"limit"}
        )
        return {"task": self.task} | {key: value for key, value in keys.items() if value != []}

    def model_input(self, model: Backend) -> ModelInput:
        if model.runs_user_code:
            return replace(self.samples.model_input, columns=self.columns)
        if self.samples.unreadable:
            raise InputError(self.samples.unreadable)
        return self.samples.model_input

    def metrics_for(self, name: str, model: Backend | None) -> Metrics:
        assert model is not None
        asked = self.samples.model_input
        model.check(asked.request, images=asked.images is not None, task=self.task)
        _, metrics = self._fitted(name, model)
        return [(label, metric) for (label, _), metric in zip(self.metrics, metrics, strict=True)]

    def reading_of(self, metric: Metric) -> Hashable:
        return self.entry.reading_of(declaration_of(metric))

    def score_type(self, model: Backend | None) -> Literal["logits"] | None:
        return self.entry.score_type(model) if model else None

    def graded(self, name: str, model: Backend | None, outputs: Iterable[Predicted]) -> Iterator[Graded]:
        assert model is not None
        samples, metrics = self._fitted(name, model)
        readings = list(dict.fromkeys(map(self.reading_of, metrics)))
        declared = [declaration_of(metric) for metric in metrics]
        # A user's metric may read any column.
        reads_all = not all(each.built_in for each in declared)
        asked = {name for each in declared for name in each.inputs}
        for output in outputs:
            rows = np.asarray(output.rows)
            restate = partial(self._restate_in, rows)
            try:
                answers = self.entry.answers(samples, output, readings)
            except RowError as error:
                raise restate(error) from None
            inputs = _taken({**self.columns, **samples.inputs}, rows, None if reads_all else asked)
            inputs |= {key: each for key, each in answers.inputs.items() if reads_all or key in asked}
            details = {key: output.details[key] for key in _SHOWN_DETAILS if key in output.details}
            shown = _taken(samples.shown, rows)
            yield Graded(
                rows=rows,
                columns=answers.columns,
                restate=restate,
                inputs={key: each for key, each in inputs.items() if key not in _RESERVED},
                slices=_taken(self.slices, rows),
                shown={f"{key}_" if key in _RESERVED else key: each for key, each in shown.items()},
                texts={**answers.texts, **details},
                remarks={spoken(each, flags=self.flags): count for each, count in answers.remarks.items()},
            )

    def restate(self, error: RowError) -> InputError:
        return self.chunk.restate(error.at(int(self.kept[error.row])))

    def _restate_in(self, rows: np.ndarray, error: RowError) -> InputError:
        return self.restate(error.at(int(rows[error.row])))

    def _fitted(self, name: str, model: Backend) -> tuple[Samples, Sequence[Metric]]:
        with self._restating():
            return self.entry.fitted(self.samples, [metric for _, metric in self.metrics], name, model)

    @contextlib.contextmanager
    def _restating(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise self.restate(error) from None
        except InputError as error:
            raise InputError(spoken(str(error), flags=self.flags)) from None


def _taken(columns: Mapping[str, Any], rows: np.ndarray, only: set[str] | None = None) -> dict[str, Any]:
    return {key: take(each, rows) for key, each in columns.items() if only is None or key in only}
