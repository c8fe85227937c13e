import json

import numpy as np
import pytest
from pycocotools import mask as rle

from samescore.metrics._detection._images import Side
from samescore.metrics._detection._masks import _runs_at_once


def assert_drawn_as_by_pycocotools(masks, sizes):
    runs = _runs_at_once(Side("target", [{"masks": [mask]} for mask in masks]), sizes)
    for mask, size, (first, stop), area in zip(masks, sizes, runs.bounds, runs.areas, strict=True):
        expected = rle.decode(rle.merge(rle.frPyObjects(mask, *size))).ravel("F")
        lengths = np.diff(runs.ends[first:stop], prepend=0, append=expected.size)
        assert np.array_equal(np.repeat(np.arange(len(lengths)) % 2, lengths), expected), mask
        assert area == expected.sum()


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_polygons_that_overlap_cross_themselves_or_leave_the_image_are_drawn_exactly(decimals):
    random = np.random.default_rng(decimals)
    masks = [
        [
            random.uniform(-9, 40, 2 * corners).round(decimals).tolist()
            for corners in random.integers(3, 8, parts)
        ]
        for parts in random.integers(1, 4, 500)
    ]
    assert_drawn_as_by_pycocotools(masks, random.integers(1, 36, (len(masks), 2)).tolist())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_cocos_own_polygons_are_drawn_exactly(data):
    annotations = json.loads((data / "coco/instances_val2014_100.json").read_text())
    sizes = {image["id"]: [image["height"], image["width"]] for image in annotations["images"]}
    objects = [each for each in annotations["annotations"] if not each["iscrowd"]]
    assert_drawn_as_by_pycocotools(
        [each["segmentation"] for each in objects], [sizes[each["image_id"]] for each in objects]
    )
