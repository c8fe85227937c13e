"""Equal scores: the rules `ties=average` and `ties=worst`, and a note for a user who has chosen no rule."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from samescore._arrays import Array, as_array, to_host
from samescore._engine.batch import Batch
from samescore._engine.checks import RowCheck
from samescore.metrics._retrieval.queries import Ranking, read_ranking


class TiedScores(RowCheck):
    """Where the relevant candidate is always listed first, a model that scores all alike would look perfect."""

    def flagged(self, batch: Batch) -> Array:
        tied = batch.read(read_ranking).tied
        return tied() if tied else np.zeros(batch.size, bool)

    def note(self, evidence: set[str]) -> str:
        return (
            "Some relevant documents have the same score as other candidates, and the one listed first ranked first. "
            "Pass ties=average or ties=worst for a score that ignores the order, or ties=first if this is meant."
        )


@dataclass(frozen=True)
class TieRule:
    """Called with a batch on the host, it gives the `Ranking`."""

    #: The share of the irrelevant documents with its score that rank before a relevant one.
    share: float

    def __call__(self, batch: Batch) -> Ranking:
        given = batch.read(read_ranking)
        ranks, grades = given.ranks.copy(), given.grades.copy()
        spans = np.stack([ranks - 1, ranks])
        for row, ordered in _ordered_scores(batch, given):
            found = np.flatnonzero(np.isfinite(ranks[row]))
            places = ranks[row, found].astype(np.int64) - 1
            own, others = ordered[places], np.delete(ordered, places)
            before, through = (np.searchsorted(others, own, side) for side in ("left", "right"))
            ranks[row, found] = np.arange(1, len(own) + 1) + before + self.share * (through - before)
            relevance = grades[row, found]
            grades[row, found] = relevance[np.lexsort((relevance, own))]
            spans[:, row, found] = [np.searchsorted(ordered, own, side) for side in ("left", "right")]
        return Ranking(ranks, grades, given.complete, spans if self.share < 1 else None)


def _ordered_scores(batch: Batch, given: Ranking) -> Iterator[tuple[int, np.ndarray]]:
    """Each query's negated scores, ascending, so in the order of its ranks. A list of ids has no scores."""
    for row, prediction in enumerate(batch.given("prediction")):
        if isinstance(prediction, Mapping):
            yield row, np.sort(-np.array(list(prediction.values()), np.float64))
        elif given.complete:
            yield row, np.sort(-to_host(as_array(prediction, "prediction")).astype(np.float64))
