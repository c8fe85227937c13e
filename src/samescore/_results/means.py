"""Intervals and paired tests for a mean of scores over datasets or slices, which are taken to be independent."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from samescore._results.intervals import (
    BIASED,
    Comparison,
    Interval,
    Side,
    comparison,
    null_differences,
    resampled_p_value,
    wilson,
)

#: For each dataset or slice, a model's score and its baseline's.
Pairs = Sequence[tuple[Side, Side]]


def mean(scores: Sequence[float]) -> float:
    return (math.fsum if all(map(math.isfinite, scores)) else sum)(scores) / len(scores)


def mean_interval(scores: Sequence[float], intervals: Sequence[Interval], counts: Sequence[int]) -> Interval:
    """The interval of the mean of scores, from each score's own interval and number of samples.

    Shares of right answers get Wilson's interval at their effective sample size. Joining their own intervals would
    give too narrow a one where the parts are small: 80% coverage for two samples in each of 57.
    """
    level = intervals[0].level
    if all(each.method == "Wilson" for each in intervals):
        size = len(counts) ** 2 / math.fsum(1 / count for count in counts)
        return replace(
            wilson(mean(scores) * size, size, level), method="Wilson, at the effective sample size"
        )
    ends = _joined(scores, [(each.low, each.high) for each in intervals])
    return Interval(*ends, level, "MOVER, from the parts' intervals")


def _joined(scores: Sequence[float], bounds: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The interval of the scores' mean, by the method of variance estimates recovery (Zou and Donner, 2008).

    On each side, the distances from the scores to their bounds add in quadrature, as standard errors do.

    >>> _joined([10.0, 20.0], [(7.0, 16.0), (16.0, 28.0)])
    (12.5, 20.0)
    """
    below, above = (
        math.hypot(*(end - score for score, end in zip(scores, ends, strict=True))) / len(scores)
        for ends in zip(*bounds, strict=True)
    )
    return mean(scores) - below, mean(scores) + above


def compare_means(pairs: Pairs) -> Comparison:
    """The difference of two models' mean scores. The test swaps their outputs within each part."""
    found = [comparison(ours, theirs) for ours, theirs in pairs]
    if len(found) == 1:
        return found[0]
    differences = [each.difference for each in found]
    low, high = _joined(differences, [(each.low, each.high) for each in found])
    if any(each.method == BIASED for each in found):
        return Comparison(mean(differences), low, high, math.nan, BIASED)
    p_value = _p_value(pairs, _nulls(pairs), np.ones(len(pairs)))
    return Comparison(mean(differences), low, high, p_value, "stratified paired test")


def compare_standardised(pairs: Pairs, signs: Sequence[int]) -> float:
    """The p-value of "the first model is ahead overall", where the scores have different scales.

    Each difference gets its sign, which is -1 where lower is better, and is divided by its standard deviation under
    the null. A sum that favours the second model gives 1.
    """
    nulls = _nulls(pairs)
    spreads = np.array(
        [np.std(null[np.isfinite(null)]) if np.isfinite(null).any() else 0.0 for null in nulls]
    )
    weights = np.array(signs) / np.where(spreads > 0, spreads, np.inf)
    return 1.0 if _weighted_difference(pairs, weights) <= 0 else _p_value(pairs, nulls, weights)


def _weighted_difference(pairs: Pairs, weights: np.ndarray) -> float:
    return float(
        sum(
            w * (ours.score - theirs.score) for w, (ours, theirs) in zip(weights.tolist(), pairs, strict=True)
        )
    )


def _nulls(pairs: Pairs) -> np.ndarray:
    """(parts, resamples) differences under the null. Each part has its own seed."""
    reseeded = (
        [replace(side, how=replace(side.how, seed=side.how.seed + at)) for side in pair]
        for at, pair in enumerate(pairs)
    )
    return np.array([null_differences(*pair)[0] for pair in reseeded])


def _p_value(pairs: Pairs, nulls: np.ndarray, weights: np.ndarray) -> float:
    scale = sum(abs(w * side.score) for w, pair in zip(weights.tolist(), pairs, strict=True) for side in pair)
    with np.errstate(invalid="ignore"):
        null = (weights[:, None] * nulls).sum(0)
    return resampled_p_value(
        null, _weighted_difference(pairs, weights), scale, sum(ours.units for ours, _ in pairs)
    )
