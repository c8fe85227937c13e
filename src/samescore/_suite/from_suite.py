"""From a suite to its pairs of a model and a dataset, with the data read and checked."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from samescore._benchmarks.catalogue import LM_EVAL
from samescore._benchmarks.entries import read_datasets
from samescore._data.dataset import Dataset, Metrics
from samescore._data.wording import LineOf, no_line
from samescore._engine.metric import declaration_of
from samescore._models.backends import backend_of
from samescore._suite.config.file import resolved_yaml
from samescore._suite.config.schema import Suite
from samescore._suite.judging import with_suite_model
from samescore._suite.plan import resolve_watched
from samescore._suite.work import Pair, Work

BATCH_SIZE = 32


def work_of(
    suite: Suite, *, limit: int | None, batch_size: int | None, flags: bool, line_of: LineOf = no_line
) -> Work:
    """`flags` says that the suite was made from flags, so that messages name those and not its keys."""
    specs = {name: entry.spec() for name, entry in suite.models.items()}
    wanted = suite.pairs()
    datasets = {
        name: read_datasets(
            name,
            entry,
            limit=limit,
            own_models=any(backend_of(specs[model]).runs_user_code for model, each in wanted if each == name),
            flags=flags,
            line_of=line_of,
            resolve=partial(_resolve, suite),
        )
        for name, entry in suite.datasets.items()
    }
    _name_apart(datasets, suite.groups)
    pairs = []
    for model, name in wanted:
        sizes = (suite.models[model].batch_size, suite.datasets[name].batch_size)
        size = batch_size or min(filter(None, sizes), default=BATCH_SIZE)
        pairs += [Pair(model, dataset, size, specs[model]) for dataset in datasets[name]]
    groups = {
        group: [dataset.name for name in members for dataset in datasets[name] if not dataset.is_group]
        for group, members in suite.groups.items()
    }
    return Work(pairs, groups, slurm=suite.slurm, text=resolved_yaml(suite))


def _name_apart(datasets: Mapping[str, Sequence[Dataset]], groups: Collection[str]) -> None:
    """lm-eval's datasets have its own names. Where one is taken, as by our `gsm8k`, it is named after its entry."""
    counts = Counter(dataset.name for found in datasets.values() for dataset in found)
    counts.update(list(groups))
    counts.update(name for name, found in datasets.items() if all(each.name != name for each in found))
    for name, found in datasets.items():
        for dataset in (each for each in found if counts[each.name] > 1):
            is_whole = len(found) == 1 or dataset.name == name.removeprefix(LM_EVAL)
            dataset.name = name if is_whole else f"{name}:{dataset.name}"


def _resolve(suite: Suite, spec: str) -> Metrics:
    found: list[tuple[str | None, Any]] = resolve_watched(spec)
    return [
        (label, with_suite_model(metric, suite.models) if declaration_of(metric).asks_model else metric)
        for label, metric in found
    ]
