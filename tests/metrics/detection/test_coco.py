"""`coco` gives pycocotools' figures, and a reason where that library gives -1."""

import math

import numpy as np
import pytest

import samescore as ss
from samescore.metrics import Coco
from tests.metrics.detection import scenes
from tests.metrics.detection.scenes import FAR, A, image

NOTHING = {"boxes": [], "labels": [], "scores": []}


def computed(*batches):
    evaluator = ss.Evaluator("coco")
    for prediction, target, ids in batches:
        evaluator.add(prediction, target, ids=ids)
    return evaluator.compute()


def test_a_target_without_detections_scores_zero():
    result = Coco()([NOTHING], [image(A)])
    assert (result["map"], result["mar@100"], result["map_small"]) == (0, 0, 0)
    assert math.isnan(result["map_large"])
    assert "map_large: undefined, because there is no large target." in result.notes


@pytest.mark.parametrize("spec", ["coco", "voc", "proposal_recall"])
@pytest.mark.parametrize("prediction", [image(A, scores=[0.9]), NOTHING])
def test_without_targets_every_score_is_undefined_with_a_reason(spec, prediction):
    evaluator = ss.Evaluator(spec)
    evaluator.add([prediction], [image()])
    result = evaluator.compute()
    assert all(map(math.isnan, result.values()))
    assert [note.partition(": undefined, because there is no ")[0] for note in result.notes] == list(result)


def test_other_caps_than_100_still_give_a_summary():
    metric = Coco(box_format="xywh", max_detections=(1, 10, 300))
    result = metric([image([10, 10, 20, 16.5], scores=[0.9])], [image([10, 10, 20, 20])])
    assert result["map"] == result["mar@300"] == 0.7  # An IoU of 0.825 passes 0.5, 0.55, ... 0.8.


@pytest.mark.parametrize(
    ("ids", "expected"), [((1, 2), 1), ((2, 1), 0.5), (("a", "b"), 1), (("b", "a"), 0.5)]
)
@pytest.mark.parametrize("where", ["target", "prediction", "ids"])
def test_equal_scores_tie_by_image_id_and_never_by_arrival(ids, expected, where):
    """One image holds a hit, and the other a false alarm. Precision is 1 only if the hit ranks first."""
    batches = []
    for id, target in zip(ids, [image(A), image()], strict=True):
        sides = {"prediction": image(A, scores=[0.5]), "target": target}
        sides.get(where, {})["image_id"] = id
        batches.append(([sides["prediction"]], [sides["target"]], [id] if where == "ids" else None))
    assert computed(*batches)["map"] == computed(*batches[::-1])["map"] == expected


def test_the_image_id_outranks_the_ids_of_add():
    targets = [image(A, image_id=2), image(image_id=1)]
    assert computed(([image(A, scores=[0.5])] * 2, targets, [0, 1]))["map"] == 0.5


@pytest.mark.parametrize("image_id", [None, 7])
def test_ties_ignore_arrival_without_ids_and_with_one_id_for_all(image_id):
    predictions, targets = scenes.boxes(np.random.default_rng(3))
    batches = [
        ([found | {"scores": found["scores"].round()}], [wanted | {"image_id": image_id}], None)
        for found, wanted in zip(predictions, targets, strict=True)
    ]
    whole = ([batch[0][0] for batch in batches], [batch[1][0] for batch in batches], None)
    assert computed(*batches) == computed(*batches[::-1]) == computed(whole)


@pytest.mark.parametrize("spec", ["coco", "voc", "proposal_recall"])
def test_a_repeated_image_is_pointed_out_unless_ids_remove_it(spec):
    predictions, targets = [image(A, scores=[0.5])] * 2, [image(A, image_id=42)] * 2
    for ids, count in [(None, 2), ([42, 42], 1)]:
        evaluator = ss.Evaluator(spec)
        evaluator.add(predictions, targets, ids=ids)
        result = evaluator.compute()
        assert result.count == count
        assert sum("(the lowest is 42)" in note for note in result.notes) == count - 1


def test_a_crowd_absorbs_any_number_of_detections():
    inside = [[102, 102, 106, 106], [110, 110, 115, 115]]
    prediction = image(*inside, A, scores=[0.9, 0.8, 0.7])
    assert Coco()([prediction], [image(A, FAR, iscrowd=[0, 1])])["map"] == 1
    assert Coco()([prediction], [image(A)])["map"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("seed", range(6))
def test_every_option_means_what_it_means_to_pycocotools_for_each_class(seed):
    random = np.random.default_rng(seed)
    predictions, targets = scenes.boxes(random, 12)
    thresholds = [[0.25, 0.5, 1.0], np.linspace(0.05, 0.95, 19).tolist()][seed % 2]
    caps, (small, large) = [1, 3, 7], (256, 2304)
    result = Coco(iou_thresholds=thresholds, max_detections=caps, area_limits=(small, large))(
        predictions, targets
    )
    ranges = [[0, 1e10], [0, small], [small, large], [large, 1e10]]
    theirs = scenes.pycocotools(
        *scenes.as_coco(predictions, targets), iouThrs=np.array(thresholds), maxDets=caps, areaRng=ranges
    ).eval
    precision, recall = theirs["precision"].mean(1), theirs["recall"]
    expected = {"map": precision[..., 0, -1], "map@50": precision[np.isclose(thresholds, 0.5), :, 0, -1]}
    expected |= {f"mar@{cap}": recall[..., 0, place] for place, cap in enumerate(caps)}
    for place, size in enumerate(["small", "medium", "large"], 1):
        expected |= {f"map_{size}": precision[..., place, -1], f"mar_{size}": recall[..., place, -1]}
    for key, table in expected.items():
        per_class = np.where(table[0] < 0, np.nan, table.mean(0))
        details = result.details[key]
        listed = np.isin(scenes.LABELS, details["classes"])
        assert details["per_class"] == pytest.approx(per_class[listed].tolist(), abs=1e-12, nan_ok=True)
        assert result[key] == pytest.approx(np.nanmean(per_class), abs=1e-12)


def test_keypoints_take_their_own_sigmas_and_any_of_three_shapes():
    predictions, targets = scenes.keypoints(np.random.default_rng(4))
    for each in predictions + targets:
        each["keypoints"] = each["keypoints"][:, :4]
    sigmas = np.array([0.03, 0.05, 0.1, 0.02])
    expected = scenes.summary(*scenes.as_coco(predictions, targets), "keypoints", kpt_oks_sigmas=sigmas)
    predictions = [each | {"keypoints": each["keypoints"][..., :2]} for each in predictions]
    for each in targets:
        each["keypoints"][each["keypoints"][..., 2] == 0, :2] = np.nan
        each["keypoints"] = each["keypoints"].reshape(-1, 12)
    result = Coco(iou_type="keypoints", sigmas=sigmas)(predictions, targets)
    assert dict(result) == pytest.approx(expected, abs=1e-12)


def test_an_interval_resamples_images():
    """Every image scores 1 or 0 and has one target, so recall is a plain mean: 0.5 with a standard error of 0.05."""
    predictions = [image(A if number % 2 else FAR, scores=[0.5]) for number in range(100)]
    interval = Coco()(predictions, [image(A)] * 100).interval("mar@100", resamples=200)
    assert (interval.low, interval.high) == pytest.approx((0.402, 0.598), abs=0.03)
