"""From pairs to jobs: cut the data into batches, key them, and find those that are saved."""

import contextlib
import dataclasses
import os
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import samescore
from samescore._data.dataset import Metrics
from samescore._engine.metric import Metric, declaration_of, identity_of, name_of
from samescore._errors import InputError
from samescore._loop.plan import Plan
from samescore._models.requests import ModelInput, Request
from samescore._specs import resolve
from samescore._store.batch_cache import BatchCache
from samescore._store.fingerprint import fingerprint
from samescore._suite.batching import MetricInput, model_batches, scorer_batch_size
from samescore._suite.code_dependencies.origin import Origin, file_of, metric_fingerprint
from samescore._suite.code_dependencies.reads import Reads
from samescore._suite.jobs import Failure, Job, Workload
from samescore._suite.judging import judge_job
from samescore._suite.work import Pair, Work

if TYPE_CHECKING:
    from samescore._models.backend import Backend
    from samescore._models.spec import ModelSpec

_Columns = Callable[[], MetricInput]
_Planned = tuple[Hashable, Workload]

#: Rows in a worker's batch for text metrics: enough for the kernels, and few enough to share among workers.
_TEXT_BATCH = 1024


class Planner:
    def __init__(self, work: Work, *, download: bool) -> None:
        """Find the models and scorers, and refuse any that cannot do its task. It loads no weights."""
        self.work = work
        self.predicting: list[Workload] = []
        self._scoring: dict[Hashable, Workload] = {}
        self._unscored = list(work.pairs)
        # Jobs are keyed and queued one after another, so one pair's columns at a time are enough.
        self._input_of = lru_cache(maxsize=1)(MetricInput.of)
        self._download = download
        self._origin_of = cache(Origin.of)
        self._first_folders: dict[str, str] = {}
        self._fingerprints: dict[str, str | None] = {}
        self._backends: dict[str, Backend] = {}
        # Settings are fetched first, so that an unfit model is refused before any weights are downloaded.
        for weights in dict.fromkeys([False, download]):
            for pair in work.pairs:
                self._find_models(pair, download=weights)
        for pair in work.pairs:
            for place, scorer in pair.scorers.items():
                self.fingerprint_of(pair.dataset.specs[place], scorer)
            if pair.backend and (asked := pair.dataset.model_input(pair.backend)):
                pair.model_input, pair.predicting = asked, _predicting_job(pair, asked)

    @property
    def scoring(self) -> list[Workload]:
        return list(self._scoring.values())

    def fingerprint_of(self, spec: str, metric: Metric) -> str | None:
        """None if the metric's files are yet to be downloaded."""
        if spec not in self._fingerprints:
            self._fingerprints[spec] = metric_fingerprint(spec, metric, download=self._download)
        return self._fingerprints[spec]

    def plan_predicting(self, records: BatchCache, *, fresh: bool = False) -> None:
        """A model is loaded once for all its datasets, and a base model once for all its adapters."""
        backends = {pair.model: pair.backend for pair in self.work.pairs if pair.backend}
        bases = _shared_bases(backends)
        workloads: dict[str, Workload] = {}
        for pair in self.work.pairs:
            if pair.backend and (job := pair.predicting):
                key = title = f"the model {pair.model}"
                workload = self._model_workload(title, pair.backend, job, records, fresh)
                if base := bases.get(pair.model):
                    key, workload.title = repr(base), f"the base model {base.path}"
                    job.adapted = workload.subject["model"] if pair.backend.spec != base else None
                    workload.subject["model"] = dataclasses.asdict(base)
                workloads.setdefault(key, workload).jobs.append(job)
        self.predicting = list(workloads.values())
        for pair in self.work.pairs:
            if pair.backend and (file := pair.backend.source_file):
                self._origin_of(file).report_reuse(pair.backend.spec.files or ())
            # Scorers' keys must not depend on the order in which predictions are finished.
            for place, scorer in pair.scorers.items():
                if place in pair.judges:
                    judge = self._backends[repr(pair.judges[place]._spec)]
                    self._maker(judge.fingerprint, self._origin_in(judge.source_file))
                else:
                    spec = pair.dataset.specs[place]
                    self._maker(self.fingerprint_of(spec, scorer), self._origin_in(file_of(spec)))

    def plan_scoring(self, records: BatchCache, *, shares_text: bool = False, fresh: bool = False) -> None:
        """Add jobs for the pairs that have got their predictions since the last call.

        A scorer has one workload for all models and datasets. With `shares_text`, workers also measure the text
        metrics of predictions that exist already.
        """
        for pair in list(filter(self._can_be_scored, self._unscored)):
            self._unscored.remove(pair)
            groups: list[tuple[int, ...]] = [(place,) for place in pair.scorers]
            if shares_text and pair.spec is None:
                groups += filter(None, [_text_metrics(pair.metrics)])
            for places in groups:
                columns = partial(self._input_of, records, pair, pair.reading_of(places[0]))
                try:
                    if places[0] in pair.judges:
                        key, workload = self._plan_judge(pair, places[0], records, fresh)
                    elif places[0] in pair.scorers:
                        key, workload = self._plan_scorer(pair, places[0], columns, records, fresh)
                    elif columns().size > _TEXT_BATCH:
                        key, workload = self._plan_text_metrics(pair, places, columns, records, fresh)
                    else:
                        continue
                except InputError as error:
                    _scoring_job(pair, places, [], columns).failure = Failure(str(error), is_bad_input=True)
                else:
                    self._scoring.setdefault(key, workload).jobs.append(pair.scoring[places])

    def _can_be_scored(self, pair: Pair) -> bool:
        """A judge that compares two models needs the predictions of both."""
        if not pair.has_predictions:
            return False
        others = {(judge.against, pair.dataset.name) for judge in pair.judges.values() if judge.against}
        return not others or not any(
            each.predicting and each.predicting.is_open
            for each in self.work.pairs
            if (each.model, each.dataset.name) in others
        )

    # Each of these three gives the pair a job with its saved batches, and returns an empty workload for it, with a
    # key that is equal for jobs which can share a worker.

    def _plan_judge(self, pair: Pair, place: int, records: BatchCache, fresh: bool) -> _Planned:
        judge = pair.judges[place]
        job = pair.scoring[place,] = judge_job(judge, pair, place, self.work, records)
        backend = self._backends[key := repr(judge._spec)]
        return key, self._model_workload(f"the judge {judge._spec.path}", backend, job, records, fresh)

    def _plan_scorer(
        self, pair: Pair, place: int, columns: _Columns, records: BatchCache, fresh: bool
    ) -> _Planned:
        scorer, spec = pair.scorers[place], pair.dataset.specs[place]
        batches = columns().by_length(scorer_batch_size(scorer, pair), shared=pair.spec is None)
        origin = self._origin_in(file_of(spec))
        maker = self._maker(pinned := self.fingerprint_of(spec, scorer), origin)
        if pair.repeats:  # The statistics of repeats are named by the result's key.
            maker = fingerprint(maker, pair.repeats, pair.metrics[place][0])
        _look_up(_scoring_job(pair, (place,), batches, columns), maker, origin, records, fresh)
        if origin:
            origin.report_reuse()
        subject = _subject({"scorer": spec, "pinned": origin and pinned, "repeats": pair.repeats}, origin)
        workload = Workload(f"the scorer {identity_of(scorer)}", subject, scorer.gpus)
        return (maker, getattr(scorer, "batch_size", None)), workload

    def _plan_text_metrics(
        self, pair: Pair, places: tuple[int, ...], columns: _Columns, records: BatchCache, fresh: bool
    ) -> _Planned:
        job = _scoring_job(pair, places, Plan.of(columns().size, batch_size=_TEXT_BATCH), columns)
        subject = {"metrics": [pair.dataset.specs[place] for place in places], "repeats": pair.repeats}
        # A user's metric may read anything, so its batches never serve another run.
        salt = uuid.uuid4().hex if self.work.has_users_metrics else samescore.__version__
        _look_up(job, fingerprint(salt, subject), None, records, fresh)
        return repr(subject), Workload(f"the metrics {job.scorer}", subject, 0)

    def _model_workload(
        self, title: str, backend: "Backend", job: Job, records: BatchCache, fresh: bool
    ) -> Workload:
        """An empty workload of the model. The job is keyed, and gets its saved batches."""
        origin = self._origin_in(backend.source_file)
        _look_up(job, self._maker(backend.fingerprint, origin), origin, records, fresh)
        subject = {"model": dataclasses.asdict(backend.spec), "batches_at_once": backend.batches_at_once}
        return Workload(
            title, _subject(subject, origin), backend.spec.gpus, [], backend.has_one_worker, backend.memory
        )

    def _find_models(self, pair: Pair, *, download: bool) -> None:
        if pair.spec and (found := self._find(pair.spec, download)) is not pair.backend:
            pair.backend, pair.metrics = found, pair.dataset.metrics_for(pair.model, found)
        for judge in pair.judges.values():
            if pair.repeats:
                raise InputError(
                    f"{pair.dataset.name} has repeats, but a judge grades one output for each question."
                )
            self._find(judge._spec, download).check(Request.GENERATION, task="judging")

    def _find(self, spec: "ModelSpec", download: bool) -> "Backend":
        from samescore._models.backends import find_model

        known = self._backends.get(key := repr(spec))
        if known is None or (download and known.fingerprint is None):
            self._backends[key] = find_model(spec, download=download)
        return self._backends[key]

    def _origin_in(self, file: str | Path | None) -> Origin | None:
        return self._origin_of(file) if file else None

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


def _shared_bases(backends: Mapping[str, "Backend"]) -> dict[str, "ModelSpec"]:
    """By the model's name, the base models that several models have."""
    bases = {name: each.base_model for name, each in backends.items()} if len(backends) > 1 else {}
    counts = Counter(map(repr, bases.values()))
    return {name: base for name, base in bases.items() if base and counts[repr(base)] > 1}


def _predicting_job(pair: Pair, asked: ModelInput) -> Job:
    def content(rows: Sequence[int]) -> dict[str, Any]:
        return {"questions": asked.take(rows).fields()}

    job = Job(
        "predict", pair.model, pair.dataset.name, model_batches(pair, asked), content, pair.dataset.restate
    )
    job.allows_missing = not all(declaration_of(metric).built_in for _, metric in pair.metrics)
    return job


def _scoring_job(pair: Pair, places: tuple[int, ...], batches: Sequence[list[int]], columns: _Columns) -> Job:
    dataset = pair.dataset
    name = ",".join(label or name_of(metric) for label, metric in map(pair.metrics.__getitem__, places))
    job = Job(
        "score", pair.model, dataset.name, batches, lambda rows: columns().take(rows), dataset.restate, name
    )
    pair.scoring[places] = job
    return job


def _look_up(job: Job, maker: str, origin: Origin | None, records: BatchCache, fresh: bool) -> None:
    job.key_by(maker)
    if fresh:
        records.discard(job.keys)
    for number, record in enumerate(map(records.get, job.keys)):
        if record and (not origin or origin.accepts(record)):
            job.finish(number, record)


def _text_metrics(metrics: Metrics) -> tuple[int, ...]:
    declared = [declaration_of(metric) for _, metric in metrics]
    return tuple(place for place, each in enumerate(declared) if each.takes == "text" and not each.is_scorer)


def _subject(what: dict[str, Any], origin: Origin | None) -> dict[str, Any]:
    return what | ({"origin": origin.fields()} if origin else {})
