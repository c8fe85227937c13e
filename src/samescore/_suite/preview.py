"""A dry run: the jobs, where each would run, and how much of it is done."""

from functools import cache
from typing import Any

from samescore._engine.metric import name_of
from samescore._report.folder import current_results
from samescore._report.terminal import Screen
from samescore._store.batch_cache import BatchCache
from samescore._suite.batching import scorer_batch_size
from samescore._suite.jobs import Job
from samescore._suite.options import Workers
from samescore._suite.plan import Planner
from samescore._suite.prompts import first_prompts, prompt_lines
from samescore._suite.scoring import results_key


def preview(workers: Workers) -> list[dict[str, Any]]:
    """It writes nothing, and downloads no weights."""
    options, describe = workers.options, cache(workers.describe)
    workers.check_devices()
    planner = Planner(workers.work, download=False)
    scored = set()
    if options.out and not options.fresh:
        planner.plan_predicting(BatchCache(options.out))
        planner.plan_scoring(BatchCache(options.out))
        if document := current_results(options.out, results_key(planner, options.uncertainty)):
            scored = {(each.model, each.dataset) for each in document.results}
    jobs = []
    for pair in workers.work.pairs:
        dataset = pair.dataset
        names = [label or name_of(metric) for label, metric in pair.metrics]
        found: list[tuple[Any, ...]] = []
        if pair.backend and (job := pair.predicting):
            gpus = pair.backend.spec.gpus
            device = pair.backend.fixed_device or describe(gpus)
            found.append(("predict", [], gpus, device, len(job.batches), _done(job)))
        for place, scorer in pair.scorers.items():
            batches = -(-dataset.size // scorer_batch_size(scorer, pair))
            done = _done(pair.scoring.get((place,)))
            found.append(("score", [names[place]], scorer.gpus, describe(scorer.gpus), batches, done))
        if plain := [name for place, name in enumerate(names) if place not in pair.scorers]:
            found.append(("score", plain, 0, "cpu", 1, int((pair.model, dataset.name) in scored)))
        common = {"model": pair.model, "dataset": dataset.name, "samples": dataset.size}
        fields = ("stage", "metrics", "gpus", "device", "batches", "done")
        own: list[dict[str, Any]] = [common | dict(zip(fields, each, strict=True)) for each in found]
        if pair.predicting:
            own[0]["prompts"] = first_prompts(pair, options.show_prompts)
        jobs += own
    return sorted(jobs, key=lambda job: job["stage"] != "predict")


def show_preview(jobs: list[dict[str, Any]]) -> None:
    for job in jobs:
        for line in prompt_lines(job["model"], job["dataset"], job.get("prompts", ())):
            print(line)
    rows = [
        [
            *(job[name] for name in ("stage", "model", "dataset")),
            ", ".join(job["metrics"]),
            f"{job['samples']:,}",
            job["device"],
            "done" if job["done"] == job["batches"] else f"{job['done']:,} of {job['batches']:,} done",
        ]
        for job in jobs
    ]
    Screen().table(["stage", "model", "dataset", "metrics", "samples", "device", "batches"], rows, right=[4])


def _done(job: Job | None) -> int:
    return len(job.done) if job else 0
