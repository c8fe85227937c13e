"""DOTA: Pascal VOC for rotated boxes."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from samescore._engine.metric import Measurement, Metric
from samescore._errors import InputError
from samescore.integrations.mmeval._adapter import host
from samescore.integrations.mmeval._boxes import VOCMeanAP
from samescore.metrics._detection._images import Side
from samescore.metrics._detection._pairs import Pairs
from samescore.metrics._detection._voc import Voc, VocMatches, VocShapes
from samescore.metrics._vision.pixels import extra

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


@dataclass(eq=False)
class DOTAMeanAP(VOCMeanAP):
    """DOTA's mean average precision, from 0 to 1. It needs the `vision` extra.

    A box is its centre, width, height and clockwise angle in radians. Or it is four corners x1, y1 to x4, y4,
    which stand for the smallest rectangle around them.
    """

    eval_mode: Literal["area", "11points"] = "11points"
    use_legacy_coordinate: bool = field(default=False, init=False)

    def _metrics(self) -> dict[str, Metric]:
        return {"boxes": _Rotated(**self._voc_options())}


@dataclass(frozen=True, kw_only=True)
class _Rotated(Voc):
    name = "voc"

    def _measurements(self) -> list[Measurement]:
        (plain,) = super()._measurements()
        return [_RotatedMatches(**vars(plain))]


class _RotatedMatches(VocMatches):
    def _shapes(self, found: Side, wanted: Side) -> VocShapes:
        shapely = extra("shapely", "DOTAMeanAP")
        (boxes, areas), (targets, target_areas) = (_rectangles(shapely, side) for side in (found, wanted))

        def overlaps(pairs: Pairs) -> np.ndarray:
            rows, target_rows = pairs.rows()
            # Most pairs of an aerial image are far apart, which their upright bounds show at little cost.
            own, other = shapely.bounds(boxes), shapely.bounds(targets)
            near = (areas[rows] > 0) & (target_areas[target_rows] > 0)
            for low, high in ((0, 2), (1, 3)):
                near &= (own[rows, low] < other[target_rows, high]) & (
                    other[target_rows, low] < own[rows, high]
                )
            rows, target_rows = rows[near], target_rows[near]
            shared = shapely.area(shapely.intersection(boxes[rows], targets[target_rows]))
            ratios = np.zeros(len(near))
            ratios[near] = shared / (areas[rows] + target_areas[target_rows] - shared)
            return ratios

        return VocShapes(boxes, targets, areas, target_areas, overlaps)


def _rectangles(shapely: Any, side: Side) -> tuple[np.ndarray, np.ndarray]:
    """All boxes as polygons, and their areas."""
    polygons, areas = [], []
    for row, given in enumerate(side.entries("boxes")):
        boxes = _checked(side, row, given)
        if boxes.shape[1] == 8:
            polygons.append(shapely.oriented_envelope(shapely.polygons(boxes.reshape(-1, 4, 2))))
            areas.append(shapely.area(polygons[-1]))
        else:
            x, y, width, height, angle = boxes.T[:, :, None]
            across, down, cos, sin = (
                width * _CORNERS[:, 0],
                height * _CORNERS[:, 1],
                np.cos(angle),
                np.sin(angle),
            )
            corners = np.stack([x + across * cos - down * sin, y + across * sin + down * cos], -1)
            polygons.append(shapely.polygons(corners))
            areas.append(boxes[:, 2] * boxes[:, 3])
    side.count("boxes", np.array([len(each) for each in areas], np.int64))
    return np.concatenate(polygons), np.concatenate(areas)


def _checked(side: Side, row: int, given: Any) -> np.ndarray:
    try:
        boxes = host(given, "bboxes").astype(np.float64)
    except (InputError, ValueError):
        raise side.error(row, "has 'bboxes' that are not an array of numbers.") from None
    if boxes.shape[:1] == (0,):
        return np.empty((0, 5))
    if boxes.shape[1:] not in ((5,), (8,)):
        raise side.error(row, f"has 'bboxes' of the shape {boxes.shape}, but (n, 5) or (n, 8) is needed.")
    bad = ~np.isfinite(boxes).all(1) | ((boxes[:, 2:4] < 0).any(1) & (boxes.shape[1] == 5))
    if bad.any():
        problem = f"has the box {boxes[bad.argmax()].tolist()}, which is not finite or has a negative size."
        raise side.error(row, problem)
    return boxes
