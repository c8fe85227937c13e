"""Longest common subsequences for ROUGE-L, 64 cells at a time (Crochemore et al. 2001).

Bit i of a column is clear where the subsequence grows on adding the reference's token i.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from samescore._arrays import kernel
from samescore.metrics._text.tokens import Codes, Integers, Segments

Bits = NDArray[np.uint64]

_ONE = uint64(1)


def common_lengths(hypotheses: Segments, references: Segments, owners: Integers) -> Integers:
    """The length of the longest subsequence that each reference r shares with hypothesis `owners[r]`."""
    size = int(hypotheses.lengths.max(initial=0)) + 1
    lengths = np.zeros(len(owners), np.int64)
    masks, carries, columns = np.zeros((3, size), uint64)
    _common_lengths(hypotheses, references, owners, masks, carries, columns, lengths)
    return lengths


def union_lengths(
    hypotheses: Segments, references: Segments, owners: Integers, lines: Integers, their_lines: Integers
) -> Integers:
    """ROUGE-Lsum's hits for each reference: its tokens that lie on a longest subsequence of two lines.

    A token counts at most as often as the hypothesis has it. `lines` and `their_lines` are the bounds of all
    the lines in `hypotheses` and `references`, without empty ones.
    """
    ours, theirs = np.searchsorted(lines, hypotheses.bounds), np.searchsorted(their_lines, references.bounds)
    size = int(hypotheses.lengths.max(initial=0)) + 1
    blocks = int(np.diff(their_lines).max(initial=0)) // 64 + 1
    columns = np.empty(blocks * int(np.diff(lines).max(initial=0)), uint64)
    on_path = np.zeros(len(references.items), np.bool_)
    hits = np.zeros(len(owners), np.int64)
    left, right = (hypotheses.items, lines, ours), (references.items, their_lines, theirs)
    masks, carries, spare = np.zeros((3, size), uint64)
    _union_lengths(left, right, owners, masks, carries, spare, columns, on_path, hits)
    return hits


@kernel
def _sweep(words: Codes, block: Codes, masks: Bits, carries: Bits, columns: Bits) -> None:
    """Give each of `words` its column over up to 64 reference tokens, updating the carries."""
    for bit in range(len(block)):
        masks[block[bit]] |= _ONE << uint64(bit)
    column = ~uint64(0)
    for at in range(len(words)):
        matched = column & masks[words[at]]
        total = column + matched + carries[at]
        carries[at] = (matched | column & ~total) >> uint64(63)
        column = columns[at] = total | column ^ matched
    for bit in range(len(block)):
        masks[block[bit]] = 0


@kernel
def _common_lengths(
    hypotheses: Segments,
    references: Segments,
    owners: Integers,
    masks: Bits,
    carries: Bits,
    columns: Bits,
    lengths: Integers,
) -> None:
    for pair in range(len(owners)):
        words = hypotheses.items[hypotheses.bounds[owners[pair]] : hypotheses.bounds[owners[pair] + 1]]
        stop = references.bounds[pair + 1]
        for start in range(references.bounds[pair], stop, 64):
            _sweep(words, references.items[start : min(start + 64, stop)], masks, carries, columns)
        # A carry out of the last block marks a word of the hypothesis on which the subsequence grew.
        for at in range(len(words)):
            lengths[pair] += np.int64(carries[at])
            carries[at] = 0


@kernel
def _union_lengths(
    hypotheses: tuple[Codes, Integers, Integers],
    references: tuple[Codes, Integers, Integers],
    owners: Integers,
    masks: Bits,
    carries: Bits,
    spare: Bits,
    columns: Bits,
    on_path: NDArray[np.bool_],
    hits: Integers,
) -> None:
    items, lines, bounds = hypotheses
    their_items, their_lines, their_bounds = references
    for pair in range(len(owners)):
        first, last = bounds[owners[pair]], bounds[owners[pair] + 1]
        for their_line in range(their_bounds[pair], their_bounds[pair + 1]):
            start, stop = their_lines[their_line], their_lines[their_line + 1]
            for line in range(first, last):
                words = items[lines[line] : lines[line + 1]]
                for at in range(start, stop, 64):
                    block = their_items[at : min(at + 64, stop)]
                    _sweep(words, block, masks, carries, columns[(at - start) // 64 * len(words) :])
                for at in range(len(words)):
                    carries[at] = 0
                # Of several longest subsequences, this finds the one that rouge-score does.
                i, j = stop - start - 1, len(words) - 1
                while i >= 0 and j >= 0:
                    if their_items[start + i] == words[j]:
                        on_path[start + i] = True
                        i, j = i - 1, j - 1
                    elif columns[i // 64 * len(words) + j] >> uint64(i % 64) & _ONE:
                        i -= 1
                    else:
                        j -= 1
        for at in range(lines[first], lines[last]):
            spare[items[at]] += _ONE
        for at in range(their_lines[their_bounds[pair]], their_lines[their_bounds[pair + 1]]):
            if on_path[at] and spare[their_items[at]]:
                spare[their_items[at]] -= _ONE
                hits[pair] += 1
        for at in range(lines[first], lines[last]):
            spare[items[at]] = 0
