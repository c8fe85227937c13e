"""COCO's twelve figures, from detections and targets that each library already holds in its own form.

The shared 100 images are repeated to the size of COCO's validation set. A detector's output is ten times denser
than those results, so a second workload pads each image to 100 detections.
"""

import contextlib
import io
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np
from pycocotools import coco, cocoeval

from benchmarks.race import Contender, Race
from samescore._files.formats.coco import read_annotations, read_detections
from samescore.metrics import Coco, Lvis

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "coco"
_STRIDE = 1_000_000  # Above every image id of COCO.

Records = list[dict[str, Any]]


def races() -> Iterator[Race]:
    results, annotations = _repeated("bbox", 50)
    race = _racing("bbox", results, annotations)
    yield race("COCO boxes, 5,000 images, beside pycocotools", "pycocotools", 100)
    yield race("COCO boxes, 5,000 images", "hotcoco", 1)

    race = _racing("bbox", _padded(results, annotations), annotations)
    yield race("COCO boxes, 5,000 images of 100 detections", "hotcoco", 1)

    race = _racing("segm", *_repeated("segm", 10))
    yield race("COCO masks, 1,000 images, beside pycocotools", "pycocotools", 5)
    yield race("COCO masks, 1,000 images", "hotcoco", 1)

    yield lvis(results, annotations)


def lvis(results: Records, annotations: dict[str, Any]) -> Race:
    """COCO's annotations, as if each image had been checked for ten classes. torchmetrics lacks LVIS's rules."""
    labels, present = [each["id"] for each in annotations["categories"]], defaultdict(set)
    objects = [each for each in annotations["annotations"] if not each["iscrowd"]]
    for each in objects:
        present[each["image_id"]].add(each["category_id"])
    images = [
        each
        | {
            "neg_category_ids": sorted(set(labels[:10]) - present[each["id"]]),
            "not_exhaustive_category_ids": sorted(present[each["id"]])[1:2],
        }
        for each in annotations["images"]
    ]
    categories = [each | {"frequency": "rcf"[each["id"] % 3]} for each in annotations["categories"]]
    with _files(results, {"images": images, "annotations": objects, "categories": categories}) as (
        found,
        wanted,
    ):
        targets = read_annotations(wanted, {"boxes"})
        predictions = read_detections(found, targets)
        truth = hotcoco.COCO(str(wanted))
        detections = hotcoco.LVISResults(truth, str(found))

    def with_hotcoco() -> list[float]:
        evaluation = hotcoco.LVISeval(truth, detections, "bbox")
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.run()
        return list(evaluation.stats)

    return Race(
        "LVIS boxes, 5,000 images",
        lambda: list(Lvis(box_format="xywh")(predictions.images, targets.images, ids=targets.ids).values()),
        {"hotcoco": with_hotcoco},
        target=1,
    )


@contextlib.contextmanager
def _files(results: Records, annotations: dict[str, Any]) -> Iterator[tuple[Path, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        found, wanted = Path(folder, "results.json"), Path(folder, "instances.json")
        found.write_text(json.dumps(results))
        wanted.write_text(json.dumps(annotations))
        yield found, wanted


def _repeated(iou_type: str, times: int) -> tuple[Records, dict[str, Any]]:
    results = json.loads((DATA / f"instances_val2014_fake{iou_type}100_results.json").read_text())
    annotations = json.loads((DATA / "instances_val2014_100.json").read_text())

    def copies(records: Records, key: str) -> Records:
        return [each | {key: each[key] + copy * _STRIDE} for copy in range(times) for each in records]

    objects = [each | {"id": id} for id, each in enumerate(copies(annotations["annotations"], "image_id"), 1)]
    images = copies(annotations["images"], "id")
    return copies(results, "image_id"), annotations | {"images": images, "annotations": objects}


def _padded(results: Records, annotations: dict[str, Any]) -> Records:
    """Further detections with low scores: shifted copies of the targets, half of them under a wrong label."""
    random, objects = np.random.default_rng(0), annotations["annotations"]
    labels = [each["id"] for each in annotations["categories"]]
    count = 100 * len(annotations["images"]) - len(results)
    chosen, wrong = random.integers(len(objects), size=count), random.choice(labels, count).tolist()
    boxes = np.array([each["bbox"] for each in objects])[chosen] * random.uniform(0.8, 1.2, (count, 4))
    return results + [
        {
            "image_id": objects[row]["image_id"],
            "category_id": objects[row]["category_id"] if place % 2 else wrong[place],
            "bbox": box,
            "score": score,
        }
        for place, (row, box, score) in enumerate(
            zip(chosen.tolist(), boxes.tolist(), (0.3 * random.random(count)).tolist(), strict=True)
        )
    ]


def _racing(
    iou_type: Any, results: Records, annotations: dict[str, Any]
) -> Callable[[str, str, float], Race]:
    """Makes a race from its title, its peer's name and its target."""
    metric = Coco(iou_type=iou_type, box_format="xywh")
    with _files(results, annotations) as (found, wanted):
        targets = read_annotations(wanted, {metric._geometry})
        predictions = read_detections(found, targets)
        peers = {
            "pycocotools": _peer(coco.COCO, cocoeval.COCOeval, found, wanted, iou_type),
            "hotcoco": _peer(hotcoco.COCO, hotcoco.COCOeval, found, wanted, iou_type),
        }

    def ours() -> list[float]:
        return list(metric(predictions.images, targets.images, ids=targets.ids).values())

    inputs = (
        (predictions.images, targets.images) if iou_type == "bbox" else None
    )  # Polygons are Python's lists.
    return lambda title, peer, target: Race(title, ours, {peer: peers[peer]}, target, inputs=inputs)


def _peer(dataset: Any, evaluator: Any, found: Path, wanted: Path, iou_type: str) -> Contender:
    with contextlib.redirect_stdout(io.StringIO()):
        targets = dataset(str(wanted))
        predictions = targets.loadRes(str(found))

    def evaluate() -> list[float]:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = evaluator(targets, predictions, iou_type)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return list(evaluation.stats)

    return evaluate
