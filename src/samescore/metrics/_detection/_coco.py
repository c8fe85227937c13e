"""COCO's average precision and recall, for boxes, masks and keypoints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from samescore._arrays import kernel
from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement, Score
from samescore._errors import InputError
from samescore._stats.statistics import Statistic
from samescore.metrics._detection._base import DetectionMetric, percent
from samescore.metrics._detection._images import BoxFormat, Side, read_sides
from samescore.metrics._detection._masks import read_runs
from samescore.metrics._detection._outcomes import Outcomes, outcome_rows, with_repeats_noted
from samescore.metrics._detection._pairs import Pairs

IouType = Literal["bbox", "segm", "keypoints"]

RECALL_POINTS = np.linspace(0, 1, 101)
AREA_LIMITS = (32.0**2, 96.0**2)
_LARGEST_AREA = 1e10
SIZES = ("any", "small", "medium", "large")
#: How much COCO's annotators disagreed: on the nose, then on the two eyes, ears, shoulders and so on to the ankles.
_PERSON_SIGMAS = tuple(
    (np.repeat([0.26, 0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)[1:] / 10).tolist()
)


class _Figure(NamedTuple):
    """One line of the summary. A `threshold` of None averages over them, and a `cap` makes it a recall."""

    size: int = 0
    threshold: int | None = None
    cap: int | None = None


@dataclass(frozen=True, kw_only=True)
class Coco(DetectionMetric):
    """COCO's mean average precision and recall, as pycocotools defines them.

    A sample is an image. Its prediction maps `boxes` (n, 4), `masks` or `keypoints`, with `labels` and `scores`, to
    arrays. Its target has the same without scores, and may have `iscrowd`, `area` and `image_id`. By falling score,
    each detection takes the free target of its class that it overlaps most. Precision is read at 101 recalls, and
    averaged over them, the thresholds, and the classes that have targets; `details` has each class's value.

    Equal scores rank by `image_id`, else by the `ids` of `add`, else by a hash of the image's own outcomes. Within
    an image they keep their order. Matching runs on the host, so `add` waits for tensors on an accelerator.

    >>> target = [{"boxes": [[10, 10, 30, 30]], "labels": [1]}]
    >>> prediction = [{"boxes": [[10, 10, 30, 26.5]], "labels": [1], "scores": [0.9]}]
    >>> Coco()(prediction, target)["map"]  # An IoU of 0.825 passes 7 of the 10 thresholds.
    0.7
    """

    name = "coco"
    _aliases = ("map", "mean_average_precision")
    _reference = "pycocotools"

    #: What is compared: boxes, masks, or keypoints by their object keypoint similarity.
    iou_type: IouType = "bbox"
    #: By default 0.5 to 0.95 in steps of 0.05.
    iou_thresholds: float | Sequence[float] | None = None
    #: Caps on the detections of one image and class: by default (1, 10, 100), and 20 for keypoints. Each gives a
    #: key `mar@cap`, and all other keys use the largest.
    max_detections: int | Sequence[int] | None = None
    #: The areas at which small objects become medium, and medium ones large: by default 32^2 and 96^2.
    area_limits: Sequence[float] | None = None
    #: Whether any detection may match any target, as for proposals. Labels are then optional.
    class_agnostic: bool = False
    #: One spread for each keypoint; by default those of COCO's 17 points of a person.
    sigmas: Sequence[float] | None = None

    @property
    def _geometry(self) -> Literal["boxes", "masks", "keypoints"]:
        return "boxes" if self.iou_type == "bbox" else "masks" if self.iou_type == "segm" else "keypoints"

    @property
    def _caps(self) -> tuple[int, ...]:
        usual = (20,) if self.iou_type == "keypoints" else (1, 10, 100)
        return self._checked_caps(
            "max_detections", usual if self.max_detections is None else self.max_detections
        )

    def _measurements(self) -> list["CocoMatches"]:
        limits = AREA_LIMITS if self.area_limits is None else tuple(self.area_limits)
        if len(limits) != 2 or not 0 <= limits[0] <= limits[1]:
            raise InputError(f"coco: area_limits is {limits!r}, but it must be two areas, the smaller first.")
        if self.sigmas is not None and (self.iou_type != "keypoints" or min(self.sigmas, default=0) <= 0):
            raise InputError(
                "coco: sigmas needs iou_type=keypoints, and a positive number for each keypoint."
            )
        thresholds = self._checked_thresholds(self.iou_thresholds)
        sigmas = tuple(self.sigmas or _PERSON_SIGMAS) if self.iou_type == "keypoints" else ()
        options = (self.box_format, thresholds, self._caps[-1], limits, self.class_agnostic, sigmas)
        return [CocoMatches(self.iou_type, *options)]

    def _keys(self) -> list[str]:
        return list(self._figures())

    def _figures(self) -> dict[str, _Figure]:
        keypoints, cap = self.iou_type == "keypoints", self._caps[-1]
        percents = [percent(each) for each in self._checked_thresholds(self.iou_thresholds)]
        named = {each: percents.index(each) for each in ("50", "75") if each in percents}
        sizes = (2, 3) if keypoints else (1, 2, 3)  # COCO has no keypoints on small persons.
        return {
            "map": _Figure(),
            **{f"map@{name}": _Figure(threshold=threshold) for name, threshold in named.items()},
            **{f"map_{SIZES[size]}": _Figure(size) for size in sizes},
            **{f"mar@{each}": _Figure(cap=each) for each in self._caps},
            **{
                f"mar_iou{name}": _Figure(0, threshold, cap) for name, threshold in named.items() if keypoints
            },
            **{f"mar_{SIZES[size]}": _Figure(size, cap=cap) for size in sizes},
        }

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        outcomes = Outcomes(totals, len(self._checked_thresholds(self.iou_thresholds)))
        precisions = outcomes.average_precisions(RECALL_POINTS)
        scores = {}
        for key, (size, threshold, cap) in self._figures().items():
            if cap is not None:
                per_class = outcomes.recalls(size, cap, threshold)
            else:
                per_class = (
                    precisions[:, size].mean(-1) if threshold is None else precisions[:, size, threshold]
                )
            lack = f"there is no {SIZES[size]} target" if size else "there is no target that counts"
            scores[key] = outcomes.mean(per_class, size, lack)
        return with_repeats_noted(scores, totals)


@dataclass(frozen=True)
class CocoMatches(Measurement):
    """The outcome of each detection, for objects of any size, then for small, medium and large ones."""

    host_only = True

    iou_type: IouType
    box_format: BoxFormat
    thresholds: tuple[float, ...]
    cap: int
    area_limits: tuple[float, ...]
    class_agnostic: bool
    sigmas: tuple[float, ...]

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        found, wanted = sides = read_sides(batch)
        shapes = self._shapes(*sides)
        scores, required = found.scores(), not self.class_agnostic
        labels = found.labels(required=required), wanted.labels(required=required)
        pairs = Pairs.of(found, wanted, scores, labels, cap=self.cap, across_classes=self.class_agnostic)
        if self.class_agnostic:
            labels = np.zeros(len(labels[0]), np.int64), np.zeros(len(labels[1]), np.int64)
        return self._outcomes(sides, labels, scores, pairs, shapes, wanted.flags("iscrowd"))

    def _outcomes(
        self,
        sides: tuple[Side, Side],
        labels: tuple[np.ndarray, np.ndarray],
        scores: np.ndarray,
        pairs: Pairs,
        shapes: "Shapes",
        crowds: np.ndarray,
    ) -> dict[str, Statistic]:
        counted = self._within(shapes.target_areas) & ~(crowds | shapes.unusable)[:, None]
        inside = self._within(sides[0].areas(shapes.areas)[pairs.detections])
        if shapes.excused is not None:
            inside[shapes.excused[pairs.detections]] = False
        hits, alarms = np.zeros((2, *inside.shape), np.int64)
        _match(
            pairs.firsts,
            pairs.starts,
            shapes.overlaps(pairs, crowds),
            np.minimum(self.thresholds, 1 - 1e-10),  # A threshold of 1 forgives rounding.
            inside,
            counted.take(pairs.targets, 0),
            crowds[pairs.targets],
            np.zeros(counted.shape, np.int64),
            np.empty((2, len(counted)), np.int64),
            hits,
            alarms,
        )
        return outcome_rows(sides, labels, scores, pairs, hits, alarms, counted, len(self.thresholds))

    def _within(self, areas: np.ndarray) -> np.ndarray:
        """(objects, sizes). An area that equals a limit belongs to both sizes."""
        small, large = self.area_limits
        sane = areas <= _LARGEST_AREA
        return np.stack(
            [sane, areas <= small, (areas >= small) & (areas <= large), (areas >= large) & sane], 1
        )

    def _shapes(self, found: Side, wanted: Side) -> "Shapes":
        read = {"bbox": self._boxes, "segm": self._masks, "keypoints": self._keypoints}[self.iou_type]
        return read(found, wanted)

    def _boxes(self, found: Side, wanted: Side) -> "Shapes":
        boxes, target_boxes = found.boxes(self.box_format), wanted.boxes(self.box_format)
        return Shapes(
            boxes[:, 2] * boxes[:, 3],
            wanted.areas(target_boxes[:, 2] * target_boxes[:, 3]),
            lambda pairs, crowds: pairs.box_overlaps(boxes, target_boxes, crowds),
        )

    def _masks(self, found: Side, wanted: Side) -> "Shapes":
        masks, target_masks = read_runs(found, wanted)
        return Shapes(
            masks.areas,
            wanted.areas(target_masks.areas),
            lambda pairs, crowds: pairs.mask_overlaps(masks, target_masks, crowds),
        )

    def _keypoints(self, found: Side, wanted: Side) -> "Shapes":
        points, target_points = found.keypoints(len(self.sigmas)), wanted.keypoints(len(self.sigmas))
        boxes = wanted.boxes(self.box_format)
        areas = wanted.areas(boxes[:, 2] * boxes[:, 3])
        return Shapes(
            np.ptp(points[..., :2], axis=1).prod(-1),
            areas,
            lambda pairs, crowds: pairs.keypoint_overlaps(points, target_points, boxes, areas, self.sigmas),
            unusable=(target_points[..., 2] > 0).sum(-1) == 0,
        )


class Shapes(NamedTuple):
    """What matching needs to know of boxes, masks or keypoints."""

    areas: np.ndarray
    target_areas: np.ndarray
    #: Takes the pairs, and which targets are crowds.
    overlaps: Callable[[Pairs, np.ndarray], np.ndarray]
    #: The targets that no detection is expected to find, crowds apart.
    unusable: np.ndarray | bool = False
    #: The detections that are no false alarm if they match nothing.
    excused: np.ndarray | None = None


@kernel
def _match(
    firsts: np.ndarray,
    starts: np.ndarray,
    overlaps: np.ndarray,
    thresholds: np.ndarray,
    inside: np.ndarray,
    counted: np.ndarray,
    crowds: np.ndarray,
    taken: np.ndarray,
    candidates: np.ndarray,
    hits: np.ndarray,
    alarms: np.ndarray,
) -> None:
    """Greedy matching at all thresholds at once, each being one bit.

    A detection prefers a target that counts, then the larger overlap, then the later target. A crowd is never
    taken. Matching a target that does not count, or none while being of another size, is neither hit nor alarm.
    """
    for detection in range(len(firsts)):
        number = 0
        for pair in range(starts[detection], starts[detection + 1]):
            passed = 0
            for bit in range(len(thresholds)):
                passed |= int(overlaps[pair] >= thresholds[bit]) << bit
            if passed:
                place = number
                while place and overlaps[candidates[0, place - 1]] <= overlaps[pair]:
                    candidates[0, place], candidates[1, place] = (
                        candidates[0, place - 1],
                        candidates[1, place - 1],
                    )
                    place -= 1
                candidates[0, place], candidates[1, place] = pair, passed
                number += 1
        for size in range(counted.shape[1]):
            unmatched = (1 << len(thresholds)) - 1
            for counts in (True, False):
                for place in range(number):
                    target = firsts[detection] + candidates[0, place] - starts[detection]
                    if counted[target, size] == counts:
                        won = unmatched & candidates[1, place] & ~taken[target, size]
                        unmatched ^= won
                        taken[target, size] |= 0 if crowds[target] else won
                        hits[detection, size] |= won if counts else 0
            alarms[detection, size] = unmatched if inside[detection, size] else 0
