"""LVIS's average precision, for annotations in which each image was checked for only some categories."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np

from samescore._arrays import as_array, kind, to_host
from samescore._engine.batch import Batch
from samescore._engine.metric import Score, undefined
from samescore._errors import InputError
from samescore._stats.statistics import Rows, Statistic
from samescore.metrics._detection._base import DetectionMetric, percent
from samescore.metrics._detection._coco import AREA_LIMITS, RECALL_POINTS, SIZES, CocoMatches
from samescore.metrics._detection._images import Side, read_sides
from samescore.metrics._detection._outcomes import Outcomes, with_repeats_noted
from samescore.metrics._detection._pairs import Pairs

_FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}


@dataclass(frozen=True, kw_only=True)
class Lvis(DetectionMetric):
    """LVIS's mean average precision and recall, as lvis-api defines them. Inputs and ties are as for `Coco`.

    A target also has `neg_category_ids`, the classes known to be absent, and `not_exhaustive_category_ids`, those of
    which not every object is marked. A detection counts only if its class is present or known to be absent, and is
    no false alarm if its class is not exhaustive. `frequency` gives "r", "c" or "f" for each object's class.

    >>> target = {"boxes": [[0, 0, 9, 9]], "labels": [1], "neg_category_ids": [], "not_exhaustive_category_ids": [1]}
    >>> prediction = {"boxes": [[20, 20, 29, 29], [0, 0, 9, 9]], "labels": [1, 1], "scores": [0.9, 0.8]}
    >>> Lvis()([prediction], [target])["lvis_map"]
    1.0
    """

    name = "lvis"
    _reference = "hotcoco"

    #: What is compared: boxes or masks.
    iou_type: Literal["bbox", "segm"] = "bbox"
    #: By default 0.5 to 0.95 in steps of 0.05.
    iou_thresholds: float | Sequence[float] | None = None
    #: The cap on the detections of one image, over all classes.
    max_detections: int = 300

    @property
    def _geometry(self) -> Literal["boxes", "masks"]:
        return "boxes" if self.iou_type == "bbox" else "masks"

    def _measurements(self) -> list["LvisMatches"]:
        (cap,) = self._checked_caps("max_detections", self.max_detections)
        thresholds = self._checked_thresholds(self.iou_thresholds)
        return [LvisMatches(self.iou_type, self.box_format, thresholds, cap, AREA_LIMITS, False, ())]

    def _named_thresholds(self) -> dict[str, int]:
        percents = map(percent, self._checked_thresholds(self.iou_thresholds))
        return {f"@{name}": place for place, name in enumerate(percents) if name in ("50", "75")}

    def _keys(self) -> list[str]:
        sizes, frequencies = ([f"_{name}" for name in names] for names in (SIZES[1:], _FREQUENCIES.values()))
        return [
            *(f"lvis_map{ending}" for ending in ("", *self._named_thresholds(), *sizes, *frequencies)),
            *(f"lvis_mar{ending}" for ending in (f"@{self.max_detections}", *sizes)),
        ]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        outcomes = Outcomes(totals, len(self._checked_thresholds(self.iou_thresholds)))
        precisions = outcomes.average_precisions(RECALL_POINTS)
        averages, rows = precisions.mean(-1), totals["frequencies"]._unordered

        def mean(per_class: np.ndarray, size: int = 0) -> Score:
            return outcomes.mean(per_class, size, f"there is no {f'{SIZES[size]} ' if size else ''}target")

        def of_frequency(place: int, letter: str) -> Score:
            chosen = np.isin(outcomes.classes, np.unique(rows("label")[rows("frequency") == place]))
            values = averages[chosen & (outcomes.support[:, 0] > 0), 0]
            lack = f"no target has the 'frequency' {letter!r}"
            return Score(math.fsum(values) / len(values)) if len(values) else undefined(lack)

        scores = [
            mean(averages[:, 0]),
            *(mean(precisions[:, 0, threshold]) for threshold in self._named_thresholds().values()),
            *(mean(averages[:, size], size) for size in (1, 2, 3)),
            *(of_frequency(*each) for each in enumerate(_FREQUENCIES)),
            *(mean(outcomes.recalls(size, self.max_detections), size) for size in range(4)),
        ]
        return with_repeats_noted(dict(zip(self._keys(), scores, strict=True)), totals)


class LvisMatches(CocoMatches):
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        found, wanted = sides = read_sides(batch)
        shapes, scores, labels = self._shapes(*sides), found.scores(), (found.labels(), wanted.labels())
        has_area = shapes.target_areas > 0  # lvis-api drops the objects that have none.
        present = set(zip(wanted.owners()[has_area].tolist(), labels[1][has_area].tolist(), strict=True))
        types: set[type] = {str if kind(each) == "U" else int for each in labels if each.size} or {int, str}
        checked = present | _listed(wanted, "neg_category_ids", types)
        unfinished = _listed(wanted, "not_exhaustive_category_ids", types)
        detected = list(zip(found.owners().tolist(), labels[0].tolist(), strict=True))
        kept = _among(detected, checked) & (found.areas(shapes.areas) > 0)
        if found.counts.max() > self.cap:
            capped = np.zeros_like(kept)
            capped[Pairs.of(found, wanted, scores, None, cap=self.cap).detections] = True
            kept &= capped
        pairs = Pairs.of(found, wanted, scores, labels, among=kept)
        shapes = shapes._replace(unusable=~has_area, excused=_among(detected, unfinished))
        outcomes = self._outcomes(sides, labels, scores, pairs, shapes, crowds=np.zeros_like(has_area))
        frequencies = Rows._of({"frequency": _frequencies(wanted), "label": labels[1]}, wanted.counts)
        return outcomes | {"frequencies": frequencies}


def _among(pairs: list[tuple[int, Any]], known: set[tuple[int, Any]]) -> np.ndarray:
    return np.fromiter(map(known.__contains__, pairs), bool, len(pairs))


def _listed(side: Side, key: str, types: set[type]) -> set[tuple[int, Any]]:
    """Each image's number, paired with each class that it lists under the key."""
    lists = _lists(side, key, side.entries(key), types, "a list of classes, of the same type as the labels")
    return {(image, label) for image, labels in enumerate(lists) for label in labels}


def _frequencies(side: Side) -> np.ndarray:
    """For each object, its class's place in `_FREQUENCIES`, or -1 if the image does not say."""
    places = {"": -1} | {letter: place for place, letter in enumerate(_FREQUENCIES)}
    counts, needs = side.counts.tolist(), "'r', 'c' or 'f' for each object"
    given = [image.get("frequency", [""] * count) for image, count in zip(side.images, counts, strict=True)]
    lists = _lists(side, "frequency", given, {str}, needs)
    for image, letters in enumerate(lists):
        if len(letters) != counts[image] or not places.keys() >= set(letters):
            raise side.error(image, f"has {reprlib.repr(letters)} as 'frequency', which needs {needs}.")
    return np.array([places[letter] for letters in lists for letter in letters], np.int8)


def _lists(side: Side, key: str, entries: list[Any], types: set[type], needs: str) -> list[list[Any]]:
    """Each image's list or array as a list, whose items have these types."""
    if set(map(type, entries)) == {list} and set(map(type, chain.from_iterable(entries))) <= types:
        return entries
    lists = []
    for image, entry in enumerate(entries):
        try:
            items = to_host(as_array(entry, key)).tolist()
        except InputError:
            items = None
        if not isinstance(items, list) or not set(map(type, items)) <= types:
            raise side.error(image, f"has {reprlib.repr(entry)} as {key!r}, which needs {needs}.")
        lists.append(items)
    return lists
