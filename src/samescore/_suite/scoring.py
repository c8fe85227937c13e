"""From saved batches to a result, a few batches at a time. Metrics that no worker measured are measured here."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

import samescore
from samescore._data.dataset import Graded, Metrics
from samescore._engine.batch import Batch
from samescore._engine.checks import InputEvidence
from samescore._engine.eval_state import EvalState
from samescore._engine.metric import input_checks_of
from samescore._engine.metric_set import MetricSet
from samescore._engine.tags import checked_weight, read_tags
from samescore._errors import InputError, RowError
from samescore._report.entry import Entry
from samescore._report.provenance import timed
from samescore._report.samples import SampleTable
from samescore._report.uncertainty import MOST_SAMPLES, Uncertainty
from samescore._results.scoring import result_of
from samescore._stats.samples import Samples
from samescore._store.batch_cache import BatchCache
from samescore._store.fingerprint import fingerprint
from samescore._suite.code_dependencies.reads import CHANGED
from samescore._suite.groups import ScoredPair
from samescore._suite.jobs import Job, made
from samescore._suite.judging import verdicts_of
from samescore._suite.plan import Planner
from samescore._suite.work import Pair, with_repeats

#: How many bytes of predictions may be read ahead, to learn whether a file is small enough to resample.
_READ_AHEAD = 128 << 20


def score_pair(
    pair: Pair, records: BatchCache, uncertainty: Uncertainty, *, threads: int, saves: bool, paired: bool
) -> ScoredPair:
    """`saves` asks for the per-sample table, and `paired` for the statistics that a paired test needs."""
    dataset, metric_set = pair.dataset, with_repeats(pair.metrics, pair.repeats)
    predicting = [pair.predicting] if pair.predicting else []
    scoring = list(pair.scoring.values())
    seconds = ({"predict": _seconds(predicting)} if predicting else {}) | {"score": _seconds(scoring)}
    metrics = [member.metric for member in metric_set.members]
    table = SampleTable(metrics, scores=dataset.score_type(pair.backend)) if saves else None
    remarks, outputs = _model_remarks(predicting), 0

    with timed(seconds, "score"):
        batches = pair.graded(records)
        if saves or paired:
            keep = True
        elif predicting or uncertainty.wanted is not None:
            keep = uncertainty.keeps(dataset.size if predicting else 0)
        else:
            keep, batches = _is_small(batches)
        state = EvalState(metric_set.identities)
        measurer = _Measurer(pair, metric_set, records, state.evidence)
        for batch in batches:
            ids = None if not keep else _positions(batch) if batch.ids is None else batch.ids
            try:
                state.add(measurer.measure(batch, ids), keep=keep, size=None)
            except RowError as error:
                raise batch.restate(error) from None
            remarks.update(batch.remarks)
            outputs += sum(map(len, batch.prediction)) if pair.repeats else len(batch.rows)
            if table:
                table.add(
                    ids,
                    batch.prediction,
                    batch.target,
                    weight=batch.weight,
                    slices=batch.slices,
                    inputs=batch.shown,
                    texts={**batch.texts, **measurer.reasons(batch)},
                )
        settled = state.settle()
        result = result_of(metric_set, settled)

    total = f"{outputs:,} {'outputs' if pair.repeats else 'samples'}"
    counted = [f"{count:,} of {total} {what.rstrip('.')}." for what, count in remarks.items() if count]
    entry = Entry(
        pair.model,
        dataset.name,
        dataset.version,
        dataset.task,
        result,
        ({"predict": _devices(predicting)} if predicting else {}) | {"score": _devices(scoring) or "cpu"},
        max(made(predicting, "threads"), default=threads),
        [
            *dataset.notes,
            *counted,
            *(note for each in measurer.verdicts.values() for note in each.notes),
            *(note for job in pair.jobs for note in (*job.notes, *_inconsistencies(job))),
        ],
        dataset.by,
        seconds=seconds,
        settings=pair.settings,
        macro=dataset.macro,
        tokens=dict(pair.predicting.tokens) if pair.predicting else {},
        samples=table,
    )
    with timed(seconds, "intervals"):
        replace(uncertainty, cluster=dataset.cluster).add_intervals(entry)
    return ScoredPair(entry, metric_set, settled)


def results_key(planner: Planner, uncertainty: Uncertainty) -> str:
    """A hash of everything that results.json is made from, so that an unchanged run need not score again."""
    work, parts = planner.work, []
    for pair in work.pairs:
        dataset = pair.dataset
        metrics = [
            [label, planner.fingerprint_of(spec, metric)]
            for spec, (label, metric) in zip(dataset.specs, dataset.metrics, strict=True)
        ]
        batches = [sorted((number, each.digest) for number, each in job.done.items()) for job in pair.jobs]
        described = [dataset.version, dataset.notes, pair.settings] if pair.predicting else []
        names = [pair.model, dataset.name, dataset.by, dataset.cluster]
        parts.append([names, dataset.digest, described, metrics, batches])
    return fingerprint(samescore.__version__, parts, work.groups, work.baseline, vars(uncertainty))


class _Measurer:
    """Gives a batch's statistics. Each metric sees the columns as it declares them, whatever the others take."""

    def __init__(
        self, pair: Pair, metric_set: MetricSet, records: BatchCache, evidence: InputEvidence
    ) -> None:
        self._metric_set, self._evidence = metric_set, evidence
        self.verdicts = {
            place: verdicts_of(each, pair.scoring[place,], records) for place, each in pair.judges.items()
        }
        self._saved = [
            self.verdicts[first].samples if first in self.verdicts else _saved_statistics(job, records)
            for (first, *_), job in pair.scoring.items()
        ]
        for saved, (first, *_) in zip(self._saved, pair.scoring, strict=True):
            # A scorer's batches serve under any label, so their names lack the measurement's.
            if first in pair.scorers:
                (prefix,) = metric_set.members[first].measurements
                saved.statistics = {f"{prefix}/{name}": each for name, each in saved.statistics.items()}
        elsewhere = set(chain.from_iterable(pair.scoring))
        groups: dict[Hashable, Metrics] = {}
        self._checks: dict[Hashable, set[str]] = {}
        for place, metric in enumerate(pair.metrics):
            if checks := input_checks_of(metric_set.members[place].metric):
                self._checks.setdefault(pair.reading_of(place), set()).update(checks)
            if place not in elsewhere:
                groups.setdefault(pair.reading_of(place), []).append(metric)
        self._readers = {reading: with_repeats(metrics, pair.repeats) for reading, metrics in groups.items()}

    def reasons(self, graded: Graded) -> dict[str, list[str]]:
        return {each.title: [each.reasons[row] for row in graded.rows] for each in self.verdicts.values()}

    def measure(self, graded: Graded, ids: object) -> Samples:
        if graded.weight is not None:
            self._metric_set.allow_weights()
        samples = read_tags(Batch(graded.prediction), ids, graded.weight, graded.slices, None)
        if samples.weight is not None:
            samples.weight = checked_weight(samples.weight)
        for reading, metric_set in self._readers.items():
            batch = Batch(*graded.columns[reading], graded.inputs)
            batch.ids = samples.ids
            samples.statistics |= metric_set.measure(batch)
        for reading, checks in self._checks.items():
            self._evidence.add(Batch(*graded.columns[reading]), checks)
        for saved in self._saved:
            samples.statistics |= saved.take(_positions(graded)).statistics
        return samples


def _saved_statistics(job: Job, records: BatchCache) -> Samples:
    """What workers measured, in the order of the dataset."""
    parts = [Samples.decode(job.read(number, records)["samples"]) for number in range(len(job.batches))]
    if len(keys := {", ".join(sorted(part.statistics)) for part in parts}) > 1:
        one, other, *_ = sorted(keys)
        raise InputError(
            f"{job.scorer} returned the keys {one} for one batch, and {other} for another. Return the same for all."
        )
    return Samples.join(parts).take(np.argsort(np.concatenate(list(job.batches))))


def _positions(batch: Graded) -> np.ndarray:
    rows = batch.rows
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else np.asarray(rows)


def _is_small(batches: Iterator[Graded]) -> tuple[bool, Iterator[Graded]]:
    """Whether a stream is short enough to resample, and all of its batches."""
    held: list[Graded] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows += len(batch.rows)
        size += getattr(batch.prediction, "nbytes", 0)
        if rows > MOST_SAMPLES or size > _READ_AHEAD:
            return False, chain(held, batches)
    return True, iter(held)


def _seconds(jobs: Sequence[Job]) -> float:
    return round(float(sum(made(jobs, "seconds"))), 3)


def _devices(jobs: Sequence[Job]) -> str:
    return ",".join(sorted({device for each in made(jobs, "device") for device in each.split(",")}))


def _model_remarks(jobs: Sequence[Job]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for _, record in (each for job in jobs for each in sorted(job.done.items())):
        counts.update({remark: int(flags.sum()) for remark, flags in record.data["remarks"].items()})
    return counts


def _inconsistencies(job: Job) -> Iterator[str]:
    """Notes on batches that may not fit together: a run may be resumed on other hardware, for instance."""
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
    for what, found in kinds.items():
        if len(found) > 1:
            yield (
                f"The batches of `{job.title}` were made with several {what} ({', '.join(map(str, sorted(found)))}), "
                "which can change the last bits. To make them all again, pass --fresh."
            )
    versions = {item for record in job.done.values() for item in record.data.get("reads", {}).items()}
    counts = Counter(path for path, _ in versions)
    if changed := sorted({path for path, digest in versions if counts[path] > 1 or digest == CHANGED}):
        yield (
            f"{', '.join(changed[:3])} changed while `{job.title}` read it, so its batches may not fit together. "
            "Run it again."
        )
