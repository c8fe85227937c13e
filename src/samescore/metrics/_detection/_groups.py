"""Open Images' rule for a box around a group of objects, which is marked `group_of`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from samescore._arrays import kernel
from samescore._engine.metric import Measurement
from samescore.metrics._detection._images import Side
from samescore.metrics._detection._pairs import Pairs
from samescore.metrics._detection._voc import Voc, VocMatches, VocShapes


@dataclass(frozen=True, kw_only=True)
class VocWithGroups(Voc):
    """`shares` has, for each IoU threshold, how much of a detection must lie within a group."""

    name = "voc"

    shares: Sequence[float]

    def _measurements(self) -> list[Measurement]:
        (plain,) = super()._measurements()
        return [_GroupMatches(**vars(plain), shares=tuple(self.shares))]


@dataclass(frozen=True)
class _GroupMatches(VocMatches):
    """Detections go to single objects first, and those that find none may go to a group."""

    shares: tuple[float, ...]

    def _outcomes(
        self, wanted: Side, pairs: Pairs, shapes: VocShapes, inside: np.ndarray, counted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        groups = wanted.flags("group_of")
        overlaps = pairs.box_overlaps(shapes.found, shapes.wanted, groups)
        is_group = groups[pairs.rows()[1]]
        singles = replace(shapes, overlaps=lambda _: overlaps * ~is_group)
        hits, alarms = super()._outcomes(wanted, pairs, singles, inside, counted)
        where, taken = (pairs.firsts, pairs.starts), np.zeros(counted.shape, np.int64)
        _match_groups(*where, overlaps * is_group, np.array(self.shares), counted, taken, hits, alarms)
        return hits, alarms


@kernel
def _match_groups(
    firsts: np.ndarray,
    starts: np.ndarray,
    overlaps: np.ndarray,
    shares: np.ndarray,
    counted: np.ndarray,
    taken: np.ndarray,
    hits: np.ndarray,
    alarms: np.ndarray,
) -> None:
    """Each threshold is one bit. A detection is compared only with the group that holds most of it."""
    for detection in range(len(firsts)):
        best, closest = 0.0, 0
        for pair in range(starts[detection], starts[detection + 1]):
            if overlaps[pair] > best:
                best, closest = overlaps[pair], firsts[detection] + pair - starts[detection]
        passed = 0
        for bit in range(len(shares)):
            passed |= int(best >= shares[bit]) << bit
        for area in range(hits.shape[1] if passed else 0):
            absorbed = passed & ~hits[detection, area]
            alarms[detection, area] &= ~absorbed
            if counted[closest, area]:
                hits[detection, area] |= absorbed & ~taken[closest, area]
                taken[closest, area] |= absorbed
