"""A run from start to end: predict, score and report, each from what the one before has saved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np

from samescore._cluster import log
from samescore._errors import InputError, RowError
from samescore._loop.progress import show_progress
from samescore._report.entry import Entry
from samescore._report.folder import (
    FORMAT,
    PAGE,
    discard_results,
    document_of,
    with_infinities,
    write_folder,
)
from samescore._report.provenance import library_versions, run_facts
from samescore._report.summary import SUMMARIES, write_summary
from samescore._report.table import Column, arrow_table, write_parquet
from samescore._report.uncertainty import Uncertainty
from samescore._report.winner_tests import add_winner_tests
from samescore._suite.config.file import resolved_yaml
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Failure, Job, Workload
from samescore._suite.plan import Pair, Work
from samescore._suite.scoring import ScoredPair, groups_of, made, results_key, tally
from samescore._suite.workers.batch_runner import caught
from samescore._suite.workers.bookkeeping import failure_of
from samescore._suite.workers.logs import Echo, note_in

StageName = Literal["predict", "score", "report"]


class Runner(Protocol):
    #: The most that ran at once.
    workers: int

    def run(self, workloads: Sequence[Workload], folder: WorkFolder, tick: Callable[[], None]) -> None: ...


@dataclass
class Stages:
    work: Work
    folder: WorkFolder
    runner: Runner
    uncertainty: Uncertainty
    #: What started the workers: an executor or a launcher.
    launcher: str
    #: Whether the terminal is ours alone, so that bars can be drawn on it.
    is_live: bool
    #: Raises if the workers cannot have the devices that they need.
    check_devices: Callable[[], None]

    def run(self, only: StageName | None) -> dict[str, Any]:
        """The document of results.json. With `only`, the stages before that one must have been run."""
        work, folder = self.work, self.folder
        work.plan_predicting(folder.records)
        if only in ("score", "report"):
            self._require("predict", work.predicting)
        if any(workload.is_open for workload in work.predicting):
            self.check_devices()
            # Were this run to end early, earlier results would pass for its own.
            discard_results(folder.path)
            self._write_predictions([pair for pair in work.pairs if pair.predicting.is_open])
        folder.write_text("suite.yaml", resolved_yaml(work.suite))
        self._perform(work.predicting)
        if only == "predict":
            self._write_predictions(work.pairs)
            return document_of([], failures=self._failures())

        work.plan_scoring(folder.records)
        if only != "report":
            self._perform(work.scoring)
        key = results_key(work, self.uncertainty)
        document = folder.results(key)
        if only == "report":
            if document is None:
                raise InputError(
                    f"{folder.path} has no results of these models, data and metrics. Run --stage score first."
                )
        elif document and not (self.failed or document.get("failures") or work.has_users_metrics):
            log.info(f"Nothing has changed, so these are the results in {folder.path}.")
            path_of = folder.predictions_of
            self._write_predictions(
                [each for each in work.pairs if not path_of(each.model, each.dataset.name).exists()]
            )
        else:
            document = self._score(key)
        if folder.is_kept and only != "score":
            self._report(document)
        return document

    @property
    def failed(self) -> list[tuple[Job, Failure]]:
        return [(job, job.failure) for pair in self.work.pairs for job in pair.jobs if job.failure]

    def _require(self, stage: StageName, workloads: Sequence[Workload]) -> None:
        """Jobs that are not complete fail, so that the others can go on."""
        jobs = [job for workload in workloads for job in workload.jobs]
        for job in (job for job in jobs if job.is_open):
            job.failure = Failure(
                f"{self.folder.path} has {len(job.done):,} of the {len(job.batches):,} batches of {job.model} on "
                f"{job.dataset}, as the model, the data and the settings are now. Run --stage {stage} first."
            )
        if all(failures := [job.failure for job in jobs]) and failures[0]:
            raise InputError(failures[0].message)

    def _perform(self, workloads: Sequence[Workload]) -> None:
        jobs = [job for workload in workloads for job in workload.jobs if job.is_open]
        echo: Callable[[], None] = (lambda: None) if self.folder.is_kept else Echo(self.folder.logs)
        if not jobs:
            return
        self.check_devices()
        with show_progress(jobs, bars=self.is_live) as advance:

            def tick() -> None:
                echo()
                advance()

            self.runner.run(workloads, self.folder, tick)
            echo()

    def _score(self, key: str) -> dict[str, Any]:
        saves = self.folder.is_kept
        if saves:
            self._write_predictions(self.work.pairs)
        ready = [
            pair for pair in self.work.pairs if all(job.is_complete and not job.failure for job in pair.jobs)
        ]
        tallied = [each for pair in ready if (each := self._tally(pair))]
        entries = [each.entry for each in tallied]
        suite = self.work.suite
        more: dict[str, Any] = {"groups": groups_of(suite.groups, tallied), "failures": self._failures()}
        if more["failures"]:  # The results alone then no longer tell the summary's columns and groups.
            groups = [{"group": name, "datasets": datasets} for name, datasets in suite.groups.items()]
            more["planned"] = {"models": list(suite.models), "groups": groups}
        if not saves:
            return document_of([entry.fields() for entry in entries], **more, run=self._facts())
        for name, dataset in self.work.datasets.items():
            rivals: list[Entry] = [entry for entry in entries if entry.dataset == name]
            add_winner_tests(rivals, replace(self.uncertainty, cluster=dataset.cluster))
        return write_folder(self.folder.path, entries, self._facts(), **more, key=key)

    def _tally(self, pair: Pair) -> ScoredPair | None:
        errors: list[dict[str, Any]] = []
        with caught(errors):
            try:
                return tally(pair, self.uncertainty, keeps_samples=self.folder.is_kept)
            except RowError as error:
                raise pair.dataset.restate(error) from None
        note_in(self.folder.log_of(pair.tallying), errors[0].pop("traceback"))
        pair.tallying.failure = failure_of(errors[0])
        return None

    def _report(self, document: dict[str, Any]) -> None:
        """Writing the results removes these files, so those that are there are current."""
        path = self.folder.path
        if not all((path / name).is_file() for name in SUMMARIES):
            write_summary(path, with_infinities(document))
        if not (path / PAGE).is_file():
            from samescore._report.page import write_page

            write_page(path)

    def _write_predictions(self, pairs: Sequence[Pair]) -> None:
        for pair in pairs:
            path = self.folder.predictions_of(pair.model, pair.dataset.name)
            if not pair.predicting.is_complete:
                path.unlink(missing_ok=True)  # It would be of other weights or data.
                continue
            columns = {
                "id": Column("id", "id", np.arange(pair.dataset.size)),
                "prediction": Column("prediction", "prediction", pair.prediction),
            }
            table = arrow_table(
                columns, {"format": FORMAT, "model": pair.model, "dataset": pair.dataset.name}
            )
            write_parquet(path, table)

    def _failures(self) -> list[dict[str, Any]]:
        listed = []
        for job, failure in self.failed:
            path = self.folder.log_of(job)
            note_in(path, f"The job failed: {failure.message}")
            place = {"model": job.model, "dataset": job.dataset, "stage": job.stage}
            error = f"{job.scorer}: {failure.message}" if job.scorer else failure.message
            listed.append(place | {"error": error, "log": self.folder.shown(path)})
        return listed

    def _facts(self) -> dict[str, Any]:
        jobs = [job for pair in self.work.pairs for job in pair.jobs]
        versions = {name: version for each in made(jobs, "versions") for name, version in each.items()}
        gpus = ", ".join(sorted(set(filter(None, made(jobs, "gpu")))))
        return run_facts(
            max(self.runner.workers, 1), self.launcher, gpus or None, library_versions() | versions
        )
