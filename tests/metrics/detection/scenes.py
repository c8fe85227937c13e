"""Random images for the detection metrics, and what pycocotools and MMEval make of them.

Coordinates are whole and scores have two digits, so overlaps and scores often tie, and fall on thresholds.
"""

import contextlib
import io

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

HEIGHT, WIDTH = 160, 200
LABELS = np.array([1, 2, 5, 90])
SUMMARY = [
    *("map", "map@50", "map@75", "map_small", "map_medium", "map_large"),
    *("mar@1", "mar@10", "mar@100", "mar_small", "mar_medium", "mar_large"),
]
KEYPOINT_SUMMARY = [
    *("map", "map@50", "map@75", "map_medium", "map_large"),
    *("mar@20", "mar_iou50", "mar_iou75", "mar_medium", "mar_large"),
]
A, FAR = [10, 10, 30, 30], [100, 100, 120, 120]


def image(*boxes, **more):
    """Boxes of one class."""
    return {"boxes": list(boxes), "labels": [1] * len(boxes), **more}


def boxes(random, images=24):
    """Among them are images without targets or detections, crowds, twin targets, and a class without targets."""
    predictions, targets = [], []
    for image in random.permutation(10 * images)[:images].tolist():
        count = random.integers(7)
        sizes = random.choice([8, 16, 32, 48, 96, 120], (count, 2))
        corners = 8 * random.integers(5, size=(count, 2))
        truth, labels = np.hstack([corners, corners + sizes]).astype(float), random.choice(LABELS[:3], count)
        if count > 2:
            truth[1], labels[1] = truth[0] + random.choice([0, 2]), labels[0]
        copied = random.integers(count, size=random.integers(30)) if count else np.empty(0, int)
        stray = random.integers(3)
        found = np.vstack([truth[copied], np.tile([4.0, 4, 40, 50], (stray, 1))])
        found += random.integers(-3, 4, found.shape) * random.integers(2, size=(len(found), 1))
        named = np.append(labels[copied], random.choice(LABELS, stray))
        predictions.append({"boxes": found, "labels": named, "scores": random.random(len(found)).round(2)})
        crowds = (random.random(count) < 0.15).astype(int)
        targets.append({"boxes": truth, "labels": labels, "iscrowd": crowds, "image_id": image})
    return predictions, targets


def untied_boxes(random):
    """For MMEval, whose order of equal scores is arbitrary."""
    predictions, targets = boxes(random)
    return [each | {"scores": random.random(len(each["scores"]))} for each in predictions], targets


def masks(random):
    """The ellipse in each box."""
    predictions, targets = boxes(random, 12)
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    for image in predictions + targets:
        left, top, right, bottom = image.pop("boxes").T[..., None, None]
        across, down = (2 * x - left - right) / (right - left), (2 * y - top - bottom) / (bottom - top)
        image["masks"] = across**2 + down**2 <= 1
    return predictions, targets


def keypoints(random):
    """Seventeen points at fixed places in each box. Some targets have few annotated, and some none."""
    predictions, targets = boxes(random)
    pose = random.random((17, 2))
    for image in predictions + targets:
        low, high = image["boxes"][:, None, :2], image["boxes"][:, None, 2:]
        visible = random.integers(3, size=(len(low), 17, 1)) * (random.random((len(low), 1, 1)) > 0.2)
        image["keypoints"] = np.concatenate([low + pose * (high - low), visible], -1)
    for image in predictions:
        del image["boxes"]
    for image in targets:
        image["area"] = np.prod(image["boxes"][:, 2:] - image["boxes"][:, :2], 1) * 0.9
    return predictions, targets


def records(image, image_id):
    """An image's objects as COCO's files spell them."""
    for row, label in enumerate(image["labels"].tolist()):
        record = {"image_id": image_id, "category_id": label}
        if "boxes" in image:
            left, top, right, bottom = image["boxes"][row].tolist()
            record |= {
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
            }
        if "masks" in image:
            encoded = rle.encode(np.asfortranarray(image["masks"][row], np.uint8))
            encoded["counts"] = encoded["counts"].decode()
            record |= {"segmentation": encoded, "area": int(image["masks"][row].sum())}
        if "keypoints" in image:
            points = image["keypoints"][row]
            record |= {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}
        names = {"scores": "score", "iscrowd": "iscrowd", "area": "area"}
        yield record | {name: image[key][row].item() for key, name in names.items() if key in image}


def as_coco(predictions, targets):
    """The contents of a results file and of an annotations file."""
    ids = [target["image_id"] for target in targets]
    found, wanted = (
        [record for image, id in zip(side, ids, strict=True) for record in records(image, id)]
        for side in (predictions, targets)
    )
    return found, {
        "images": [{"id": id, "height": HEIGHT, "width": WIDTH} for id in ids],
        "categories": [{"id": label, "name": f"class {label}"} for label in LABELS.tolist()],
        "annotations": [record | {"id": number} for number, record in enumerate(wanted, 1)],
    }


def pycocotools(results, annotations, iou_type="bbox", **parameters):
    """The finished `COCOeval`, with `stats` unless parameters are given."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = annotations
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), iou_type)
        vars(evaluation.params).update(parameters)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def summary(results, annotations, iou_type="bbox", **parameters):
    stats = pycocotools(results, annotations, iou_type, **parameters).stats
    keys = KEYPOINT_SUMMARY if iou_type == "keypoints" else SUMMARY
    return dict(zip(keys, np.where(stats < 0, np.nan, stats).tolist(), strict=True))


def as_mmeval(predictions, targets):
    found = [
        {"bboxes": each["boxes"], "labels": each["labels"], "scores": each["scores"]} for each in predictions
    ]
    wanted = []
    for each in targets:
        crowd = each["iscrowd"] == 1
        wanted.append(
            {
                "bboxes": each["boxes"][~crowd],
                "labels": each["labels"][~crowd],
                "bboxes_ignore": each["boxes"][crowd],
                "labels_ignore": each["labels"][crowd],
            }
        )
    return found, wanted


FREQUENCIES = dict(zip(LABELS.tolist(), "rcff", strict=True))
LVIS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")
LVIS_SUMMARY = {
    f"lvis_{ours}": theirs
    for ours, theirs in zip(
        [*SUMMARY[:6], "map_rare", "map_common", "map_frequent", "mar@300", *SUMMARY[9:]],
        "AP AP50 AP75 APs APm APl APr APc APf AR@300 ARs@300 ARm@300 ARl@300".split(),  # noqa: SIM905
        strict=True,
    )
}


def federated(random):
    """Half of the absent classes are known to be absent, and a third of the present ones are not exhaustive."""
    predictions, targets = boxes(random, 16)
    for image in targets:
        del image["iscrowd"]
        present = np.isin(LABELS, image["labels"])
        image["neg_category_ids"] = LABELS[~present & (random.random(4) < 0.5)]
        image["not_exhaustive_category_ids"] = LABELS[present & (random.random(4) < 0.3)]
        image["frequency"] = [FREQUENCIES[label] for label in image["labels"].tolist()]
    return predictions, targets


def as_lvis(predictions, targets):
    results, annotations = as_coco(predictions, targets)
    for record, image in zip(annotations["images"], targets, strict=True):
        record |= {key: image[key].tolist() for key in LVIS_LISTS}
    for category in annotations["categories"]:
        category["frequency"] = FREQUENCIES[category["id"]]
    return results, annotations


def lvis_summary(results, annotations):
    import hotcoco

    truth = hotcoco.COCO(annotations)
    evaluation = hotcoco.LVISeval(truth, hotcoco.LVISResults(truth, results), "bbox")
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.run()
    scores = evaluation.get_results()
    return {ours: scores[theirs] if scores[theirs] >= 0 else np.nan for ours, theirs in LVIS_SUMMARY.items()}
