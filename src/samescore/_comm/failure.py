"""What ranks tell each other when something goes wrong."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from samescore._errors import CoverageError, DeviceError, InputError, RankError, SameScoreError

_OUR_ERRORS = (InputError, CoverageError, DeviceError, RankError, SameScoreError)
_LONGEST_MESSAGE = 10_000
MOST_NAMED = 8


@dataclass(frozen=True)
class Failure:
    """An exception on one rank, as plain data."""

    rank: int
    kind: str
    message: str
    final: bool = False
    """Whether the rank left the exchange half-way, after which no other can follow."""

    @classmethod
    def of(cls, error: BaseException, rank: int, *, final: bool = False) -> "Failure":
        kind = next((ours for ours in _OUR_ERRORS if isinstance(error, ours)), type(error))
        notes = [] if isinstance(error, SameScoreError) else getattr(error, "__notes__", [])
        return cls(rank, kind.__name__, "\n".join([str(error), *notes])[:_LONGEST_MESSAGE], final)

    def encode(self) -> str:
        return json.dumps(astuple(self))

    @classmethod
    def decode(cls, text: str | bytes) -> "Failure":
        return cls(*json.loads(text))

    def rebuilt(self) -> SameScoreError | None:
        """The original error, if it was one of ours."""
        return next((ours(self.message) for ours in _OUR_ERRORS if ours.__name__ == self.kind), None)

    def for_peers(self) -> RankError:
        """The error for the other ranks. Its `__cause__` is the original, if that was one of ours."""
        if self.final and self.kind == RankError.__name__:
            return RankError(f"{self.message} (Reported by rank {self.rank}.)")
        error = RankError(
            f"rank {self.rank} failed with {self.kind}" + (self.message and f": {self.message}")
        )
        error.__cause__ = self.rebuilt()
        return error


def name_ranks(ranks: Sequence[int], total: int | None = None) -> str:
    """Each rank spelled out, so that a search of the logs for "rank 5" finds it.

    >>> name_ranks([2]), name_ranks([1, 2, 5]), name_ranks([1, 2], total=90)
    ('rank 2', 'rank 1, rank 2 and rank 5', 'rank 1, rank 2 and 88 more')
    """
    names = [f"rank {rank}" for rank in ranks[:MOST_NAMED]]
    if unnamed := (total or len(ranks)) - len(names):
        names.append(f"{unnamed} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
