"""The metrics of one evaluation: which measurements they need, and how totals become a result."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np

from samescore._arrays import as_array, has_float64, to_host
from samescore._engine.batch import Batch
from samescore._engine.checks import Flags, InputEvidence
from samescore._engine.custom import CustomMeasurement
from samescore._engine.eval_state import Totals
from samescore._engine.metric import (
    BuiltIn,
    Measurement,
    Metric,
    Score,
    declaration_of,
    identity_of,
    input_checks_of,
    name_of,
    undefined,
)
from samescore._engine.routing import OneValuePerBatch, SharedLabel, argument_of, in_head, routed
from samescore._errors import InputError
from samescore._stats.statistics import Statistic
from samescore._stats.totals import RowsTotal


@dataclass(frozen=True)
class BoundMetric:
    """A metric, the label that renames its keys, and the keys of its measurements."""

    label: str | None
    metric: Metric
    identity: str
    measurements: tuple[str, ...]

    @property
    def title(self) -> str:
        return self.identity if self.label is None else f"{self.label}={self.identity}"

    @property
    def head(self) -> str | None:
        """The entry that it reads of a prediction that is a mapping."""
        return self.label.head if isinstance(self.label, SharedLabel) else self.label

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        """How the names of its statistics begin: `measurement/`, or for a routed batch `head: measurement/`."""
        scopes = [""] if self.head is None else ["", f"{self.head}: "]
        return tuple(f"{scope}{measurement}/" for scope in scopes for measurement in self.measurements)

    def renamed(self, keys: Iterable[str]) -> list[str]:
        keys = list(keys)
        if self.label is None:
            return keys
        is_shared = isinstance(self.label, SharedLabel) and self.label == self.head
        return (
            [str(self.label)] if len(keys) == 1 and not is_shared else [f"{self.label}_{key}" for key in keys]
        )

    def owns(self, name: str) -> bool:
        """Whether the statistic stored as `measurement/name` is one of this metric's."""
        return name.startswith(self._prefixes)

    def own(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """This metric's entries of a mapping keyed by `measurement/name`, keyed by `name` alone."""
        return {
            name[len(prefix) :]: thing
            for name, thing in named.items()
            for prefix in self._prefixes
            if name.startswith(prefix)
        }

    def values(self, parts: Mapping[str, Any]) -> dict[str, float]:
        """The plain numbers among the scores, for totals under their short names. This skips notes, for resampling."""
        try:
            with np.errstate(all="ignore"):
                values = _scores_of(self.metric)(parts)
        except (ArithmeticError, LookupError, ValueError):  # A resample can lack what the whole data has.
            return {}
        plain = (value.value if isinstance(value, Score) else value for value in values.values())
        return {
            key: value for key, value in zip(self.renamed(values), plain, strict=True) if not np.ndim(value)
        }

    def many_values(
        self, sums: Mapping[str, np.ndarray], weights: np.ndarray, *, alone: bool
    ) -> dict[str, np.ndarray] | None:
        if not _inherits(self.metric, "value"):
            return None
        with np.errstate(all="ignore"):
            values = self.metric._many_scores(sums, weights, alone=alone)
        return None if values is None else dict(zip(self.renamed(values), values.values(), strict=True))

    def scores(self, totals: Totals, keys: Sequence[str] = ()) -> dict[str, Score]:
        """The metric's scores by result key. `keys` are those that it is known to give."""
        parts = self.own(totals.parts)
        weighted_rows = [part for part in parts.values() if isinstance(part, RowsTotal) and part._is_weighted]
        for part in weighted_rows:
            part._weights_were_read = False
        try:
            with np.errstate(all="ignore"):  # An undefined score gets a note instead of a warning.
                values = _scores_of(self.metric)(parts)
        except ZeroDivisionError:
            return dict.fromkeys(
                keys or self.renamed([name_of(self.metric)]), undefined("its formula divides by zero")
            )
        if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
            owner = type(self.metric).__name__
            raise InputError(f"{owner}.value returned {type(values).__name__}. Return {{'key': score}}.")
        overlooked = not all(part._weights_were_read for part in weighted_rows)
        is_ours = type(self.metric).__module__.startswith("samescore.")
        return {
            key: _finished(key, value if is_ours else _validated(key, value), overlooked)
            for key, value in zip(self.renamed(values), values.values(), strict=True)
        }


class MetricSet:
    def __init__(self, metrics: Iterable[tuple[str | None, Metric]]) -> None:
        self.members: list[BoundMetric] = []
        self._measurements: dict[str, Measurement] = {}
        claims: dict[str, BoundMetric] = {}
        for label, metric in metrics:
            identity = identity_of(metric)
            measurements = self._measurements_of(metric, identity, label)
            self._measurements.update({measurement.key: measurement for measurement in measurements})
            member = BoundMetric(
                label, metric, identity, tuple(measurement.key for measurement in measurements)
            )
            self.members.append(member)
            # A user's keys are known only once `value` has run, but equal metrics are sure to clash.
            claim_keys(
                claims, member, member.renamed(metric._keys() if _inherits(metric, "value") else [identity])
            )
        self.host_only = any(measurement.host_only for measurement in self._measurements.values())
        self.input_checks = {name for each in self.members for name in input_checks_of(each.metric)}
        self._unweighted = [name_of(each.metric) for each in self.members if not each.metric.accepts_weights]
        self._heads: dict[str, list[BoundMetric]] = {}
        for member in self.members:
            if member.head is not None:
                self._heads.setdefault(member.head, []).append(member)

    @property
    def identities(self) -> list[str]:
        return [member.identity for member in self.members]

    @property
    def titles(self) -> list[str]:
        """What must be equal on all ranks."""
        return sorted(member.title for member in self.members)

    def member(self, title: str) -> BoundMetric:
        return next(member for member in self.members if member.title == title)

    def batch(self, prediction: Any, target: Any, inputs: Mapping[str, Any] | None) -> Batch:
        """The arguments of `add` as a batch. A prediction that is a mapping is routed by the metrics' labels."""
        if type(prediction) is np.ndarray or not isinstance(prediction, Mapping):
            return Batch(prediction, target, inputs)
        for member in self.members:
            if member.head is None:
                example = {next(iter(prediction), "head"): member.identity}
                raise InputError(
                    f"The prediction is a mapping, but {member.identity} does not say which entry it reads. "
                    f"Pick the entry to score, or give the metrics under its keys, as in {example}."
                )
        return routed(prediction, target, inputs, self._takes_single_value)

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        statistics = {} if batch.heads else self._measure(batch, self._measurements, "")
        for head, part in batch.heads.items():
            keys = dict.fromkeys(key for member in self._heads[head] for key in member.measurements)
            part.ids, earlier = batch.ids, len(batch.checks)
            with in_head(head):
                statistics |= self._measure(part, keys, f"{head}: ")
            batch.checks[earlier:] = [
                replace(check, argument=argument_of(head, check.argument)) for check in batch.checks[earlier:]
            ]
        if len(batch.columns) > 2:
            batch.refuse_misnamed_inputs()
        return statistics

    def collect_evidence(self, batch: Batch, evidence: InputEvidence) -> Flags:
        """Run the metrics' input checks on a batch that they accepted."""
        flags = [] if batch.heads else evidence.add(batch, self.input_checks)
        for head, part in batch.heads.items():
            checks = {name for each in self._heads[head] for name in input_checks_of(each.metric)}
            flags += evidence.add(part, checks)
        if batch.repeated:
            evidence.add(batch, [OneValuePerBatch.__name__])
        return flags

    def require_statistics(self, names: Collection[str]) -> None:
        """Refuse a state of the same metrics whose statistics are those of other heads."""
        for member in self.members:
            if any(names) and not any(map(member.owns, names)):
                raise InputError(
                    f"The state has no statistics for {member.title}. Give the metrics the same keys on both sides."
                )

    def allow_weights(self) -> None:
        if self._unweighted:
            raise InputError(
                f"{' and '.join(self._unweighted)} cannot use weights. "
                "Leave out weight=, or score them in an evaluator of their own."
            )

    @cached_property
    def _takes_single_value(self) -> dict[str, bool]:
        """By head. Beside a target, a single value is more likely a reduction over the wrong axis than a loss."""
        return {
            head: not any(declaration_of(member.metric).needs_target for member in members)
            for head, members in self._heads.items()
        }

    def _measure(self, batch: Batch, keys: Iterable[str], scope: str) -> dict[str, Statistic]:
        wide = None if batch.device is None or has_float64(batch.device) else batch.on_host()
        statistics = {}
        for key in keys:
            measurement = self._measurements[key]
            for name, statistic in measurement.measure(
                wide if wide and measurement.needs_float64 else batch
            ).items():
                statistics[f"{scope}{key}/{name}"] = statistic
        return statistics

    def _measurements_of(self, metric: Metric, identity: str, label: str | None) -> list[Measurement]:
        if _inherits(metric, "measure"):
            return list(metric._measurements())
        # Metrics can differ in ways that their options do not show, such as two closures of one function.
        taken = self._measurements.get(identity)
        shared = taken is None or (isinstance(taken, CustomMeasurement) and _equal(taken.metric, metric))
        return [CustomMeasurement(metric, identity if shared else f"{label}={identity}")]


def _inherits(metric: Metric, method: str) -> TypeGuard[BuiltIn]:
    """Whether this is a built-in whose method a user's subclass has not replaced."""
    return isinstance(metric, BuiltIn) and getattr(type(metric), method) is getattr(BuiltIn, method)


def _scores_of(metric: Metric) -> Any:
    return metric._scores if _inherits(metric, "value") else metric.value


def _equal(first: Metric, second: Metric) -> bool:
    try:
        return first is second or bool(first == second)
    except (RuntimeError, ValueError):  # Options that are arrays have no truth value.
        return False


def claim_keys(claims: dict[str, BoundMetric], member: BoundMetric, keys: Iterable[str]) -> None:
    for key in keys:
        if claims.setdefault(key, member) is not member:
            raise InputError(
                f"{claims[key].identity} and {member.identity} both give the result key {key!r}. "
                f"Rename one, as in other={member.identity}, or pass a mapping of keys to metrics."
            )


def _validated(key: str, value: Any) -> Any:
    """A user's `Score` with details that JSON can hold, so that a mistake shows before results are written."""
    if not isinstance(value, Score):
        return value
    if not isinstance(value.notes, list | tuple) or not all(isinstance(note, str) for note in value.notes):
        raise InputError(f"The notes of the score {key!r} are {value.notes!r}. Give a list of strings.")
    try:
        text = json.dumps({**(value.details or {})}, default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"The details of the score {key!r} are not plain data. "
            "Give a dict of numbers, strings, lists, arrays and dicts."
        ) from None
    return replace(value, details=json.loads(text) or None)


def _finished(key: str, value: Any, overlooked_weights: bool) -> Score:
    """The value as a float or a nested list, with a note if it is not finite or ignored the weights."""
    score = value if isinstance(value, Score) else Score(value)
    try:
        array = to_host(as_array([score.value], key))[0]
        plain = array.tolist() if array.ndim else float(array.item() + 0.0)
    except (InputError, TypeError):
        raise InputError(
            f"The score {key!r} is {score.value!r}, but a number or an array is needed."
        ) from None
    notes = list(score.notes)
    if isinstance(plain, float) and not math.isfinite(plain) and not notes:
        reason = "undefined, because its formula has no value for these samples (are all weights zero?)"
        notes.append(f"{reason if math.isnan(plain) else 'infinite'}.")
    if overlooked_weights:
        notes.append("weights were given, but the metric did not read the .weights of its Rows.")
    return Score(plain, score.details, notes, score.signature, score.direction)
