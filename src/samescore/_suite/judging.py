"""A judge in a suite. Its model gets jobs as any model does, and the verdicts are read from the saved replies."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from samescore._engine.batch import Batch
from samescore._errors import InputError, RowError
from samescore._loop.plan import Plan
from samescore._models.requests import ModelInput
from samescore._stats.samples import Samples
from samescore._store.batch_cache import BatchCache
from samescore._suite.jobs import Job
from samescore._suite.work import Pair, Work

if TYPE_CHECKING:
    from samescore._suite.config.schema import ModelEntry
    from samescore.scorers._judge import Judge


@dataclass(frozen=True)
class Verdicts:
    """In the order of the dataset."""

    samples: Samples
    #: The column of the per-sample table that holds `reasons`.
    title: str
    reasons: list[str]
    notes: list[str]


def judge_job(judge: "Judge", pair: Pair, place: int, work: Work, records: BatchCache) -> Job:
    """Without a `source`, the question that the judge sees is the dataset's prompt."""
    others = iter(_outputs_of(judge, pair, work, records))
    parts = []
    for graded in pair.graded(records):
        inputs: dict[str, Any] = {"source": graded.shown["prompt"]} if "prompt" in graded.shown else {}
        inputs |= graded.inputs
        if texts := [each for _, each in zip(graded.rows, others, strict=False)]:
            inputs[str(judge.against)] = texts
        try:
            parts.append(judge._requests(Batch(*graded.columns[pair.reading_of(place)], inputs)))
        except RowError as error:
            raise graded.restate(error) from None
    prompts = list(chain.from_iterable(each.prompts or () for each in parts))
    asked: ModelInput = replace(parts[0], size=len(prompts), prompts=prompts)
    return Job(
        "score",
        pair.model,
        pair.dataset.name,
        Plan.of(asked.size, batch_size=pair.batch_size, lengths=asked.lengths()),
        lambda rows: {"questions": asked.take(rows).fields()},
        lambda error: pair.dataset.restate(judge._about_sample(error)),
        pair.metrics[place][0] or judge.name,
    )


def with_suite_model(judge: "Judge", models: Mapping[str, "ModelEntry"]) -> "Judge":
    """A judge's `model` may be the name of one of the suite's."""
    if not isinstance(judge.model, str) or judge.url or judge.model not in models:
        return judge
    return replace(judge, model=models[judge.model].model_dump(exclude={"batch_size"}, exclude_unset=True))


def verdicts_of(judge: "Judge", job: Job, records: BatchCache) -> Verdicts:
    saved = [job.read(number, records) for number in range(len(job.batches))]
    in_batches = list(chain.from_iterable(each["prediction"] for each in saved))
    replies = [in_batches[place] for place in np.argsort(np.concatenate(list(job.batches)))]
    remarks: Counter[str] = Counter()
    for each in saved:
        remarks.update({remark: int(flags.sum()) for remark, flags in each["remarks"].items()})
    notes = [
        f"{job.scorer}: {count:,} of the judge's {len(replies):,} samples {what}."
        for what, count in remarks.items()
    ]
    reasons = judge._reasons(replies)
    return Verdicts(Samples(len(reasons), judge._statistics(replies)), f"{job.scorer}_reason", reasons, notes)


def _outputs_of(judge: "Judge", pair: Pair, work: Work, records: BatchCache) -> list[str]:
    """Those of the model that the judge compares with, if `against` names one."""
    for other in work.pairs:
        if (other.model, other.dataset.name) == (judge.against, pair.dataset.name):
            if not other.has_predictions:
                raise InputError(f"judge: there is nothing to compare with, since {other.model} has failed.")
            reading = other.dataset.reading_of(judge)
            return [str(text) for graded in other.graded(records) for text in graded.columns[reading][0]]
    return []
