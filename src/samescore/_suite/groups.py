"""A model's scores on a group of datasets: pooled over all samples, and as the mean of the datasets' scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samescore._engine.eval_state import Settled
from samescore._engine.metric import name_of
from samescore._engine.metric_set import MetricSet
from samescore._engine.options import options_of, spell
from samescore._report.document import Group
from samescore._report.entry import Entry, GroupEntry, numbers
from samescore._report.uncertainty import Uncertainty
from samescore._results.means import mean, mean_interval
from samescore._results.pooling import pooled
from samescore._results.resampling import clusters_of
from samescore._store.fingerprint import fingerprint

_CLUSTER = "cluster"
#: Options that describe a dataset's labels or language, and leave the metric's formula as it is.
_ABOUT_THE_DATA = {
    "classes",
    "ignore_index",
    "multilabel",
    "positive",
    "scores",
    "threshold",
    "tokenizer",
    "language",
}


@dataclass(frozen=True)
class ScoredPair:
    entry: Entry
    metric_set: MetricSet
    settled: Settled


def groups_of(groups: Mapping[str, Sequence[str]], pairs: Sequence[ScoredPair]) -> list[GroupEntry]:
    """A model gets a group's scores only if it has a result on each of its datasets."""
    found = {(each.entry.model, each.entry.dataset): each for each in pairs}
    return [
        _group(model, group, [found[model, name] for name in datasets])
        for group, datasets in groups.items()
        for model in dict.fromkeys(model for model, _ in found)
        if all((model, name) in found for name in datasets)
    ]


def _group(model: str, name: str, members: Sequence[ScoredPair]) -> GroupEntry:
    entries = [each.entry for each in members]
    whole = _pooled(model, name, members)
    scores = [numbers(entry.result) for entry in entries]
    shared = [key for key in scores[0] if all(key in each for each in scores)]
    clashes = {key: options for key in shared if (options := _clashing_options(members, key))}
    means = {key: mean([each[key] for each in scores]) for key in shared if key not in clashes}
    notes = [
        f"{key} is left out, because its datasets compute it with different values of {', '.join(options)}."
        for key, options in clashes.items()
    ]
    bounds = {
        key: mean_interval(
            [each[key] for each in scores],
            [each.intervals[key] for each in entries],
            [each.result.count for each in entries],
        )
        for key in means
        if all(key in entry.intervals for entry in entries)
    }
    record = whole.record()
    group = Group(
        model=model,
        group=name,
        datasets=[entry.dataset for entry in entries],
        version=fingerprint(sorted(entry.version for entry in entries))[:6],
        count=record.count,
        pooled=record.scores,
        mean=means,
        notes=whole.result.notes
        + notes
        + ([] if shared else ["Its datasets share no metric, so it has no score."]),
        higher_is_better={key: entries[0].result.higher_is_better[key] for key in shared},
        intervals={
            "pooled": record.intervals,
            "mean": {key: (each.low, each.high) for key, each in bounds.items()},
        },
        interval_methods={
            "pooled": record.interval_methods,
            "mean": {key: each.method for key, each in bounds.items()},
        },
    )
    return GroupEntry(group, whole)


def _pooled(model: str, name: str, members: Sequence[ScoredPair]) -> Entry:
    """The datasets' slices need not fit together, so it has none but the clusters, each within its dataset."""
    parts, first_unit = {}, 0
    is_clustered = any(each.entry.resampling.cluster for each in members)
    for each in members:
        if (samples := each.settled.samples) is not None:
            units = first_unit + clusters_of(samples, each.entry.resampling.cluster)
            samples, first_unit = replace(samples, slices={_CLUSTER: units}), int(np.max(units)) + 1
        summary = replace(each.settled.summary, slices={})
        parts[each.entry.dataset] = each.metric_set, replace(each.settled, summary=summary, samples=samples)
    entry = Entry(model, name, "", "pooled", pooled(parts), {}, 0)
    how, wanted = members[0].entry.resampling, members[0].entry.intervals_wanted
    Uncertainty(wanted, how.resamples, how.seed, _CLUSTER if is_clustered else None).add_intervals(entry)
    return entry


def _clashing_options(members: Sequence[ScoredPair], key: str) -> list[str]:
    """The options that make one metric mean different things, such as macro and micro F1.

    Different metrics share a key only where the user has renamed them to be averaged.
    """
    metrics = [each.metric_set.member(each.entry.result._titles[key]).metric for each in members]
    if len(set(map(name_of, metrics))) > 1:
        return []
    first, *others = (options_of(metric, defaults=True) for metric in metrics)
    differing = (
        name for name in first if any(spell(each.get(name)) != spell(first[name]) for each in others)
    )
    return [name for name in differing if name not in _ABOUT_THE_DATA]
