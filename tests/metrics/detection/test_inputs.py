"""Every form of the same objects gives the same score, and a bad one gets an error that names its image."""

import importlib
import math
import re
import sys

import numpy as np
import pytest
from pycocotools import mask as rle

import samescore as ss
from samescore.metrics import Coco, ProposalRecall, Voc
from tests.metrics.detection import scenes
from tests.metrics.detection.scenes import A, image

SQUARE = np.zeros((40, 50), bool)
SQUARE[10:30, 10:30] = True
ENCODED = rle.encode(np.asfortranarray(SQUARE, np.uint8))
POLYGON = [10, 10, 30, 10, 30, 30, 10, 30]
POINTS = np.ones((1, 17, 3))
SEGM, KEYPOINTS = "coco(iou_type=segm)", "coco(iou_type=keypoints)"


def changed(images, **changes):
    return [
        each | {key: change(each[key]) for key, change in changes.items() if key in each} for each in images
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"boxes": np.ndarray.tolist, "labels": np.ndarray.tolist, "scores": np.ndarray.tolist},
        {"boxes": lambda boxes: boxes.astype(np.int16), "iscrowd": lambda flags: flags == 1},
        {"boxes": lambda boxes: boxes.astype(np.float16 if len(boxes) % 2 else np.int64)},
        {"labels": lambda labels: labels[:, None].astype(np.uint8), "scores": lambda scores: scores[:, None]},
        {"labels": lambda labels: [f"class {label:02}" for label in labels]},
        {"labels": lambda labels: labels * 10**12 - 5 * 10**12},
        {"image_id": lambda id: np.array([id])},
        {"image_id": lambda id: f"{id:04}.jpg"},
    ],
)
def test_containers_and_dtypes_change_nothing(changes):
    sides = scenes.boxes(np.random.default_rng(6))
    assert dict(Coco()(*(changed(side, **changes) for side in sides))) == dict(Coco()(*sides))


@pytest.mark.parametrize(
    ("box_format", "convert"),
    [
        ("xywh", lambda low, high: (low, high - low)),
        ("cxcywh", lambda low, high: ((low + high) / 2, high - low)),
        ("xyxy_inclusive", lambda low, high: (low, high - 1)),
    ],
)
def test_box_formats_describe_the_same_boxes(box_format, convert):
    sides = scenes.boxes(np.random.default_rng(6))
    converted = (
        changed(side, boxes=lambda boxes: np.hstack(convert(*np.hsplit(boxes, 2)))) for side in sides
    )
    assert dict(Coco(box_format=box_format)(*converted)) == dict(Coco()(*sides))


@pytest.mark.parametrize(
    "masks",
    [
        [SQUARE],
        SQUARE[None, None],
        SQUARE[None] * np.uint8(255),
        [ENCODED],
        [ENCODED | {"counts": ENCODED["counts"].decode()}],
        [{"size": (40, 50), "counts": [410, *[20, 20] * 19, 20, 810]}],
        [[POLYGON]],
        [[[0, 0, 5, 5], np.reshape(POLYGON, (4, 2))]],
        [[[10, 10, 20, 10, 20, 30, 10, 30], [20, 10, 30, 10, 30, 30, 20, 30]]],
    ],
)
def test_a_mask_may_be_pixels_run_lengths_or_polygons(masks):
    metric = Coco(iou_type="segm", iou_thresholds=1)
    given, square = ({"masks": each, "labels": [1], "scores": [1]} for each in (masks, SQUARE[None]))
    assert metric([given], [square])["map"] == metric([square], [given])["map"] == 1


def test_an_image_may_have_hundreds_of_masks_or_none():
    many, none = (
        {"masks": [[POLYGON]] * 299 + [[]], "labels": range(300)},
        {"masks": np.zeros((0, 0)), "labels": []},
    )
    predictions = [many | {"scores": np.ones(300)}, none | {"scores": []}]
    assert Coco(iou_type="segm")(predictions, [many | {"height": 40, "width": 50}, none])["map"] == 299 / 300


@pytest.mark.parametrize(
    ("spec", "argument", "change", "message"),
    [
        ("coco", "prediction", {"boxes": [[10, 10, 30]]}, "has int64 (1, 3) as 'boxes', which needs numbers (n, 4)"),
        ("coco", "prediction", {"boxes": np.array(A)}, "has int64 (4,) as 'boxes'"),
        ("coco", "prediction", {"boxes": [A, [1]]}, "has [[10, 10, 30, 30], [1]] as 'boxes'"),
        ("coco", "prediction", {"boxes": [[1, 1, math.nan, 3]]}, "has the box [1.0, 1.0, nan, 3.0], which is not"),
        ("voc", "target", {"boxes": [[50, 60, 20, 20]]}, "has the box [50, 60, 20, 20], whose width or height is neg"),
        ("proposal_recall", "target", {"boxes": None}, "has no 'boxes'. Its keys are: 'labels', "),
        ("coco", "prediction", {"scores": None}, "has no 'scores'"),
        ("coco", "prediction", {"scores": [math.nan]}, "has a score that is NaN"),
        ("coco", "prediction", {"scores": [0.5, 0.4]}, "has 1 in 'boxes' but 2 in 'scores'"),
        ("coco", "prediction", {"scores": np.array(0.5)}, "has float64 () as 'scores'"),
        ("coco", "prediction", {"labels": [1.0]}, "has float64 (1,) as 'labels', which needs integers or strings"),
        ("coco", "target", {"labels": ["cat"]}, "has 'cat' in 'labels', so integers and strings mix"),
        ("coco", "target", {"iscrowd": [2]}, "has 2 in 'iscrowd'"),
        ("coco", "target", {"area": [-1]}, "has the area -1"),
        (SEGM, "prediction", {"masks": SQUARE.T[None]}, "has a mask of 50 x 40, but the target's first mask has 40"),
        (SEGM, "target", {"height": 50, "width": 40}, "has a mask of 40 x 50, but the image has 50 x 40"),
        (SEGM, "target", {"height": 50}, "has the height 50 and the width None"),
        (SEGM, "prediction", {"masks": SQUARE}, "has masks of the shape (40, 50)"),
        (SEGM, "prediction", {"masks": SQUARE[None] * 0.9}, "has masks of floats"),
        (SEGM, "prediction", {"masks": ENCODED}, "has masks of type dict"),
        (SEGM, "prediction", {"masks": [SQUARE, SQUARE]}, "has 2 in 'masks' but 1 in 'scores'"),
        (SEGM, "prediction", {"masks": [{"counts": "0"}]}, "has a mask that cannot be read"),
        (SEGM, "prediction", {"masks": [ENCODED | {"counts": "5"}]}, "has a mask whose runs cover 5 pixels"),
        (SEGM, "prediction", {"masks": [ENCODED | {"counts": [5, 5]}]}, "has a mask whose runs cover 10 pixels"),
        (SEGM, "prediction", {"masks": [ENCODED | {"counts": "b'5 "}]}, "has a mask whose 'counts' are not run"),
        (SEGM, "prediction", {"masks": [ENCODED | {"counts": [2001, -1]}]}, "has a mask whose 'counts' are not run"),
        (SEGM, "target", {"masks": [POLYGON]}, "has a polygon that is not a list of x, y"),
        (SEGM, "target", {"masks": [[[*POLYGON, math.inf, 0]]]}, "has a polygon with a corner that is not finite"),
        (KEYPOINTS, "prediction", {"keypoints": POINTS[:, :5]}, "has float64 (1, 5, 3) as 'keypoints', which needs"),
        (KEYPOINTS, "target", {"keypoints": POINTS * [math.nan, 1, 1]}, "has a keypoint that is not finite"),
    ],
)  # fmt: skip
def test_an_error_names_the_image(spec, argument, change, message):
    good = {
        "boxes": np.array([A]),
        "labels": [1],
        "scores": np.ones(1),
        "masks": [ENCODED],
        "keypoints": POINTS,
    }
    sides = {side: [good | {"image_id": id} for id in (7, 42)] for side in ("prediction", "target")}
    sides[argument][1] = {
        key: value for key, value in (sides[argument][1] | change).items() if value is not None
    }
    with pytest.raises(ss.InputError, match=re.escape(f"{argument}[1] (image 42) {message}")):
        ss.Evaluator(spec).add(**sides)


@pytest.mark.parametrize(
    ("prediction", "target", "message"),
    [
        ([image(A, scores=[1], image_id=9)], [image(A, image_id=4)], "is for image 9, but its target is for image 4"),
        ([image(A, scores=[1])] * 2, [image(A, image_id=4), image(A)], "target[1] has no 'image_id'"),
        ([image(A, scores=[1])], [image(A, image_id=0.5)], "target[0] has the image_id 0.5"),
        ([image(A, scores=[1], labels=["a"])], [image(A)], "has the label 'a', but the targets have labels such as 1"),
        (np.zeros((1, 5, 6)), [image(A)], "prediction[0] is of type ndarray, but each image needs a mapping"),
        ([image(A, scores=[1])], None, "needs the target"),
    ],
)  # fmt: skip
def test_images_that_do_not_belong_together_are_refused(prediction, target, message):
    with pytest.raises(ss.InputError, match=re.escape(message)):
        Coco()(prediction, target)


def test_polygons_alone_do_not_say_how_large_the_image_is():
    polygons = [{"masks": [[POLYGON]], "labels": [1], "scores": [1]}]
    with pytest.raises(ss.InputError, match="need the image's 'height' and 'width'"):
        Coco(iou_type="segm")(polygons, polygons)


def test_only_masks_need_pycocotools(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    images = [image(A, scores=[1], masks=[SQUARE])]
    assert Coco()(images, images)["map"] == 1
    with pytest.raises(ss.InputError, match=re.escape(".[vision]")):
        Coco(iou_type="segm")(images, images)


@pytest.mark.parametrize(
    ("metric", "option", "value"),
    [
        (Coco, "iou_thresholds", 50),
        (Coco, "iou_thresholds", [0.5, 0.5]),
        (Coco, "iou_thresholds", np.linspace(0.01, 1, 100)),
        (Coco, "max_detections", 0),
        (Coco, "area_limits", [96, 32]),
        (Coco, "sigmas", [0.1]),
        (Voc, "iou_thresholds", []),
        (Voc, "area_ranges", [(1, 2, 3)]),
        (ProposalRecall, "max_proposals", []),
    ],
)
def test_a_bad_option_is_refused_at_once(metric, option, value):
    with pytest.raises(ss.InputError, match=f"{metric.name}: {option}"):
        metric(**{option: value})


def test_tensors_on_an_accelerator_give_the_same_bits_and_masked_rows_may_hold_anything(monkeypatch):
    torch = importlib.import_module("torch")
    monkeypatch.setattr("samescore._arrays.convert._is_on_host", lambda tensor: False)
    for metric, scene in [(Coco(), scenes.boxes), (Coco(iou_type="segm"), scenes.masks)]:
        sides = scene(np.random.default_rng(7))
        tensors = [[{key: torch.tensor(each[key]) for key in each} for each in side] + [{}] for side in sides]
        rows = torch.arange(len(tensors[0]))
        assert metric(*tensors, ids=rows, mask=rows < rows[-1]) == metric(*sides)


def test_evaluate_takes_a_torchvision_style_dataset():
    predictions, targets = scenes.boxes(np.random.default_rng(8))
    result = ss.evaluate(
        lambda numbers: [predictions[number] for number in numbers],
        list(enumerate(targets)),
        "coco",
        batch_size=5,
        device="cpu",
        collate=lambda items: tuple(zip(*items, strict=True)),
    )
    assert result == Coco()(predictions, targets)
