"""Distances between predicted and true points: keypoints of poses and faces, and the vectors of a flow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from samescore._arrays import Array, cast, namespace
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore.metrics._rowwise import row_sums
from samescore.metrics._vision.pixels import (
    ImageMeasurement,
    misshapen,
    pair,
    refuse_pixels,
    require_positive,
    require_within,
)

Scale = str | float | Sequence[int]

_NOTHING = "no point is valid"


@dataclass(frozen=True, kw_only=True)
class _Scaled(BuiltIn):
    takes = "images"
    _family = "vision"
    _inputs = "keypoints; keypoints; optionally `valid` and `scale`"
    _reference = "MMEval"

    #: What distances are divided by: the name of an input (N,) or (N, D), such as the size of each box or head;
    #: a number; or a pair of keypoints, such as the eyes, whose distance in the target is the unit.
    scale: str | float | Sequence[int] = "scale"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "scale", *({"threshold", "steps"} & vars(self).keys()))
        require_within(self, "steps", 1, 10**4)
        if isinstance(self.scale, tuple) and not (len(set(self.scale)) == len(self.scale) == 2):
            raise InputError(f"{self.name}: scale is {self.scale}, but a pair needs two different keypoints.")


@dataclass(frozen=True, kw_only=True)
class Pck(_Scaled):
    """The share of keypoints whose distance over `scale` is below `threshold`, for each keypoint, averaged.

    Keypoints are (N, K, D), with D = 2 or 3. `inputs["valid"]`, (N, K), is above 0 for those that count, and
    the others may hold anything. A keypoint that is never valid is left out.

    >>> Pck(scale=10)([[[0, 1], [5, 9]]], [[[0, 0], [5, 5]]])["pck"]
    0.5
    """

    name = "pck"
    higher_is_better = True
    #: For a known skeleton: its number of keypoints, and those of each part of the body.
    _size: ClassVar[int | None] = None
    _parts: ClassVar[Mapping[str, tuple[int, ...]]] = {}

    threshold: float = 0.2

    def _measurements(self) -> list[Measurement]:
        return [KeypointHits(self.scale, (self.threshold,), self._size)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        hits, valid = totals["hits"].sum
        rates = (hits / valid).tolist()
        details: dict[str, Any] = {"per_keypoint": rates, "valid": valid.tolist()}
        if self._parts:
            details["per_part"] = {
                part: sum(rates[point] for point in points) / len(points)
                for part, points in self._parts.items()
            }
        return {self.name: _defined(self._overall(hits, valid), details)}

    def _overall(self, hits: np.ndarray, valid: np.ndarray) -> float:
        return _mean_rate(hits, valid)


@dataclass(frozen=True, kw_only=True)
class MpiiPck(Pck):
    """PCKh as MPII reports it: all keypoints pooled, without pelvis and thorax, and each part in `details`.

    It takes MPII's 16 keypoints, and the head's size as the scale. Both sides must count pixels from one origin;
    MPII's own annotations count from 1.

    >>> MpiiPck(scale=4)(np.ones((1, 16, 2)), np.zeros((1, 16, 2)))["mpii_pck"]
    1.0
    """

    name = "mpii_pck"
    _size = 16
    _parts: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "head": (9,),
        "shoulder": (12, 13),
        "elbow": (11, 14),
        "wrist": (10, 15),
        "hip": (2, 3),
        "knee": (1, 4),
        "ankle": (0, 5),
    }

    threshold: float = 0.5

    def _overall(self, hits: np.ndarray, valid: np.ndarray) -> float:
        hits, valid = (np.delete(counts, [6, 7]) for counts in (hits, valid))
        return math.fsum(hits) / math.fsum(valid) if valid.any() else math.nan


@dataclass(frozen=True, kw_only=True)
class JhmdbPck(Pck):
    """`Pck` for JHMDB's 15 keypoints, with each part of the body in `details`. The scale is the box or the torso.

    >>> JhmdbPck(scale=10)(np.ones((1, 15, 2)), np.zeros((1, 15, 2))).details["jhmdb_pck"]["per_part"]["knee"]
    1.0
    """

    name = "jhmdb_pck"
    _size = 15
    _parts: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "head": (2,),
        "shoulder": (3, 4),
        "elbow": (7, 8),
        "wrist": (11, 12),
        "hip": (5, 6),
        "knee": (9, 10),
        "ankle": (13, 14),
    }


@dataclass(frozen=True, kw_only=True)
class KeypointAuc(_Scaled):
    """The mean of `Pck` over the thresholds 0, 1 / steps, 2 / steps and so on, below 1.

    >>> KeypointAuc(scale=30, steps=4)([[[0, 10]]], [[[0, 0]]])["keypoint_auc"]  # Below 0.5 and 0.75.
    0.5
    """

    name = "keypoint_auc"
    higher_is_better = True

    steps: int = 20

    def _measurements(self) -> list[Measurement]:
        return [KeypointHits(self.scale, tuple(step / self.steps for step in range(self.steps)))]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        hits, valid = totals["hits"].sum
        return {self.name: _defined(_mean_rate(hits, valid * self.steps))}


@dataclass(frozen=True, kw_only=True)
class Nme(_Scaled):
    """The normalised mean error: distance over `scale`, averaged over all valid keypoints. Inputs are as for `Pck`.

    >>> Nme(scale=(0, 1))([[[3, 4], [10, 0]]], [[[0, 0], [10, 0]]])["nme"]
    0.25
    """

    name = "nme"
    higher_is_better = False

    def _measurements(self) -> list[Measurement]:
        return [Distances(self.scale)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        return {self.name: _mean_distance(totals)}


@dataclass(frozen=True, kw_only=True)
class Epe(BuiltIn):
    """The end-point error: the Euclidean distance, averaged over all valid pixels or keypoints.

    It takes flows (N, H, W, 2), a list of flows of any sizes, or keypoints (N, K, D). `inputs["valid"]`, which
    lacks the axis of the coordinates, is above 0 for the points that count.

    >>> Epe()([[[3, 4], [1, 1]]], [[[0, 0], [1, 1]]])["epe"]
    2.5
    """

    name = "epe"
    takes = "images"
    _family = "vision"
    _inputs = "flows or keypoints; the same; optionally `valid`"
    _reference = "MMEval"
    higher_is_better = False

    #: "first" takes flows (N, 2, H, W).
    channels: Literal["first", "last"] = "last"

    def _measurements(self) -> list[Measurement]:
        return [Distances(None, self.channels)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        return {self.name: _mean_distance(totals)}


@dataclass(frozen=True)
class _Points(ImageMeasurement):
    scale: Scale | None

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("valid", self.scale) if isinstance(self.scale, str) else ("valid",)

    def distances(self, batch: Batch, axis: int = -1) -> tuple[Array, Array]:
        """Each point's scaled distance, which is zero unless it is valid, and whether it is."""
        target = batch.given("target")
        if self.scale is not None and (target.ndim != 3 or not 1 <= target.shape[2] <= 3):
            raise misshapen(batch, "target", "a sample's keypoints are (K, 2) or (K, 3).")
        if target.ndim < 3 or not 1 <= target.shape[axis] <= 3:
            end = "last" if axis == -1 else "first"
            raise misshapen(batch, "target", f"with channels={end} its {end} axis has up to 3 coordinates.")
        xp = namespace(target)
        valid = xp.ones_like(xp.moveaxis(target, axis, 0)[0], dtype=bool)
        if "valid" in batch.columns:
            flags = batch.given("valid")
            if flags.shape != valid.shape:
                raise misshapen(batch, "valid", f"its target's points have {tuple(valid.shape[1:])}.")
            refuse_pixels(batch, "valid", flags != flags, "is not a number.")
            valid = flags > 0
        prediction, target = pair(batch, xp.moveaxis(valid[None], 0, axis))
        offsets = xp.moveaxis(prediction - target, axis, -1)
        if self.scale is None:
            return _lengths(offsets), valid
        units = self._units(batch, valid.any(1))
        if units.shape[1] == 1:  # Dividing last keeps a distance that is just at the threshold exact.
            return _lengths(offsets) / units, valid
        return _lengths(offsets / units[:, None]), valid

    def _units(self, batch: Batch, used: Array) -> Array:
        """The scale of each sample, (N, 1) or (N, D)."""
        target = cast(batch.given("target"), "float64")
        xp, (_, count, dimensions) = namespace(target), target.shape
        if isinstance(self.scale, str):
            name, problem = self.scale, "is not a size above 0."
            units = cast(batch.given(name), "float64")
            if tuple(units.shape[1:]) not in [(), (1,), (dimensions,)]:
                raise misshapen(batch, name, f"a scale is one number, or one for each of {dimensions} axes.")
            units = units.reshape(batch.size, -1)
        elif isinstance(self.scale, tuple):
            if not all(0 <= point < count for point in self.scale):
                raise misshapen(batch, "target", f"scale={self.scale} names other keypoints.")
            name, problem = (
                "target",
                f"has no distance between the keypoints {self.scale}, which are its scale.",
            )
            units = _lengths(target[:, self.scale[0]] - target[:, self.scale[1]])[:, None]
        else:
            return xp.full_like(target[:, 0, :1], self.scale)
        sound = xp.isfinite(units) & (units > 0)
        batch.refuse(name, used & ~sound.all(1), problem)
        return xp.where(sound, units, 1.0)


@dataclass(frozen=True)
class Distances(_Points):
    channels: str = "last"

    def sums(self, batch: Batch) -> dict[str, Array]:
        distances, valid = self.distances(batch, -1 if self.channels == "last" else 1)
        return {"distance": row_sums(distances), "points": valid.reshape(batch.size, -1).sum(1)}


@dataclass(frozen=True)
class KeypointHits(_Points):
    """For each sample, (2, K): how many thresholds a keypoint is below, and whether it is valid."""

    thresholds: tuple[float, ...]
    keypoints: int | None = None

    def sums(self, batch: Batch) -> dict[str, Array]:
        distances, valid = self.distances(batch)
        if self.keypoints not in (None, valid.shape[1]):
            raise misshapen(batch, "target", f"this skeleton has {self.keypoints} keypoints.")
        valid = cast(valid, "int32")
        hits = sum((distances < threshold) * valid for threshold in self.thresholds)
        return {"hits": namespace(valid).stack([hits, valid], 1)}


def _lengths(vectors: Array) -> Array:
    return namespace(vectors).sqrt(sum(vectors[..., axis] ** 2 for axis in range(vectors.shape[-1])))


def _mean_rate(hits: np.ndarray, valid: np.ndarray) -> float:
    rates = hits[valid > 0] / valid[valid > 0]
    return math.fsum(rates) / len(rates) if len(rates) else math.nan


def _mean_distance(totals: Mapping[str, Any]) -> Score:
    points = totals["points"].sum
    return Score(totals["distance"].sum / points, {"points": points}) if points else undefined(_NOTHING)


def _defined(value: float, details: Mapping[str, Any] | None = None) -> Score:
    return undefined(_NOTHING, details) if math.isnan(value) else Score(value, details)
