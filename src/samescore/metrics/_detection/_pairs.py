"""Which detections may match which targets, and how much each such pair overlaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from samescore._arrays import kernel
from samescore.metrics._detection._images import Side
from samescore.metrics._detection._runs import Runs, fill_overlaps

_EPSILON = float(np.spacing(1))
_DENSE_LABELS = 2**14  # Labels below this are numbered with a table, without a sort.


@dataclass(frozen=True)
class Pairs:
    """Detections and targets, in groups of one image and one class. Each pair within a group has an overlap.

    The pairs of detection `d` are numbered from `starts[d]` to `starts[d + 1]`, and are with the targets from
    `firsts[d]` on. All these are places in `detections` and `targets`, which hold the rows as they were read.
    """

    #: By group, and within a group by falling score. Equal scores keep their order.
    detections: np.ndarray
    #: The place of each detection within its group.
    ranks: np.ndarray
    #: By group.
    targets: np.ndarray
    firsts: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(
        cls,
        found: Side,
        wanted: Side,
        scores: np.ndarray,
        labels: tuple[np.ndarray, np.ndarray] | None,
        *,
        cap: int | None = None,
        across_classes: bool = False,
        among: np.ndarray | None = None,
    ) -> Self:
        """Keeps the best `cap` detections of a group. With `across_classes`, the labels only settle ties.

        `among` marks the detections that take part; by default all.
        """
        groups, target_groups = found.owners(), wanted.owners()
        detections = np.arange(len(groups)) if among is None else np.flatnonzero(among)
        keys = target_groups
        if labels is not None:
            _refuse_mixed(found, *labels)
            classes, codes, target_codes = numbered(*labels)
            own, keys = groups * len(classes) + codes, keys * len(classes) + target_codes
            if across_classes:
                detections = detections[np.argsort(own[detections], kind="stable")]
            else:
                groups, target_groups = own, keys
        targets = np.argsort(keys, kind="stable")

        # Complex numbers sort by two keys in one pass, which gains from the images being in order already.
        both = np.empty(len(detections), np.complex128)
        both.real, both.imag = groups[detections], -scores[detections]
        detections = detections[np.argsort(both, kind="stable")]
        ranks, firsts, widths = np.empty((3, len(detections)), np.int64)
        _locate(groups[detections], target_groups[targets], ranks, firsts, widths)
        if cap is not None and ranks.max(initial=0) >= cap:
            kept = ranks < cap
            detections, ranks, firsts, widths = detections[kept], ranks[kept], firsts[kept], widths[kept]
        return cls(detections, ranks, targets, firsts, np.append(0, np.cumsum(widths)))

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """For each pair, the row of its detection and that of its target."""
        widths = np.diff(self.starts)
        places = np.arange(self.starts[-1]) + np.repeat(self.firsts - self.starts[:-1], widths)
        return np.repeat(self.detections, widths), self.targets[places]

    def box_overlaps(
        self, found: np.ndarray, wanted: np.ndarray, crowds: np.ndarray | None = None
    ) -> np.ndarray:
        """Intersection over union; for a crowd, over the detection's own area."""
        overlaps = np.zeros(self.starts[-1])
        crowds = np.zeros(len(wanted), bool) if crowds is None else crowds
        _box_overlaps(
            self.detections, self.targets, self.firsts, self.starts, found, wanted, crowds, overlaps
        )
        return overlaps

    def mask_overlaps(self, found: Runs, wanted: Runs, crowds: np.ndarray) -> np.ndarray:
        overlaps = np.zeros(self.starts[-1])
        fill_overlaps(
            self.detections, self.targets, self.firsts, self.starts, found, wanted, crowds, overlaps
        )
        return overlaps

    def keypoint_overlaps(
        self,
        found: np.ndarray,
        wanted: np.ndarray,
        boxes: np.ndarray,
        areas: np.ndarray,
        sigmas: Sequence[float],
    ) -> np.ndarray:
        """Object keypoint similarity. `boxes` and `areas` are the targets'."""
        overlaps, variances = np.zeros(self.starts[-1]), (2 * np.array(sigmas)) ** 2
        where = (self.detections, self.targets, self.firsts, self.starts)
        _similarities(*where, found, wanted, boxes, areas, variances, overlaps)
        return overlaps


def numbered(labels: np.ndarray, target_labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All classes in order, and the place among them of each label and of each target label."""
    both = np.concatenate([labels, target_labels])
    if both.dtype.kind == "i" and len(both) and both.min() >= 0 and both.max() < _DENSE_LABELS:
        present = np.bincount(both) > 0
        classes, codes = np.flatnonzero(present), (np.cumsum(present) - 1)[both]
    else:
        classes, codes = np.unique(both, return_inverse=True)
    return classes, codes[: len(labels)], codes[len(labels) :]


def _refuse_mixed(found: Side, labels: np.ndarray, target_labels: np.ndarray) -> None:
    if len(labels) and len(target_labels) and labels.dtype.kind != target_labels.dtype.kind:
        mine, theirs = labels.item(0), target_labels.item(0)
        problem = f"has the label {mine!r}, but the targets have labels such as {theirs!r}."
        raise found.error(int(found.owners()[0]), f"{problem} Use integers for both, or strings for both.")


@kernel
def _locate(
    groups: np.ndarray, target_groups: np.ndarray, ranks: np.ndarray, firsts: np.ndarray, widths: np.ndarray
) -> None:
    """For each detection, its place in its group and the range of that group's targets. Both inputs ascend."""
    first = stop = rank = 0
    for detection in range(len(groups)):
        group = groups[detection]
        rank = rank + 1 if detection and groups[detection - 1] == group else 0
        while first < len(target_groups) and target_groups[first] < group:
            first += 1
        while stop < len(target_groups) and target_groups[stop] <= group:
            stop += 1
        ranks[detection], firsts[detection], widths[detection] = rank, first, stop - first


@kernel
def _box_overlaps(
    detections: np.ndarray,
    targets: np.ndarray,
    firsts: np.ndarray,
    starts: np.ndarray,
    found: np.ndarray,
    wanted: np.ndarray,
    crowds: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    """The operations come in pycocotools' order, so that a pair at a threshold falls on the same side of it."""
    for place in range(len(detections)):
        d = detections[place]
        for pair in range(starts[place], starts[place + 1]):
            t = targets[firsts[place] + pair - starts[place]]
            right = min(found[d, 0] + found[d, 2], wanted[t, 0] + wanted[t, 2])
            bottom = min(found[d, 1] + found[d, 3], wanted[t, 1] + wanted[t, 3])
            width, height = right - max(found[d, 0], wanted[t, 0]), bottom - max(found[d, 1], wanted[t, 1])
            if width > 0 and height > 0:
                shared, area = width * height, found[d, 2] * found[d, 3]
                overlaps[pair] = shared / (area if crowds[t] else area + wanted[t, 2] * wanted[t, 3] - shared)


@kernel
def _similarities(
    detections: np.ndarray,
    targets: np.ndarray,
    firsts: np.ndarray,
    starts: np.ndarray,
    found: np.ndarray,
    wanted: np.ndarray,
    boxes: np.ndarray,
    areas: np.ndarray,
    variances: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    """The mean of exp(-distance^2 / (2 area variance)) over the target's annotated points.

    A target without any stands for the region around it: distances are to its box, enlarged three times.
    """
    for place in range(len(detections)):
        d = detections[place]
        for pair in range(starts[place], starts[place + 1]):
            t = targets[firsts[place] + pair - starts[place]]
            annotated, total = 0, 0.0
            for point in range(len(variances)):
                annotated += wanted[t, point, 2] > 0
            for point in range(len(variances)):
                if annotated and not wanted[t, point, 2] > 0:
                    continue
                squared = 0.0
                for axis in range(2):
                    at, low, extent = found[d, point, axis], boxes[t, axis], boxes[t, axis + 2]
                    outside = max(0.0, low - extent - at) + max(0.0, at - (low + 2 * extent))
                    gap = at - wanted[t, point, axis] if annotated else outside
                    squared += gap * gap
                total += math.exp(-squared / variances[point] / (areas[t] + _EPSILON) / 2)
            overlaps[pair] = total / (annotated if annotated else len(variances))
