"""One result from several datasets: each apart, and the metrics that they share over all samples together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samescore._core.layout import Layout, combined
from samescore._core.ledger import Settled, Summary, Totals
from samescore._core.panel import Member, Panel
from samescore._core.result import Result
from samescore._core.samples import Samples
from samescore._errors import InputError

DATASET = "dataset"


def pooled(datasets: Mapping[str, tuple[Panel, Settled]]) -> Result:
    """Ids are scoped by dataset: each was settled alone, so equal ids in two of them are two samples."""
    panels, parts = zip(*datasets.values(), strict=True)
    notes = [f"{name}: {note}" for name, (_, part) in datasets.items() for note in part.notes]
    members = [member for member in panels[0].members if all(member.title in each.titles for each in panels)]
    for member in [member for member in members if not _fit_together(member, parts)]:
        members.remove(member)
        notes.append(f"{member.title} is not pooled, because the datasets' labels or scores differ in form.")
    names = {name for member in members for name in parts[0].layout if member.owns(name)}

    summary = Summary()
    for part in parts:
        if DATASET in part.summary.slices:
            raise InputError(
                f"With several datasets, no slice can be named {DATASET!r}. Give it another name."
            )
        slices = {
            column: {value: _only(totals, names) for value, totals in groups.items()}
            for column, groups in part.summary.slices.items()
        }
        summary.merge(Summary(_only(part.summary.totals, names), slices))
    panel = Panel((member.label, member.metric) for member in members)
    result = panel.result(Settled(summary, _pooled_samples(parts, names), notes, {}))
    result._slices[DATASET] = {name: own.result(part) for name, (own, part) in datasets.items()}
    return result


def _fit_together(member: Member, parts: Sequence[Settled]) -> bool:
    layout: Layout = {}
    try:
        for part in parts:
            layout = combined(layout, {"": [], **member.own(part.layout)}, "", "")
    except InputError:
        return False
    return True


def _only(totals: Totals, names: set[str]) -> Totals:
    return Totals(totals.count, {name: part for name, part in totals.parts.items() if name in names})


def _pooled_samples(parts: Sequence[Settled], names: set[str]) -> Samples | None:
    """All samples, if all were kept, with the slices that all datasets have in one type."""
    kept = [part.samples for part in parts if part.samples is not None]
    if len(kept) < len(parts):
        return None
    types = [{(name, column.dtype.kind) for name, column in samples.slices.items()} for samples in kept]
    columns = sorted(name for name, _ in set.intersection(*types))
    joined = Samples.join(
        [
            Samples(
                each.size,
                {name: each.statistics[name] for name in sorted(names)},
                each.weight,
                None,
                {name: each.slices[name] for name in columns},
            )
            for each in kept
        ]
    )
    if all(samples.ids is not None for samples in kept):
        ids: list[Any] = [samples.ids for samples in kept]
        joined.ids = np.concatenate(
            [np.char.add(f"{place}/", own.astype(str)) for place, own in enumerate(ids)]
        )
    return joined
