"""The metrics of one evaluation: which probes they need, and how totals become a result."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import as_array, has_float64, to_host
from samescore._core.batch import Batch
from samescore._core.custom import CustomProbe
from samescore._core.evidence import Evidence
from samescore._core.ledger import Settled, Totals
from samescore._core.metric import (
    BuiltIn,
    Metric,
    Probe,
    Score,
    identity_of,
    name_of,
    signature_of,
    undefined,
)
from samescore._core.result import Result
from samescore._core.statistics import Statistic
from samescore._core.totals import RowsTotal
from samescore._errors import InputError, SameScoreError


@dataclass(frozen=True)
class Member:
    """A metric, the label that renames its keys, and the keys of its probes."""

    label: str | None
    metric: Metric
    identity: str
    probes: tuple[str, ...]

    @property
    def title(self) -> str:
        return self.identity if self.label is None else f"{self.label}={self.identity}"

    def renamed(self, keys: Iterable[str]) -> list[str]:
        keys = list(keys)
        if self.label is None:
            return keys
        return [self.label] if len(keys) == 1 else [f"{self.label}_{key}" for key in keys]

    def owns(self, name: str) -> bool:
        """Whether the statistic stored as `probe/name` is one of this metric's."""
        return any(name.startswith(f"{probe}/") for probe in self.probes)

    def own(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """Of things named `probe/name`, this metric's, by their short names."""
        return {
            name[len(probe) + 1 :]: thing
            for name, thing in named.items()
            for probe in self.probes
            if name.startswith(f"{probe}/")
        }

    def values(self, parts: Mapping[str, Any]) -> dict[str, float]:
        """The plain numbers among the scores, for totals under their short names. This is the quick way."""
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
        if not (isinstance(self.metric, BuiltIn) and _is_inherited(self.metric, "value")):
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
        return {
            key: _finished(key, value, overlooked)
            for key, value in zip(self.renamed(values), values.values(), strict=True)
        }


@dataclass(frozen=True, eq=False)
class _Measured(Probe):
    statistics: Mapping[str, Statistic]

    def measure(self, batch: Batch) -> Mapping[str, Statistic]:
        return self.statistics


class Panel:
    def __init__(self, metrics: Iterable[tuple[str | None, Metric]]) -> None:
        self.members: list[Member] = []
        self._probes: dict[str, Probe] = {}
        claims: dict[str, Member] = {}
        for label, metric in metrics:
            identity = identity_of(metric)
            probes = self._probes_of(metric, identity, label)
            self._probes.update({probe.key: probe for probe in probes})
            member = Member(label, metric, identity, tuple(probe.key for probe in probes))
            self.members.append(member)
            # A user's keys are known only once `value` has run, but equal metrics are sure to clash.
            known = _is_inherited(metric, "value") and isinstance(metric, BuiltIn)
            _claim(claims, member, member.renamed(metric._keys() if known else [identity]))  # type: ignore[attr-defined]
        self.host_only = any(probe.host_only for probe in self._probes.values())
        self._unweighted = [name_of(each.metric) for each in self.members if not each.metric.accepts_weights]

    @property
    def identities(self) -> list[str]:
        return [member.identity for member in self.members]

    @property
    def titles(self) -> list[str]:
        """What must be equal on all ranks."""
        return sorted(member.title for member in self.members)

    def member(self, title: str) -> Member:
        return next(member for member in self.members if member.title == title)

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        wide = None if batch.device is None or has_float64(batch.device) else batch.on_host()
        statistics = {}
        for key, probe in self._probes.items():
            for name, statistic in probe.measure(wide if wide and probe.needs_float64 else batch).items():
                statistics[f"{key}/{name}"] = statistic
        if len(batch.columns) > 2:
            batch.refuse_misnamed_inputs()
        return statistics

    def replay(self, member: Member, statistics: Mapping[str, Statistic]) -> None:
        """Take these as a scorer's statistics of the batch that comes, and never run its model."""
        (key,) = member.probes
        self._probes[key] = _Measured(statistics)

    def allow_weights(self) -> None:
        if self._unweighted:
            raise InputError(
                f"{' and '.join(self._unweighted)} cannot use weights. "
                "Leave out weight=, or score them in an evaluator of their own."
            )

    def result(self, settled: Settled) -> Result:
        settled.require_samples()
        try:
            return self._whole_result(settled)
        except Exception as error:
            # Only a metric's formula knows which totals are possible, so loading cannot refuse them all.
            if settled.file is None or isinstance(error, SameScoreError):
                raise
            raise InputError(
                f"The totals give no score ({error!r}). Was a state such as {settled.file} edited, or saved "
                "with another definition of a metric? Add its samples again."
            ) from error

    def _whole_result(self, settled: Settled) -> Result:
        result = self._result(settled.summary.totals, settled.notes, {})
        for column, groups in sorted(settled.summary.slices.items()):
            values = sorted(groups, key=lambda value: (isinstance(value, str), value))
            result._slices[column] = {
                value: self._result(groups[value], [], result._titles) for value in values
            }
        if settled.samples is not None:
            result._attach(Evidence(self, settled.samples))
        return result

    def _result(self, totals: Totals, notes: list[str], titles: Mapping[str, str]) -> Result:
        result = Result(totals.count, notes)
        claims: dict[str, Member] = {}
        for member in self.members:
            scores = member.scores(totals, [key for key, title in titles.items() if title == member.title])
            _claim(claims, member, scores)
            for key, score in scores.items():
                result._enter(key, score, signature_of(member.metric), member.metric.higher_is_better)
                result._titles[key] = member.title
        return result

    def _probes_of(self, metric: Metric, identity: str, label: str | None) -> list[Probe]:
        if isinstance(metric, BuiltIn) and _is_inherited(metric, "measure"):
            return list(metric._probes())
        # Metrics can differ in ways that their options do not show, such as two closures of one function.
        taken = self._probes.get(identity)
        shared = taken is None or (isinstance(taken, CustomProbe) and _equal(taken.metric, metric))
        return [CustomProbe(metric, identity if shared else f"{label}={identity}")]


def _is_inherited(metric: Metric, method: str) -> bool:
    """Whether a method is still that of the built-ins; a user's subclass of one may have replaced it."""
    return getattr(type(metric), method) is getattr(BuiltIn, method)


def _scores_of(metric: Metric) -> Any:
    return metric._scores if isinstance(metric, BuiltIn) and _is_inherited(metric, "value") else metric.value


def _equal(first: Metric, second: Metric) -> bool:
    try:
        return first is second or bool(first == second)
    except (RuntimeError, ValueError):  # Options that are arrays have no truth value.
        return False


def _claim(claims: dict[str, Member], member: Member, keys: Iterable[str]) -> None:
    for key in keys:
        if claims.setdefault(key, member) is not member:
            raise InputError(
                f"{claims[key].identity} and {member.identity} both give the result key {key!r}. "
                f"Rename one, as in other={member.identity}, or pass a mapping of keys to metrics."
            )


def _finished(key: str, value: Any, overlooked_weights: bool) -> Score:
    """The value as a float or a nested list, with a note wherever a reader would wonder."""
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
