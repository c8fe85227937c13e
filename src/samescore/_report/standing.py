"""The overall standing: models in order over all datasets, with their wins, losses and ties."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from samescore._report.document import LEVEL, Document, ModelResult, Rank, Standing, Test, by_dataset
from samescore._report.significance import SampleSource, if_pairable
from samescore._results.intervals import Interval, pairwise_p_values
from samescore._results.means import compare_means, compare_standardised, mean, mean_interval

#: One dataset's main key, and the results that have a score for it, by model.
_Dataset = tuple[str, dict[str, ModelResult]]


def standing_of(document: Document, source: SampleSource) -> Standing | None:
    """None unless two models have a dataset in common."""
    document = replace(document, results=_without_members(document.results))
    every = [_dataset(each) for each in by_dataset(document.results, compared=document.baseline is not None)]
    models, datasets = _largest_table(document.models, every)
    if not datasets:
        return None

    rows = [(key, [results[model] for model in models]) for key, results in datasets]
    signs = [1 if row[0].higher_is_better[key] else -1 for key, row in rows]
    # (datasets, models), and higher is better.
    scores = np.array(
        [[sign * each.scores[key] for each in row] for sign, (key, row) in zip(signs, rows, strict=True)]
    )
    ahead = scores[:, :, None] > scores[:, None, :]
    p_values = np.full(ahead.shape, math.nan)
    sides = {}
    for at, (key, row) in enumerate(rows):
        if all(key in each.intervals for each in row):
            with if_pairable():
                sides[at] = [source([each], key, each.scores[key])[0] for each in row]
                p_values[at] = pairwise_p_values(sides[at])
    won = ahead & (p_values < LEVEL)
    untested = (np.isnan(p_values) & ~np.eye(len(models), dtype=bool)).sum((0, 2))
    wins, losses = won.sum((0, 2)), won.sum((0, 1))

    title = _title_of_mean(rows)
    ranks = []
    for at, model in enumerate(models):
        own = [row[at].scores[key] for key, row in rows]
        rank = Rank(
            model=model,
            mean=mean(own) if title else math.nan,
            interval=_interval([(key, row[at]) for key, row in rows]) if title else None,
            best=int((scores[:, at] == scores.max(1)).sum()),
            wins=int(wins[at]),
            losses=int(losses[at]),
            ties=int(len(rows) * (len(models) - 1) - wins[at] - losses[at] - untested[at]),
            untested=int(untested[at]),
        )
        ranks.append(rank)
    order = np.lexsort(
        [-ahead.sum((0, 2)), losses - wins, [-signs[0] * each.mean if title else 0 for each in ranks]]
    )

    standing = Standing(
        datasets=[row[0].dataset for _, row in rows],
        key=title,
        ranks=[ranks[at] for at in order],
        notes=_left_out(document, models, [each for _, row in rows for each in row]),
    )
    if not untested.any():
        with if_pairable():
            pairs = [(row[order[0]], row[order[1]]) for row in sides.values()]
            if title:
                found = compare_means(pairs)
                standing.test = Test(p_value=found.p_value, method=found.method)
            else:
                method = "stratified paired test of standardised differences"
                standing.test = Test(p_value=compare_standardised(pairs, signs), method=method)
    return standing


def verdict_of(standing: Standing) -> str:
    """One sentence on whether the first model is really ahead of the second."""
    *others, last = (each.model for each in standing.ranks[: standing.places.count(1)])
    if others:
        return f"{', '.join(others)} and {last} are tied for first."
    first, second = (each.model for each in standing.ranks[:2])
    if standing.test is None or math.isnan(standing.test.p_value):
        return f"{first} is first. Its lead over {second} was not tested."
    test = f"(p = {standing.test.p_value:.3g}, {standing.test.method})"
    if standing.test.p_value < LEVEL:
        return f"{first} is first, and significantly ahead of {second} {test}."
    return f"{first} is first, but its lead over {second} could be chance {test}."


def _without_members(results: Sequence[ModelResult]) -> list[ModelResult]:
    """A result that stands for other datasets, as an lm-eval group does, counts in their place."""
    tasks = {each.dataset: set(each.settings.get("tasks", ())) for each in results}
    # Of groups that have the same tasks, the first counts.
    groups = {frozenset(members): name for name, members in reversed(tasks.items()) if members}
    inside = {
        name
        for name, own in tasks.items()
        if any(name in each or (own and own <= each and name != group) for each, group in groups.items())
    }
    return [each for each in results if each.dataset not in inside]


def _interval(scored: Sequence[tuple[str, ModelResult]]) -> tuple[float, float] | None:
    if not all(key in each.intervals for key, each in scored):
        return None
    found = mean_interval(
        [each.scores[key] for key, each in scored],
        [
            Interval(*each.intervals[key], 1 - LEVEL, each.interval_methods.get(key, ""))
            for key, each in scored
        ],
        [each.count for _, each in scored],
    )
    return found.low, found.high


def _dataset(results: Sequence[ModelResult]) -> _Dataset:
    key = results[0].main_key or ""
    scored = (each for each in results if not math.isnan(each.scores.get(key, math.nan)))
    alike = (each for each in scored if each.signatures.get(key) == results[0].signatures.get(key))
    return key, {each.model: each for each in alike if each.higher_is_better.get(key) is not None}


def _largest_table(models: Sequence[str], datasets: Sequence[_Dataset]) -> tuple[list[str], list[_Dataset]]:
    """The models and datasets with the most results and no gap, dropping the models with the fewest first."""
    fullest = sorted(models, key=lambda model: -sum(model in results for _, results in datasets))
    tables = [
        (fullest[:count], [each for each in datasets if each[1].keys() >= set(fullest[:count])])
        for count in range(len(models), 1, -1)
    ]
    return max(tables, key=lambda table: len(table[0]) * len(table[1]), default=([], []))


def _title_of_mean(rows: Sequence[tuple[str, Sequence[ModelResult]]]) -> str | None:
    """Scores are averaged only if they are of one metric, or are all shares of right answers."""
    if len({(key, row[0].higher_is_better[key]) for key, row in rows}) == 1:
        return rows[0][0]
    shares = (
        each.interval_methods.get(key) == "Wilson" and each.higher_is_better[key]
        for key, row in rows
        for each in row
    )
    return "share right" if all(shares) else None


def _left_out(document: Document, models: Sequence[str], counted: Sequence[ModelResult]) -> list[str]:
    used = {each.dataset for each in counted}
    names = [*(each.dataset for each in document.results), *(each.dataset for each in document.failures)]
    missing = [model for model in document.models if model not in models]
    missing += [name for name in dict.fromkeys(names) if name not in used]
    return [f"Left out for lack of results to compare: {', '.join(missing)}."] if missing else []
