"""Text becomes tokens, and tokens become numbers, without a Python object for either."""

import enum
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from samescore._arrays import kernel

Codes = NDArray[np.uint32]
Integers = NDArray[np.int64]

_ZERO, _ONE = uint64(0), uint64(1)


class Role(enum.IntEnum):
    """What a character does to the token around it."""

    SPACE = 1  # ends it, and is dropped
    LETTER = 2  # continues it
    DIGIT = 3  # continues it, and changes what POINT and DASH do
    ALONE = 4  # is a token
    POINT = 5  # is a token, except inside a number
    DASH = 6  # is a token after a digit, and otherwise a letter
    EDGE = 7  # is a token at a word's end, or else at its start; only one is cut off each word
    MARK = 8  # stays with the character before it, and is dropped if that was


class Segments(NamedTuple):
    """Segments laid end to end: segment i is `items[bounds[i]:bounds[i + 1]]`."""

    items: Codes
    bounds: Integers

    @property
    def lengths(self) -> Integers:
        return self.bounds[1:] - self.bounds[:-1]


class Tokens(NamedTuple):
    """Token t is `codes[starts[t]:starts[t + 1]]`, and segment i has tokens `bounds[i]` to `bounds[i + 1]`."""

    codes: Codes
    starts: Integers
    hashes: Codes
    bounds: Integers

    @property
    def characters(self) -> Segments:
        """The code points that each segment kept."""
        return Segments(self.codes, self.starts[self.bounds])

    def spaced(self) -> list[str]:
        """Each segment as text again, with a space after every token."""
        text = np.insert(self.codes, self.starts[1:], ord(" ")).tobytes().decode("utf-32-le", "surrogatepass")
        return [
            text[start:stop] for start, stop in pairwise((self.starts[self.bounds] + self.bounds).tolist())
        ]


@dataclass(frozen=True)
class Tokenizer:
    """Lowercases if asked, applies `rewrite`, and cuts the result by the `role` of each character.

    Unless `padded`, a point at either end of a segment behaves as if a digit lay beyond it. If `markup` is given,
    `rewrite` is needed only where one of those strings occurs.
    """

    role: Callable[[str], Role]
    rewrite: Callable[[Sequence[str]], Sequence[str]] | None = None
    lowercase: bool = False
    padded: bool = True
    markup: tuple[str, ...] = ()

    def __call__(self, texts: Sequence[str]) -> Tokens:
        whole = "".join(texts)
        # Lowercasing could make markup, as it does of <SKIPPED>.
        skipped = self.markup and not self.lowercase and not any(mark in whole for mark in self.markup)
        rewrite = None if skipped else self.rewrite
        by_table = self.lowercase and not rewrite and not _lowercases_in_context(whole)
        given = texts
        if self.lowercase and not by_table:
            texts = [text.lower() for text in texts]
        if rewrite:
            texts = rewrite(texts)
        entries = self._entries(whole if texts is given else "".join(texts), by_table)
        bounds = offsets(np.fromiter(map(len, texts), np.int64, len(texts)))
        starts, hashes = np.empty(len(entries) + 1, np.int64), np.empty(len(entries) + 1, np.uint32)
        kept, count = _cut(entries, bounds, self.padded, starts, hashes)
        return Tokens(entries[:kept], starts[: count + 1].copy(), hashes[1 : count + 1].copy(), bounds)

    def _entries(self, text: str, lowercase: bool) -> Codes:
        """For each character, its code point (lowercased if asked) above a byte that holds its role."""
        table = _table(self.role, lowercase)
        entries = np.array([text]).view(np.uint32)[: len(text)]
        if not _look_up(table, entries):
            new = entries & 255 == 0
            codes = entries[new] >> 8
            for code in np.flatnonzero(np.bincount(codes)).tolist():
                character = chr(code).lower() if lowercase else chr(code)
                table[code] = ord(character) << 8 | self.role(character)
            entries[new] = table[codes]
        return entries


def _lowercases_in_context(text: str) -> bool:
    """Whether `text` has one of the two capitals that a table cannot lowercase."""
    return "İ" in text or "Σ" in text


@functools.cache
def _table(role: Callable[[str], Role], lowercase: bool) -> Codes:
    """Filled in as characters turn up: classifying all of Unicode would add a second to every start."""
    return np.zeros(sys.maxunicode + 1, np.uint32)


def offsets(lengths: NDArray[np.int64 | np.bool_]) -> Integers:
    """Where each of several runs starts when they are laid end to end, and where the last one stops."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def number(hypotheses: Tokens, references: Tokens, groups: Integers) -> tuple[Segments, Segments]:
    """Replace each token by a number, given that sample i has references `groups[i]` to `groups[i + 1]`.

    A hypothesis's token gets its first position in that hypothesis, from 1. A reference's token gets the
    number that it has in the sample's hypothesis, or 0 if it is not there. Hashes only choose where to look.
    """
    left = Segments(np.empty(len(hypotheses.hashes), np.uint32), hypotheses.bounds)
    right = Segments(np.empty(len(references.hashes), np.uint32), references.bounds)
    slots = np.zeros(16 * (left.lengths.max(initial=0) + 1), np.uint32)
    _number(hypotheses, references, groups, slots, left.items, right.items)
    return left, right


@kernel
def _look_up(table: Codes, codes: Codes) -> bool:
    """Replace each code point by its entry, or give it the role 0; and say whether all had one."""
    complete = True
    for at in range(len(codes)):
        entry = table[codes[at]]
        if entry == 0:
            entry, complete = codes[at] << 8, False
        codes[at] = entry
    return complete


@kernel
def _cut(entries: Codes, bounds: Integers, padded: bool, starts: Integers, hashes: Codes) -> tuple[int, int]:
    """Turn `entries` into the kept code points and `bounds` into token numbers, both in place.

    Words are too short for the processor to predict their ends, so the common roles take no branch: `keep`,
    `begins` and `opened` are 0 or 1, and enter by arithmetic.
    """
    kept = count = digest = _ZERO
    beyond = Role.SPACE.value if padded else Role.DIGIT.value
    stop = 0
    for segment in range(len(bounds) - 1):
        start, stop = stop, bounds[segment + 1]
        before, opened, paired = beyond, _ZERO, -2
        keep = _ZERO
        for at in range(start, stop):
            entry = entries[uint64(at)]
            role = entry & 255
            if role < Role.ALONE.value:
                keep = uint64(role >> 1)
                begins, opened = keep & ~opened, keep
            elif role == Role.MARK.value:
                begins = _ZERO
            else:
                alone = True
                if role == Role.DASH.value:
                    alone = at > start and before == Role.DIGIT.value
                elif role == Role.POINT.value:
                    # mteval's pattern consumes a non-digit and a point together, so it skips every other
                    # point in a row of them.
                    if before != Role.DIGIT.value and paired != at - 1:
                        paired = at
                    after = entries[at + 1] & 255 if at + 1 < stop else beyond
                    alone = paired == at or after != Role.DIGIT.value
                elif role == Role.EDGE.value:
                    last = at
                    while last + 1 < stop and entries[last + 1] & 255 != Role.SPACE.value:
                        last += 1
                        if before != Role.SPACE.value:
                            break
                    leads = before == Role.SPACE.value and entries[last] & 255 != Role.EDGE.value
                    alone = last == at or leads
                keep, begins, opened = _ONE, uint64(alone or not opened), uint64(not alone)
            before = role
            code = uint64(entry >> 8)
            entries[kept], starts[count] = code, kept
            kept, count = kept + keep, count + begins
            digest = (digest * uint64(8191) & begins - _ONE) + code
            hashes[count * keep] = digest
        bounds[segment + 1] = count
    starts[count] = kept
    return int(kept), int(count)


@kernel
def _number(
    hypotheses: Tokens, references: Tokens, groups: Integers, slots: Codes, left: Codes, right: Codes
) -> None:
    known_codes, known_starts, known_hashes, bounds = hypotheses
    for sample in range(len(groups) - 1):
        first, last = bounds[sample], bounds[sample + 1]
        size = 8
        while size < 8 * (last - first):
            size *= 2
        for side in range(2):
            codes, starts, hashes, _ = references if side else hypotheses
            numbers = right if side else left
            start = references.bounds[groups[sample]] if side else first
            stop = references.bounds[groups[sample + 1]] if side else last
            for token in range(start, stop):
                at, length = starts[token], starts[token + 1] - starts[token]
                slot = (hashes[token] * 0x61C88647 & 0xFFFFFFFF) * size >> 32
                while slots[slot]:
                    known = first + slots[slot] - 1
                    there = known_starts[known]
                    if known_hashes[known] == hashes[token] and known_starts[known + 1] - there == length:
                        same = 0
                        while same < length and known_codes[uint64(there + same)] == codes[uint64(at + same)]:
                            same += 1
                        if same == length:
                            break
                    slot = (slot + 1) & (size - 1)
                if not side and not slots[slot]:
                    slots[slot] = token - first + 1
                numbers[token] = slots[slot]
        for slot in range(size):
            slots[slot] = 0
