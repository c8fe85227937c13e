"""How many n-grams a hypothesis shares with its references: the heart of BLEU, chrF, ROUGE-N and token F1."""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from samescore._arrays import kernel
from samescore.metrics._text.tokens import Codes, Integers, Segments

HIGHEST_ORDER = 32

_SLOTS_PER_TOKEN = 8
_GOLDEN = uint64(0x9E3779B97F4A7C15)
_ONE = uint64(1)


def ngram_totals(lengths: Integers, orders: int) -> Integers:
    """The number of n-grams in segments of these lengths, for n from 1: shape (segments, orders)."""
    totals: Integers = np.maximum(lengths - np.arange(orders)[:, None], 0)
    return totals.T


def pooled_matches(hypotheses: Segments, references: Segments, groups: Integers, orders: int) -> Integers:
    """Shared n-grams, shape (samples, orders). Each counts at most as often as some one reference has it."""
    return _matches(hypotheses, references, np.arange(len(groups) - 1), groups, orders)


def paired_matches(hypotheses: Segments, references: Segments, owners: Integers, orders: int) -> Integers:
    """The n-grams that each reference r shares with hypothesis `owners[r]`: shape (references, orders)."""
    return _matches(hypotheses, references, owners, np.arange(len(owners) + 1), orders)


def _matches(
    hypotheses: Segments, references: Segments, owners: Integers, groups: Integers, orders: int
) -> Integers:
    longest = int(hypotheses.lengths.max(initial=0))
    widest = int(np.diff(references.bounds[groups]).max(initial=0))
    size = 2 * _SLOTS_PER_TOKEN << longest.bit_length()
    matches = np.zeros((len(owners), orders), np.int64)
    ours, theirs = tuple(np.empty((2, longest), np.uint32)), tuple(np.empty((2, widest), np.uint32))
    table = np.zeros(size, uint64), *np.zeros((3, size), np.uint32)
    _match(hypotheses, references, owners, groups, ours, theirs, references.lengths, table, matches)
    return matches


@kernel
def _match(
    hypotheses: Segments,
    references: Segments,
    owners: Integers,
    groups: Integers,
    ours: tuple[Codes, ...],
    theirs: tuple[Codes, ...],
    their_counts: Integers,
    table: tuple[NDArray[Any], ...],
    matches: Integers,
) -> None:
    """Match order by order, keeping only the positions whose n-gram is still on both sides.

    An n-gram is named by its slot in a hash table. The key of the next longer one is that name beside the
    next token, so a key is one word at any order, and equal keys mean equal n-grams. A slot counts how often
    the hypothesis has its n-gram (`wanted`), how often a reference does (`seen`), and the most that any did.
    """
    items, bounds = hypotheses
    their_items, their_bounds = references
    names, positions = ours
    their_names, their_positions = theirs
    keys, wanted, seen, most = table
    for group in range(len(owners)):
        start, stop = bounds[owners[group]], bounds[owners[group] + 1]
        first, last = groups[group], groups[group + 1]
        live = uint64(stop - start)
        shift = uint64(60)
        while ~uint64(0) >> shift < uint64(_SLOTS_PER_TOKEN) * live:
            shift -= _ONE
        for at in range(live):
            names[at], positions[at] = 0, at
        for at in range(uint64(their_bounds[last] - their_bounds[first])):
            their_names[at], their_positions[at] = 0, at

        for order in range(matches.shape[1]):
            origin = uint64(start + order)
            if live and origin + positions[live - _ONE] == uint64(stop):
                live -= _ONE
            for at in range(live):
                key = _key(names[at], items[origin + positions[at]])
                slot = names[at] = _slot(keys, key, shift)
                keys[slot] = key
                wanted[slot] += 1

            origin = uint64(their_bounds[first] + order)
            for reference in range(first, last):
                kept = base = uint64(their_bounds[reference] - their_bounds[first])
                end = base + uint64(their_counts[reference])
                if end > base and origin + their_positions[end - _ONE] == uint64(their_bounds[reference + 1]):
                    end -= _ONE
                for at in range(base, end):
                    position = their_positions[at]
                    slot = _slot(keys, _key(their_names[at], their_items[origin + position]), shift)
                    shared = uint64(keys[slot] != 0)
                    seen[slot] += shared
                    their_names[kept], their_positions[kept] = slot, position
                    kept += shared
                their_counts[reference] = kept - base
                if last - first > 1:
                    source, target = (seen, most) if reference < last - 1 else (most, seen)
                    for at in range(live):
                        target[names[at]] = max(target[names[at]], source[names[at]])
                        source[names[at]] = 0

            # Counting each slot down to zero finds min(wanted, seen), and leaves the table empty.
            kept = matched = uint64(0)
            for at in range(live):
                name = names[at]
                left, found = wanted[name] - _ONE, uint64(seen[name])
                matched += uint64(left < found)
                keys[name], wanted[name], seen[name] = 0, left, min(left, found)
                names[kept], positions[kept] = name, positions[at]
                kept += uint64(found > 0)
            matches[group, order], live = matched, kept


@kernel
def _key(name: np.uint32, token: np.uint32) -> uint64:
    """Never zero, which marks an empty slot."""
    return (uint64(name) << uint64(32)) + uint64(token) + _ONE


@kernel
def _slot(keys: NDArray[uint64], key: uint64, shift: uint64) -> uint64:
    """Where `key` is, or else the empty slot where it belongs, among the first 2 ** (64 - shift)."""
    slot = key * _GOLDEN >> shift
    while min(keys[slot], keys[slot] ^ key):  # One branch that is rarely taken, where two would be erratic.
        slot = (slot + _ONE) & (~uint64(0) >> shift)
    return slot
