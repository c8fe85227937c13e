"""COCO's JSON files, as one mapping of arrays for each image.

    annotations = read_annotations("instances.json", {"boxes"})
    detections = read_detections("results.json", annotations)
    evaluator.add(detections.images, annotations.images, ids=annotations.ids)

Boxes stay as COCO writes them, which is `box_format="xywh"`: turning them into corners would round. Only the
files' structure is checked here. The metrics check the values, and name the image.
"""

import gc
import itertools
import json
import reprlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from samescore._arrays import as_array
from samescore._errors import InputError
from samescore._files.source import Source

Geometry = Literal["boxes", "masks", "keypoints"]
Id = int | str

_IOU_TYPES = {"bbox": "bbox", "segmentation": "segm", "keypoints": "keypoints"}
_IMAGE_KEYS = ("height", "width", "neg_category_ids", "not_exhaustive_category_ids")


@dataclass(frozen=True)
class Annotations:
    """The targets of every image that the file lists, in its order."""

    name: str
    geometries: frozenset[Geometry]
    ids: list[Id]
    images: list[dict[str, Any]]
    #: What the file says about each image, such as its `file_name`.
    facts: list[dict[str, Any]]
    #: The name of each category, by its id.
    categories: dict[Id, str]
    notes: list[str]


@dataclass(frozen=True)
class Detections:
    """A prediction for each annotated image, which is empty if the file has nothing for it."""

    name: str
    images: list[dict[str, Any]]
    notes: list[str]


def read_annotations(
    path: str | Path, geometries: Collection[Geometry], encoding: str | None = None
) -> Annotations:
    """A target has `image_id`, `labels`, `iscrowd`, the `geometries`, and any `area`, size and LVIS's lists."""
    source = Source(path, encoding)
    tree = _parse(source)
    for part in ("images", "annotations", "categories"):
        if not isinstance(tree, dict) or not isinstance(tree.get(part), list):
            swapped = (
                " It looks like results, which go before --references." if isinstance(tree, list) else ""
            )
            raise InputError(f"{source.name} has no list of {part!r}, which COCO annotations need.{swapped}")
    listed = _Objects(source.name, "entry {} of 'images'", tree["images"])
    ids = listed.ids("id")
    places = listed.places(ids)
    kinds = _Objects(source.name, "entry {} of 'categories'", tree["categories"])
    categories = {
        id: str(each.get("name", id)) for id, each in zip(kinds.ids("id"), kinds.records, strict=True)
    }

    notes = list(source.notes.values())
    if any("neg_category_ids" in image for image in listed.records):
        notes.append(
            f"{source.name} lists neg_category_ids, as LVIS does. Only the metric lvis follows LVIS's rules; for "
            "any other, a detection of a category that was not checked in its image counts as wrong."
        )
    objects = _Objects(source.name, "annotation {}", tree["annotations"])
    objects.keep("image_id", places, "'images'", notes)
    objects.keep("category_id", categories, "'categories'", notes)
    needed = {*geometries, "boxes"} if "keypoints" in geometries else geometries
    columns = objects.shapes(needed, notes) | {"iscrowd": objects.numbers("iscrowd", default=0)}
    if any("area" in each for each in objects.records):
        columns["area"] = objects.numbers("area")
    if all("frequency" in each for each in kinds.records):
        frequencies = dict(zip(kinds.ids("id"), kinds.column("frequency"), strict=True))
        columns["frequency"] = [frequencies[id] for id in objects.ids("category_id")]
    images = objects.by_image(places, columns)
    for image, id, record in zip(images, ids, listed.records, strict=True):
        image.update({key: record[key] for key in _IMAGE_KEYS if key in record}, image_id=id)
    return Annotations(source.name, frozenset(geometries), ids, images, listed.records, categories, notes)


def read_detections(path: str | Path, annotations: Annotations, encoding: str | None = None) -> Detections:
    """Each prediction has `labels`, `scores` and the geometries that the annotations were read with."""
    source = Source(path, encoding)
    tree = _parse(source)
    records = tree.get("annotations") if isinstance(tree, dict) else tree
    if not isinstance(records, list):
        raise InputError(f"{source.name} holds no list of detections, which COCO results are.")
    found = _Objects(source.name, "detection {}", records)
    places = {id: place for place, id in enumerate(annotations.ids)}
    for row, id in enumerate(found.ids("image_id")):
        if id not in places:
            twin = next((each for each in places if str(each) == str(id)), None)
            hint = "Are these its annotations?" if twin is None else f"It spells that id as {twin!r}."
            raise found.error(row, f"{annotations.name} has no such image. {hint}")

    notes = list(source.notes.values())
    if missing := len(places.keys() - {each["image_id"] for each in records}):
        notes.append(f"{source.name} has no detections for {missing:,} of the {len(places):,} images.")
    notes += _renumbering_notes(source.name, found, annotations)
    found.keep("category_id", annotations.categories, annotations.name, notes)
    columns = found.shapes(annotations.geometries, notes) | {"scores": found.numbers("score")}
    if (
        annotations.geometries - {"boxes"}
        and found.records
        and all(each.get("bbox") for each in found.records)
    ):
        columns["area"] = found.numbers("bbox", 4)[:, 2:].prod(1)
        notes.append(
            f"{source.name} has boxes too, so they decide whether a detection is small, medium or large, as they "
            "do in pycocotools. Only the scores by size depend on that."
        )
    return Detections(source.name, found.by_image(places, columns), notes)


def _renumbering_notes(name: str, found: "_Objects", annotations: Annotations) -> list[str]:
    """A note if the detections name the categories of their images far more often when numbered in another way."""
    detected = set(zip(found.ids("image_id"), found.ids("category_id"), strict=True))
    present = {
        (image["image_id"], label) for image in annotations.images for label in image["labels"].tolist()
    }
    ids = sorted(each for each in annotations.categories if isinstance(each, int))
    renumberings: dict[str, dict[Any, int]] = {
        "1 is added to each category_id": {each - 1: each for each in ids},
        "1 is taken from each category_id": {each + 1: each for each in ids},
        "each category_id is read as a position among the categories, from 0": dict(enumerate(ids)),
        "each category_id is read as a position among the categories, from 1": dict(enumerate(ids, 1)),
    }
    hits = {
        how: sum((image, new.get(label)) in present for image, label in detected)
        for how, new in renumberings.items()
    }
    best, now = max(hits, key=hits.__getitem__), len(detected & present)
    if hits[best] <= max(now, len(present) // 2) or len(present) - now < 2 * (len(present) - hits[best]):
        return []
    return [
        f"{name} finds {now:,} of the {len(present):,} pairs of image and category in {annotations.name}, but "
        f"{hits[best]:,} if {best}. Write the ids that the annotations use."
    ]


class _Objects:
    """A list of JSON objects, read column by column. `noun` names one of them in errors, by its number."""

    def __init__(self, name: str, noun: str, records: list[Any]) -> None:
        self.records, self._name, self._noun = records, name, noun
        self._numbers: Sequence[int] = range(1, len(records) + 1)
        self._require(records, lambda each: type(each) is dict, "it is {}, but a JSON object is needed.")

    def error(self, row: int, problem: str) -> InputError:
        record = self.records[row]
        image = (
            f" (image {reprlib.repr(record['image_id'])})"
            if type(record) is dict and "image_id" in record
            else ""
        )
        return InputError(f"{self._name}, {self._noun.format(self._numbers[row])}{image}: {problem}")

    def column(self, key: str) -> list[Any]:
        try:
            return [each[key] for each in self.records]
        except KeyError:
            row = next(row for row, each in enumerate(self.records) if key not in each)
        others = [other for other in _IOU_TYPES if other in self.records[row] and key in _IOU_TYPES]
        advice = (
            f" To score its {others[-1]!r}, use coco(iou_type={_IOU_TYPES[others[-1]]})." if others else ""
        )
        raise self.error(row, f"there is no {key!r}.{advice}")

    def ids(self, key: str) -> list[Id]:
        """Integers, or else strings. JSON has one kind of number, so 42.0 is 42."""
        ids: list[Any] = [
            int(each) if type(each) is float and each.is_integer() else each for each in self.column(key)
        ]
        kind: Any = str if ids and type(ids[0]) is str else int
        problem = f"{key!r} is {{}}, but all must be 64-bit integers, or all strings."
        self._require(
            ids, lambda each: type(each) is kind and (type(each) is str or abs(each) < 2**63), problem
        )
        return ids

    def places(self, ids: list[Id]) -> dict[Id, int]:
        places: dict[Id, int] = {}
        for row, id in enumerate(ids):
            if places.setdefault(id, row) != row:
                raise self.error(row, f"the id {id!r} is that of entry {places[id] + 1} too.")
        return places

    def numbers(self, key: str, width: int | None = None, default: int | None = None) -> np.ndarray:
        """A number from each record, or a list of `width` numbers."""
        values = self.column(key) if default is None else [each.get(key, default) for each in self.records]
        shape = (len(values),) if width is None else (len(values), width)
        array = _numeric(values) if values else np.empty(shape)
        if array is None or array.shape != shape:
            problem = (
                f"{key!r} is {{}}, but it must be {'a number' if width is None else f'{width} numbers'}."
            )
            self._require(values, lambda each: getattr(_numeric(each), "shape", None) == shape[1:], problem)
        assert array is not None
        return array

    def shapes(self, geometries: Collection[Geometry], notes: list[str]) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        if "boxes" in geometries:
            columns["boxes"] = self.numbers("bbox", 4)
        if "masks" in geometries:
            columns["masks"] = self.column("segmentation")
            if empty := columns["masks"].count([]):
                notes.append(
                    f"{self._name}: {empty:,} of the {len(self.records):,} objects have an empty 'segmentation', "
                    "which no mask can match. To score boxes, use coco(iou_type=bbox)."
                )
        if "keypoints" in geometries:
            first = next(iter(self.column("keypoints")), None)
            columns["keypoints"] = self.numbers("keypoints", len(first) if isinstance(first, list) else 51)
        return columns | {"labels": as_array(self.ids("category_id") or np.empty(0, np.int64), "labels")}

    def keep(self, key: str, known: Collection[Id], where: str, notes: list[str]) -> None:
        """Leave out the records that refer to something unlisted, as pycocotools does, but say so."""
        ids = self.ids(key)
        if unknown := set(ids).difference(known):
            rows = [row for row, id in enumerate(ids) if id not in unknown]
            notes.append(
                f"{self._name}: {len(ids) - len(rows):,} of the {len(ids):,} objects are left out, because their "
                f"{key} is not in {where} (the lowest is {min(unknown)!r})."
            )
            self.records, self._numbers = (
                [self.records[row] for row in rows],
                [self._numbers[row] for row in rows],
            )

    def by_image(self, places: dict[Id, int], columns: dict[str, Any]) -> list[dict[str, Any]]:
        """The columns cut up by image. Within an image, the records keep their order."""
        owners = np.array([places[each["image_id"]] for each in self.records], np.int64)
        order = np.argsort(owners, kind="stable")
        ordered = {
            key: [column[row] for row in order.tolist()] if isinstance(column, list) else column[order]
            for key, column in columns.items()
        }
        bounds = np.searchsorted(owners[order], np.arange(len(places) + 1)).tolist()
        return [
            {key: column[start:stop] for key, column in ordered.items()}
            for start, stop in itertools.pairwise(bounds)
        ]

    def _require(self, values: list[Any], fits: Callable[[Any], bool], problem: str) -> None:
        if not all(map(fits, values)):
            row = next(row for row, each in enumerate(values) if not fits(each))
            raise self.error(row, problem.format(reprlib.repr(values[row])))


def _numeric(values: Any) -> np.ndarray | None:
    try:
        array = np.array(values)
    except ValueError:
        return None
    return array.astype(np.float64, copy=False) if array.dtype.kind in "biuf" else None


def _parse(source: Source) -> Any:
    text, collecting = b"".join(source.pieces()), gc.isenabled()
    gc.disable()  # Parsing makes millions of lists and no cycles, and the collector would walk them repeatedly.
    try:
        return json.loads(text.decode())
    except json.JSONDecodeError as error:
        place = f"{source.name}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: not valid JSON ({error.msg}). A COCO file is one JSON value.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{source.name} nests too deeply, or holds a number that is too long.") from None
    finally:
        if collecting:
            gc.enable()
