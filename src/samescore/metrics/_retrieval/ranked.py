"""Ranking metrics in which a query is one sample."""

import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from samescore._arrays import Array, cast, namespace
from samescore._engine.batch import Batch
from samescore._engine.checks import InputCheck, NoSharedLabel
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Statistic, Sum
from samescore.metrics._retrieval.queries import Ranking, read_ranking
from samescore.metrics._retrieval.ties import TiedScores, TieRule
from samescore.metrics._rowwise import exp, log, row_sums

_LARGEST_EXPONENT = 1000
_READERS: Mapping[str, Callable[[Batch], Ranking]] = {
    "first": read_ranking,
    "average": TieRule(0.5),
    "worst": TieRule(1.0),
}


@dataclass(frozen=True, kw_only=True)
class _Retrieval(BuiltIn):
    takes = "rankings"
    _family = "retrieval"
    _inputs = "a query's scores or ranking; its relevance"
    _reference = "trec_eval"
    higher_is_better = True
    ragged = True

    #: Count only the first k documents. Each k gives a key, such as `ndcg@10`.
    top_k: int | Sequence[int] | None = None
    #: Where relevant documents rank among others with the same score. None is `first`, with a note if it matters.
    ties: Literal["first", "average", "worst"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._depths or self._depths[0] < 1:
            raise InputError(f"{self.name}: top_k is {self.top_k}, but each k must be at least 1.")

    @property
    def _input_checks(self) -> Sequence[type[InputCheck]]:  # type: ignore[override]
        return [NoSharedLabel] if self.ties else [NoSharedLabel, TiedScores]

    @property
    def _depths(self) -> tuple[float, ...]:
        given = math.inf if self.top_k is None else self.top_k
        return tuple(sorted(set(given))) if isinstance(given, Sequence) else (given,)

    def _keys(self) -> list[str]:
        return [self.name if depth == math.inf else f"{self.name}@{depth}" for depth in self._depths]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        queries, left_out = totals["judged"].sum.tolist()
        if not queries:
            return dict.fromkeys(self._keys(), undefined("no query has a relevant document"))
        note = f"the mean leaves out {left_out:,.10g} of the queries, which have no relevant document."
        return {
            key: Score(total / queries, {"queries": queries}, [note] if left_out and not place else [])
            for place, (key, total) in enumerate(
                zip(self._keys(), totals["scores"].sum.tolist(), strict=True)
            )
        }


@dataclass(frozen=True, kw_only=True)
class Mrr(_Retrieval):
    """The mean reciprocal rank: 1 over the rank of a query's first relevant document, or 0 without one.

    A query's prediction is float scores for its candidates; its target is then
    their grades, relevant above 0, or the position of the one that is relevant. Or the prediction is ids, best
    first, or maps ids to scores; its target then lists the relevant ids, or maps ids to grades.
    A query without any relevant document is left out.

    With `ties=first`, equal scores rank by the lower index, or in a mapping by the later id, as in trec_eval. With
    `worst`, relevant documents come last in their tie. With `average`, their ranks are halfway between the best
    and the worst, which is OGB's rule.

    >>> Mrr()([[0.9, 0.5, 0.1], [0.2, 0.7]], [[0, 1, 1], [0, 1]])["mrr"]
    0.75
    """

    name = "mrr"
    _aliases = ("retrieval_mrr",)

    def _measurements(self) -> list[Measurement]:
        return [ReciprocalRanks(self._depths, self.ties or "first")]


@dataclass(frozen=True, kw_only=True)
class Ndcg(_Retrieval):
    """The sum of gain / log2(rank + 1), divided by that sum for the ideal order of all judged documents.

    Inputs are as for `Mrr`. With `ties=average`, it is the mean over all orders of equal scores, as in scikit-learn.

    >>> Ndcg(top_k=3)([["x", "y", "a"]], [{"a": 2}])
    Result(ndcg@3=0.5, count=1)
    """

    name = "ndcg"
    _aliases = ("retrieval_normalized_dcg",)

    #: A document's gain is its grade, as in trec_eval, or 2^grade - 1, as in learning to rank.
    gain: Literal["linear", "exponential"] = "linear"

    def _measurements(self) -> list[Measurement]:
        return [DiscountedGains(self._depths, self.ties or "first", self.gain)]


@dataclass(frozen=True, kw_only=True)
class RetrievalMap(_Retrieval):
    """The mean average precision: the precision at each relevant document's rank, averaged for each query.

    As in trec_eval, a relevant document that is missing or beyond `top_k` counts as 0. Inputs are as for `Mrr`.

    >>> RetrievalMap()([["x", "a"]], [["a", "b"]])["retrieval_map"]
    0.25
    """

    name = "retrieval_map"
    _aliases = ("map",)

    def _measurements(self) -> list[Measurement]:
        return [RankPrecisions(self._depths, self.ties or "first")]


@dataclass(frozen=True, kw_only=True)
class RetrievalRecall(_Retrieval):
    """The share of a query's relevant documents that are among its first `top_k`. Inputs are as for `Mrr`.

    >>> RetrievalRecall(top_k=(1, 2))([["x", "a"]], [["a", "b"]])
    Result(retrieval_recall@1=0, retrieval_recall@2=0.5, count=1)
    """

    name = "retrieval_recall"

    def _measurements(self) -> list[Measurement]:
        return [RankRecalls(self._depths, self.ties or "first")]


@dataclass(frozen=True, kw_only=True)
class RetrievalPrecision(_Retrieval):
    """Precision at k: the relevant documents among a query's first `top_k`, over k. Inputs are as for `Mrr`.

    As in trec_eval, the divisor is k even if fewer documents were retrieved.

    >>> RetrievalPrecision(top_k=(1, 4))([["x", "a"]], [["a", "b"]])
    Result(retrieval_precision@1=0, retrieval_precision@4=0.25, count=1)
    """

    name = "retrieval_precision"
    _aliases = ("precision_at_k", "precision@k")

    top_k: int | Sequence[int] = field()  # This removes the default.

    def _measurements(self) -> list[Measurement]:
        return [PrecisionsAtDepth(self._depths, self.ties or "first")]


@dataclass(frozen=True, kw_only=True)
class HitRate(_Retrieval):
    """The share of queries that have a relevant document among their first `top_k`. Inputs are as for `Mrr`.

    It is trec_eval's success, and the Hits@k of link prediction.

    >>> HitRate(top_k=(1, 2))([["x", "a"]], [["a", "b"]])
    Result(hit_rate@1=0, hit_rate@2=1, count=1)
    """

    name = "hit_rate"
    _aliases = ("hits", "hits@k", "success", "retrieval_hit_rate")

    top_k: int | Sequence[int] = field()  # This removes the default.

    def _measurements(self) -> list[Measurement]:
        return [Successes(self._depths, self.ties or "first")]


@dataclass(frozen=True)
class QueryScores(Measurement):
    """Each query's score at each depth, and whether it has a relevant document or not."""

    depths: tuple[float, ...]
    ties: str = "first"

    @property
    def host_only(self) -> bool:  # type: ignore[override]
        return self.ties != "first"

    @abstractmethod
    def fraction(self, batch: Batch, ranking: Ranking, found: Array, depth: float) -> tuple[Array, Array]:
        """Each query's numerator and denominator, where `found` marks the relevant documents within the depth."""

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        ranking = batch.read(_READERS[self.ties])
        xp, judged, scores = namespace(ranking.ranks), (ranking.grades > 0).any(1), []
        for depth in self.depths:
            found = ranking.ranks <= min(depth, sys.float_info.max)  # An infinite rank is never found.
            above, below = self.fraction(batch, ranking, found, depth)
            scores.append(above / xp.where(judged, below, 1))
        return {"scores": Sum(xp.stack(scores, 1)), "judged": Sum(xp.stack([judged, ~judged], 1))}


class ReciprocalRanks(QueryScores):
    def fraction(self, batch: Batch, ranking: Ranking, found: Array, depth: float) -> tuple[Array, Array]:
        return found.any(1), namespace(found).amin(ranking.ranks, 1)


class RankPrecisions(QueryScores):
    def fraction(self, batch: Batch, ranking: Ranking, found: Array, depth: float) -> tuple[Array, Array]:
        return row_sums(found * found.cumsum(1) / ranking.ranks), (ranking.grades > 0).sum(1)


class PrecisionsAtDepth(QueryScores):
    def fraction(self, batch: Batch, ranking: Ranking, found: Array, depth: float) -> tuple[Array, Array]:
        hits = cast(found.sum(1), "float64")
        return hits, namespace(hits).full_like(hits, depth)


class Successes(QueryScores):
    def fraction(self, batch: Batch, ranking: Ranking, found: Array, depth: float) -> tuple[Array, Array]:
        hit = cast(found.any(1), "float64")
        return hit, namespace(hit).ones_like(hit)


class RankRecalls(QueryScores):
    def fraction(self, batch: Batch, ranking: Ranking, found: Array, depth: float) -> tuple[Array, Array]:
        if ranking.complete and depth == math.inf:
            raise InputError("When all candidates have scores, retrieval_recall is always 1. Pass top_k=.")
        return cast(found.sum(1), "float64"), (ranking.grades > 0).sum(1)


@dataclass(frozen=True)
class DiscountedGains(QueryScores):
    gain: str = "linear"

    def fraction(self, batch: Batch, ranking: Ranking, found: Array, depth: float) -> tuple[Array, Array]:
        xp, gains = namespace(found), self._gains(batch, ranking.grades)
        best = -xp.sort(-gains) if xp is np else gains.sort(descending=True).values
        best = best[:, : int(min(depth, best.shape[1]))]
        places = xp.arange(2, best.shape[1] + 2, dtype=best.dtype, device=best.device)
        # The base of the logarithm cancels.
        if ranking.ties is None:
            return row_sums(found * gains / log(ranking.ranks + 1)), row_sums(best / log(places))
        before, last = np.where(np.isfinite(ranking.ties), ranking.ties, 0).astype(np.int64)
        ranks = np.arange(1.0, last.max(initial=0) + 1)
        running = np.append(0, np.cumsum((ranks <= depth) / log(ranks + 1)))
        discounts = (running[last] - running[before]) / (last - before).clip(1)
        return row_sums(gains * discounts), row_sums(best / log(places))

    def _gains(self, batch: Batch, grades: Array) -> Array:
        if self.gain == "linear":
            return grades
        problem = f"has a grade above {_LARGEST_EXPONENT}, too large for gain=exponential."
        batch.refuse("target", (grades > _LARGEST_EXPONENT).any(1), problem)
        return exp(grades * math.log(2)) - 1
