"""A dry run: the jobs, where each would run, and how much of it is done."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from samescore._engine.metric import name_of
from samescore._engine.scorer import Scorer
from samescore._report.terminal import Screen
from samescore._report.uncertainty import Uncertainty
from samescore._store.batch_cache import BatchCache
from samescore._suite.folder import WorkFolder
from samescore._suite.jobs import Job
from samescore._suite.plan import Work, scorer_batch_size, scorers_of
from samescore._suite.scoring import results_key


def preview(
    work: Work, out: Path | None, describe: Callable[[int], str], uncertainty: Uncertainty
) -> list[dict[str, Any]]:
    """It writes and downloads nothing. `describe` says where a worker with so many GPUs would run."""
    records = BatchCache(out) if out else None
    work.plan_predicting(records)
    work.plan_scoring(records)
    document = WorkFolder(out, is_kept=True).results(results_key(work, uncertainty)) if out else None
    scored = {(each["model"], each["dataset"]) for each in document["results"]} if document else set()
    jobs = []
    for pair in work.pairs:
        dataset, spec = pair.dataset, pair.model_info.spec
        names = [label or name_of(metric) for label, metric in dataset.metrics]
        common = {"model": pair.model, "dataset": dataset.name, "samples": dataset.size}
        device = "endpoint" if spec.kind == "endpoint" else describe(spec.gpus)
        found: list[tuple[Any, ...]] = [
            ("predict", [], spec.gpus, device, len(pair.predicting.batches), _done(pair.predicting))
        ]
        for place, scorer in scorers_of(dataset).items():
            batches = -(-dataset.size // scorer_batch_size(scorer, pair))
            done = _done(pair.scoring.get(place))
            found.append(("score", [names[place]], scorer.gpus, describe(scorer.gpus), batches, done))
        if plain := [
            name
            for name, (_, each) in zip(names, dataset.metrics, strict=True)
            if not isinstance(each, Scorer)
        ]:
            found.append(("score", plain, 0, "cpu", 1, int((pair.model, dataset.name) in scored)))
        fields = ("stage", "metrics", "gpus", "device", "batches", "done")
        jobs += [common | dict(zip(fields, each, strict=True)) for each in found]
    return sorted(jobs, key=lambda job: job["stage"] != "predict")


def show_preview(jobs: list[dict[str, Any]]) -> None:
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
