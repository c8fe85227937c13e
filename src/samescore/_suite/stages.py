"""A run from start to end: predict, score and report, each from what the stage before it has saved."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from samescore._cluster import log
from samescore._errors import InputError
from samescore._loop.progress import show_progress
from samescore._report import document as documents
from samescore._report.build import build_document
from samescore._report.document import FORMAT, Document, Planned, PlannedGroup
from samescore._report.entry import Entry
from samescore._report.folder import current_results, discard_results, save_results, update_report
from samescore._report.provenance import library_versions, run_facts
from samescore._report.reading import read_document
from samescore._store.writing import TableBuffer, write_table
from samescore._suite.folder import WorkFolder
from samescore._suite.groups import ScoredPair, groups_of
from samescore._suite.jobs import Failure, Job, Workload, made
from samescore._suite.options import Workers
from samescore._suite.plan import Planner
from samescore._suite.scoring import results_key, score_pair
from samescore._suite.work import Pair
from samescore._suite.workers.errors import caught, failure_of
from samescore._suite.workers.logs import Echo, note_in


@dataclass
class Outcome:
    document: Document
    failures: list[Failure]
    #: Empty if the document is that of an earlier run.
    entries: list[Entry]
    #: Why the results could not be saved. They are still worth printing.
    unsaved: InputError | None


class Stages:
    def __init__(self, planner: Planner, folder: WorkFolder, workers: Workers) -> None:
        self._planner, self._work = planner, planner.work
        self._folder, self._workers, self._options = folder, workers, workers.options
        self._most_workers = 1
        self._entries: list[Entry] = []
        self._unsaved: InputError | None = None

    def run(self) -> Outcome:
        if self._work.text and self._options.stage != "report":
            _warn_of_replaced_results(self._folder.path, self._work.pairs)
        self._predict()
        if self._options.stage == "predict":
            self._write_predictions(self._work.pairs)
            document = Document([], failures=self._failures())
        else:
            document = self._results()
            if self._folder.is_kept and self._options.stage != "score" and not self._unsaved:
                update_report(self._folder.path, document)
        return Outcome(document, [failure for _, failure in self._failed], self._entries, self._unsaved)

    @property
    def _failed(self) -> list[tuple[Job, Failure]]:
        return [(job, job.failure) for job in self._work.jobs if job.failure]

    def _predict(self) -> None:
        planner, folder = self._planner, self._folder
        is_asked = self._options.stage in (None, "predict")
        planner.plan_predicting(folder.records, fresh=self._options.fresh and is_asked)
        jobs = [job for workload in planner.predicting for job in workload.jobs]
        if jobs and not is_asked:
            self._require_complete(jobs)
        if any(job.is_open for job in jobs):
            self._workers.check_devices()
            # If this run ended early, earlier results would pass for its own.
            discard_results(folder.path)
            self._write_predictions([pair for pair in self._work.pairs if not pair.has_predictions])
        if self._work.text:
            folder.write_text("suite.yaml", self._work.text)
        # --fresh deletes a scorer's batches as they are planned, which must not happen beside its workers.
        self._perform(planner.predicting, overlaps=self._options.stage is None and not self._options.fresh)

    def _require_complete(self, jobs: Sequence[Job]) -> None:
        """Jobs that are not complete fail, so that the others can go on."""
        for job in (job for job in jobs if job.is_open):
            job.failure = Failure(
                f"{self._folder.path} has {len(job.done):,} of the {len(job.batches):,} batches of {job.model} on "
                f"{job.dataset}, as the model, the data and the settings are now. Run --stage predict first."
            )
        if all(failures := [job.failure for job in jobs]) and failures[0]:
            raise InputError(failures[0].message)

    def _perform(self, workloads: Sequence[Workload], *, overlaps: bool = False) -> None:
        """With `overlaps`, workers that these workloads leave free score the predictions that are finished."""
        jobs = [job for workload in workloads for job in workload.jobs if job.is_open]
        if not jobs:
            return
        self._workers.check_devices()
        for workload in workloads if self._options.fresh else ():
            self._folder.discard_answers(workload)
        echo: Callable[[], None] = (lambda: None) if self._folder.is_kept else Echo(self._folder.logs)
        shown = set(jobs)

        def scoring() -> Sequence[Workload]:
            if overlaps:
                self._planner.plan_scoring(self._folder.records, shares_text=self._workers.is_parallel)
            planned = self._planner.scoring if overlaps else []
            jobs.extend(job for each in planned for job in each.jobs if job not in shown and job.is_open)
            shown.update(jobs)
            return planned

        # An inline model writes to the same terminal, which would tear the bars.
        with show_progress(jobs, bars=self._workers.launcher != "inline") as advance:

            def tick() -> None:
                echo()
                advance()

            runner = self._workers.runner(self._folder)
            runner.run(workloads, self._folder, tick, scoring)
            echo()
        self._most_workers = max(self._most_workers, runner.workers)

    def _results(self) -> Document:
        """The folder's own results if they are current, and otherwise new ones."""
        folder, options = self._folder, self._options
        fresh = options.fresh and options.stage != "report"
        self._planner.plan_scoring(folder.records, shares_text=self._workers.is_parallel, fresh=fresh)
        if options.stage != "report":
            self._perform(self._planner.scoring)
        key = results_key(self._planner, options.uncertainty) if folder.is_kept else None
        earlier = current_results(folder.path, key) if key and options.reuses_results and not fresh else None
        if options.stage == "report":
            if earlier is None:
                raise InputError(
                    f"{folder.path} has no results of these models, data and metrics. Run --stage score first."
                )
            return earlier
        if earlier is None or self._failed or earlier.failures or self._work.has_users_metrics:
            return self._score(key)
        log.info(f"Nothing has changed, so these are the results in {folder.path}.")
        path_of = folder.predictions_of
        self._write_predictions(
            [each for each in self._work.pairs if not path_of(each.model, each.dataset.name).exists()]
        )
        return earlier

    def _score(self, key: str | None) -> Document:
        work, saves = self._work, self._folder.is_kept
        if saves:
            self._write_predictions(work.pairs)
        scored = [each for pair in work.pairs if (each := self._score_pair(pair))]
        self._entries = [each.entry for each in scored]
        failures = self._failures()
        # After a failure, the results alone no longer tell the summary's columns and groups.
        planned = Planned(work.models, [PlannedGroup(name, list(each)) for name, each in work.groups.items()])
        document = build_document(
            self._entries,
            groups=groups_of(work.groups, scored),
            failures=failures,
            planned=planned if failures else None,
            run=self._run_facts(),
            key=key,
            baseline=work.baseline,
            tests=saves,
        )
        if saves:
            try:
                save_results(self._folder.path, document, self._entries)
            except InputError as error:
                self._unsaved = error
        return document

    def _score_pair(self, pair: Pair) -> ScoredPair | None:
        options, errors = self._options, list[dict[str, Any]]()
        sound = pair.without_failed_scorers()
        if sound.metrics and all(job.is_complete and not job.failure for job in sound.jobs):
            with caught(errors):
                scored = score_pair(
                    sound,
                    self._folder.records,
                    options.uncertainty,
                    threads=options.threads,
                    saves=self._folder.is_kept,
                    paired=self._work.baseline is not None or options.keeps_samples,
                )
                notes = scored.entry.notes
                notes += [f"{job.scorer} failed, and has no score." for job in pair.jobs if job.failure]
                if not (pair.spec or pair.scorers or options.device in ("auto", "cpu")):
                    notes.append(
                        f"These metrics have no model, so they ran on the CPU and not on {options.device}."
                    )
                return scored
            note_in(self._folder.log_of(pair.tallying), errors[0].pop("traceback"))
            pair.tallying.failure = failure_of(errors[0])
        # Files are soon scored again, so a bad one is refused before it replaces the folder's results.
        for job in reversed(pair.jobs) if pair.spec is None else ():
            if job.failure and job.failure.is_bad_input:
                raise InputError(job.failure.message)
        return None

    def _write_predictions(self, pairs: Sequence[Pair]) -> None:
        for pair in (each for each in pairs if each.predicting):
            path = self._folder.predictions_of(pair.model, pair.dataset.name)
            if not pair.has_predictions:
                path.unlink(missing_ok=True)  # It would be of other weights or data.
                continue
            table = TableBuffer()
            for each in pair.predicted(self._folder.records):
                rows = np.asarray(each.rows)
                repeats, ids = np.divmod(rows, pair.dataset.size)
                place = {"id": ids, "repeat": repeats} if pair.repeats else {"id": rows}
                table.add(place | {"prediction": each.prediction})
            write_table(
                path, table, metadata={"format": FORMAT, "model": pair.model, "dataset": pair.dataset.name}
            )

    def _failures(self) -> list[documents.Failure]:
        listed = []
        for job, failure in self._failed:
            path = self._folder.log_of(job)
            note_in(path, f"The job failed: {failure.message}")
            error = f"{job.scorer}: {failure.message}" if job.scorer else failure.message
            listed.append(
                documents.Failure(job.model, job.dataset, job.stage, error, self._folder.shown(path))
            )
        return listed

    def _run_facts(self) -> documents.Run:
        jobs = self._work.jobs
        versions = {name: version for each in made(jobs, "versions") for name, version in each.items()}
        gpus = ", ".join(sorted(set(filter(None, made(jobs, "gpu")))))
        facts = run_facts(
            self._most_workers, self._workers.launcher, gpus or None, library_versions() | versions
        )
        return replace(facts, command=list(self._options.command))


def _warn_of_replaced_results(folder: Path, pairs: Sequence[Pair]) -> None:
    """A smaller run, as with --limit or --only, takes the place of a whole one."""
    try:
        earlier = read_document(folder)
    except InputError:
        return
    sizes = {(pair.model, pair.dataset.name): getattr(pair.dataset, "size", 0) for pair in pairs}
    if lost := [each for each in earlier.results if each.count > sizes.get((each.model, each.dataset), 0)]:
        more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
        log.warning(
            f"This run replaces the results in {folder}, which include {lost[0].model} on {lost[0].count:,} samples "
            f"of {lost[0].dataset}{more}. Their saved batches stay, so this brings them back without running the "
            f"models again: {shlex.join(earlier.run.command) or 'the same call of samescore.run as before'}"
        )
