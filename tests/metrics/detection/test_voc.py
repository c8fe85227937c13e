"""`voc` and `proposal_recall`, on cases small enough to work out, and class by class against MMEval."""

import numpy as np
import pytest

from samescore.metrics import Coco, ProposalRecall, Voc
from tests.metrics.detection import scenes
from tests.metrics.detection.scenes import FAR, A, image

NEAR = [12, 10, 32, 30]  # Its IoU with A is 18 / 22.


def test_a_detection_never_settles_for_its_second_best_target():
    sides = [image(A, A, scores=[0.9, 0.8])], [image(A, NEAR)]
    assert Voc()(*sides)["voc"] == 0.5
    assert Coco()(*sides)["map@50"] == 1


def test_the_two_interpolations():
    """A hit, a false alarm and a hit for four targets: precision 1 up to recall 0.25, then 2/3 up to 0.5."""
    others = [[200, 0, 220, 20], [300, 0, 320, 20]]
    sides = [image(A, [50, 50, 60, 60], FAR, scores=[0.9, 0.8, 0.7])], [image(A, FAR, *others)]
    assert Voc()(*sides)["voc"] == pytest.approx((1 + 2 / 3) / 4)
    assert Voc(interpolation="11point")(*sides)["voc"] == pytest.approx((3 + 3 * 2 / 3) / 11)


@pytest.mark.parametrize("flag", ["difficult", "iscrowd"])
def test_a_difficult_target_is_neither_missed_nor_found(flag):
    sides = [image(FAR, FAR, A, scores=[0.9, 0.8, 0.7])], [image(FAR, A, **{flag: [True, False]})]
    assert Voc()(*sides)["voc"] == 1
    assert list(ProposalRecall(max_proposals=(2, 3))(*sides).values()) == [0, 1]


def test_inclusive_corners_make_each_box_a_pixel_larger():
    sides = [image([0, 0, 9, 4], scores=[1])], [image([0, 0, 9, 9])]  # 4/9, or 5/10.
    assert (Voc()(*sides)["voc"], Voc(box_format="xyxy_inclusive")(*sides)["voc"]) == (0, 1)


def test_the_details_hold_mmevals_classwise_result():
    from mmeval import VOCMeanAP

    sides, thresholds = scenes.untied_boxes(np.random.default_rng(5)), [0.5001, 0.7001]
    theirs = VOCMeanAP(thresholds, [(16, 64)], num_classes=91, nproc=1, classwise=True)(
        *scenes.as_mmeval(*sides)
    )
    result = Voc(iou_thresholds=thresholds, area_ranges=[(16**2, 64**2)], curves=True)(*sides)
    for scale, key in enumerate(["voc_area_256_4096", "voc"]):
        details = result.details[key]
        assert details["classes"] == scenes.LABELS.tolist()
        for place, label in enumerate(details["classes"]):
            own = theirs["classwise_result"][label]
            assert details["support"][place] == own["num_gts"][0, scale]
            assert details["detections"][place] == own["num_dets"]
            np.testing.assert_allclose(details["precision"][place], own["precisions"][:, scale])
            np.testing.assert_allclose(details["recall"][place], own["recalls"][:, scale])
            expected = own["ap"][:, scale] if details["support"][place] else np.nan
            np.testing.assert_allclose(details["per_threshold"][place], expected, atol=1e-6)


def test_proposals_pair_off_by_overlap_and_not_by_score():
    """NEAR takes its twin and leaves A to A, whichever comes first. One proposal covers only one target."""
    result = ProposalRecall(max_proposals=(1, 2))([{"boxes": [NEAR, A]}], [{"boxes": [A, NEAR]}])
    assert dict(result) == {"proposal_recall@1": 0.5, "proposal_recall@2": 1}
    assert result.details["proposal_recall@1"]["per_threshold"] == [0.5] * 10
