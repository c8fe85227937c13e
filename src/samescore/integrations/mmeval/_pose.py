"""Keypoints. A sample is a pair of dicts, each of which may hold several persons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samescore import metrics
from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError
from samescore.integrations.mmeval._adapter import Adapter, Results, entry, host, several
from samescore.integrations.mmeval._measured import Columns, Translation

NormItem = Literal["bbox", "head", "torso"]

_PCK_KEYS = {"bbox": "PCK", "head": "PCKh", "torso": "tPCK"}
_JHMDB_PARTS = {
    "head": "Head",
    "shoulder": "Sho",
    "elbow": "Elb",
    "wrist": "Wri",
    "hip": "Hip",
    "knee": "Knee",
    "ankle": "Ank",
}
#: For each dataset, the two keypoints whose distance is the unit.
_EYES = {
    "horse10": (0, 1),
    "300w": (36, 45),
    "coco_wholebody_face": (36, 45),
    "cofw": (8, 9),
    "wflw": (60, 72),
}


class _Pose(Adapter):
    def _translate(self, *columns: Any) -> Translation:
        found, rows = _persons(columns[0], "predictions", "coords")
        wanted, valid = (_persons(columns[1], "groundtruths", key, rows)[0] for key in ("coords", "mask"))
        translated = {}
        for label in self._metric_sets():
            inputs = {"valid": valid}
            if (scale := self._scale(label, columns[1], wanted, rows)) is not None:
                sized = (scale != 0).all(tuple(range(1, scale.ndim)))  # A person of size 0 is left out.
                inputs = {"valid": (valid.T * sized).T, "scale": scale}
            translated[label] = Columns(self._moved(label, found), wanted, inputs)
        return Translation(translated, rows)

    def _scale(self, label: str, groundtruths: Any, points: np.ndarray, rows: list[int]) -> np.ndarray | None:
        return None

    def _moved(self, label: str, points: np.ndarray) -> np.ndarray:
        return points


@dataclass(eq=False)
class PCKAccuracy(_Pose):
    """The share of keypoints within `thr` times the size of the box, the head or the torso, from 0 to 1."""

    thr: int | float = 0.2
    norm_item: NormItem | Sequence[NormItem] = "bbox"

    def _metrics(self) -> dict[str, Metric]:
        return {
            item: metrics.Pck(threshold=self.thr) for item in _PCK_KEYS if item in several(self.norm_item)
        }

    def _scale(self, label: str, groundtruths: Any, points: np.ndarray, rows: list[int]) -> np.ndarray:
        return _persons(groundtruths, "groundtruths", f"{label.partition('@')[0]}_size", rows)[0]

    def _report(self, results: Results) -> dict[str, float]:
        scores = super()._report(results)
        return {f"{key}@{self.thr}": scores[item] for item, key in _PCK_KEYS.items() if item in scores}


@dataclass(eq=False)
class MpiiPCKAccuracy(PCKAccuracy):
    """PCKh on MPII, from 0 to 100, with each part of the body. Predictions count pixels from 0, and targets from 1."""

    thr: int | float = 0.5
    norm_item: NormItem | Sequence[NormItem] = "head"

    def _metrics(self) -> dict[str, Metric]:
        heads = {"head": metrics.MpiiPck(threshold=self.thr), "head@0.1": metrics.MpiiPck(threshold=0.1)}
        return super()._metrics() | (heads if "head" in several(self.norm_item) else {})

    def _moved(self, label: str, points: np.ndarray) -> np.ndarray:
        return points + 1.0 if label.startswith("head") else points

    def _report(self, results: Results) -> dict[str, float]:
        report = super()._report({label: result for label, result in results.items() if label != "head"})
        if "head" in results:
            shares = {
                part.title(): share for part, share in results["head"].details["mpii_pck"]["per_part"].items()
            }
            shares |= {"PCKh": results["head"]["mpii_pck"], "PCKh@0.1": results["head@0.1"]["mpii_pck"]}
            report |= {key: 100 * share for key, share in shares.items()}
        return report


@dataclass(eq=False)
class JhmdbPCKAccuracy(PCKAccuracy):
    """PCK on JHMDB, from 0 to 1, with each part of the body."""

    thr: int | float = 0.5

    def _metrics(self) -> dict[str, Metric]:
        return dict.fromkeys(super()._metrics(), metrics.JhmdbPck(threshold=self.thr))

    def _report(self, results: Results) -> dict[str, float]:
        report = super()._report({label: result for label, result in results.items() if label != "torso"})
        for item in ("bbox", "torso"):
            if item in results:
                parts, key = results[item].details["jhmdb_pck"]["per_part"], _PCK_KEYS[item]
                report |= {f"{name} {key}": parts[part] for part, name in _JHMDB_PARTS.items()}
                report[f"Mean {key}"] = results[item]["jhmdb_pck"]
        return report


@dataclass(eq=False)
class KeypointAUC(_Pose):
    """The mean of PCK over `num_thrs` thresholds from 0 up to `norm_factor` pixels."""

    norm_factor: float = 30
    num_thrs: int = 20

    def _metrics(self) -> dict[str, Metric]:
        return {f"AUC@{self.num_thrs}": metrics.KeypointAuc(scale=self.norm_factor, steps=self.num_thrs)}


class KeypointEndPointError(_Pose):
    """The mean distance of keypoints, in pixels."""

    def _metrics(self) -> dict[str, Metric]:
        return {"EPE": metrics.Epe()}


@dataclass(eq=False)
class KeypointNME(_Pose):
    """The mean distance of keypoints, over an entry of the target or the distance between two of its keypoints."""

    norm_mode: Literal["use_norm_item", "keypoint_distance"]
    norm_item: str | None = None
    keypoint_indices: Sequence[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm_mode == "use_norm_item" and not self.norm_item:
            raise InputError(
                "KeypointNME: norm_mode='use_norm_item' needs norm_item=, a key of the groundtruths."
            )

    def _metrics(self) -> dict[str, Metric]:
        return {"NME": metrics.Nme()}

    def _scale(self, label: str, groundtruths: Any, points: np.ndarray, rows: list[int]) -> np.ndarray:
        if self.norm_mode == "use_norm_item":
            return _persons(groundtruths, "groundtruths", str(self.norm_item), rows)[0]
        meta: Mapping[str, Any] = self.dataset_meta or {}
        pair = self.keypoint_indices or _EYES.get(meta.get("dataset_name", ""), ())
        if len(pair) != 2 or points.ndim != 3 or not all(0 <= each < points.shape[1] for each in pair):
            raise InputError(
                f"KeypointNME needs keypoint_indices=, two of the keypoints in coords {points.shape[1:]}, "
                f"or a dataset_name in dataset_meta that is one of {', '.join(_EYES)}."
            )
        return np.asarray(np.linalg.norm(points[:, pair[0]].astype(np.float64) - points[:, pair[1]], axis=1))


def _persons(
    samples: Any, name: str, key: str, rows: list[int] | None = None
) -> tuple[np.ndarray, list[int]]:
    """One entry of all samples, joined, and each sample's number of persons, which must be `rows` if given."""
    arrays = [np.atleast_1d(host(entry(samples, name, row, key), key)) for row in range(len(samples))]
    for row, array in enumerate(arrays):
        shape = (len(array) if rows is None else rows[row], *arrays[0].shape[1:])
        if array.shape != shape:
            raise RowError(name, row, f"has {key!r} of the shape {array.shape}, but {shape} is needed.")
    return np.concatenate(arrays), [len(array) for array in arrays]
