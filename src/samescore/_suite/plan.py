"""From pairs to jobs: cut the data into batches, key them, and find those that are saved."""

import contextlib
import dataclasses
import os
import uuid
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import samescore
from samescore._data.dataset import Metrics
from samescore._engine.metric import Metric, declaration_of, identity_of, name_of
from samescore._errors import InputError
from samescore._loop.plan import Plan
from samescore._models.requests import ModelInput
from samescore._specs import resolve
from samescore._store.batch_cache import BatchCache
from samescore._store.fingerprint import fingerprint
from samescore._suite.batching import MetricInput, model_batches, scorer_batch_size
from samescore._suite.code_dependencies.origin import Origin, file_of, metric_fingerprint
from samescore._suite.code_dependencies.reads import Reads
from samescore._suite.jobs import Failure, Job, Workload
from samescore._suite.work import Pair, Work

#: Rows in a worker's batch for text metrics: enough for the kernels, and few enough to share among workers.
_TEXT_BATCH = 1024


class Planner:
    def __init__(self, work: Work, *, download: bool) -> None:
        """Find the models and scorers, and refuse any that cannot do its task. It loads no weights."""
        self.work = work
        self.predicting: list[Workload] = []
        self.scoring: list[Workload] = []
        self._download = download
        self._origin_of = cache(Origin.of)
        self._first_folders: dict[str, str] = {}
        self._fingerprints: dict[str, str | None] = {}
        self._find_models([pair for pair in work.pairs if pair.spec])
        for pair in work.pairs:
            for place in pair.scorers:
                self.fingerprint_of(pair.dataset.specs[place], pair.metrics[place][1])

    def fingerprint_of(self, spec: str, metric: Metric) -> str | None:
        """None if the metric's files are yet to be downloaded."""
        if spec not in self._fingerprints:
            self._fingerprints[spec] = metric_fingerprint(spec, metric, download=self._download)
        return self._fingerprints[spec]

    def plan_predicting(self, records: BatchCache | None, *, fresh: bool = False) -> None:
        by_model: dict[str, Workload] = {}
        for pair in self.work.pairs:
            if not (pair.backend and pair.predicting):
                continue
            backend, spec = pair.backend, pair.backend.spec
            origin = self._origin_of(backend.source_file) if backend.source_file else None
            _look_up(pair.predicting, self._maker(backend.fingerprint, origin), origin, records, fresh)
            subject = _subject({"model": dataclasses.asdict(spec)}, origin)
            workload = Workload(f"the model {pair.model}", subject, spec.gpus, [], backend.has_one_worker)
            by_model.setdefault(pair.model, workload).jobs.append(pair.predicting)
        self.predicting = list(by_model.values())
        for pair in self.work.pairs:
            if pair.backend and (file := pair.backend.source_file):
                self._origin_of(file).report_reuse(pair.backend.spec.files or ())

    def plan_scoring(self, records: BatchCache, *, shares_text: bool = False, fresh: bool = False) -> None:
        """For the pairs whose predictions are complete. A scorer is loaded once for all models and datasets.

        With `shares_text`, workers also measure the text metrics of predictions that exist already.
        """
        # Jobs are keyed and queued one after another, so one pair's columns at a time are enough.
        input_of = lru_cache(maxsize=1)(partial(MetricInput.of, records))
        workloads: dict[Any, Workload] = {}
        for pair in (each for each in self.work.pairs if each.has_predictions):
            try:
                for place, scorer in pair.scorers.items():
                    columns = partial(input_of, pair, pair.reading_of(place))
                    batches = columns().by_length(scorer_batch_size(scorer, pair), shared=pair.spec is None)
                    job = _scoring_job(pair, (place,), batches, columns)
                    spec = pair.dataset.specs[place]
                    origin = self._origin_of(file) if (file := file_of(spec)) else None
                    pinned = self.fingerprint_of(spec, scorer)
                    _look_up(job, maker := self._maker(pinned, origin), origin, records, fresh)
                    if origin:
                        origin.report_reuse()
                    subject = _subject({"scorer": spec, "pinned": origin and pinned}, origin)
                    workload = Workload(f"the scorer {identity_of(scorer)}", subject, scorer.gpus)
                    shared_by = maker, getattr(scorer, "batch_size", None)
                    workloads.setdefault(shared_by, workload).jobs.append(job)
                if shares_text and pair.spec is None and (places := _text_metrics(pair.metrics)):
                    columns = partial(input_of, pair, pair.reading_of(places[0]))
                    if (size := columns().size) <= _TEXT_BATCH:
                        continue
                    job = _scoring_job(pair, places, Plan.of(size, batch_size=_TEXT_BATCH), columns)
                    specs = tuple(pair.dataset.specs[place] for place in places)
                    # A user's metric may read anything, so its batches never serve another run.
                    salt = uuid.uuid4().hex if self.work.has_users_metrics else samescore.__version__
                    _look_up(job, fingerprint(salt, specs), None, records, fresh)
                    workload = Workload(f"the metrics {job.scorer}", {"metrics": specs}, 0)
                    workloads.setdefault(specs, workload).jobs.append(job)
            except InputError as error:
                pair.tallying.failure = Failure(str(error), is_bad_input=True)
        self.scoring = list(workloads.values())

    def _find_models(self, pairs: Sequence[Pair]) -> None:
        if not pairs:
            return
        from samescore._models.backends import find_model

        # Settings are fetched first, so that an unfit model is refused before any weights are downloaded.
        specs = {pair.model: pair.spec for pair in pairs if pair.spec}
        backends = {name: find_model(spec, download=False) for name, spec in specs.items()}
        for pair in pairs:
            pair.backend = backends[pair.model]
            pair.metrics = pair.dataset.metrics_for(pair.model, pair.backend)
        for name, found in backends.items():
            if self._download and found.fingerprint is None:
                backends[name] = find_model(specs[name], download=True)
        for pair in pairs:
            dataset = pair.dataset
            if pair.backend is not backends[pair.model]:
                pair.backend = backends[pair.model]
                pair.metrics = dataset.metrics_for(pair.model, pair.backend)
            if asked := dataset.model_input(pair.backend):
                pair.model_input = asked
                batches, content = model_batches(pair, asked), partial(_questions, asked)
                pair.predicting = Job("predict", pair.model, dataset.name, batches, content, dataset.restate)
                pair.predicting.allows_missing = not all(
                    declaration_of(each).built_in for _, each in pair.metrics
                )

    def _maker(self, known_as: str | None, origin: Origin | None) -> str:
        """Copies of one file in several folders may each read their own weights, so they cannot share batches."""
        if known_as and origin:
            first = self._first_folders.setdefault(known_as, origin.folder)
            if first != origin.folder:
                return fingerprint(known_as, os.path.relpath(origin.folder, first))
        return known_as or ""


def resolve_watched(spec: str) -> Metrics:
    """A user's file runs here, and not again if this process becomes a worker, so what it reads is recorded now."""
    with Reads.of(file).watched() if (file := file_of(spec)) else contextlib.nullcontext():
        return resolve(spec)


def _scoring_job(
    pair: Pair, places: tuple[int, ...], batches: Plan, columns: Callable[[], MetricInput]
) -> Job:
    dataset = pair.dataset
    name = ",".join(label or name_of(metric) for label, metric in map(pair.metrics.__getitem__, places))
    job = Job(
        "score", pair.model, dataset.name, batches, lambda rows: columns().take(rows), dataset.restate, name
    )
    pair.scoring[places] = job
    return job


def _look_up(job: Job, maker: str, origin: Origin | None, records: BatchCache | None, fresh: bool) -> None:
    job.key_by(maker)
    if records and fresh:
        records.discard(job.keys)
    for number, record in enumerate(map(records.get, job.keys) if records else ()):
        if record and (not origin or origin.accepts(record)):
            job.finish(number, record)


def _text_metrics(metrics: Metrics) -> tuple[int, ...]:
    declared = [declaration_of(metric) for _, metric in metrics]
    return tuple(place for place, each in enumerate(declared) if each.takes == "text" and not each.is_scorer)


def _subject(what: dict[str, Any], origin: Origin | None) -> dict[str, Any]:
    return what | ({"origin": origin.fields()} if origin else {})


def _questions(model_input: ModelInput, rows: Sequence[int]) -> dict[str, Any]:
    return {"questions": model_input.take(rows).fields()}
