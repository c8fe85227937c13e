"""Open Images: Pascal VOC with a hierarchy of classes, labels for whole images, and boxes around groups."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError
from samescore.integrations.mmeval._adapter import entry, host, several
from samescore.integrations.mmeval._boxes import VOCMeanAP, renamed
from samescore.integrations.mmeval._measured import Columns, Translation
from samescore.metrics._detection._groups import VocWithGroups
from samescore.metrics._detection._images import Side

_INSTANCE_KEYS = {"boxes": "bbox", "labels": "bbox_label", "group_of": "is_group_of"}


@dataclass(eq=False)
class OIDMeanAP(VOCMeanAP):
    """Open Images' mean average precision, from 0 to 1.

    A box also stands for the ancestors of its class, which row `label` of the relation matrix marks. Detections of
    classes that an image was not annotated for are dropped. A group counts as one object: of the detections that
    lie within it by `iof_thrs` of their area, the best is a hit and the others are ignored.
    """

    iof_thrs: float | Sequence[float] = 0.5
    use_group_of: bool = True
    get_supercategory: bool = True
    filter_labels: bool = True
    class_relation_matrix: Any = None
    _: KW_ONLY
    iou_thrs: float | Sequence[float] = 0.5
    scale_ranges: Sequence[Sequence[int | float | None]] | None = None
    num_classes: int | None = None
    eval_mode: Literal["area", "11points"] = "area"
    use_legacy_coordinate: bool = False
    nproc: int = 4
    drop_class_ap: bool = True
    classwise: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = several(self.iof_thrs)
        if len(shares) != len(several(self.iou_thrs)) or not all(0 < share <= 1 for share in shares):
            raise InputError(
                f"OIDMeanAP: iof_thrs is {self.iof_thrs}, but it needs one number for each of iou_thrs, "
                "above 0 and at most 1."
            )

    def _metrics(self) -> dict[str, Metric]:
        options = self._voc_options()
        options["box_format"] = "xywh"  # `_translate` has converted them.
        return {"boxes": VocWithGroups(**options, shares=several(self.iof_thrs))}

    def _relations(self) -> np.ndarray:
        """For each class, whether each other class is one that its boxes also stand for."""
        count = self.num_classes or len(self._classes())
        if not self.get_supercategory:
            return np.eye(count, dtype=bool)
        meta, given = self.dataset_meta or {}, self.class_relation_matrix
        given = meta.get("relation_matrix", meta.get("RELATION_MATRIX")) if given is None else given
        if given is None or (matrix := host(given, "class_relation_matrix")).shape != (count, count):
            raise InputError(
                f"OIDMeanAP needs a matrix ({count}, {count}) as class_relation_matrix=, or as dataset_meta's "
                "'relation_matrix'. For classes without a hierarchy, pass get_supercategory=False."
            )
        return np.where(np.eye(count), True, matrix != 0)

    def _translate(self, *columns: Any) -> Translation:
        predictions, groundtruths = columns
        relations = self._relations()
        found = Side("predictions", renamed(predictions, "predictions"))
        wanted = Side("groundtruths", [_stacked(groundtruths, row) for row in range(len(groundtruths))])
        objects, detections = (self._read(side, len(relations)) for side in (wanted, found))
        objects["group_of"] = wanted.flags("group_of") & self.use_group_of
        detections["scores"] = found.scores()

        images, targets = [], []
        pairs = zip(_by_image(found, detections), _by_image(wanted, objects), groundtruths, strict=True)
        for image, target, given in pairs:
            covered = relations[target["labels"]]
            verified = host(given.get("image_level_labels", ()), "image_level_labels")
            annotated = covered.any(0) | np.isin(np.arange(len(relations)), verified)
            claimed = relations[image["labels"]] & annotated
            claimed[np.arange(len(claimed)), image["labels"]] |= not self.filter_labels
            images.append(_for_each_class(image, claimed))
            targets.append(_for_each_class(target, covered))
        return Translation({"boxes": Columns(images, targets)})

    def _read(self, side: Side, classes: int) -> dict[str, np.ndarray]:
        boxes, labels = side.boxes(self._voc_options()["box_format"]), side.labels()
        if (unknown := ~np.isin(labels, np.arange(classes))).any():
            place = unknown.argmax()
            problem = f"has the label {labels.item(place)!r}, but there are {classes:,} classes."
            raise side.error(int(side.owners()[place]), problem)
        return {"boxes": boxes, "labels": labels}


def _stacked(groundtruths: Any, row: int) -> dict[str, list[Any]]:
    instances = entry(groundtruths, "groundtruths", row, "instances")
    try:
        return {ours: [each[theirs] for each in instances] for ours, theirs in _INSTANCE_KEYS.items()}
    except (LookupError, TypeError):
        problem = f"needs 'instances' that are dicts with {', '.join(map(repr, _INSTANCE_KEYS.values()))}."
        raise RowError("groundtruths", row, problem) from None


def _by_image(side: Side, columns: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    parts = (np.split(column, side.counts.cumsum()[:-1]) for column in columns.values())
    return [dict(zip(columns, image, strict=True)) for image in zip(*parts, strict=True)]


def _for_each_class(image: dict[str, np.ndarray], classes: np.ndarray) -> dict[str, np.ndarray]:
    """A copy of each box for every class that its row of `classes` marks."""
    rows, labels = np.nonzero(classes)
    return {key: column[rows] for key, column in image.items()} | {"labels": labels}
