"""One result from several datasets: each apart, and the metrics that they share over all samples together."""

from collections.abc import Mapping, Sequence

import numpy as np

from samescore._arrays import kind
from samescore._engine.eval_state import Settled, Summary, Totals
from samescore._engine.metric_set import BoundMetric, MetricSet
from samescore._errors import InputError
from samescore._results.result import Result
from samescore._results.scoring import result_of
from samescore._stats.layout import Layout, combined
from samescore._stats.samples import Samples

DATASET = "dataset"


def pooled(datasets: Mapping[str, tuple[MetricSet, Settled]]) -> Result:
    """Ids are scoped by dataset: each was settled alone, so equal ids in two of them are two samples."""
    metric_sets, parts = zip(*datasets.values(), strict=True)
    notes = [f"{name}: {note}" for name, (_, part) in datasets.items() for note in part.notes]
    members = [
        member
        for member in metric_sets[0].members
        if all(member.title in each.titles for each in metric_sets)
    ]
    for member in [member for member in members if not _fit_together(member, parts)]:
        members.remove(member)
        notes.append(f"{member.title} is not pooled, because the datasets' labels or scores differ in form.")
    names = {name for member in members for name in parts[0].layout if member.owns(name)}

    summary = Summary()
    for name, (_, part) in datasets.items():
        if DATASET in part.summary.slices:
            raise InputError(
                f"With several datasets, no slice can be named {DATASET!r}. Give it another name."
            )
        slices = {
            column: {value: _only(totals, names) for value, totals in groups.items()}
            for column, groups in part.summary.slices.items()
        }
        totals = _only(part.summary.totals, names)
        summary.merge(Summary(totals, {**slices, DATASET: {name: totals}}))
    metric_set = MetricSet((member.label, member.metric) for member in members)
    result = result_of(metric_set, Settled(summary, _pooled_samples(datasets, names), notes, {}))
    result._slices[DATASET] = {name: result_of(own, part) for name, (own, part) in datasets.items()}
    return result


def _fit_together(member: BoundMetric, parts: Sequence[Settled]) -> bool:
    layout: Layout = {}
    try:
        for part in parts:
            layout = combined(layout, {"": [], **member.own(part.layout)}, "", "")
    except InputError:
        return False
    return True


def _only(totals: Totals, names: set[str]) -> Totals:
    return Totals(totals.count, {name: part for name, part in totals.parts.items() if name in names})


def _pooled_samples(datasets: Mapping[str, tuple[MetricSet, Settled]], names: set[str]) -> Samples | None:
    """All samples, if all were kept, with ids such as `dataset/7` and the slices that all datasets have in one type."""
    kept = {name: part.samples for name, (_, part) in sorted(datasets.items()) if part.samples is not None}
    if len(kept) < len(datasets):
        return None
    types = [{(name, kind(column)) for name, column in each.slices.items()} for each in kept.values()]
    columns = sorted(column for column, _ in set.intersection(*types))
    all_have_ids = all(each.ids is not None for each in kept.values())
    return Samples.join(
        [
            Samples(
                each.size,
                {name: each.statistics[name] for name in sorted(names)},
                each.weight,
                np.array([f"{dataset}/{id_}" for id_ in np.asarray(each.ids).tolist()], object)
                if all_have_ids
                else None,
                {DATASET: np.full(each.size, dataset, object)}
                | {column: each.slices[column] for column in columns},
            )
            for dataset, each in kept.items()
        ]
    )
