"""From the saved batches to results. Metrics without a model are computed here, in the coordinator."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import samescore
from samescore._engine.accumulator import Accumulator
from samescore._engine.eval_state import Settled
from samescore._engine.metric_set import MetricSet
from samescore._errors import InputError
from samescore._report.entry import Entry, numbers
from samescore._report.provenance import timed
from samescore._report.uncertainty import Uncertainty
from samescore._results.pooling import pooled
from samescore._results.scoring import result_of
from samescore._stats.samples import Samples
from samescore._store.fingerprint import fingerprint
from samescore._suite.code_dependencies.reads import CHANGED
from samescore._suite.jobs import Job
from samescore._suite.plan import Pair, Work


@dataclass(frozen=True)
class ScoredPair:
    entry: Entry
    metric_set: MetricSet
    settled: Settled


def tally(pair: Pair, uncertainty: Uncertainty, *, keeps_samples: bool) -> ScoredPair:
    dataset, graded = pair.dataset, pair.graded
    seconds = {"predict": _seconds([pair.predicting]), "score": _seconds(pair.scoring.values())}
    with timed(seconds, "score"):
        metric_set = MetricSet(graded.metrics)
        for place, job in pair.scoring.items():
            metric_set.replay(metric_set.members[place], _scored(job).statistics)
        keep = keeps_samples or uncertainty.keeps(dataset.size)
        accumulator = Accumulator(metric_set, keep_samples=keep)
        ids = np.arange(dataset.size) if keep else None
        accumulator.add(graded.prediction, graded.target, ids, None, None, graded.slices, graded.inputs)
        settled = accumulator.checked_state().settle()
        result = result_of(metric_set, settled)
    jobs = [pair.predicting, *pair.scoring.values()]
    entry = Entry(
        pair.model,
        dataset.name,
        dataset.version,
        dataset.task,
        result,
        {"predict": _devices([pair.predicting]), "score": _devices(pair.scoring.values()) or "cpu"},
        max(made([pair.predicting], "threads")),
        [*dataset.notes, *_remarks(pair.predicting), *graded.notes, *_mixtures(jobs)],
        dataset.by,
        seconds=seconds,
        predictions=graded.shown if keeps_samples else None,
    )
    with timed(seconds, "intervals"):
        replace(uncertainty, cluster=dataset.cluster).add_intervals(entry)
    return ScoredPair(entry, metric_set, settled)


def groups_of(groups: Mapping[str, Sequence[str]], tallied: Sequence[ScoredPair]) -> list[dict[str, Any]]:
    """A model gets a group's scores only if it has a result on each of its datasets."""
    found = {(each.entry.model, each.entry.dataset): each for each in tallied}
    return [
        {"model": model, "group": group, **_grouped([found[model, name] for name in datasets])}
        for group, datasets in groups.items()
        for model in dict.fromkeys(model for model, _ in found)
        if all((model, name) in found for name in datasets)
    ]


def results_key(work: Work, uncertainty: Uncertainty) -> str:
    """Of everything that results.json is made from, so that an unchanged run need not score again."""
    datasets = [
        [each.name, each.version, each.digest, each.notes, each.by, each.cluster]
        + [
            [label, work.fingerprints[spec]]
            for spec, (label, _) in zip(each.specs, each.metrics, strict=True)
        ]
        for each in work.datasets.values()
    ]
    pairs = [
        [
            pair.model,
            pair.dataset.name,
            [sorted((at, each.digest) for at, each in job.done.items()) for job in pair.jobs],
        ]
        for pair in work.pairs
    ]
    return fingerprint(samescore.__version__, datasets, pairs, work.suite.groups, vars(uncertainty))


def made(jobs: Iterable[Job], fact: str) -> list[Any]:
    """One fact of how each finished batch was made."""
    return [record.data["made"][fact] for job in jobs for record in job.done.values()]


def _scored(job: Job) -> Samples:
    """A scorer's saved scores, in the order of the dataset."""
    parts = [Samples.decode(record["samples"]) for record in job.records()]
    if len(keys := {", ".join(sorted(part.statistics)) for part in parts}) > 1:
        one, other, *_ = sorted(keys)
        raise InputError(
            f"{job.scorer} returned the keys {one} for one batch, and {other} for another. Return the same for all."
        )
    return Samples.join(parts).take(np.argsort(np.concatenate(job.batches)))


def _grouped(members: Sequence[ScoredPair]) -> dict[str, Any]:
    entries = [each.entry for each in members]
    # A group has no slices or intervals, which need not fit together.
    whole = pooled(
        {
            each.entry.dataset: (
                each.metric_set,
                replace(each.settled, summary=replace(each.settled.summary, slices={}), samples=None),
            )
            for each in members
        }
    )
    scores = [numbers(entry.result) for entry in entries]
    shared = [key for key in scores[0] if all(key in each for each in scores)]
    return {
        "datasets": [entry.dataset for entry in entries],
        "version": fingerprint(sorted(entry.version for entry in entries))[:6],
        "count": whole.count,
        "pooled": numbers(whole),
        "mean": {key: _mean([each[key] for each in scores]) for key in shared},
        "notes": whole.notes + ([] if shared else ["Its datasets share no metric, so it has no score."]),
    }


def _mean(scores: Sequence[float]) -> float:
    return (math.fsum if all(map(math.isfinite, scores)) else sum)(scores) / len(scores)


def _seconds(jobs: Iterable[Job]) -> float:
    return round(float(sum(made(jobs, "seconds"))), 3)


def _devices(jobs: Iterable[Job]) -> str:
    return ",".join(sorted({device for each in made(jobs, "device") for device in each.split(",")}))


def _remarks(job: Job) -> list[str]:
    counts: dict[str, int] = {}
    for record in job.records():
        for remark, flags in record["remarks"].items():
            counts[remark] = counts.get(remark, 0) + int(flags.sum())
    size = sum(map(len, job.batches))
    return [
        f"{count:,} of {size:,} samples {remark.rstrip('.')}." for remark, count in counts.items() if count
    ]


def _mixtures(jobs: Sequence[Job]) -> list[str]:
    """A run may be resumed on other hardware, where a model's last bits differ from those of an unbroken run."""
    notes = []
    for job in jobs:
        kinds = {
            "devices": {
                gpu or device for gpu, device in zip(made([job], "gpu"), made([job], "device"), strict=True)
            },
            "thread counts": set(made([job], "threads")),
            **{
                f"versions of {name}": {each[name] for each in made([job], "versions") if name in each}
                for name in ("torch", "transformers")
            },
        }
        notes += [
            f"The batches of `{job.title}` were made with several {what} ({', '.join(map(str, sorted(found)))}), "
            "which can change the last bits. For one of each, use a new --out."
            for what, found in kinds.items()
            if len(found) > 1
        ]
        if changed := _changed_meanwhile(job):
            notes.append(
                f"{', '.join(changed[:3])} changed while `{job.title}` read it, so its batches may not fit together. "
                "Run it again."
            )
    return notes


def _changed_meanwhile(job: Job) -> list[str]:
    versions = {item for record in job.done.values() for item in record.data.get("reads", {}).items()}
    counts = Counter(path for path, _ in versions)
    return sorted({path for path, digest in versions if counts[path] > 1 or digest == CHANGED})
