import json

import numpy as np
import pytest

import samescore as ss
from samescore._files.formats.coco import read_annotations, read_detections
from samescore.metrics import Lvis
from tests.metrics.detection import scenes
from tests.metrics.detection.scenes import FAR, A, image

LISTS = {"neg_category_ids": [], "not_exhaustive_category_ids": []}


def test_lviss_files_get_lviss_figures(tmp_path):
    contents = scenes.as_lvis(*scenes.federated(np.random.default_rng(5)))
    for name, content in zip(["results", "annotations"], contents, strict=True):
        (tmp_path / name).write_text(json.dumps(content))
    targets = read_annotations(tmp_path / "annotations", {"boxes"})
    result = Lvis(box_format="xywh")(read_detections(tmp_path / "results", targets).images, targets.images)
    assert dict(result) == pytest.approx(scenes.lvis_summary(*contents), abs=1e-12, nan_ok=True)


def test_the_cap_is_on_the_image_and_comes_before_unchecked_classes_are_dropped():
    prediction = {"boxes": [FAR, A], "labels": [2, 1], "scores": [0.9, 0.8]}
    assert [Lvis(max_detections=cap)([prediction], [image(A, **LISTS)])["lvis_map"] for cap in (1, 2)] == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ({}, "has no 'neg_category_ids'"),
        (LISTS | {"neg_category_ids": None}, "needs a list of classes"),
        (LISTS | {"neg_category_ids": ["2"]}, "of the same type as the labels"),
        (LISTS | {"frequency": ["rare"]}, "needs 'r', 'c' or 'f'"),
    ],
)
def test_a_target_without_sound_lists_is_refused(entries, problem):
    with pytest.raises(ss.InputError, match=problem):
        Lvis()([image(A, scores=[1])], [image(A, **entries)])
