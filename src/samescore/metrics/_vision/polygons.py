"""Text detection: the H-mean of ICDAR 2015, on polygons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samescore._arrays import as_array, kind, to_host
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError, RowError
from samescore._stats.statistics import Statistic, Sum
from samescore.metrics._vision.pixels import extra


@dataclass(frozen=True, kw_only=True)
class Hmean(BuiltIn):
    """The harmonic mean of precision and recall over all polygons, matched one to one by their IoU.

    A prediction maps "polygons" and perhaps "scores"; a target maps "polygons" and perhaps "ignore", one flag
    each. A polygon is (P, 2), or x1, y1, x2, y2 and so on. It runs on the host, and needs the `vision` extra.

    >>> square, far = [0, 0, 4, 0, 4, 4, 0, 4], [9, 9, 12, 9, 9, 12]
    >>> Hmean()([{"polygons": [square, far]}], [{"polygons": [square]}])
    Result(hmean=0.666667, hmean_precision=0.5, hmean_recall=1, count=1)
    """

    name = "hmean"
    takes = "images"
    _family = "vision"
    _inputs = "a mapping of polygons; a mapping of polygons"
    _reference = "MMEval"
    higher_is_better = True

    #: A match needs an IoU above this.
    iou_threshold: float = 0.5
    #: A prediction is dropped if more than this share of it lies in one ignored polygon.
    ignore_overlap: float = 0.5
    #: Predictions that score below it are dropped. Of several, the first with the best H-mean is reported.
    score_threshold: float | Sequence[float] | None = None
    #: "greedy" gives each target in turn the first free prediction; "optimal" finds the most matches.
    matching: Literal["greedy", "optimal"] = "greedy"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= self.iou_threshold <= 1 and 0 <= self.ignore_overlap <= 1 and self._thresholds):
            raise InputError(
                "hmean: iou_threshold and ignore_overlap go from 0 to 1, and score_threshold cannot be empty."
            )
        extra("shapely", self.name)

    @property
    def _thresholds(self) -> tuple[float, ...]:
        given = -math.inf if self.score_threshold is None else self.score_threshold
        return tuple(given) if isinstance(given, Sequence) else (given,)

    def _keys(self) -> list[str]:
        return ["hmean", "hmean_precision", "hmean_recall"]

    def _measurements(self) -> list[Measurement]:
        return [PolygonMatches(self.iou_threshold, self.ignore_overlap, self._thresholds, self.matching)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        matched, predicted, target = counts = totals["matches"].sum.T
        curves = {"hmean": 2 * matched / (predicted + target), "precision": matched / predicted}
        curves["recall"] = matched / target
        best = int(np.nan_to_num(curves["hmean"], nan=1.0).argmax())  # Finding nothing in nothing is no miss.
        details: dict[str, Any] = dict(zip(["matched", "predicted", "target"], counts.tolist(), strict=True))
        notes = []
        if len(self._thresholds) > 1:
            details |= {name: curve.tolist() for name, curve in curves.items()}
            details |= {"thresholds": list(self._thresholds), "best": self._thresholds[best]}
            notes = [f"the score threshold {self._thresholds[best]:g} was chosen on these same samples."]
        hmean, precision, recall = (float(curve[best]) for curve in curves.values())
        return {
            "hmean": undefined("there are no polygons", details)
            if hmean != hmean
            else Score(hmean, details, notes),
            "hmean_precision": Score(precision) if predicted[best] else undefined("nothing was predicted"),
            "hmean_recall": Score(recall) if target[best] else undefined("the targets have no polygons"),
        }


@dataclass(frozen=True)
class PolygonMatches(Measurement):
    """For each image and score threshold: how many polygons match, are predicted, and are to be found."""

    needs_float64 = False

    iou_threshold: float
    ignore_overlap: float
    thresholds: tuple[float, ...]
    matching: str

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        counts = np.zeros((batch.size, len(self.thresholds), 3), np.int64)
        images = zip(batch.given("prediction"), batch.given("target"), strict=True)
        needed = self.thresholds != (-math.inf,)
        for row, (prediction, target) in enumerate(images):
            found, wanted = _polygons(prediction, "prediction", row), _polygons(target, "target", row)
            scores = _values(prediction, "prediction", row, "scores", needed)
            counts[row] = self._counts(found, scores, wanted, _values(target, "target", row, "ignore") != 0)
        return {"matches": Sum(counts)}

    def _counts(self, found: np.ndarray, scores: np.ndarray, wanted: np.ndarray, ignored: np.ndarray) -> Any:
        shapely = extra("shapely", "hmean")
        targets, predictions = shapely.STRtree(found).query(wanted)  # Only boxes that touch can overlap.
        shared = np.zeros((len(wanted), len(found)))
        shared[targets, predictions] = shapely.area(shapely.intersection(wanted[targets], found[predictions]))
        areas = shapely.area(found)
        excused = (shared[ignored] > self.ignore_overlap * areas).any(0)
        close = (shared > self.iou_threshold * (shapely.area(wanted)[:, None] + areas - shared))[~ignored]
        kept = [~excused & (scores >= threshold) for threshold in self.thresholds]
        match = _greedy if self.matching == "greedy" else _optimal
        return [(match(close[:, columns]), columns.sum(), len(close)) for columns in kept]


def _greedy(close: np.ndarray) -> int:
    targets, predictions = set(), set()
    for target, prediction in np.argwhere(close).tolist():
        if target not in targets and prediction not in predictions:
            targets.add(target)
            predictions.add(prediction)
    return len(targets)


def _optimal(close: np.ndarray) -> int:
    assign = extra("scipy.optimize", "hmean").linear_sum_assignment
    return int(close[assign(close, maximize=True)].sum())


def _polygons(image: Any, name: str, row: int) -> np.ndarray:
    if not isinstance(image, Mapping) or not hasattr(image.get("polygons"), "__len__"):
        raise RowError(name, row, "must be a mapping with a list of 'polygons'.")
    shapely = extra("shapely", "hmean")
    polygons = np.empty(len(image["polygons"]), object)
    for number, polygon in enumerate(image["polygons"]):
        points = _numbers(polygon)
        if points is None or points.size < 6 or points.size % 2 or points.shape[1:] not in [(), (2,)]:
            raise RowError(
                name, row, f"has a polygon, number {number}, that is not 3 or more finite points x, y."
            )
        polygons[number] = shapely.polygons(points.reshape(-1, 2))
    # MMOCR mends an outline that crosses itself in the same way.
    crossed = ~shapely.is_valid(polygons)
    polygons[crossed] = shapely.buffer(polygons[crossed], 0)
    return polygons


def _values(image: Mapping[str, Any], name: str, row: int, field: str, needed: bool = False) -> np.ndarray:
    """A number for each polygon; zeros if the field is absent."""
    count = len(image["polygons"])
    values = np.zeros(count) if field not in image and not (needed and count) else _numbers(image.get(field))
    if values is None or values.shape != (count,):
        raise RowError(
            name, row, f"needs {field!r} to hold one finite value for each of its {count} polygons."
        )
    return values


def _numbers(values: Any) -> np.ndarray | None:
    try:
        array = to_host(as_array(values, "values"))
    except InputError:
        return None
    return array.astype(np.float64) if kind(array) != "U" and np.isfinite(array).all() else None
