"""Panoptic quality."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import as_array, kind, to_host
from samescore._engine.metric import Catalogued, Score, undefined
from samescore._errors import InputError, RowError
from samescore._stats.statistics import Sum


@dataclass(frozen=True, kw_only=True)
class PanopticQuality(Catalogued):
    """PQ of Kirillov et al. (2019): the summed IoU of matched segments over TP + FP / 2 + FN / 2, for each class.

    A sample is integers (H, W, 2), or (..., 2): each pixel's class and its instance. Segments of one class match if
    their IoU is above 0.5. `pq` is the mean over the classes that occur, and `sq` (the mean IoU of matches) and `rq`
    (their F1) are its two factors. `details` has each class's value, and the means over things and over stuff.

    >>> PanopticQuality(things=[1])([[[1, 7], [1, 7], [1, 7], [1, 8]]], [[[1, 0], [1, 0], [1, 0], [1, 0]]])
    Result(pq=0.5, sq=0.75, rq=0.666667, count=1)
    """

    name = "panoptic_quality"
    takes = "images"
    _aliases = ("pq", "panoptic")
    _family = "vision"
    _inputs = "maps of class and instance; the same"
    _reference = "torchmetrics"
    higher_is_better = True
    ragged = True

    #: The classes whose instances are told apart.
    things: Sequence[int] = ()
    #: The classes that are one segment in each image, whatever their instances say.
    stuff: Sequence[int] = ()
    #: The class of void pixels. In a target they count against no prediction; in a prediction they find nothing.
    ignore_index: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._classes or len({*self._classes, self.ignore_index}) <= len(self._classes):
            raise InputError(
                f"{self.name} needs things= or stuff=, such as things=[1, 2]. A class comes once, and is not "
                "ignore_index."
            )

    @property
    def _classes(self) -> list[int]:
        return [*self.things, *self.stuff]

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> dict[str, Sum]:
        if target is None:
            raise RowError("target", 0, f"is missing, but {self.name} needs one.", "Pass the target.")
        pairs = enumerate(zip(prediction, target, strict=True))
        return {"segments": Sum(np.array([self._match(row, *maps) for row, maps in pairs]))}

    def value(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        overlaps, matches, segments = totals["segments"].sum
        occurs, is_thing = segments > 0, np.arange(len(segments)) < len(self.things)

        def score(values: np.ndarray) -> Score:
            whole, things, stuff = (_mean(values[occurs & own]) for own in (occurs, is_thing, ~is_thing))
            per_class = np.where(occurs, values, math.nan).tolist()
            details = {"classes": self._classes, "per_class": per_class, "things": things, "stuff": stuff}
            return Score(whole, details) if occurs.any() else undefined("no image has a segment", details)

        return {
            "pq": score(2 * overlaps / segments),
            "sq": score(overlaps / np.where(matches > 0, matches, 1)),
            "rq": score(2 * matches / segments),
        }

    def _match(self, row: int, prediction: Any, target: Any) -> list[np.ndarray]:
        """For each class: the summed IoU of its matches, their number, and the segments of both sides that count."""
        prediction, target = _checked(prediction, "prediction", row), _checked(target, "target", row)
        if prediction.shape != target.shape:
            raise RowError(
                "prediction", row, f"has the shape {prediction.shape}, but its target has {target.shape}."
            )
        # Neighbours mostly agree, so only the first pixel of each run is looked up.
        found, wanted = prediction.reshape(-1, 2), target.reshape(-1, 2)
        changes = (found[1:] != found[:-1]) | (wanted[1:] != wanted[:-1])
        starts = np.flatnonzero(np.append(True, changes[:, 0] | changes[:, 1]))
        lengths = np.diff(starts, append=len(found))
        classes, ours = self._segments(found[starts], "prediction", row)
        true_classes, theirs = self._segments(wanted[starts], "target", row)

        void = len(self._classes)
        areas, true_areas = np.bincount(ours, lengths), np.bincount(theirs, lengths)
        in_void = np.bincount(ours, lengths * (true_classes[theirs] == void))
        pairs, runs = np.unique(ours * len(true_classes) + theirs, return_inverse=True)
        (ours, theirs), shared = np.divmod(pairs, len(true_classes)), np.bincount(runs, lengths)
        unions = areas[ours] - in_void[ours] + true_areas[theirs] - shared
        matched = (classes[ours] == true_classes[theirs]) & (classes[ours] != void) & (2 * shared > unions)
        counted = 2 * in_void <= areas
        counted[ours[matched]] = True
        hits = classes[ours[matched]]
        # Sorted, the sum does not depend on how the instances are numbered.
        overlaps = shared[matched] / unions[matched]
        order = np.argsort(overlaps)
        return [
            np.bincount(hits[order], overlaps[order], void).astype(np.float64),
            np.bincount(hits, minlength=void),
            np.bincount(np.append(classes[counted], true_classes), minlength=void)[:void],
        ]

    def _segments(self, pixels: np.ndarray, argument: str, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Each segment's place among the classes, with void last, and each pixel's segment."""
        known = {label: place for place, label in enumerate([*self._classes, self.ignore_index])}
        labels, owners = np.unique(pixels[:, 0], return_inverse=True)
        if unknown := set(labels.tolist()) - known.keys():
            problem = f"has the class {min(unknown)}, which is in neither things= nor stuff=."
            raise RowError(argument, row, problem, "If it marks void pixels, pass ignore_index=.")
        places = np.array([known[label] for label in labels.tolist()])[owners]
        _, instances = np.unique(np.where(places < len(self.things), pixels[:, 1], 0), return_inverse=True)
        keys, segments = np.unique(places * len(pixels) + instances, return_inverse=True)
        return keys // len(pixels), segments


def _checked(sample: Any, argument: str, row: int) -> np.ndarray:
    array = to_host(as_array(sample, f"{argument}[{row}]"))
    if kind(array) != "i" or array.ndim < 2 or array.shape[-1] != 2 or not array.size:
        problem = f"is {array.dtype} of the shape {array.shape}, but integers (H, W, 2) are needed:"
        raise RowError(argument, row, f"{problem} each pixel's class and its instance.")
    return array


def _mean(values: np.ndarray) -> float:
    return math.fsum(values) / len(values) if len(values) else math.nan
