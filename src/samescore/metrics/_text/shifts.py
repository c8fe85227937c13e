"""Tercom's greedy search for the shifts and edits that turn a hypothesis into its reference.

The search is a heuristic, so its limits and tie rules are part of TER's definition. They are sacreBLEU's.

Edit distances are taken over a band around the diagonal. Two tables hold the cost of reaching each cell from
the start and of reaching the end from it. A shift changes one short stretch of the hypothesis, so trying it
costs that stretch's rows alone, however long the segment is.
"""

import math
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from samescore._arrays import kernel
from samescore.metrics._text.tokens import Codes, Integers, Segments

Costs = NDArray[np.int32]

_BAND = 25
_LONGEST_SHIFT = 10
_FARTHEST_SHIFT = 50
_MOST_TRIALS = 1000
_OUTSIDE = 2**29

# The columns of `rows`. Cell (i, j) is in the band if LOW <= j < HIGH, and lies at BASE + j in a table.
_LOW, _HIGH, _BASE = range(3)
# The columns of `candidates`.
_START, _MIDDLE, _STOP, _RANK = range(4)


def shifts_and_edits(hypotheses: Segments, references: Segments, owners: Integers) -> Integers:
    """The edits from hypothesis `owners[r]` to each reference r, a shift counting as one."""
    n, m = int(hypotheses.lengths.max(initial=0)) + 1, int(references.lengths.max(initial=0)) + 1
    cells = (2 * _BAND + 8) * n + 8 * m
    tables = tuple(np.empty((3, cells), np.int32))
    words = np.empty(n, np.uint32), np.empty(n, np.uint32), np.zeros(m + 1, np.uint32)
    alignment = np.empty(m, np.int64), np.empty(n, np.int64), np.empty(m, np.int64)
    edits = np.empty(len(owners), np.int64)
    rows, candidates = np.empty((n, 3), np.int64), np.empty((_MOST_TRIALS, 4), np.int64)
    _search_all(hypotheses, references, owners, words, alignment, rows, candidates, tables, edits)
    return edits


@kernel
def _search_all(
    hypotheses: Segments,
    references: Segments,
    owners: Integers,
    words: tuple[Codes, Codes, Codes],
    alignment: tuple[Integers, Integers, Integers],
    rows: Integers,
    candidates: Integers,
    tables: tuple[Costs, ...],
    edits: Integers,
) -> None:
    # `reference[j]` is the word that leads into column j, so it counts from 1.
    hypothesis, shifted, reference = words
    places, wrong, missed = alignment
    forward, backward, trial = tables
    for pair in range(len(owners)):
        first, origin = hypotheses.bounds[owners[pair]], references.bounds[pair]
        n, m = hypotheses.bounds[owners[pair] + 1] - first, references.bounds[pair + 1] - origin
        if n == 0 or m == 0:
            edits[pair] = n + m
            continue
        for i in range(n):
            hypothesis[i] = hypotheses.items[first + i]
        for j in range(m):
            reference[j + 1] = references.items[origin + j]
        _lay_out(n, m, rows, forward, backward, trial)

        shifts = 0
        trials: Any = np.int64(0)  # With a literal here, numba would compile the callees twice.
        # `forward` is up to date as far as row `changed`, and `backward` from row `known` on.
        changed, known = trials, n
        while True:
            _advance(hypothesis, reference, rows, changed, n, forward, forward)
            distance = forward[rows[n, _BASE] + m]
            _align(hypothesis, reference, n, m, rows, forward, places, wrong, missed)
            tried = trials
            trials = _propose(hypothesis, reference, n, m, places, wrong, missed, candidates, tried)
            if trials == _MOST_TRIALS:  # The round that reaches the limit does not count.
                break
            best, lowest = -1, distance
            for candidate in range(tried, trials):
                start, middle = candidates[candidate, _START], candidates[candidate, _MIDDLE]
                stop, rank = candidates[candidate, _STOP], candidates[candidate, _RANK]
                _retreat(hypothesis, reference, rows, known, stop, backward)
                known = min(known, stop)
                _swap(hypothesis, start, middle, stop, shifted)
                _advance(shifted, reference, rows, start, stop, forward, trial)
                cost, base = _OUTSIDE, rows[stop, _BASE]
                for cell in range(base + rows[stop, _LOW], base + rows[stop, _HIGH]):
                    cost = min(cost, trial[uint64(cell)] + backward[uint64(cell)])
                if cost < lowest or (cost == lowest and best >= 0 and rank < candidates[best, _RANK]):
                    best, lowest = candidate, cost
            if best < 0:
                break
            changed, middle, stop = (
                candidates[best, _START],
                candidates[best, _MIDDLE],
                candidates[best, _STOP],
            )
            _swap(hypothesis, changed, middle, stop, shifted)
            for i in range(changed, stop):
                hypothesis[i] = shifted[i]
            known = max(known, stop)
            shifts += 1
        edits[pair] = shifts + distance


@kernel
def _propose(
    words: Codes,
    reference: Codes,
    n: int,
    m: int,
    places: Integers,
    wrong: Integers,
    missed: Integers,
    candidates: Integers,
    count: int,
) -> int:
    """Append the shifts that are worth a trial to `candidates`, until it is full. Returns the new count.

    A run of words may move to where the reference has it, if there is an error at both ends of the move.
    That swaps the stretches from `start` to `middle` and from there to `stop`. The lowest rank wins a tie:
    the longest run, then the earliest, then the earliest target.
    """
    for i in range(n):
        for j in range(max(0, i - _FARTHEST_SHIFT), min(m, i + _FARTHEST_SHIFT + 1)):
            for length in range(1, min(_LONGEST_SHIFT, n - i, m - j) + 1):
                end = i + length
                if words[uint64(end - 1)] != reference[uint64(j + length)]:
                    break
                if wrong[end] == wrong[i] or missed[j + length] == missed[j] or i < places[j + 1] <= end:
                    continue
                for column in range(j, j + length + 1):
                    target = places[column]
                    if column > j and target == places[column - 1]:
                        continue
                    if target < i:
                        start, middle, stop = target, i, end
                    else:
                        start, middle, stop = i, end, target if target > end else min(n, target + length)
                    rank = (i - length * n) * (n + 1) + target
                    candidates[count, _START], candidates[count, _MIDDLE] = start, middle
                    candidates[count, _STOP], candidates[count, _RANK] = stop, rank
                    count += 1
                    if count == len(candidates):
                        return count
    return count


@kernel
def _lay_out(n: int, m: int, rows: Integers, forward: Costs, backward: Costs, trial: Costs) -> None:
    """Place the band, and fill in the first and last rows.

    Each row is stored with a margin of unreachable cells as wide as its neighbours can read.
    """
    slope = m / n
    width = math.ceil(slope / 2 + _BAND) if slope / 2 > _BAND else _BAND
    for i in range(n + 1):
        diagonal = math.floor(i * slope)
        rows[i, _LOW], rows[i, _HIGH] = max(0, diagonal - width), min(m + 1, diagonal + width)
    rows[n, _HIGH] = m + 1
    rows[0, _HIGH] = rows[1, _HIGH]
    size = 0
    for i in range(n + 1):
        rows[i, _BASE] = size + 1 - rows[max(0, i - 1), _LOW]
        size = rows[i, _BASE] + rows[min(n, i + 1), _HIGH] + 1
    for cell in range(size):
        forward[cell] = backward[cell] = trial[cell] = _OUTSIDE
    for j in range(rows[0, _HIGH]):
        forward[rows[0, _BASE] + j] = j
    for j in range(rows[n, _LOW], m + 1):
        backward[rows[n, _BASE] + j] = m - j


@kernel
def _advance(
    words: Codes, reference: Codes, rows: Integers, start: int, stop: int, source: Costs, table: Costs
) -> None:
    """Fill `table` from row `start + 1` to row `stop`, given row `start` of `source`."""
    for i in range(start, stop):
        above, here, word = rows[i, _BASE], rows[i + 1, _BASE], words[i]
        cost = _OUTSIDE
        for j in range(rows[i + 1, _LOW], rows[i + 1, _HIGH]):
            diagonal = source[uint64(above + j - 1)] + (word != reference[uint64(j)])
            cost = min(min(diagonal, source[uint64(above + j)] + 1), cost + 1)
            table[uint64(here + j)] = cost
        source = table


@kernel
def _retreat(words: Codes, reference: Codes, rows: Integers, start: int, stop: int, table: Costs) -> None:
    """Fill `table` from row `start - 1` back to row `stop`."""
    for i in range(start - 1, stop - 1, -1):
        here, below, word = rows[i, _BASE], rows[i + 1, _BASE], words[i]
        cost = _OUTSIDE
        for j in range(rows[i, _HIGH] - 1, rows[i, _LOW] - 1, -1):
            diagonal = table[uint64(below + j + 1)] + (word != reference[uint64(j + 1)])
            cost = min(min(diagonal, table[uint64(below + j)] + 1), cost + 1)
            table[uint64(here + j)] = cost


@kernel
def _align(
    words: Codes,
    reference: Codes,
    n: int,
    m: int,
    rows: Integers,
    table: Costs,
    places: Integers,
    wrong: Integers,
    missed: Integers,
) -> None:
    """Trace the cheapest path back, preferring a substitution, then a spare word, then a missing one.

    `places[j]` is the row at which the path enters column j. `wrong` and `missed` are running counts of the
    unmatched words in the hypothesis and the reference.
    """
    i, j = n, m
    places[0] = wrong[n] = missed[m] = 0
    while i or j:
        cost, above = table[rows[i, _BASE] + j], rows[i - 1, _BASE] + j
        differs = words[i - 1] != reference[j]
        diagonal = i > 0 and j > 0 and table[above - 1] + differs == cost
        up = diagonal or (i > 0 and table[above] + 1 == cost)
        error = differs or not diagonal
        if diagonal or not up:
            places[j] = i
            missed[j - 1] = missed[j] - error
            j -= 1
        if up:
            wrong[i - 1] = wrong[i] - error
            i -= 1


@kernel
def _swap(words: Codes, start: int, middle: int, stop: int, shifted: Codes) -> None:
    for i in range(start, stop):
        shifted[i + (stop - middle if i < middle else start - middle)] = words[i]
