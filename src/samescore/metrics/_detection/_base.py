"""What the detection metrics share: their kind of input, and the options for thresholds and caps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from samescore._engine.declaration import Declaration
from samescore._engine.metric import BuiltIn
from samescore._errors import InputError
from samescore.metrics._detection._images import BoxFormat

#: 0.5 to 0.95 with pycocotools' own bits, in which 0.9 is 0.8999999999999999.
COCO_THRESHOLDS: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())
_MOST_THRESHOLDS = 62  # Each is a bit of an int64.


@dataclass(frozen=True, kw_only=True)
class DetectionMetric(BuiltIn):
    """A metric whose sample is an image, given as a mapping of arrays. COCO's JSON files can feed any of them."""

    takes = "detections"
    _family = "detection"
    _inputs = "a mapping of detections; a mapping of objects"
    _reference = "MMEval"
    higher_is_better = True
    accepts_weights = False
    ragged = True

    #: Corners; left, top and size; centre and size; or corners that are both inside the box, as in Pascal VOC.
    box_format: BoxFormat = "xyxy"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._measurements()  # Building them checks the options.

    @property
    def _geometry(self) -> Literal["boxes", "masks", "keypoints"]:
        """The entry of a prediction that is compared with the target."""
        return "boxes"

    def _checked_thresholds(self, given: float | Sequence[float] | None) -> tuple[float, ...]:
        if given is None:
            return COCO_THRESHOLDS
        thresholds = tuple(given) if isinstance(given, Sequence) else (given,)
        distinct = len({percent(each) for each in thresholds}) == len(thresholds)
        if not (
            0 < len(thresholds) <= _MOST_THRESHOLDS and distinct and all(0 < each <= 1 for each in thresholds)
        ):
            raise InputError(
                f"{self.name}: iou_thresholds is {given!r}, but it must be from 1 to {_MOST_THRESHOLDS} "
                "different numbers, each above 0 and at most 1."
            )
        return thresholds

    def _checked_caps(self, option: str, given: int | Sequence[int]) -> tuple[int, ...]:
        caps = sorted(set(given)) if isinstance(given, Sequence) else [given]
        if not caps or not 0 < caps[0] <= caps[-1] < 2**31:
            raise InputError(
                f"{self.name}: {option} is {given!r}, but it must be one or more positive counts."
            )
        return tuple(caps)

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), geometry=self._geometry)


def percent(threshold: float) -> str:
    """A threshold as result keys spell it."""
    return f"{100 * threshold:g}"
