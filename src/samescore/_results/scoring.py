"""Totals become a `Result`: the scores of each metric, over all samples and for each slice."""

from collections.abc import Mapping

from samescore._engine.eval_state import Settled, Totals
from samescore._engine.metric import declaration_of, signature_of
from samescore._engine.metric_set import BoundMetric, MetricSet, claim_keys
from samescore._errors import InputError, SameScoreError
from samescore._results.resampling import KeptSamples
from samescore._results.result import Result


def result_of(metric_set: MetricSet, settled: Settled) -> Result:
    settled.require_samples()
    try:
        return _whole_result(metric_set, settled)
    except Exception as error:
        # Only a metric's formula knows which totals are possible, so loading cannot refuse them all.
        if settled.file is None or isinstance(error, SameScoreError):
            raise
        raise InputError(
            f"The totals give no score ({error!r}). Was a state such as {settled.file} edited, or saved "
            "with another definition of a metric? Add its samples again."
        ) from error


def _whole_result(metric_set: MetricSet, settled: Settled) -> Result:
    result = _result(metric_set, settled.summary.totals, settled.notes, {})
    for column, groups in sorted(settled.summary.slices.items()):
        values = sorted(groups, key=lambda value: (isinstance(value, str), value))
        result._slices[column] = {
            value: _result(metric_set, groups[value], [], result._titles) for value in values
        }
    if settled.samples is not None:
        result._attach(KeptSamples(metric_set, settled.samples))
    return result


def _result(metric_set: MetricSet, totals: Totals, notes: list[str], titles: Mapping[str, str]) -> Result:
    result = Result(totals.count, notes)
    claims: dict[str, BoundMetric] = {}
    for member in metric_set.members:
        scores = member.scores(totals, [key for key, title in titles.items() if title == member.title])
        claim_keys(claims, member, scores)
        if declaration_of(member.metric).biased_bootstrap:
            result._biased.add(member.title)
        for key, score in scores.items():
            result._enter(key, score, signature_of(member.metric), member.metric.higher_is_better)
            result._titles[key] = member.title
    return result
