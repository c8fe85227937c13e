"""Confidence intervals and paired significance tests."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from samescore._arrays import kernel, kind
from samescore._engine.metric import declaration_of
from samescore._engine.metric_set import BoundMetric
from samescore._errors import CoverageError, InputError
from samescore._results.resampling import KeptSamples, Rescorer, Scores, clusters_of, scores_alone
from samescore._stats.layout import combined, layout_of
from samescore._stats.samples import Samples
from samescore._stats.statistics import Sum, Tally

_BLOCK_CELLS = 2**17  # Resamples are drawn and scored a block at a time, so memory does not grow with them.
_EXACT_TRIALS = 10_000  # Beyond this, exact binomial coefficients are slow, so their logarithms are used.
_MOST_OUTCOMES = 64  # A right-or-wrong metric has fewer distinct per-sample statistics than this.
#: The method of an interval or a test for a metric that declares `biased_bootstrap`.
BIASED = "none, as repeated samples would bias a bootstrap"


@dataclass(frozen=True)
class Interval:
    """A confidence interval. It unpacks as `low, high`, which are NaN if the score is undefined or has none."""

    low: float
    high: float
    level: float
    #: "Wilson", "percentile bootstrap" with the number of resamples, or why there is none.
    method: str

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))


@dataclass(frozen=True)
class Comparison:
    """A score minus its baseline, the difference's interval, and the two-sided p-value of "no difference"."""

    difference: float
    low: float
    high: float
    p_value: float
    #: The test behind `p_value`.
    method: str


@dataclass(frozen=True)
class Resampling:
    level: float = 0.95
    resamples: int = 1000
    seed: int = 0
    cluster: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.level, float) and 0 < self.level < 1):
            raise InputError(f"level is {self.level!r}, but it must lie between 0 and 1, such as 0.95.")
        if not (isinstance(self.resamples, int | np.integer) and self.resamples > 1):
            raise InputError(f"resamples is {self.resamples!r}, but it must be an integer above 1.")
        if not isinstance(self.seed, int | np.integer):
            raise InputError(f"seed is {self.seed!r}, but it must be an integer.")


@dataclass(frozen=True)
class Side:
    """One score of a comparison, with the samples behind it and how to resample them."""

    kept: KeptSamples
    member: BoundMetric
    key: str
    score: float
    how: Resampling

    @cached_property
    def outcomes(self) -> np.ndarray | None:
        """Each sample's 1 or 0 (NaN if it is ignored), if the score is the share of ones among independent samples."""
        samples = self.samples
        columns = [column for each in samples.statistics.values() for column in each._columns.values()]
        # Floats pass only as a bare column, as in `(prediction == target).float()`.
        has_floats = any(column.dtype.kind == "f" and column.ndim > 1 for column in columns)
        if self.how.cluster or samples.weight is not None or has_floats:
            return None
        outcomes = (scores_alone(self.member, samples.statistics, _MOST_OUTCOMES) or {}).get(self.key)
        if outcomes is None:
            return None
        ones, zeros, ignored = (
            int(each.sum()) for each in (outcomes == 1, outcomes == 0, np.isnan(outcomes))
        )
        plain = (
            ones + zeros + ignored == samples.size and ones + zeros and ones / (ones + zeros) == self.score
        )
        return outcomes if plain else None

    @property
    def replicates(self) -> np.ndarray:
        """The bootstrap's scores. Where they would be biased they are NaN, so no interval or test rests on them."""
        if self.is_biased:
            return np.full(self.how.resamples, math.nan)
        how, cache, outcomes = self.how, self.kept.replicates, self.outcomes
        recipe = (self.member.title, outcomes is None or self.key, how.resamples, how.seed, how.cluster)
        if recipe not in cache:
            rescore = Rescorer(self.member, self.samples) if outcomes is None else _share(self.key, outcomes)
            cache[recipe] = _resampled(rescore, _draw, self.samples, how)
        return cache[recipe].get(self.key, np.full(how.resamples, math.nan))

    @property
    def is_biased(self) -> bool:
        return declaration_of(self.member.metric).biased_bootstrap

    @cached_property
    def units(self) -> int:
        """How many samples or clusters are resampled."""
        return int(clusters_of(self.samples, self.how.cluster).max()) + 1

    @cached_property
    def samples(self) -> Samples:
        return self.kept.of(self.member)


def wilson(successes: float, trials: float, level: float) -> Interval:
    """The proportions that a score test at this level would not reject."""
    from statistics import NormalDist

    square = NormalDist().inv_cdf((1 + level) / 2) ** 2
    reach = math.sqrt(square * (successes * (trials - successes) / trials + square / 4))
    low, high = ((successes + square / 2 + side) / (trials + square) for side in (-reach, reach))
    return Interval(low if successes else 0.0, high if successes < trials else 1.0, level, "Wilson")


def interval(side: Side) -> Interval:
    how = side.how
    if (outcomes := side.outcomes) is not None:
        return wilson(int(np.nansum(outcomes)), int((outcomes == outcomes).sum()), how.level)
    replicates = _defined(side.replicates, side.score)
    method = f"percentile bootstrap{f' by {how.cluster}' if how.cluster else ''}, {how.resamples:,} resamples"
    if 0 < len(replicates) < how.resamples:
        method += f", of which {how.resamples - len(replicates):,} had no score"
    return Interval(*_percentiles(replicates, how.level), how.level, method)


def comparison(ours: Side, theirs: Side) -> Comparison:
    _require_pairs(ours, theirs)
    difference = ours.score - theirs.score
    low, high = _percentiles(_defined(_differences(ours, theirs), difference), ours.how.level)
    if (p_value := _mcnemar_of(ours, theirs)) is not None:
        return Comparison(difference, low, high, p_value, "exact McNemar")
    null, method = null_differences(ours, theirs)
    return Comparison(difference, low, high, _p_value(ours, theirs, null), method)


def null_differences(ours: Side, theirs: Side) -> tuple[np.ndarray, str]:
    """The differences that chance gives if the two models are equally good, and the name of that test."""
    if all(isinstance(statistic, Sum | Tally) for statistic in ours.samples.statistics.values()):
        return _swapped(ours, theirs), "paired permutation"
    # Two models' raw outputs may be on different scales, so swapping them would be no fair null.
    null = _differences(ours, theirs, centre=ours.score - theirs.score)
    return null, BIASED if ours.is_biased or theirs.is_biased else "paired bootstrap"


def resampled_p_value(null: np.ndarray, difference: float, scale: float, units: int) -> float:
    """The two-sided p-value of a difference between scores of about the size `scale`."""
    null = _defined(null, difference)
    if not len(null):
        return math.nan
    # The margin keeps rounding from telling apart differences that are equal.
    extreme = int((abs(null) >= abs(difference) - 1e-12 * scale).sum())
    # Even if one side wins on all n units, coins would do that once in 2^(n - 1) times.
    return max((extreme + 1) / (len(null) + 1), math.ldexp(1, 1 - units))


def pairwise_p_values(sides: Sequence[Side]) -> np.ndarray:
    """A matrix with the test of every two models, at the cost of one bootstrap for each model.

    It is McNemar's test for right-or-wrong outcomes, and else the paired bootstrap.
    """
    for side in sides[1:]:
        _require_pairs(side, sides[0])
    p_values = np.ones((len(sides), len(sides)))
    for (a, ours), (b, theirs) in combinations(enumerate(sides), 2):
        if (p_value := _mcnemar_of(ours, theirs)) is None:
            p_value = _p_value(ours, theirs, _differences(ours, theirs, centre=ours.score - theirs.score))
        p_values[a, b] = p_values[b, a] = p_value
    return p_values


def mcnemar(wins: int, losses: int) -> float:
    """The chance that fair coins would split the samples on which two systems differ at least so unevenly."""
    trials, fewer = wins + losses, min(wins, losses)
    term = total = 1.0
    for count in range(fewer, 0, -1):  # Each binomial coefficient as a share of the largest.
        term *= count / (trials - count + 1)
        total += term
    if trials <= _EXACT_TRIALS:
        return min(1.0, 2 * total * (math.comb(trials, fewer) / 2**trials))
    logs = math.lgamma(trials + 1) - math.lgamma(fewer + 1) - math.lgamma(trials - fewer + 1)
    return min(1.0, 2 * total * math.exp(logs - trials * math.log(2)))


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false alarm among them stays at the level that is used.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    adjusted, floor = list(p_values), 0.0
    order = sorted(
        (place for place, p in enumerate(p_values) if not math.isnan(p)), key=lambda place: p_values[place]
    )
    for rank, place in enumerate(order):
        floor = adjusted[place] = max(floor, min(1.0, (len(order) - rank) * p_values[place]))
    return adjusted


def _mcnemar_of(ours: Side, theirs: Side) -> float | None:
    if ours.outcomes is None or theirs.outcomes is None:
        return None
    return mcnemar(int((ours.outcomes > theirs.outcomes).sum()), int((theirs.outcomes > ours.outcomes).sum()))


def _differences(ours: Side, theirs: Side, centre: float = 0.0) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.asarray(ours.replicates - theirs.replicates - centre)


def _p_value(ours: Side, theirs: Side, null: np.ndarray) -> float:
    return resampled_p_value(
        null, ours.score - theirs.score, max(abs(ours.score), abs(theirs.score)), ours.units
    )


def _share(key: str, outcomes: np.ndarray) -> Callable[[np.ndarray], Scores]:
    """A `Rescorer` for a share of ones, which needs no call of the metric for each resample."""
    ones, counted = (outcomes == 1).astype(np.int64), (outcomes == outcomes).astype(np.int64)

    def rescore(times: np.ndarray) -> Scores:
        with np.errstate(invalid="ignore"):
            return {key: (times @ ones) / (times @ counted)}

    return rescore


def _swapped(side: Side, baseline: Side) -> np.ndarray:
    """The differences when a coin decides, for each unit, which system its two outputs go to."""
    samples, base, key, how = side.samples, baseline.samples, side.key, side.how
    combined(
        layout_of(Samples(0, samples.statistics), True),
        layout_of(Samples(0, base.statistics), True),
        "The result",
        "the baseline",
    )
    rescore: Callable[[np.ndarray], Scores]
    if side.outcomes is not None and baseline.outcomes is not None:
        rescore = _share(key, np.concatenate([side.outcomes, baseline.outcomes]))
    else:
        both = [Samples(each.size, each.statistics, each.weight) for each in (samples, base)]
        rescore = Rescorer(side.member, Samples.join(both))

    def differences(heads: np.ndarray) -> Scores:
        ours, theirs = (rescore(np.hstack([each, 1 - each])) for each in (heads, 1 - heads))
        with np.errstate(invalid="ignore"):
            return {key: ours[key] - theirs[key]} if key in ours and key in theirs else {}

    return _resampled(differences, _flip, samples, how).get(key, np.full(how.resamples, math.nan))


def _resampled(
    score: Callable[[np.ndarray], Scores], draw: Callable[..., None], samples: Samples, how: Resampling
) -> Scores:
    units = clusters_of(samples, how.cluster)
    scores: Scores = {}
    step = max(1, _BLOCK_CELLS // samples.size)
    if not units.any():  # One unit alone has no spread.
        return scores
    for start in range(0, how.resamples, step):
        times = np.zeros((min(step, how.resamples - start), units.max() + 1), np.int64)
        draw(times, np.uint64(int(how.seed) % 2**64), start)
        for key, values in score(times[:, units] if how.cluster else times).items():
            if key not in scores:
                scores[key] = np.full(how.resamples, math.nan)
            scores[key][start : start + len(values)] = values
    return scores


def _defined(replicates: np.ndarray, score: float) -> np.ndarray:
    """The replicates that have a value; none if the score itself has none."""
    return replicates[~np.isnan(replicates)] if not math.isnan(score) else replicates[:0]


def _percentiles(replicates: np.ndarray, level: float) -> tuple[float, float]:
    if not len(replicates):
        return math.nan, math.nan
    method = "linear" if np.isfinite(replicates).all() else "nearest"
    low, high = np.quantile(replicates, [(1 - level) / 2, (1 + level) / 2], method=method).tolist()  # type: ignore[call-overload]
    return low, high


def _require_pairs(side: Side, baseline: Side) -> None:
    samples, base, cluster = side.samples, baseline.samples, side.how.cluster
    if samples.ids is None or base.ids is None:
        raise InputError("compare pairs samples by id. Pass ids= to add, or keep_samples=True to evaluate.")
    if kind(samples.ids) != kind(base.ids) or not np.array_equal(samples.ids, base.ids):
        ours, theirs = set(samples.ids.tolist()), set(base.ids.tolist())
        gaps = [("result", ours - theirs), ("baseline", theirs - ours)]
        found = "; ".join(
            f"{len(ids):,} only in the {name}, such as {min(ids)!r}" for name, ids in gaps if ids
        )
        raise CoverageError(f"The two results cover different samples: {found}. Score both on the same ids.")
    weights, base_weights = (
        np.ones(each.size) if each.weight is None else each.weight for each in (samples, base)
    )
    if not np.array_equal(weights, base_weights):
        raise InputError("The two results weigh their samples differently. Give both the same weights.")
    if not np.array_equal(clusters_of(samples, cluster), clusters_of(base, cluster)):
        raise InputError(f"The two results differ in the slice {cluster!r}. Give both the same clusters.")


@kernel
def _draw(times: np.ndarray, seed: np.uint64, first: int) -> None:
    """For each resample, draw as many units as there are, with replacement."""
    count = times.shape[1]
    for row in range(len(times)):
        stream = _random(seed, first + row)
        for draw in range(count):
            times[
                row, np.uint64((_random(stream, draw) >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)
            ] += 1


@kernel
def _flip(times: np.ndarray, seed: np.uint64, first: int) -> None:
    for row in range(len(times)):
        stream = _random(seed, first + row)
        for unit in range(times.shape[1]):
            times[row, unit] = _random(stream, unit) >> np.uint64(63)


@kernel
def _random(seed: np.uint64, position: int) -> np.uint64:
    """SplitMix64, spelled out so that no library's new release can change an interval."""
    word = seed + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))
