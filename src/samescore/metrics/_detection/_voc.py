"""Pascal VOC's mean average precision."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samescore._arrays import kernel
from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement, Score
from samescore._errors import InputError
from samescore._stats.statistics import Statistic
from samescore.metrics._detection._base import DetectionMetric, percent
from samescore.metrics._detection._images import BoxFormat, Side, read_sides
from samescore.metrics._detection._outcomes import WHOLE_CURVE, Outcomes, outcome_rows, with_repeats_noted
from samescore.metrics._detection._pairs import Pairs

#: With the bits that MMEval uses, in which 0.3, 0.6 and 0.7 lie just above those recalls.
_ELEVEN_POINTS = np.arange(11) * 0.1


@dataclass(frozen=True, kw_only=True)
class Voc(DetectionMetric):
    """Pascal VOC's average precision of boxes, averaged over the classes that have targets.

    Inputs and ties are as for `Coco`. A detection is compared only with the target of its class that it overlaps
    most, and is a false alarm if a better detection took that one. Targets flagged in `difficult` or `iscrowd` do
    not count, nor do their detections. VOC's own annotations need `box_format="xyxy_inclusive"`.

    >>> target = [{"boxes": [[0, 0, 9, 9], [20, 20, 29, 29]], "labels": ["cat", "cat"]}]
    >>> prediction = [{"boxes": [[40, 40, 49, 49], [0, 0, 9, 9]], "labels": ["cat", "cat"], "scores": [0.9, 0.8]}]
    >>> Voc()(prediction, target)["voc"]  # A precision of 1/2, up to a recall of 1/2.
    0.25
    """

    name = "voc"

    #: Several are averaged, and each gets a key of its own, such as `voc@50`.
    iou_thresholds: float | Sequence[float] = 0.5
    #: The whole area under the precision envelope (from VOC 2010 on), or its mean at 11 recalls (VOC 2007).
    interpolation: Literal["area", "11point"] = "area"
    #: Pairs `(low, high)`, None being no limit. Each gives a key `voc_area_low_high`, for low <= area < high.
    area_ranges: Sequence[Sequence[float | None]] | None = None
    #: Whether `details` also has the precision and the recall after every detection.
    curves: bool = False

    def _ranges(self) -> dict[str, tuple[float, float]]:
        ranges = {self.name: (0.0, math.inf)}
        for given in self.area_ranges or ():
            low, high = given if len(given) == 2 else (0.0, 0.0)
            low, high = low or 0.0, math.inf if high is None else high
            key = f"voc_area_{low:.15g}_{high:.15g}"
            if not 0 <= low < high or key in ranges:
                raise InputError(f"voc: area_ranges has {given!r}, but each must be another (low, high).")
            ranges[key] = (low, high)
        return ranges

    def _single_thresholds(self) -> dict[str, int]:
        thresholds = self._checked_thresholds(self.iou_thresholds)
        return {f"voc@{percent(each)}": place for place, each in enumerate(thresholds) if len(thresholds) > 1}

    def _measurements(self) -> list[Measurement]:
        thresholds = self._checked_thresholds(self.iou_thresholds)
        return [VocMatches(self.box_format, thresholds, tuple(self._ranges().values()))]

    def _keys(self) -> list[str]:
        return [*self._ranges(), *self._single_thresholds()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        outcomes = Outcomes(totals, len(self._checked_thresholds(self.iou_thresholds)))
        precisions = outcomes.average_precisions(
            WHOLE_CURVE if self.interpolation == "area" else _ELEVEN_POINTS
        )
        lack, scores = "there is no target that counts", {}
        for area, key in enumerate(self._ranges()):
            scores[key] = outcomes.mean(
                precisions[:, area].mean(-1),
                area,
                f"{lack} in that range of areas" if area else lack,
                per_threshold=precisions[:, area].tolist(),
                detections=np.diff(outcomes.starts).tolist(),
                **(outcomes.curves(area) if self.curves else {}),
            )
        for key, threshold in self._single_thresholds().items():
            scores[key] = outcomes.mean(precisions[:, 0, threshold], 0, lack)
        return with_repeats_noted(scores, totals)


@dataclass(frozen=True)
class VocShapes:
    """The detections and the targets as they were read, their areas, and the IoU of each pair."""

    found: np.ndarray
    wanted: np.ndarray
    areas: np.ndarray
    target_areas: np.ndarray
    overlaps: Callable[[Pairs], np.ndarray]


@dataclass(frozen=True)
class VocMatches(Measurement):
    """The outcome of each detection, for each range of areas."""

    host_only = True

    box_format: BoxFormat
    thresholds: tuple[float, ...]
    ranges: tuple[tuple[float, float], ...]

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        found, wanted = sides = read_sides(batch)
        shapes = self._shapes(found, wanted)
        scores, labels = found.scores(), (found.labels(), wanted.labels())
        pairs = Pairs.of(found, wanted, scores, labels)
        difficult = wanted.flags("difficult") | wanted.flags("iscrowd")
        counted = self._within(shapes.target_areas) & ~difficult[:, None]
        inside = self._within(shapes.areas)[pairs.detections]
        hits, alarms = self._outcomes(wanted, pairs, shapes, inside, counted[pairs.targets])
        return outcome_rows(sides, labels, scores, pairs, hits, alarms, counted, len(self.thresholds))

    def _shapes(self, found: Side, wanted: Side) -> VocShapes:
        boxes, targets = found.boxes(self.box_format), wanted.boxes(self.box_format)
        areas, target_areas = (each[:, 2] * each[:, 3] for each in (boxes, targets))
        return VocShapes(
            boxes, targets, areas, target_areas, lambda pairs: pairs.box_overlaps(boxes, targets)
        )

    def _outcomes(
        self, wanted: Side, pairs: Pairs, shapes: VocShapes, inside: np.ndarray, counted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The hits and the false alarms. They, `inside` and `counted` are in the order of `pairs`."""
        hits, alarms = np.zeros((2, *inside.shape), np.int64)
        _match(
            pairs.firsts,
            pairs.starts,
            shapes.overlaps(pairs),
            np.array(self.thresholds),
            inside,
            counted,
            np.zeros(len(counted), np.int64),
            hits,
            alarms,
        )
        return hits, alarms

    def _within(self, areas: np.ndarray) -> np.ndarray:
        return np.stack([(areas >= low) & (areas < high) for low, high in self.ranges], 1)


@kernel
def _match(
    firsts: np.ndarray,
    starts: np.ndarray,
    overlaps: np.ndarray,
    thresholds: np.ndarray,
    inside: np.ndarray,
    counted: np.ndarray,
    taken: np.ndarray,
    hits: np.ndarray,
    alarms: np.ndarray,
) -> None:
    """Each threshold is one bit. Of targets with equal overlap, the first that is not difficult is the closest."""
    for detection in range(len(firsts)):
        best, closest = 0.0, firsts[detection]
        for pair in range(starts[detection], starts[detection + 1]):
            target = firsts[detection] + pair - starts[detection]
            if overlaps[pair] > best or (overlaps[pair] == best and counted[target, 0] > counted[closest, 0]):
                best, closest = overlaps[pair], target
        passed = 0
        for bit in range(len(thresholds)):
            passed |= int(best >= thresholds[bit]) << bit
        for area in range(inside.shape[1]):
            if inside[detection, area]:
                alarms[detection, area] = (1 << len(thresholds)) - 1 - passed
            if passed and counted[closest, area]:
                hits[detection, area] = passed & ~taken[closest]
                alarms[detection, area] |= passed & taken[closest]
        if passed:
            taken[closest] |= passed
