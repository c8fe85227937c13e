"""COCO's JSON files: the real ones on one rank and on three, and the ways in which files go wrong."""

import functools
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest

import samescore as ss
from samescore._files.formats.coco import read_annotations, read_detections
from samescore.metrics import Coco
from tests.metrics.detection import scenes
from tests.ranks import run_ranks

PUBLISHED = {"bbox": 0.5045807, "segm": 0.3195453}


def real_files(data, iou_type):
    folder = Path(data, "coco")
    return folder / f"instances_val2014_fake{iou_type}100_results.json", folder / "instances_val2014_100.json"


def written(folder, results, annotations):
    files = folder / "results.json", folder / "instances.json"
    for file, tree in zip(files, (results, annotations), strict=True):
        file.write_text(tree if isinstance(tree, str) else json.dumps(tree))
    return files


def scored(files, iou_type="bbox", rows=slice(None)):
    metric = Coco(iou_type=iou_type, box_format="xywh")
    annotations = read_annotations(files[1], {metric._geometry})
    detections = read_detections(files[0], annotations)
    evaluator = ss.Evaluator(metric, size=len(annotations.ids))
    evaluator.add(detections.images[rows], annotations.images[rows])
    return evaluator.compute(), annotations.notes + detections.notes


@functools.cache
def reference(files, iou_type):
    scores = scenes.summary(*(json.loads(file.read_text()) for file in files), iou_type)
    return pytest.approx(scores, abs=1e-12, nan_ok=True)


def real_scores(data, rows=slice(None)):
    return {iou_type: dict(scored(real_files(data, iou_type), iou_type, rows)[0]) for iou_type in PUBLISHED}


def share_of_real_data(data):
    return real_scores(data, slice(ss.init().rank, None, 3))


@pytest.mark.slow
def test_the_real_files_give_pycocotools_twelve_figures(data):
    for iou_type, scores in real_scores(data).items():
        assert scores == reference(real_files(data, iou_type), iou_type)
        assert scores["map"] == pytest.approx(PUBLISHED[iou_type], abs=5e-8)


@pytest.mark.slow
def test_three_ranks_give_the_bits_of_one(data):
    outcomes = run_ranks(share_of_real_data, 3, transport="sockets", data=str(data))
    assert outcomes.values == [real_scores(data)] * 3


@pytest.mark.parametrize(("iou_type", "scene"), [("keypoints", scenes.keypoints), ("segm", scenes.masks)])
@pytest.mark.parametrize("with_boxes", [False, True])
def test_a_detections_box_decides_its_size_as_in_pycocotools(tmp_path, iou_type, scene, with_boxes):
    results, annotations = scenes.as_coco(*scene(np.random.default_rng(9)))
    results = [each | {"bbox": [0, 0, 50, 50]} for each in results] if with_boxes else results
    files = written(tmp_path, results, annotations)
    result, notes = scored(files, iou_type)
    assert dict(result) == reference(files, iou_type)
    assert any("has boxes too" in note for note in notes) == with_boxes


def small():
    detection = {"image_id": 42, "category_id": 1, "bbox": [10, 10, 20, 16.5], "score": 0.9}
    return [detection, dict(detection, score=0.1)], {
        "images": [{"id": 7}, {"id": 42}],
        "categories": [{"id": 1}],
        "annotations": [{"image_id": 42, "category_id": 1, "bbox": [10, 10, 20, 20]}],
    }


def test_what_is_left_out_is_noted(tmp_path):
    results, annotations = small()
    results[1] |= {"category_id": 0, "score": 1}
    annotations["annotations"].append(annotations["annotations"][0] | {"image_id": 8})
    result, notes = scored(written(tmp_path, results, annotations))
    assert result["map"] == 0.7
    assert [note.replace(f"{tmp_path}/", "") for note in notes] == [
        "instances.json: 1 of the 2 objects are left out, because their image_id is not in 'images' "
        "(the lowest is 8).",
        "results.json has no detections for 1 of the 2 images.",
        "results.json: 1 of the 2 objects are left out, because their category_id is not in instances.json "
        "(the lowest is 0).",
    ]


def test_empty_results_score_zero(tmp_path):
    assert scored(written(tmp_path, [], small()[1]))[0]["map"] == 0


def test_files_may_be_packed_marked_wrapped_and_loose_about_numbers(tmp_path):
    results, annotations = small()
    files = written(tmp_path, results, annotations)
    loose = {"annotations": [each | {"image_id": 42.0, "category_id": 1.0} for each in results]}
    files[0].write_bytes(gzip.compress(json.dumps(loose).encode("utf-8-sig")))
    assert scored(files)[0]["map"] == 0.7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 43}, "detection 2 (image 43): instances.json has no such image"),
        ({"image_id": "42"}, "detection 2 (image '42'): 'image_id' is '42', but all must be 64-bit integers"),
        ({"bbox": [1, 2, 3]}, "detection 2 (image 42): 'bbox' is [1, 2, 3], but it must be 4 numbers"),
        ({"bbox": [1, 2, 3, "4"]}, "detection 2 (image 42): 'bbox' is [1, 2, 3, '4']"),
        ({"bbox": None, "segmentation": []}, "no 'bbox'. To score its 'segmentation', use coco(iou_type=segm)"),
        ({"score": "high"}, "detection 2 (image 42): 'score' is 'high', but it must be a number"),
        ({"score": None}, "detection 2 (image 42): there is no 'score'"),
        ({"category_id": [1]}, "detection 2 (image 42): 'category_id' is [1]"),
    ],
)  # fmt: skip
def test_a_bad_detection_is_named(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    results, annotations = small()
    results[1] = {key: value for key, value in (results[1] | change).items() if value is not None}
    with pytest.raises(ss.InputError, match=re.escape(message)):
        scored(written(Path(), results, annotations))


@pytest.mark.parametrize(
    ("results", "annotations", "message"),
    [
        (small()[1], small()[0], "instances.json has no list of 'images', which COCO annotations need. It looks like"),
        ('[{"image_id": 42,\n', small()[1], "results.json, line 2, column 1: not valid JSON"),
        ({"map": 0.5}, small()[1], "results.json holds no list of detections"),
        ([[42, 1]], small()[1], "results.json, detection 1: it is [42, 1], but a JSON object is needed"),
        ([{"image_id": "42"}], small()[1], "has no such image. It spells that id as 42"),
        ([], small()[1] | {"images": [{"id": 7}, {"id": 7}]}, "entry 2 of 'images': the id 7 is that of entry 1 too"),
    ],
)  # fmt: skip
def test_a_file_of_another_kind_is_refused(tmp_path, results, annotations, message):
    with pytest.raises(ss.InputError, match=re.escape(message)):
        scored(written(tmp_path, results, annotations))


def notes_of(tmp_path, annotations, detections, geometry="boxes"):
    for name, tree in {"gold.json": annotations, "found.json": detections}.items():
        (tmp_path / name).write_text(json.dumps(tree))
    read = read_annotations(tmp_path / "gold.json", {geometry})
    return " ".join(read.notes + read_detections(tmp_path / "found.json", read).notes)


@pytest.mark.parametrize(
    ("numbers", "said"),
    [
        ([1, 2, 5], None),
        ([0, 1, 4], "3 if 1 is added"),
        ([0, 1, 2], "3 if each category_id is read as a position"),
    ],
)
def test_categories_that_are_numbered_in_another_way_get_a_note(tmp_path, numbers, said):
    def objects(categories):
        return [
            {"image_id": image, "category_id": category, "bbox": [0, 0, 5, 5], "score": 0.5}
            for image, category in enumerate(categories)
        ]

    images, categories = ([{"id": each} for each in ids] for ids in ([0, 1, 2], [1, 2, 5]))
    annotations = {"images": images, "categories": categories, "annotations": objects([1, 2, 5])}
    notes = notes_of(tmp_path, annotations, objects(numbers))
    assert said in notes if said else not notes


def test_empty_masks_and_lvis_get_a_note(tmp_path):
    annotations = {
        "images": [{"id": 1, "neg_category_ids": []}],
        "categories": [{"id": 1}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": []}],
    }
    notes = notes_of(tmp_path, annotations, [], "masks")
    assert "1 of the 1 objects have an empty 'segmentation'" in notes
    assert "as LVIS does" in notes
