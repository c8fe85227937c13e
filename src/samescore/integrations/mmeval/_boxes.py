"""Pascal VOC and proposal recall."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samescore import metrics
from samescore._engine.metric import Metric
from samescore._errors import RowError
from samescore.integrations.mmeval._adapter import Adapter, Results, entry, host, several
from samescore.integrations.mmeval._measured import Columns, Translation

_ANY_SCALE = (None, None)


def renamed(images: Any, name: str) -> list[dict[str, Any]]:
    """MMEval's dicts with their `bboxes` as `boxes`, and only those other entries that mean the same to samescore."""
    boxes = [entry(images, name, row, "bboxes") for row in range(len(images))]
    return [
        {"boxes": [] if own is None else own}
        | {key: image[key] for key in ("labels", "scores") if key in image}
        for image, own in zip(images, boxes, strict=True)
    ]


@dataclass(eq=False)
class VOCMeanAP(Adapter):
    """Pascal VOC's mean average precision, from 0 to 1. `nproc` has no effect."""

    iou_thrs: float | Sequence[float] = 0.5
    scale_ranges: Sequence[Sequence[int | float | None]] | None = None
    num_classes: int | None = None
    eval_mode: Literal["area", "11points"] = "area"
    use_legacy_coordinate: bool = False
    nproc: int = 4
    drop_class_ap: bool = True
    classwise: bool = False

    @property
    def _scales(self) -> list[Sequence[float | None]]:
        return list(dict.fromkeys([*map(tuple, self.scale_ranges or ()), _ANY_SCALE]))

    def _metrics(self) -> dict[str, Metric]:
        return {"boxes": metrics.Voc(**self._voc_options())}

    def _voc_options(self) -> dict[str, Any]:
        return {
            "box_format": "xyxy_inclusive" if self.use_legacy_coordinate else "xyxy",
            "iou_thresholds": self.iou_thrs,
            "interpolation": "area" if self.eval_mode == "area" else "11point",
            "area_ranges": [
                [side and side**2 for side in scale] for scale in self._scales if scale != _ANY_SCALE
            ],
            "curves": self.classwise,
        }

    def _translate(self, *columns: Any) -> Translation:
        wanted = renamed(columns[1], "groundtruths")
        for row, (target, given) in enumerate(zip(wanted, columns[1], strict=True)):
            if ignored := len(given.get("bboxes_ignore", ())):
                for key, extra in (("boxes", "bboxes_ignore"), ("labels", "labels_ignore")):
                    parts = [
                        host(each, extra)
                        for each in (target.get(key, ()), entry(columns[1], "groundtruths", row, extra))
                    ]
                    if len(parts[1]) != ignored or (
                        len(parts[0]) and parts[0].shape[1:] != parts[1].shape[1:]
                    ):
                        raise RowError("groundtruths", row, f"has {extra!r} of the shape {parts[1].shape}.")
                    target[key] = np.concatenate([part for part in parts if len(part)])
                target["difficult"] = np.arange(len(target["boxes"]))[::-1] < ignored
        return Translation({"boxes": Columns(renamed(columns[0], "predictions"), wanted)})

    def _report(self, results: Results) -> dict[str, Any]:
        result, scales, thresholds = results["boxes"], self._scales, several(self.iou_thrs)
        ranged = (key for key in result if key.startswith("voc_area_"))
        details = [result.details["voc" if scale == _ANY_SCALE else next(ranged)] for scale in scales]
        classes = [self._class(label, details) for label in range(self.num_classes or len(self._classes()))]
        areas, support = (np.array([each[key] for each in classes]) for key in ("ap", "num_gts"))
        counted = (support > 0) | (not self.drop_class_ap)
        means = (areas * counted).sum(0) / counted.sum(0)  # (thresholds, scales)
        whole = means[:, scales.index(_ANY_SCALE)].tolist()
        report: dict[str, Any] = {
            f"AP{round(100 * each)}": mean for each, mean in zip(thresholds, whole, strict=True)
        }
        for scale, column in zip(scales, means.T, strict=True):
            report["mAP" if scale == _ANY_SCALE else f"mAP@{scale}"] = math.fsum(column) / len(column)
        return report | ({"classwise_result": classes} if self.classwise else {})

    def _class(self, label: int, details: list[dict[str, Any]]) -> dict[str, Any]:
        """MMEval's entry for one class. Its arrays are (thresholds, scales, ...)."""
        count, known = len(several(self.iou_thrs)), details[0]["classes"]
        place = known.index(label) if label in known else None

        def table(key: str, absent: Any) -> np.ndarray:
            return np.array([absent if place is None else each[key][place] for each in details])

        found = {
            "num_gts": np.tile(table("support", 0), (count, 1)),
            "num_dets": int(table("detections", 0)[0]),
            "ap": np.nan_to_num(table("per_threshold", [0.0] * count)).T,
        }
        curves = ("recall", "precision") if self.classwise else ()
        return found | {f"{key}s": np.nan_to_num(table(key, [[]] * count)).swapaxes(0, 1) for key in curves}


@dataclass(eq=False)
class ProposalRecall(Adapter):
    """The recall of the best `proposal_nums` boxes, from 0 to 1, averaged over `iou_thrs`. `nproc` has no effect."""

    iou_thrs: float | Sequence[float] | None = None
    proposal_nums: int | Sequence[int] = (1, 10, 100, 1000)
    use_legacy_coordinate: bool = False
    nproc: int = 4
    print_results: bool = True

    def _metrics(self) -> dict[str, Metric]:
        recall = metrics.ProposalRecall(
            box_format="xyxy_inclusive" if self.use_legacy_coordinate else "xyxy",
            iou_thresholds=self.iou_thrs,
            max_proposals=self.proposal_nums,
        )
        return {"boxes": recall}

    def _translate(self, *columns: Any) -> Translation:
        return super()._translate(renamed(columns[0], "predictions"), renamed(columns[1], "groundtruths"))

    def _report(self, results: Results) -> dict[str, float]:
        report = {
            f"AR@{cap}": results["boxes"][f"proposal_recall@{cap}"] for cap in several(self.proposal_nums)
        }
        if self.print_results:
            self._show(report)
        return report
