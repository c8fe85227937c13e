"""The recall of region proposals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import kernel
from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement, Score, undefined
from samescore._stats.statistics import Statistic, Sum
from samescore.metrics._detection._base import DetectionMetric
from samescore.metrics._detection._images import BoxFormat, read_sides
from samescore.metrics._detection._outcomes import image_rows, with_repeats_noted
from samescore.metrics._detection._pairs import Pairs


@dataclass(frozen=True, kw_only=True)
class ProposalRecall(DetectionMetric):
    """The share of target boxes that an image's best proposals cover, averaged over IoU thresholds.

    A prediction has `boxes`, and `scores` unless the best come first. Labels play no part, and targets flagged in
    `difficult` or `iscrowd` are left out. Proposals and targets pair off one to one, the largest overlap first; a
    tie goes to the earlier target, then to the better proposal. `details` has the recall at each threshold.

    >>> prediction = [{"boxes": [[50, 50, 60, 60], [10, 10, 30, 26.5]]}]
    >>> ProposalRecall(max_proposals=(1, 10))(prediction, [{"boxes": [[10, 10, 30, 30]]}])
    Result(proposal_recall@1=0, proposal_recall@10=0.7, count=1)
    """

    name = "proposal_recall"

    #: By default 0.5 to 0.95 in steps of 0.05.
    iou_thresholds: float | Sequence[float] | None = None
    #: How many proposals of each image count. Each gives a key, such as `proposal_recall@100`.
    max_proposals: int | Sequence[int] = (1, 10, 100, 1000)

    def _measurements(self) -> list["Covered"]:
        caps = self._checked_caps("max_proposals", self.max_proposals)
        return [Covered(self.box_format, self._checked_thresholds(self.iou_thresholds), caps)]

    def _keys(self) -> list[str]:
        return [f"{self.name}@{cap}" for cap in self._measurements()[0].caps]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        targets, thresholds = totals["targets"].sum, list(self._measurements()[0].thresholds)
        scores = {}
        for key, covered in zip(self._keys(), totals["covered"].sum, strict=True):
            details = {
                "thresholds": thresholds,
                "per_threshold": (covered / targets).tolist(),
                "support": targets,
            }
            if targets:
                scores[key] = Score(covered.sum() / (targets * len(thresholds)), details)
            else:
                scores[key] = undefined("there is no target that counts", details)
        return with_repeats_noted(scores, totals)


@dataclass(frozen=True)
class Covered(Measurement):
    """For each image, its number of targets, and how many are covered at each cap and threshold."""

    host_only = True

    box_format: BoxFormat
    thresholds: tuple[float, ...]
    caps: tuple[int, ...]

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        found, wanted = read_sides(batch)
        boxes, target_boxes = found.boxes(self.box_format), wanted.boxes(self.box_format)
        pairs = Pairs.of(found, wanted, found.scores(required=False), None, cap=self.caps[-1])
        counted, owners = ~(wanted.flags("difficult") | wanted.flags("iscrowd")), wanted.owners()

        # Pairs below every threshold would be served last, so they change nothing.
        overlaps = pairs.box_overlaps(boxes, target_boxes)
        close = np.flatnonzero(overlaps >= min(self.thresholds))
        proposals = np.searchsorted(pairs.starts, close, side="right") - 1
        targets = pairs.targets[pairs.firsts[proposals] + close - pairs.starts[proposals]]
        order = np.lexsort([targets, -overlaps[close]])
        order = order[counted[targets[order]]]
        proposals, targets, overlaps = proposals[order], targets[order], overlaps[close[order]]

        covered = np.zeros((batch.size, len(self.caps), len(self.thresholds)), np.int64)
        for place, cap in enumerate(self.caps):
            paired = np.zeros(len(order), bool)
            _pair_off(proposals, targets, pairs.ranks < cap, np.ones(len(owners), bool), paired)
            images, reached = owners[targets[paired]], overlaps[paired]
            for column, threshold in enumerate(self.thresholds):
                covered[:, place, column] = np.bincount(images[reached >= threshold], minlength=batch.size)
        targets = np.bincount(owners[counted], minlength=batch.size)
        return {"covered": Sum(covered), "targets": Sum(targets), "images": image_rows(found)}


@kernel
def _pair_off(
    proposals: np.ndarray,
    targets: np.ndarray,
    free_proposals: np.ndarray,
    free_targets: np.ndarray,
    paired: np.ndarray,
) -> None:
    for pair in range(len(proposals)):
        if free_proposals[proposals[pair]] and free_targets[targets[pair]]:
            free_proposals[proposals[pair]] = free_targets[targets[pair]] = False
            paired[pair] = True
