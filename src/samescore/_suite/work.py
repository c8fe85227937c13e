"""What a command is asked to evaluate: pairs of a model and a dataset, whether or not the predictions exist."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from samescore._arrays import take
from samescore._data.dataset import Dataset, Graded, Metrics, Predicted
from samescore._engine.metric import declaration_of, identity_of
from samescore._engine.metric_set import MetricSet
from samescore._engine.scorer import Scorer
from samescore._store.batch_cache import BatchCache
from samescore._suite.jobs import Job

if TYPE_CHECKING:
    from samescore._models.backend import Backend
    from samescore._models.requests import ModelInput
    from samescore._models.spec import ModelSpec
    from samescore._suite.executors.settings import SlurmSettings
    from samescore.scorers._judge import Judge

#: Predictions are scored in windows of this many rows, since measuring a batch has a fixed cost.
_WINDOW = 512
#: Where batches go by length, a window needs some rows of nearly all. These bound the passes over them.
_WIDE_WINDOW, _MAX_PASSES = 8192, 8


@dataclass(eq=False)
class Pair:
    """One model on one dataset."""

    model: str
    dataset: Dataset
    batch_size: int
    #: None if the dataset holds the predictions.
    spec: "ModelSpec | None" = None
    backend: "Backend | None" = None
    model_input: "ModelInput | None" = None
    predicting: Job | None = None
    #: The dataset's metrics, fitted to the model once that is found.
    metrics: Metrics = field(init=False)
    #: The jobs that measure some metrics on workers, by those metrics' places among all.
    scoring: dict[tuple[int, ...], Job] = field(default_factory=dict)
    #: A job without batches, for the log and the failure of the scoring that needs no worker.
    tallying: Job = field(init=False)

    def __post_init__(self) -> None:
        self.metrics = self.dataset.metrics
        self.tallying = Job("score", self.model, self.dataset.name, [], lambda _: {}, self.dataset.restate)

    @property
    def jobs(self) -> list[Job]:
        return [*filter(None, [self.predicting]), *self.scoring.values(), self.tallying]

    @property
    def has_predictions(self) -> bool:
        return self.predicting is None or self.predicting.is_complete

    @property
    def scorers(self) -> dict[int, Scorer]:
        return {place: each for place, (_, each) in enumerate(self.metrics) if isinstance(each, Scorer)}

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of how the model was run and asked."""
        settings = self.dataset.settings(self.backend)
        if self.backend and self.model_input:
            return (
                self.backend.settings(self.model_input.take([])) | settings | {"batch_size": self.batch_size}
            )
        return settings

    @property
    def judges(self) -> "dict[int, Judge]":
        return {
            place: cast("Judge", each)
            for place, each in self.scorers.items()
            if declaration_of(each).asks_model
        }

    @property
    def repeats(self) -> list[int]:
        """The k of pass@k, if each question has several outputs."""
        return list(self.dataset.repeats.k) if self.dataset.repeats else []

    def without_failed_scorers(self) -> "Pair":
        failed = {place for place in self.scorers if (job := self.scoring.get((place,))) and job.failure}
        kept = [place for place in range(len(self.metrics)) if place not in failed]
        pair = copy.copy(self)
        pair.metrics = [self.metrics[place] for place in kept]
        pair.scoring = {
            tuple(map(kept.index, places)): job
            for places, job in self.scoring.items()
            if places[0] not in failed
        }
        return pair

    def reading_of(self, place: int) -> Hashable:
        """How a metric's prediction and target are read: its key in `Graded.columns`."""
        return self.dataset.reading_of(self.metrics[place][1])

    def predicted(self, records: BatchCache) -> Iterator[Predicted]:
        """The saved predictions in the order of the dataset, a window of rows at a time."""
        if (job := self.predicting) is None:
            return
        order, starts = np.concatenate(list(job.batches)), np.cumsum([0, *map(len, job.batches)])
        count = self.dataset.repeats.count if self.dataset.repeats else 1
        wanted = np.arange(len(order)).reshape(count, -1).T.ravel()  # A question's repeats side by side.
        places = np.argsort(order)[wanted]
        is_in_order = (order == wanted).all()
        window = _WINDOW if is_in_order else max(_WIDE_WINDOW, -(-len(order) // _MAX_PASSES))
        for start in range(0, len(order), window):
            numbers = np.searchsorted(starts, places[start : start + window], side="right") - 1
            offsets = places[start : start + window] - starts[numbers]
            by_batch = np.argsort(numbers, kind="stable")
            needed, firsts = np.unique(numbers[by_batch], return_index=True)
            parts = [
                _outputs_of(job.read(number, records), rows)
                for number, rows in zip(needed.tolist(), np.split(offsets[by_batch], firsts[1:]), strict=True)
            ]
            columns = _joined_outputs(parts, np.argsort(by_batch))
            yield Predicted(wanted[start : start + window].tolist(), columns.pop("prediction"), columns)

    def graded(self, records: BatchCache) -> Iterator[Graded]:
        return self.dataset.graded(self.model, self.backend, self.predicted(records))


@dataclass
class Work:
    pairs: list[Pair]
    #: Each group's datasets.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The model that the others are tested against.
    baseline: str | None = None
    slurm: "SlurmSettings | None" = None
    #: The suite as YAML, with all its defaults.
    text: str | None = None

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(pair.model for pair in self.pairs))

    @property
    def jobs(self) -> list[Job]:
        return [job for pair in self.pairs for job in pair.jobs]

    @property
    def has_users_metrics(self) -> bool:
        """Apart from scorers. They may read anything, so their scores are never taken from an earlier run."""
        declared = (declaration_of(metric) for pair in self.pairs for _, metric in pair.metrics)
        return any(not (each.built_in or each.is_scorer) for each in declared)

    def needs(self, stage: str | None) -> dict[str, int]:
        """The GPUs that a worker of each model and scorer wants, in one stage or in all."""
        models = {f"the model {pair.model}": pair.spec.gpus for pair in self.pairs if pair.spec}
        scorers = {
            f"the scorer {identity_of(each)}": each.gpus
            for pair in self.pairs
            for each in pair.scorers.values()
        }
        return {None: models | scorers, "predict": models, "score": scorers}.get(stage, {})


def with_repeats(metrics: Metrics, repeats: Sequence[int]) -> MetricSet:
    if not repeats:
        return MetricSet(metrics)
    from samescore.metrics._repeats import repeated

    return MetricSet(repeated(metrics, repeats, per_output=("output",)))


def joined(parts: Sequence[Any]) -> Any:
    """One column from its parts: an array if they are arrays that fit together, and otherwise a list."""
    fit = all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts)
    return np.concatenate(parts) if fit else list(chain.from_iterable(parts))


def _outputs_of(record: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    columns = {"prediction": record["prediction"], **record.get("details", {})}
    return {name: take(column, rows) for name, column in columns.items()}


def _joined_outputs(parts: Sequence[Mapping[str, Any]], order: np.ndarray) -> dict[str, Any]:
    """A batch that lacks a detail, such as one that an earlier release saved, gets None for it."""
    return {
        name: take(joined([part.get(name, [None] * len(part["prediction"])) for part in parts]), order)
        for name in dict.fromkeys(chain.from_iterable(parts))
    }
