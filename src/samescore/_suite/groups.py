"""A model's scores on a group of datasets: pooled over all samples, and as the mean of the datasets' scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from samescore._engine.eval_state import Settled
from samescore._engine.metric_set import MetricSet
from samescore._report.document import Group
from samescore._report.entry import Entry, numbers
from samescore._results.pooling import pooled
from samescore._store.fingerprint import fingerprint


@dataclass(frozen=True)
class ScoredPair:
    entry: Entry
    metric_set: MetricSet
    settled: Settled


def groups_of(groups: Mapping[str, Sequence[str]], pairs: Sequence[ScoredPair]) -> list[Group]:
    """A model gets a group's scores only if it has a result on each of its datasets."""
    found = {(each.entry.model, each.entry.dataset): each for each in pairs}
    return [
        _group(model, group, [found[model, name] for name in datasets])
        for group, datasets in groups.items()
        for model in dict.fromkeys(model for model, _ in found)
        if all((model, name) in found for name in datasets)
    ]


def _group(model: str, name: str, members: Sequence[ScoredPair]) -> Group:
    entries = [each.entry for each in members]
    # The datasets' slices need not fit together, so a group has none.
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
    return Group(
        model=model,
        group=name,
        datasets=[entry.dataset for entry in entries],
        version=fingerprint(sorted(entry.version for entry in entries))[:6],
        count=whole.count,
        pooled=numbers(whole),
        mean={key: _mean([each[key] for each in scores]) for key in shared},
        notes=whole.notes + ([] if shared else ["Its datasets share no metric, so it has no score."]),
    )


def _mean(scores: Sequence[float]) -> float:
    return (math.fsum if all(map(math.isfinite, scores)) else sum)(scores) / len(scores)
