"""COCO's scores, against groundtruths that come with each batch or against an annotation file."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from samescore import metrics
from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError, suggestion
from samescore._files.formats.coco import Annotations, read_annotations
from samescore.integrations.mmeval._adapter import Adapter, Results, entry, host, several
from samescore.integrations.mmeval._boxes import renamed
from samescore.integrations.mmeval._measured import Columns, Measured, Translation
from samescore.metrics._detection._images import Side
from samescore.metrics._detection._masks import mask_areas, read_masks

Task = Literal["bbox", "segm", "proposal"]
Image = dict[str, Any]

_SIZES = {"s": "small", "m": "medium", "l": "large"}
_PRECISIONS = {"mAP": "map", "mAP_50": "map@50", "mAP_75": "map@75"} | {
    f"mAP_{letter}": f"map_{size}" for letter, size in _SIZES.items()
}
_NOTHING = {"bboxes": np.empty((0, 4)), "labels": np.empty(0, np.int64), "scores": np.empty(0), "masks": []}


@dataclass(eq=False)
class COCODetection(Adapter):
    """COCO's precision and recall, from 0 to 1. Boxes are corners, and labels are positions among the classes."""

    ann_file: str | None = None
    metric: Task | Sequence[Task] = "bbox"
    iou_thrs: float | Sequence[float] | None = None
    classwise: bool = False
    proposal_nums: Sequence[int] = (1, 10, 100)
    metric_items: Sequence[str] | None = None
    format_only: bool = False
    outfile_prefix: str | None = None
    gt_mask_area: bool = True
    backend_args: Mapping[str, Any] | None = None
    print_results: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._metrics()  # Building them checks the options.
        if (self.backend_args or {}).get("backend", "local") != "local":
            raise InputError(
                "COCODetection reads only local files. Copy ann_file here, and drop backend_args."
            )
        if self.format_only and self.outfile_prefix is None:
            raise InputError(
                "COCODetection: format_only=True needs outfile_prefix=, to say where the files go."
            )
        items = _PRECISIONS | self._recalls
        for item in self.metric_items or ():
            if item not in items:
                raise InputError(
                    f"metric_items has {item!r}.{suggestion(item, items)} It may have {', '.join(items)}."
                )
        self._annotations = None if self.ann_file is None else self._read(self.ann_file)

    @property
    def classes(self) -> list[Any]:
        """The names of the classes, from `dataset_meta`."""
        return self._classes()

    def add_predictions(self, predictions: Any) -> None:
        """`add`, for a metric that has an `ann_file`."""
        if self._annotations is None:
            raise InputError(
                "add_predictions needs ann_file=. Without one, call add(predictions, groundtruths)."
            )
        self.add(predictions, [{}] * len(predictions))

    def compute_metric(self, results: list[Any]) -> dict[Any, Any]:
        whole = Measured.join(results, self._advice)
        if self.outfile_prefix is not None:
            _write(self.outfile_prefix, whole.records)
        if self.format_only:
            return {}
        parts = [whole]
        if self._annotations is not None and whole.tables:
            seen = set(np.asarray(next(iter(whole.tables.values())).ids).tolist())
            if unseen := [_NOTHING | {"img_id": id} for id in self._annotations.ids if id not in seen]:
                self.logger.warning(
                    f"{self.name}: {len(unseen):,} images of {self._annotations.name} were never added. "
                    "Their objects count as missed."
                )
                parts.append(Measured.of(len(unseen), self._translate(unseen, None), self._metric_sets()))
        return super().compute_metric(parts)

    @property
    def _recalls(self) -> dict[str, str]:
        by_size = {f"AR_{letter}@{max(self.proposal_nums)}": f"mar_{size}" for letter, size in _SIZES.items()}
        return {f"AR@{cap}": f"mar@{cap}" for cap in self.proposal_nums} | by_size

    def _metrics(self) -> dict[str, Metric]:
        return {
            task: metrics.Coco(
                box_format="xyxy" if self.ann_file is None else "xywh",
                iou_type="segm" if task == "segm" else "bbox",
                iou_thresholds=self.iou_thrs,
                max_detections=self.proposal_nums,
                class_agnostic=task == "proposal",
            )
            for task in several(self.metric)
        }

    def _read(self, path: str) -> Annotations:
        if not self.format_only:
            return read_annotations(path, ["boxes", "masks"] if "segm" in several(self.metric) else ["boxes"])
        # The file of a test set has no objects.
        categories = {each["id"]: each["name"] for each in json.loads(Path(path).read_bytes())["categories"]}
        return Annotations(path, frozenset(), [], [], [], categories, [])

    @functools.cached_property
    def _targets(self) -> dict[Any, Image]:
        return {image["image_id"]: image for image in self._annotations.images} if self._annotations else {}

    def _categories(self) -> dict[Any, str]:
        """The name for each id. A label is a position here, which with a file is in the file's order."""
        if self._annotations is None:
            return dict(enumerate(self._classes()))
        classes = set(self._classes())
        return {id: name for id, name in self._annotations.categories.items() if name in classes}

    def _translate(self, *columns: Any) -> Translation:
        predictions, groundtruths = columns
        found, tasks = renamed(predictions, "predictions"), () if self.format_only else several(self.metric)
        ids = self._ids(predictions, groundtruths)
        if self._annotations is not None:
            categories = np.array(list(self._categories()))
            found = [_as_in_files(image, row, categories) for row, image in enumerate(found)]
            wanted = [self._target(id, row, categories) for row, id in enumerate(ids or ()) if tasks]
        else:
            wanted = self._given_targets(groundtruths, ids) if tasks else []
        masked = [
            {**image, "masks": entry(predictions, "predictions", row, "masks")}
            | ({"scores": given["mask_scores"]} if "mask_scores" in given else {})
            for row, (image, given) in enumerate(zip(found, predictions, strict=True))
            if "segm" in tasks or (self.outfile_prefix is not None and "masks" in predictions[0])
        ]
        return Translation(
            {task: Columns(masked if task == "segm" else found, wanted) for task in tasks},
            ids=None if ids is None else np.array(ids),
            records=[] if self.outfile_prefix is None else self._records(ids or [], found, masked),
        )

    def _ids(self, predictions: Any, groundtruths: Any) -> list[Any] | None:
        """Files need each image's id. Otherwise ids are optional, but those of the two sides must agree."""
        if self._annotations is None and self.outfile_prefix is None and "img_id" not in predictions[0]:
            return None
        ids = [
            host([entry(predictions, "predictions", row, "img_id")], "img_id").item()
            for row in range(len(predictions))
        ]
        for row, target in enumerate(groundtruths if self._annotations is None else ()):
            if isinstance(target, Mapping) and target.get("img_id", ids[row]) != ids[row]:
                problem = f"is for image {ids[row]!r}, but its groundtruth is for image {target['img_id']!r}."
                raise RowError("predictions", row, problem)
        return ids

    def _target(self, id: Any, row: int, categories: np.ndarray) -> Image:
        if id not in self._targets:
            raise RowError("predictions", row, f"is for image {id!r}, which is not in {self.ann_file}.")
        image = self._targets[id]
        kept = np.flatnonzero(np.isin(image["labels"], categories))
        arrays = {key: each[kept] for key, each in image.items() if isinstance(each, np.ndarray)}
        return (
            image
            | arrays
            | ({"masks": [image["masks"][place] for place in kept]} if "masks" in image else {})
        )

    def _given_targets(self, groundtruths: Any, ids: list[Any] | None) -> list[Image]:
        """With MMEval's sizes: that of the mask if there is one and `gt_mask_area` allows it, else that of the box."""
        names = {"ignore_flags": "iscrowd", "masks": "masks", "height": "height", "width": "width"}
        images = [
            image | {ours: given[theirs] for theirs, ours in names.items() if theirs in given}
            for image, given in zip(renamed(groundtruths, "groundtruths"), groundtruths, strict=True)
        ]
        side = Side("groundtruths", images)
        side.ids = None if ids is None else np.array(ids)
        areas = side.boxes("xyxy")[:, 2:].prod(1)
        if self.gt_mask_area and all("masks" in image for image in images):
            areas = mask_areas(read_masks(Side("predictions", [_NOTHING] * len(images)), side)[1])
        own = np.split(areas, side.counts.cumsum()[:-1])
        return [image | {"area": area} for image, area in zip(images, own, strict=True)]

    def _records(self, ids: list[Any], found: list[Image], masked: list[Image]) -> list[dict[str, Any]]:
        """For each image, its entries of each results file."""
        records: list[dict[str, Any]] = [{} for _ in found]
        for kind, images in (("bbox", found), ("segm", masked)) if masked else (("bbox", found),):
            side = Side("predictions", images)
            side.ids = np.array(ids)
            boxes = side.boxes("xyxy" if self.ann_file is None else "xywh")
            columns = {
                "bbox": boxes.tolist(),
                "score": side.scores().tolist(),
                "category_id": side.labels().tolist(),
            }
            if kind == "segm":
                masks = read_masks(side, Side("groundtruths", [_NOTHING] * len(images)))[0]
                columns["segmentation"] = [mask | {"counts": mask["counts"].decode()} for mask in masks]
            rows = zip(*columns.values(), strict=True)
            for record, id, count in zip(records, ids, side.counts.tolist(), strict=True):
                record[kind] = [
                    {"image_id": id, **dict(zip(columns, next(rows), strict=True))} for _ in range(count)
                ]
        return records

    def _report(self, results: Results) -> dict[str, float]:
        report, keys = dict[str, float](), _PRECISIONS | self._recalls
        for task, result in results.items():
            prefix, usual = ("", self._recalls) if task == "proposal" else (f"{task}_", _PRECISIONS)
            report |= {prefix + item: result.get(keys[item], math.nan) for item in self.metric_items or usual}
            if self.classwise and task != "proposal":
                found = dict(
                    zip(result.details["map"]["classes"], result.details["map"]["per_class"], strict=True)
                )
                report |= {
                    f"{task}_{name}_precision": found.get(id, math.nan)
                    for id, name in self._categories().items()
                }
        if self.print_results:
            self._show(report)
        return report


def _as_in_files(image: Image, row: int, categories: np.ndarray) -> Image:
    """Corners become left, top, width and height, since the reverse would round; and labels become category ids."""
    side = Side("predictions", [image])
    try:
        boxes, labels = side.boxes("xyxy"), side.labels()
    except RowError as error:
        raise error.at(row) from None
    if len(unknown := labels[~np.isin(labels, np.arange(len(categories)))]):
        problem = f"has the label {unknown[0].item()!r}, but ann_file has {len(categories):,} of the classes."
        raise RowError("predictions", row, problem)
    return image | {"boxes": boxes, "labels": categories[labels]}


def _write(prefix: str, records: list[dict[str, Any]]) -> None:
    for kind in {kind for record in records for kind in record}:
        entries = [each for record in records for each in record.get(kind, ())]
        path = Path(f"{prefix}.{kind}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        # Sorted by image, so that the file is the same on any number of ranks.
        path.write_text(json.dumps(sorted(entries, key=lambda each: each["image_id"])))
