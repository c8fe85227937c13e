"""COCO's compressed run lengths: whether they are sound, how much they cover, and what two of them share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samescore._arrays import kernel


class Runs(NamedTuple):
    """Mask m has the runs from `bounds[m, 0]` to `bounds[m, 1]`. They alternate, starting with the background."""

    #: The pixel before which each run stops.
    ends: np.ndarray
    bounds: np.ndarray
    areas: np.ndarray

    def pixels(self) -> np.ndarray:
        """The sum of each mask's runs."""
        sums, filled = np.zeros(len(self.bounds), np.int64), self.bounds[:, 1] > self.bounds[:, 0]
        sums[filled] = self.ends[self.bounds[filled, 1] - 1]
        return sums

    def replaced(self, masks: np.ndarray, others: "Runs") -> "Runs":
        """These runs, but the others' for the masks that are marked."""
        return Runs(
            np.concatenate([self.ends, others.ends]),
            np.where(masks[:, None], others.bounds + len(self.ends), self.bounds),
            np.where(masks, others.areas, self.areas),
        )


def covered(text: bytes) -> int:
    """The sum of the runs, or -1 if the text is not in the compressed form."""
    ends = np.zeros(len(text) + 1, np.int64)
    count = _decode(np.frombuffer(text, np.uint8), ends)
    return -1 if count < 0 else int(ends[count - 1])


def decoded(texts: Sequence[bytes]) -> Runs:
    """The runs of each text. One that is not in the compressed form has none."""
    whole = np.frombuffer(b"".join(texts), np.uint8)
    runs = Runs(np.empty(len(whole), np.int64), np.empty((len(texts), 2), np.int64), np.zeros(len(texts)))
    _decode_all(whole, np.cumsum([0, *map(len, texts)]), runs)
    return runs


@kernel
def _decode(text: np.ndarray, ends: np.ndarray) -> int:
    """Fill in the runs' ends, and return their number; or -1.

    A character, less 48, holds five bits of a signed number, and a sixth that says that more follow.
    From the fourth on, a number is the difference from the run before the last.
    """
    total = runs = last = before_last = number = shift = 0
    for index in range(len(text)):
        code = int(text[index]) - 48
        if code < 0 or code > 63 or shift > 30:
            return -1
        number |= (code & 31) << shift
        shift += 5
        if code < 32:
            run = number - ((code >> 4) << shift) + (before_last if runs > 2 else 0)
            if run < 0:
                return -1
            ends[runs] = total = total + run
            runs, before_last, last, number, shift = runs + 1, last, run, 0, 0
    return -1 if shift else runs


@kernel
def _decode_all(text: np.ndarray, cuts: np.ndarray, runs: Runs) -> None:
    ends, bounds, areas = runs
    stop = 0
    for mask in range(len(areas)):
        first, stop = stop, stop + max(0, _decode(text[cuts[mask] : cuts[mask + 1]], ends[stop:]))
        bounds[mask, 0], bounds[mask, 1] = first, stop
        for run in range(first + 1, stop, 2):
            areas[mask] += ends[run] - ends[run - 1]


@kernel
def fill_overlaps(
    detections: np.ndarray,
    targets: np.ndarray,
    firsts: np.ndarray,
    starts: np.ndarray,
    found: Runs,
    wanted: Runs,
    crowds: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    """For the pairs that `Pairs` describes: intersection over union, or for a crowd over the detection's area."""
    ours, theirs = found.ends, wanted.ends
    for place in range(len(detections)):
        d = detections[place]
        for pair in range(starts[place], starts[place + 1]):
            t = targets[firsts[place] + pair - starts[place]]
            i, j, shared = found.bounds[d, 0] + 1, wanted.bounds[t, 0] + 1, 0
            while i < found.bounds[d, 1] and j < wanted.bounds[t, 1]:
                shared += max(0, min(ours[i], theirs[j]) - max(ours[i - 1], theirs[j - 1]))
                i, j = (i + 2, j) if ours[i] < theirs[j] else (i, j + 2)
            if shared:
                area = found.areas[d]
                overlaps[pair] = shared / (area if crowds[t] else area + wanted.areas[t] - shared)
