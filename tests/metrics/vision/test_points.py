import math

import numpy as np
import pytest

import samescore as ss
from samescore import metrics as m
from tests.catalogue.vision import jhmdb, mpii, pose

ORIGIN = np.zeros((2, 3, 2))


def test_a_distance_at_the_threshold_is_a_miss():
    assert m.Pck(scale=25)([[[3, 4], [3, 3.99]]], [[[0, 0], [0, 0]]]).details["pck"]["per_keypoint"] == [0, 1]


def test_each_part_of_the_body_is_as_in_mmeval():
    data = mpii(np.random.default_rng(0))
    for part, rate in m.MpiiPck()(*data[:2], inputs=data[2]).details["mpii_pck"]["per_part"].items():
        assert rate == pytest.approx(pose("MpiiPCKAccuracy", part.title(), shift=1, unit=100)(*data))
    data = jhmdb(np.random.default_rng(0))
    for part, rate in m.JhmdbPck()(*data[:2], inputs=data[2]).details["jhmdb_pck"]["per_part"].items():
        key = f"{(part if len(part) == 4 else part[:3]).title()} PCK"
        assert rate == pytest.approx(pose("JhmdbPCKAccuracy", key, thr=0.2)(*data))


def test_two_scales_share_an_evaluator():
    evaluator = ss.Evaluator("pck(scale=box), pckh=pck(scale=head), nme(scale=head)")
    evaluator.add([[[0, 3]], [[0, 1]]], [[[0, 0]], [[0, 0]]], inputs={"box": [100, 100], "head": [10, 10]})
    assert evaluator.compute() == {"pck": 1, "pckh": 0.5, "nme": 0.2}


def test_points_that_are_not_valid_may_hold_anything():
    target = ORIGIN.copy()
    target[0], target[1, 2] = math.nan, math.inf
    inputs = {"valid": [[0, 0, 0], [2, 1, 0]], "scale": [0, 10]}
    evaluator = ss.Evaluator("pck, nme, epe")
    evaluator.add(ORIGIN + np.array([0, 1]), target, inputs=inputs)
    assert evaluator.compute() == {"pck": 1, "nme": 0.1, "epe": 1}


def test_without_a_valid_point_the_scores_are_undefined():
    evaluator = ss.Evaluator("pck(scale=1), keypoint_auc(scale=1), nme(scale=1), epe")
    evaluator.add(ORIGIN, ORIGIN, inputs={"valid": np.zeros((2, 3))})
    assert [note.partition(": ")[2] for note in evaluator.compute().notes] == [
        "undefined, because no point is valid."
    ] * 4


def test_flows_of_different_sizes_pool_their_pixels():
    flows = [np.full((1, 1, 2), [3, 4]), np.zeros((2, 2, 2))]
    assert m.Epe()(flows, [flow * 0 for flow in flows])["epe"] == 5 / 5


@pytest.mark.parametrize(
    ("spec", "points", "inputs", "message"),
    [
        ("pck", ORIGIN, {}, r"inputs=\{'scale'"),
        ("pck", ORIGIN, {"scale": [1, 0]}, r"scale\[1\] is not a size above 0"),
        ("pck", ORIGIN, {"scale": np.ones((2, 3))}, "one for each of 2 axes"),
        ("pck(scale=1)", ORIGIN[0], {}, r"keypoints are \(K, 2\)"),
        ("pck(scale=1)", ORIGIN, {"valid": np.ones((2, 2))}, r"its target's points have \(3,\)"),
        ("pck(threshold=0)", ORIGIN, {}, "must be above 0"),
        ("mpii_pck(scale=1)", ORIGIN, {}, "has 16 keypoints"),
        ("nme(scale=(0, 1))", ORIGIN, {}, "no distance between the keypoints"),
        ("nme(scale=(0, 3))", ORIGIN, {}, "names other keypoints"),
        ("nme(scale=(1, 1))", ORIGIN, {}, "two different keypoints"),
        ("epe", np.zeros((1, 2, 8, 8)), {}, "with channels=last"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_a_reason(spec, points, inputs, message):
    with pytest.raises(ss.InputError, match=message):
        ss.Evaluator(spec).add(points, points, inputs=inputs)
