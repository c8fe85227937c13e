"""From a suite to its jobs. Everything that can be wrong with it is found here, before any work."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from samescore._arrays import adopt, take
from samescore._engine.metric import identity_of, name_of
from samescore._engine.scorer import Scorer
from samescore._errors import InputError, RowError
from samescore._models.model_info import ModelInfo, read_model_info
from samescore._models.python.plain import plain
from samescore._models.requests import ModelInput
from samescore._report.predictions import in_order
from samescore._store.batch_cache import BatchCache
from samescore._store.fingerprint import fingerprint
from samescore._suite.code_dependencies.origin import Origin, file_of, metric_fingerprint
from samescore._suite.config.schema import Suite
from samescore._suite.config.wording import LineOf, no_line
from samescore._suite.data import Dataset, Graded, read_dataset
from samescore._suite.jobs import Failure, Job, Workload, batches_of

BATCH_SIZE = 32


@dataclass(eq=False)
class Pair:
    """One model on one dataset."""

    model: str
    model_info: ModelInfo
    dataset: Dataset
    batch_size: int
    predicting: Job
    #: By the place of the scorer among the dataset's metrics.
    scoring: dict[int, Job] = field(default_factory=dict)
    #: Of the scoring that needs no worker.
    tallying: Job = field(init=False)

    def __post_init__(self) -> None:
        self.tallying = dataclasses.replace(self.predicting, stage="score", batches=[], keys=[], done={})

    @property
    def jobs(self) -> list[Job]:
        return [self.predicting, *self.scoring.values(), self.tallying]

    @cached_property
    def prediction(self) -> Any:
        """In the order of the dataset, once all batches are done."""
        return in_order([each["prediction"] for each in self.predicting.records()], self.predicting.batches)

    @cached_property
    def graded(self) -> Graded:
        return self.dataset.graded(self.prediction, model_name=self.model, labels=self.model_info.labels)


class Work:
    """A suite with its data read and its models found."""

    def __init__(
        self,
        suite: Suite,
        *,
        limit: int | None,
        batch_size: int | None,
        download: bool,
        flags: bool,
        line_of: LineOf = no_line,
    ) -> None:
        self.suite = suite
        self._download = download
        specs = {name: entry.spec() for name, entry in suite.models.items()}
        wanted = suite.pairs()
        self.datasets = {
            name: read_dataset(
                name,
                entry,
                limit=limit,
                own_models=any(specs[model].kind == "own" for model, each in wanted if each == name),
                flags=flags,
                line_of=line_of,
            )
            for name, entry in suite.datasets.items()
        }
        self._specs = {model: specs[model] for model, _ in wanted}
        self._batch_size = batch_size
        self.pairs: list[Pair] = []
        self.predicting: list[Workload] = []
        self.scoring: list[Workload] = []
        #: Of each metric, by its spec. None if its files are yet to be downloaded.
        self.fingerprints: dict[str, str | None] = {}
        self._origin_of = cache(Origin.of)
        self._first_folders: dict[str, str] = {}

    @property
    def has_users_metrics(self) -> bool:
        """Beside scorers. They may read anything, so their scores are never taken from an earlier run."""
        return any(
            file_of(spec) and not isinstance(metric, Scorer)
            for dataset in self.datasets.values()
            for spec, (_, metric) in zip(dataset.specs, dataset.metrics, strict=True)
        )

    def needs(self, stage: str | None) -> dict[str, int]:
        """The GPUs that a worker of each model and scorer wants, in one stage or in all."""
        models = {f"the model {name}": spec.gpus for name, spec in self._specs.items()}
        scorers = {
            f"the scorer {identity_of(scorer)}": scorer.gpus
            for dataset in self.datasets.values()
            for scorer in scorers_of(dataset).values()
        }
        return {None: models | scorers, "predict": models, "score": scorers}.get(stage, {})

    def find_models(self) -> None:
        """Fetch the models and scorers, unless this is a dry run, and cut the data into batches."""
        model_infos = {
            name: read_model_info(spec, download=self._download) for name, spec in self._specs.items()
        }
        model_input = cache(lambda name, own: self.datasets[name].model_input(own=own))
        for model, name in self.suite.pairs():
            model_info, dataset = model_infos[model], self.datasets[name]
            model_info.check(dataset.task, images=dataset.has_images)
            dataset.check_labels(model, model_info.labels)
            sizes = (self.suite.models[model].batch_size, self.suite.datasets[name].batch_size)
            batch_size = self._batch_size or min(filter(None, sizes), default=BATCH_SIZE)
            asked = model_input(name, model_info.spec.kind == "own")
            batches = batches_of(dataset.size, batch_size, asked.lengths())
            job = Job("predict", model, name, batches, partial(_asked, asked), dataset.restate)
            self.pairs.append(Pair(model, model_info, dataset, batch_size, job))
        for dataset in self.datasets.values():
            for spec, (_, metric) in zip(dataset.specs, dataset.metrics, strict=True):
                if spec not in self.fingerprints:
                    self.fingerprints[spec] = metric_fingerprint(spec, metric, download=self._download)

    def plan_predicting(self, records: BatchCache | None) -> None:
        by_model: dict[str, Workload] = {}
        for pair in self.pairs:
            spec = pair.model_info.spec
            origin = self._origin_of(spec.path.rpartition(":")[0]) if spec.kind == "own" else None
            pair.predicting.look_up(self._maker(pair.model_info.fingerprint, origin), origin, records)
            workload = Workload(
                f"the model {pair.model}",
                _subject({"model": dataclasses.asdict(spec)}, origin),
                spec.gpus,
                has_one_worker=spec.kind == "endpoint",
            )
            by_model.setdefault(pair.model, workload).jobs.append(pair.predicting)
        self.predicting = list(by_model.values())

    def plan_scoring(self, records: BatchCache | None) -> None:
        """For the pairs whose predictions are complete. A scorer is loaded once for all models and datasets."""
        by_scorer: dict[tuple[str, Any], Workload] = {}
        for pair in self.pairs:
            dataset = pair.dataset
            if not pair.predicting.is_complete or not (scorers := scorers_of(dataset)):
                continue
            try:
                graded = pair.graded
            except InputError as error:
                restated = dataset.restate(error) if isinstance(error, RowError) else error
                pair.tallying.failure = Failure(str(restated), is_bad_input=True)
                continue
            is_text = isinstance(graded.prediction[0], str)
            lengths = [len(str(text)) for text in graded.prediction] if is_text else None
            for place, scorer in scorers.items():
                spec, file = dataset.specs[place], file_of(dataset.specs[place])
                origin = self._origin_of(file) if file else None
                maker = self._maker(self.fingerprints[spec], origin)
                batches = batches_of(dataset.size, scorer_batch_size(scorer, pair), lengths)
                content, name = partial(_to_score, graded), dataset.metrics[place][0] or name_of(scorer)
                job = Job("score", pair.model, dataset.name, batches, content, dataset.restate, name)
                job.look_up(maker, origin, records)
                pair.scoring[place] = job
                workload = Workload(
                    f"the scorer {identity_of(scorer)}",
                    _subject({"scorer": spec, "pinned": origin and self.fingerprints[spec]}, origin),
                    scorer.gpus,
                )
                by_scorer.setdefault((maker, getattr(scorer, "batch_size", None)), workload).jobs.append(job)
        self.scoring = list(by_scorer.values())

    def _maker(self, known_as: str | None, origin: Origin | None) -> str:
        """Copies of one file in several folders may each read their own weights, so they cannot share records."""
        if (
            known_as
            and origin
            and (first := self._first_folders.setdefault(known_as, origin.folder)) != origin.folder
        ):
            return fingerprint(known_as, os.path.relpath(origin.folder, first))
        return known_as or ""


def scorers_of(dataset: Dataset) -> dict[int, Scorer]:
    return {place: metric for place, (_, metric) in enumerate(dataset.metrics) if isinstance(metric, Scorer)}


def scorer_batch_size(scorer: Scorer, pair: Pair) -> int:
    own = getattr(scorer, "batch_size", None)
    return own if isinstance(own, int) else pair.batch_size


def _subject(what: dict[str, Any], origin: Origin | None) -> dict[str, Any]:
    return what | ({"origin": origin.fields()} if origin else {})


def _asked(model_input: ModelInput, rows: Sequence[int]) -> dict[str, Any]:
    """Without what is at its default, so that a field added later leaves the keys of saved batches as they are."""
    taken, usual = vars(model_input.take(rows)), vars(ModelInput(task=model_input.task, size=0))
    return {
        "questions": {name: each for name, each in taken.items() if name == "task" or each != usual[name]}
    }


def _to_score(graded: Graded, rows: Sequence[int]) -> dict[str, Any]:
    def part(column: Any) -> Any:
        return None if column is None else plain(take(adopt(column, "a column"), np.array(rows)), "a column")

    return {
        "prediction": part(graded.prediction),
        "target": part(graded.target),
        "inputs": {name: part(column) for name, column in (graded.inputs or {}).items()},
    }
