"""Any metric over several outputs for each question. The question stays the sample."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from samescore._arrays import is_array, listed, take, to_host, widen
from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore._engine.eval_state import Totals
from samescore._engine.metric import (
    BuiltIn,
    Measurement,
    Metric,
    Score,
    declaration_of,
    identity_of,
    name_of,
    signature_of,
    votes_of,
)
from samescore._engine.metric_set import BoundMetric, MetricSet
from samescore._engine.options import spell
from samescore._errors import InputError, RowError
from samescore._results.resampling import scores_alone
from samescore._stats.statistics import Max, Min, Rows, Statistic, Sum, Tally
from samescore.metrics._voting import majority_at, pass_at

_Labelled = tuple[str | None, Metric]


def repeated(
    metrics: Iterable[_Labelled], k: Iterable[int], per_output: Iterable[str] = ()
) -> list[_Labelled]:
    """These metrics for predictions that are lists of outputs. The inputs in `per_output` are such lists too."""
    ks = tuple(sorted(set(k)))
    if not ks or ks[0] < 1:
        raise InputError(f"k is {list(ks)}, but it must be one or more counts from 1 up.")
    return [(None, Repeated(metric, ks, label, tuple(per_output))) for label, metric in metrics]


@dataclass(frozen=True)
class Repeated(BuiltIn):
    """A right-or-wrong metric gives KEY, the mean of each question's share of right outputs, KEY_pass@k and KEY_maj@k.

    Any other gives its usual keys, computed over all outputs.

    >>> from samescore.metrics import ExactMatch
    >>> Repeated(ExactMatch(), (2,))([["7", "7", "1", "2", "3"]], ["7"])
    Result(exact_match=0.4, exact_match_pass@2=0.7, exact_match_maj@2=0.4, count=1)
    """

    ragged = True

    metric: Metric
    k: tuple[int, ...]
    label: str | None = None
    per_output: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for attribute in ("higher_is_better", "accepts_weights"):
            object.__setattr__(self, attribute, getattr(self.metric, attribute))

    @property
    def name(self) -> str:  # type: ignore[override]
        return name_of(self.metric)

    def _identity(self) -> str:
        return f"{self._member.title} with repeats at k={spell(self.k)}"

    def _declaration(self) -> Declaration:
        return replace(declaration_of(self.metric), class_options=None, family=None, right_or_wrong=False)

    @cached_property
    def _metric_set(self) -> MetricSet:
        return MetricSet([(self.label, self.metric)])

    @property
    def _member(self) -> BoundMetric:
        return self._metric_set.members[0]

    def _keys(self) -> list[str]:
        return [self._identity()]  # The real ones are known only with the scores.

    def _measurements(self) -> list[Measurement]:
        return [_Questions(self)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        outputs = totals["outputs"]
        parts: dict[str, Any] = {
            f"{self._member.measurements[0]}/{name.removeprefix('all ')}": (
                _OverOutputs(total.sum, outputs.sum) if hasattr(total, "mean") else total
            )
            for name, total in totals.items()
            if name.startswith("all ")
        }
        signature = f"{signature_of(self.metric)}|k:{spell(self.k)}"
        scores = {}
        for key, score in self._member.scores(Totals(0, parts)).items():
            scores[key] = replace(score, signature=score.signature or signature)
            if f"question {key}" in totals:
                scores[key] = replace(scores[key], value=totals[f"question {key}"].mean)
                for derived in (f"{key}_{kind}@{k}" for kind in ("pass", "maj") for k in self.k):
                    scores[derived] = Score(totals[f"question {derived}"].mean, signature=signature)
        return scores


@dataclass(frozen=True)
class _OverOutputs:
    """The total of a `Sum` in which each output, and not each question, counts once."""

    sum: Any
    weight: Any

    @property
    def mean(self) -> Any:
        return self.sum / self.weight if self.weight else self.sum * math.nan

    @property
    def value(self) -> Any:
        """Resampling passes the `Min` or `Max` of one sample as a sum."""
        return self.sum


@dataclass(frozen=True, eq=False)
class _Questions(Measurement):
    host_only = True

    repeated: Repeated

    @property
    def key(self) -> str:
        return identity_of(self.repeated)

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        member = self.repeated._member
        counts = _counts(batch, self.repeated.k[-1])
        owners, bounds = np.repeat(np.arange(batch.size), counts), np.append(0, np.cumsum(counts))
        columns = {name: self._for_outputs(batch, name, owners) for name in batch.columns}
        try:
            outputs = Batch(columns.pop("prediction"), columns.pop("target", None), columns).on_host()
            measured = self.repeated._metric_set.measure(outputs)
            own = {name: each._map(to_host) for name, each in member.own(measured).items()}
            shares = self._shares(outputs, own, bounds)
        except RowError as error:
            raise error.at(int(owners[error.row])) from None
        pooled = {f"all {name}": _pooled(each, bounds, member.identity) for name, each in own.items()}
        return {"outputs": Sum(counts), **pooled, **shares}

    def _for_outputs(self, batch: Batch, name: str, owners: np.ndarray) -> Any:
        column = batch.columns[name]
        if name != "prediction" and name not in self.repeated.per_output:
            return take(column, owners)
        if is_array(column):
            return column.reshape(-1, *column.shape[2:])
        return [output for outputs in column for output in listed(outputs)]

    def _shares(self, outputs: Batch, own: Mapping[str, Statistic], bounds: np.ndarray) -> dict[str, Sum]:
        """For a right-or-wrong metric, each question's mean, pass@k and maj@k."""
        metric, questions = self.repeated.metric, [slice(*ends) for ends in pairwise(bounds.tolist())]
        if not _is_right_or_wrong(metric, own):
            return {}
        votes, shares = votes_of(metric, outputs), {}
        for key, scores in (scores_alone(self.repeated._member, own) or {}).items():
            problem = (
                f"has an output whose {key} is {{}}, but repeats need each to be right (1) or wrong (0)."
            )
            outputs.refuse("prediction", (scores != 0) & (scores != 1), problem, scores)
            right = (scores == 1).tolist()
            shares[key] = [pass_at(1, right[rows]) for rows in questions]
            for k in self.repeated.k:
                shares[f"{key}_pass@{k}"] = [pass_at(k, right[rows]) for rows in questions]
                shares[f"{key}_maj@{k}"] = [majority_at(k, votes[rows], right[rows]) for rows in questions]
        return {f"question {key}": Sum(values) for key, values in shares.items()}


def _counts(batch: Batch, least: int) -> np.ndarray:
    prediction = listed(batch.given("prediction"))
    for row, outputs in enumerate(prediction):
        if not (isinstance(outputs, list | tuple) or getattr(outputs, "ndim", 0) > 0):
            raise RowError("prediction", row, "is one output, but with repeats it must be a list of them.")
        if len(outputs) < least:
            problem = f"has {len(outputs)} outputs, but k={least} needs at least {least}. Lower k."
            raise RowError("prediction", row, problem)
    return np.array([len(outputs) for outputs in prediction])


def _is_right_or_wrong(metric: Metric, statistics: Mapping[str, Statistic]) -> bool:
    """A user's metric says so by measuring nothing but one bool for each output."""
    declared = declaration_of(metric)
    if declared.built_in or declared.right_or_wrong:
        return declared.right_or_wrong
    forms = [
        (type(each), column.dtype, column.ndim)
        for each in statistics.values()
        for column in each._columns.values()
    ]
    return forms == [(Sum, np.dtype(bool), 1)] and metric.higher_is_better is not False


def _pooled(statistic: Statistic, bounds: np.ndarray, identity: str) -> Statistic:
    """The outputs' statistics as those of their questions, with the same total."""
    if isinstance(statistic, Tally | Rows):
        rows = np.ones(len(statistic), np.int64) if statistic._lengths is None else statistic._lengths
        return statistic._of(statistic._columns, np.add.reduceat(rows, bounds[:-1]))
    if not isinstance(statistic, Sum | Min | Max):
        raise InputError(f"{identity} cannot be computed over repeats. Score it without them.")
    values = widen(statistic._columns["values"])
    reduce = {Sum: np.add, Min: np.minimum, Max: np.maximum}[type(statistic)].reduce
    # Sorted, so that the order of a question's outputs cannot change a float's last bit.
    return type(statistic)(
        np.array([reduce(np.sort(part, axis=0)) for part in np.split(values, bounds[1:-1])])
    )
