import numpy as np
import pytest
from sklearn import metrics as sk

import samescore as ss
from samescore import metrics as m
from samescore._arrays import convert
from tests.catalogue.vision import mmeval


def test_classes_that_never_occur_do_not_count():
    result = m.MeanIou(num_classes=5)([0, 1, 1, 3], [0, 0, 1, 3])
    assert result["miou"] == (1 / 2 + 1 / 2 + 1) / 3
    assert result.details["miou"]["per_class"] == pytest.approx([0.5, 0.5, np.nan, 1, np.nan], nan_ok=True)


@pytest.mark.slow
def test_one_image_beyond_two_to_the_31_pixels_is_counted_exactly():
    # Pages of zeros that are only read take no memory.
    prediction, target = np.zeros((2, 1, 2**16 + 1, 2**15), np.uint8)
    prediction[0, -1, :3], target[0, -1, :2] = 1, 1
    details = m.MeanIou(num_classes=2)(prediction, target).details["miou"]
    pixels = 2**31 + 2**15
    assert details["intersection"] == [pixels - 3, 2]
    assert details["per_class"] == [(pixels - 3) / (pixels - 2), 2 / 3]
    assert details["kappa"] == pytest.approx(0.8)  # With so rare a class, kappa is its Dice.


@pytest.mark.parametrize("ignored", [None, 255, -100, -1, 0, 2**40])
@pytest.mark.parametrize("side", [5, 301])
def test_small_and_large_images_count_alike_whatever_is_ignored(ignored, side):
    random = np.random.default_rng(0)
    prediction, target = random.integers(0, 5, (2, 2, side, side))
    if ignored is not None:
        target[:, 2] = prediction[1, 2] = ignored
    for images in (slice(0, 1), slice(0, 2)):
        kept = target[images] != ignored
        matrix = sk.confusion_matrix(target[images][kept], prediction[images][kept], labels=range(5))
        result = m.MeanIou(num_classes=5, ignore_index=ignored)(prediction[images], target[images])
        counts = [result.details["miou"][name] for name in ("intersection", "predicted", "target")]
        np.testing.assert_array_equal(counts, [matrix.diagonal(), matrix.sum(0), matrix.sum(1)])


def test_an_ignored_class_is_no_part_of_the_averages():
    result = m.MeanIou(num_classes=3, ignore_index=0)([[1, 0, 2, 1]], [[1, 1, 2, 0]])
    assert result["miou"] == (1 / 2 + 1) / 2


def test_the_details_give_the_rest_of_what_mmeval_reports():
    prediction, target = np.random.default_rng(0).integers(0, 4, (2, 3, 8, 9))
    theirs = mmeval("MeanIoU", prediction, target, num_classes=4)
    result = m.MeanIou(num_classes=4)(prediction, target)
    details = result.details["miou"]
    ours = [*result.values(), np.mean(details["precision"]), details["kappa"]]
    assert ours == pytest.approx(
        [theirs[key] for key in ("mIoU", "mFscore", "aAcc", "mAcc", "mPrecision", "kappa")]
    )


@pytest.mark.parametrize("label", [5, 7, 8, 254, 256, -1, 2**35])
@pytest.mark.parametrize("side", [4, 300])
@pytest.mark.parametrize("name", ["prediction", "target"])
def test_a_label_that_is_no_class_is_named_with_its_image_and_place(name, side, label):
    maps = {"prediction": np.zeros((3, side, side), np.int64), "target": np.zeros((3, side, side), np.int64)}
    maps[name][2, 1, 3] = label
    with pytest.raises(ss.InputError, match=rf"{name}\[2\] at \[1, 3\] is {label}, which is not among the 5"):
        m.MeanIou(num_classes=5, ignore_index=255)(**maps)


def test_class_scores_may_come_first_or_last_but_are_never_guessed():
    scores, target = np.random.default_rng(0).random((2, 3, 4, 5)), np.ones((2, 4, 5), np.int64)
    metric = m.MeanIou(num_classes=3)
    assert (
        metric(scores, target)
        == metric(np.moveaxis(scores, 1, -1), target)
        == metric(scores.argmax(1), target)
    )
    with pytest.raises(ss.InputError, match="Pass their argmax"):
        metric(scores[..., :3, :3], target[:, :3, :3])
    with pytest.raises(ss.InputError, match=r"floats are class scores \(3, 4, 5\) or \(4, 5, 3\)"):
        metric(scores[:, 0], target)
    scores[1, 2, 0, 4] = np.nan
    with pytest.raises(ss.InputError, match=r"prediction\[1\] at \[0, 4\] holds NaN"):
        metric(scores, target)


def test_a_map_of_the_wrong_size_is_named():
    maps = [np.zeros((2, 3), np.int64), np.zeros((4, 4), np.int64)]
    with pytest.raises(
        ss.InputError, match=r"prediction\[1\] has the shape \(4, 4\), but its target has \(2, 3\)"
    ):
        m.MeanIou(num_classes=2)(maps, [maps[0], maps[0]])


def test_without_a_counted_pixel_the_scores_are_undefined():
    result = m.MeanIou(num_classes=2, ignore_index=255)([[0, 1]], [[255, 255]])
    assert np.isnan(list(result.values())).all()
    assert "every pixel is ignored" in result.notes[0]


def test_on_a_device_a_bad_image_of_a_list_is_named_later_unless_it_is_masked(monkeypatch):
    import torch

    monkeypatch.setattr(convert, "_is_on_host", lambda tensor: False)
    prediction = [torch.zeros(size, dtype=torch.long) for size in [(2, 2), (3, 1), (1, 4)]]
    target = [prediction[0], prediction[1] + 9, prediction[2]]
    evaluator = ss.Evaluator("miou(num_classes=2)")
    evaluator.add(prediction, target, mask=[True, False, True])
    assert evaluator.compute().details["pixel_accuracy"]["total"] == 8
    evaluator.add(prediction, target)
    with pytest.raises(
        ss.InputError, match=r"batch 2 .*target\[1\] holds a value that is not among the 2 classes"
    ):
        evaluator.compute()


@pytest.mark.parametrize("form", ["labels", "labels with a channel", "scores first", "scores last"])
def test_a_channel_axis_of_one_changes_nothing(form):
    random = np.random.default_rng(0)
    scores, target = random.normal(size=(2, 3, 4, 5)), random.integers(3, size=(2, 4, 5))
    labels, metric = scores.argmax(1), m.MeanIou(num_classes=3)
    prediction = {
        "labels": labels,
        "labels with a channel": labels[:, None],
        "scores first": scores,
        "scores last": np.moveaxis(scores, 1, -1),
    }[form]
    expected = dict(metric(labels, target))
    assert dict(metric(prediction, target[:, None])) == dict(metric(prediction, target)) == expected


def test_a_bad_pixel_is_named_in_the_shape_that_it_came_in():
    prediction = np.zeros((2, 4, 5), int)
    prediction[1, 2, 3] = 9
    with pytest.raises(ss.InputError, match=r"prediction\[1\] at \[2, 3\] is 9"):
        m.MeanIou(num_classes=3)(prediction, np.zeros((2, 1, 4, 5), int))


@pytest.mark.parametrize("axis", [1, -1])
def test_one_hot_masks_are_refused_and_volumes_of_their_shape_are_not(axis):
    labels = np.random.default_rng(0).integers(0, 3, (2, 4, 5))
    masks, metric = np.moveaxis(np.eye(3, dtype=int)[labels], -1, axis), ss.metrics.MeanIou(num_classes=3)
    with pytest.raises(ss.InputError, match=rf"target\[0\] is a one-hot mask of 3 classes.*over axis {axis}"):
        metric(masks, masks)
    assert metric(1 - masks, 1 - masks)["miou"] == 1
