"""Word and character error rates, as jiwer defines them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from samescore._arrays import kernel
from samescore.metrics._text.metric import Counts, TextMeasurement, TextMetric, ratio
from samescore.metrics._text.references import Pairs, References
from samescore.metrics._text.scripts import uncut, uncut_language, uncut_note
from samescore.metrics._text.tokenizers import JIWER_CHARACTERS, JIWER_WORDS
from samescore.metrics._text.tokens import Integers, Segments

Bits = NDArray[np.uint64]

_ONE = uint64(1)


@dataclass(frozen=True)
class WordErrors(TextMeasurement):
    def count(self, pairs: Pairs) -> dict[str, Counts]:
        counts = _errors(*pairs.words(JIWER_WORDS), pairs.references)
        return {"counts": counts, "uncut": uncut(pairs.references, JIWER_WORDS)}


@dataclass(frozen=True)
class CharacterErrors(TextMeasurement):
    def count(self, pairs: Pairs) -> dict[str, Counts]:
        return {"counts": _errors(*pairs.characters(JIWER_CHARACTERS), pairs.references)}


class _ErrorRate(TextMetric):
    _reference = "jiwer"
    higher_is_better = False

    def _formula(self, counts: Counts) -> Counts:
        edits, lengths = counts.T
        return ratio(edits, lengths, np.nan)

    def _details(self, counts: Counts) -> dict[str, Any]:
        return dict(zip(["edits", "reference_length"], counts.tolist(), strict=True))

    def _notes(self, totals: Mapping[str, Any]) -> list[str]:
        return [] if totals["counts"].sum[1] else ["undefined, because all references are empty."]


@dataclass(frozen=True, kw_only=True)
class Wer(_ErrorRate):
    """The corpus's word substitutions, deletions and insertions, divided by its reference words.

    Case and punctuation count. A sample takes the reference that needs the fewest edits; a tie goes to the
    longer one. Words end at a space, or at two or more whitespace characters of any kind.

    >>> Wer()(["we ate soup", "at noon"], ["we ate the soup", "at noon today too"])["wer"]
    0.375
    """

    name = "wer"
    _aliases = ("word_error_rate",)

    def _measurement(self) -> TextMeasurement:
        return WordErrors()

    def _notes(self, totals: Mapping[str, Any]) -> list[str]:
        language = uncut_language(totals["uncut"])
        return [uncut_note(language, "cer")] if language else super()._notes(totals)


@dataclass(frozen=True, kw_only=True)
class Cer(_ErrorRate):
    """Like `Wer`, for code points. Whitespace counts, except at the ends of a segment.

    >>> Cer()(["sitting"], ["kitten"])["cer"]
    0.5
    """

    name = "cer"
    _aliases = ("char_error_rate",)

    def _measurement(self) -> TextMeasurement:
        return CharacterErrors()


def _errors(ours: Segments, theirs: Segments, references: References) -> Counts:
    """Each sample's edits and reference length."""
    masks = np.zeros(int(max(ours.items.max(initial=0), theirs.items.max(initial=0))) + 1, uint64)
    rises, falls = np.empty((2, ours.lengths.max(initial=0)), uint64)
    edits = theirs.lengths
    _add_distances(ours, theirs, references.owners, masks, rises, falls, edits)
    best = references.first_best(theirs.lengths - (edits << 32))
    return np.stack([edits[best], theirs.lengths[best]], axis=1, dtype=np.int32)


@kernel
def _add_distances(
    ours: Segments, theirs: Segments, owners: Integers, masks: Bits, rises: Bits, falls: Bits, edits: Integers
) -> None:
    """Turn each reference's length in `edits` into its Levenshtein distance, 64 rows at a time (Myers 1999).

    Neighbouring cells differ by at most one. `up` and `down` mark where a column rises and falls within the
    block; `rises` and `falls` mark the same along the row at which the last block ended.
    """
    for pair in range(len(owners)):
        words = ours.items[ours.bounds[owners[pair]] : ours.bounds[owners[pair] + 1]]
        for at in range(len(words)):
            rises[at], falls[at] = 1, 0
        stop = theirs.bounds[pair + 1]
        for start in range(theirs.bounds[pair], stop, 64):
            block = theirs.items[start : min(start + 64, stop)]
            for bit in range(len(block)):
                masks[block[bit]] |= _ONE << uint64(bit)
            up, down, last = ~uint64(0), uint64(0), uint64(len(block) - 1)
            for at in range(len(words)):
                equal = masks[words[at]] | falls[at]
                level = ((equal & up) + up ^ up) | equal | down
                rise, fall = down | ~(level | up), level & up
                shifted_rise, shifted_fall = rise << _ONE | rises[at], fall << _ONE | falls[at]
                rises[at], falls[at] = rise >> last & _ONE, fall >> last & _ONE
                up, down = shifted_fall | ~(level | shifted_rise), level & shifted_rise
            for bit in range(len(block)):
                masks[block[bit]] = 0
        for at in range(len(words)):
            edits[pair] += np.int64(rises[at]) - np.int64(falls[at])
