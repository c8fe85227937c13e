"""pass@k and maj@k of one question: exact means over all ways to draw k of its outputs."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from fractions import Fraction
from math import comb


def pass_at(k: int, right: Sequence[bool]) -> float:
    """The chance that k outputs, drawn without replacement, hold a right one (Chen et al., 2021).

    >>> [pass_at(k, [True, True, False, False, False]) for k in (1, 2, 5)]
    [0.4, 0.7, 1.0]
    """
    draws = comb(len(right), k)
    return (draws - comb(len(right) - sum(right), k)) / draws


def majority_at(k: int, votes: Sequence[Hashable], right: Sequence[bool]) -> float:
    """The chance that the commonest answer among k outputs is right. None does not vote, and a tie is drawn by lot.

    >>> majority_at(5, ["a", "b", "b", "a", None], [True, False, False, True, False])
    0.5
    """
    groups = Counter((vote, is_right) for vote, is_right in zip(votes, right, strict=True))
    sizes = sorted(
        (size, is_right) for (vote, is_right), size in groups.items() if vote is not None or is_right
    )
    wins = sum(
        _wins(k, len(votes), size, tuple(other for at, (other, _) in enumerate(sizes) if at != place))
        for place, (size, is_right) in enumerate(sizes)
        if is_right
    )
    return float(Fraction(wins) / comb(len(votes), k))


@functools.lru_cache(maxsize=4096)
def _wins(k: int, outputs: int, size: int, rivals: tuple[int, ...]) -> Fraction:
    """The number of draws that an answer with `size` outputs wins. A tie with t rivals counts 1 / (t + 1)."""
    wins = Fraction()
    for own in range(max(1, k - (outputs - size)), min(size, k) + 1):
        rest = k - own
        # A rival matters only if it can get as many votes. The outputs of all others may be drawn freely.
        strong = [rival for rival in rivals if min(rival, rest) >= own]
        free = outputs - size - sum(strong)
        ways = {(0, 0): 1}  # By the number of outputs drawn, and of rivals tied.
        for rival in strong:
            grown: defaultdict[tuple[int, int], int] = defaultdict(int)
            choices = [comb(rival, taken) for taken in range(own + 1)]
            for (drawn, tied), count in ways.items():
                for taken in range(min(own, rest - drawn) + 1):
                    grown[drawn + taken, tied + (taken == own)] += count * choices[taken]
            ways = grown
        wins += comb(size, own) * sum(
            Fraction(count * comb(free, rest - drawn), tied + 1) for (drawn, tied), count in ways.items()
        )
    return wins
