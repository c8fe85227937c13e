"""A suite entry's dataset, once it has been read."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from samescore._arrays import take
from samescore._data.dataset import Dataset, Graded, Metrics, Predicted
from samescore._data.keys import Repeats
from samescore._data.task import Answers, Samples, Task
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
    macro: str | None
    batch_by_text: bool
    repeats: Repeats | None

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
        left_out = set(Task.model_fields) - {"task", "benchmark", "process", "limit"}
        keys = self.entry.model_dump(mode="json", exclude_none=True, exclude=left_out)
        settings = {key: value for key, value in keys.items() if value != []}
        if (benchmark := self.entry.benchmark) is not None:
            settings |= {"benchmark_version": benchmark.version, "follows_protocol": not benchmark.changed}
        if model and self.model_input(model).request != self.entry.request:
            settings |= {"in_writing": True} | ({"follows_protocol": False} if benchmark else {})
        return settings

    def model_input(self, model: Backend) -> ModelInput:
        samples, _ = self._fitted(model.spec.path, model)
        if model.runs_user_code:
            columns = {key: each * self._count for key, each in self.columns.items()}
            return replace(samples.model_input, columns=columns)
        if samples.unreadable:
            raise InputError(samples.unreadable)
        return samples.model_input

    def metrics_for(self, name: str, model: Backend | None) -> Metrics:
        return self._fitted(name, model)[1]

    def reading_of(self, metric: Metric) -> Hashable:
        return self.entry.reading_of(declaration_of(metric))

    def score_type(self, model: Backend | None) -> Literal["logits"] | None:
        return self._fitted(self.name, model)[0].score_type

    def graded(self, name: str, model: Backend | None, outputs: Iterable[Predicted]) -> Iterator[Graded]:
        samples, labelled = self._fitted(name, model)
        metrics = [metric for _, metric in labelled]
        readings = list(dict.fromkeys(map(self.reading_of, metrics)))
        declared = [declaration_of(metric) for metric in metrics]
        # A user's metric may read any column.
        reads_all = not all(each.built_in for each in declared)
        asked = {name for each in declared for name in each.inputs}
        for output in _by_question(outputs, self.size, self._count) if self.repeats else outputs:
            try:
                answers = self.entry.answers(samples, output, readings)
            except RowError as error:
                raise self._restate_in(np.asarray(output.rows), error) from None
            details = {key: output.details[key] for key in _SHOWN_DETAILS if key in output.details}
            answers = replace(answers, texts={**answers.texts, **details})
            answers = _in_lists(answers, self._count) if self.repeats else answers
            rows = np.asarray(output.rows)[:: self._count]
            inputs = {
                **_taken({**self.columns, **samples.inputs}, rows, None if reads_all else asked),
                **answers.inputs,
            }
            shown = _taken(samples.shown, rows)
            yield Graded(
                rows=rows,
                columns=answers.columns,
                restate=partial(self._restate_in, rows),
                inputs={key: each for key, each in inputs.items() if key not in _RESERVED},
                slices=_taken(self.slices, rows),
                shown={f"{key}_" if key in _RESERVED else key: each for key, each in shown.items()},
                texts=answers.texts,
                remarks={spoken(each, flags=self.flags): count for each, count in answers.remarks.items()},
            )

    def restate(self, error: RowError) -> InputError:
        return self.chunk.restate(error.at(int(self.kept[error.row % self.size])))

    def _restate_in(self, rows: np.ndarray, error: RowError) -> InputError:
        return self.restate(error.at(int(rows[error.row])))

    @property
    def _count(self) -> int:
        return self.repeats.count if self.repeats else 1

    def _fitted(self, name: str, model: Backend | None) -> tuple[Samples, Metrics]:
        assert model is not None
        try:
            return self.entry.fitted(self.samples, self.metrics, name, model)
        except RowError as error:
            raise self.restate(error) from None
        except InputError as error:
            raise InputError(spoken(str(error), flags=self.flags)) from None


def _by_question(outputs: Iterable[Predicted], size: int, count: int) -> Iterator[Predicted]:
    """Each question's outputs side by side, as soon as all have come. `rows` then names the questions."""
    held: dict[int, dict[int, tuple[Predicted, int]]] = {}
    for output in outputs:
        rows, places = [], []
        for place, row in enumerate(output.rows):
            repeat, question = divmod(int(row), size)
            held.setdefault(question, {})[repeat] = output, place
            if len(held[question]) == count:
                rows += [question] * count
                places += [each for _, each in sorted(held.pop(question).items())]
        if rows:
            keys = [key for key in output.details if all(key in each.details for each, _ in places)]
            details = {key: [each.details[key][place] for each, place in places] for key in keys}
            yield Predicted(rows, [each.prediction[place] for each, place in places], details)


def _in_lists(answers: Answers, count: int) -> Answers:
    """One row for each question, with a list of its outputs."""

    def lists(column: Sequence[Any]) -> list[Sequence[Any]]:
        return [column[start : start + count] for start in range(0, len(column), count)]

    return Answers(
        {
            key: (lists(prediction), target and target[::count])
            for key, (prediction, target) in answers.columns.items()
        },
        answers.remarks,
        {key: lists(each) for key, each in answers.inputs.items()},
        {key: each[::count] if key == "model_input" else lists(each) for key, each in answers.texts.items()},
    )


def _taken(columns: Mapping[str, Any], rows: np.ndarray, only: set[str] | None = None) -> dict[str, Any]:
    return {key: take(each, rows) for key, each in columns.items() if only is None or key in only}
