import math
import sys

import numpy as np
import pytest

import samescore as ss
from samescore import metrics as m
from tests.catalogue.vision import mattes, photos, skimage

GREY = np.full((2, 12, 12), 0.5)


def test_bytes_do_not_wrap_around():
    assert m.Psnr()(np.uint8([[[0]]]), np.uint8([[[255]]]))["psnr"] == pytest.approx(0)
    assert m.Sad()(np.uint8([[[0]]]), np.uint8([[[255]]]))["sad"] == 0.001


def test_a_batch_that_is_measured_in_runs_gives_the_same_bits_and_names_the_right_row():
    prediction, target = (side / 255 for side in photos(np.random.default_rng(0), (5, 3, 120, 140)))
    assert m.Ssim()(prediction, target) == m.Ssim()(list(prediction), list(target))
    prediction[4, 1, 2, 3] = np.nan
    with pytest.raises(ss.InputError, match=r"prediction\[4\] at \[1, 2, 3\] is NaN"):
        m.Ssim()(prediction, target)


def test_a_given_range_is_the_value_of_white():
    prediction, target = photos(np.random.default_rng(0))
    expected = skimage("structural_similarity", prediction, target)
    assert m.Ssim(data_range=510)(prediction * 2.0, target * 2.0)["ssim"] == pytest.approx(
        expected, rel=1e-12
    )


def test_an_image_equal_to_its_target_is_infinitely_good_even_if_black():
    for metric in (m.Psnr(), m.Snr()):
        result = metric(GREY * 0, GREY * 0)
        assert list(result.values()) == [math.inf]
        assert "an image equals its target" in result.notes[0]


@pytest.mark.parametrize(
    ("spec", "prediction", "target", "inputs", "message"),
    [
        ("psnr", GREY * 255, GREY * 255, {}, "is 127.5, which is not from 0 to 1.*Pass data_range="),
        ("psnr", [[[0]]], [[[4095]]], {}, "is 4095, which is not from 0 to 255"),
        ("psnr", GREY, GREY.astype(np.uint8), {}, "scale is unclear"),
        ("psnr", GREY[0], GREY[0], {}, r"For one, pass \[image\]"),
        ("psnr", GREY, GREY[:, 1:], {}, r"\(12, 12\), but its target has \(11, 12\)"),
        ("psnr", ["a.png"], ["b.png"], {}, "holds strings"),
        ("psnr(luma=rgb)", GREY, GREY, {}, "luma needs 3 channels"),
        ("psnr(data_range=0)", GREY, GREY, {}, "must be above 0"),
        ("psnr(crop_border=-1)", GREY, GREY, {}, "cannot be negative"),
        ("ssim(crop_border=1)", GREY, GREY, {}, "a side needs 13"),
        ("ssim", np.zeros((1, 12, 12, 3)), np.zeros((1, 12, 12, 3)), {}, "channels=first it has 12 channels"),
        ("masked_mae", GREY, GREY, {}, r"inputs=\{'valid'"),
        ("masked_mae", GREY, GREY, {"valid": GREY[:, 0]}, "Each axis must be equal to that, or 1"),
        ("masked_mse", GREY, GREY, {"valid": -GREY}, "is -0.5, which is not a weight"),
        ("sad", GREY, GREY, {"trimap": GREY}, "is 0.5, which is not 0, 128 or 255"),
        ("sad", GREY, GREY, {"trimap": GREY[:, 1:] > 0}, r"trimap\[0\] has the shape \(11, 12\)"),
        ("sad", np.zeros((1, 3, 2, 2)), np.zeros((1, 3, 2, 2)), {}, r"a matte is \(H, W\)"),
        ("gradient_error(sigma=50)", GREY, GREY, {}, "from 0.1 to 39"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_a_reason(spec, prediction, target, inputs, message):
    with pytest.raises(ss.InputError, match=message):
        ss.Evaluator(spec).add(prediction, target, inputs=inputs)


def test_masked_errors_weigh_pixels_excuse_the_others_and_leave_out_images_without_any():
    valid = [[0.25, 0.75, 0.0], [0.0, 0.0, 0.0]]
    result = m.MaskedMse()([[2.0, 4.0, 1.0]] * 2, [[0.0, 0.0, math.nan]] * 2, inputs={"valid": valid})
    assert result["masked_mse"] == 0.25 * 4 + 0.75 * 16
    assert "leaves out 1 of the images" in result.notes[0]


@pytest.mark.parametrize("metric", [m.Sad, m.MattingMse, m.GradientError, m.ConnectivityError])
def test_mattes_may_have_a_channel_and_their_trimap_may_be_bools(metric):
    prediction, target, inputs = mattes(np.random.default_rng(0))
    flags = {"trimap": inputs["trimap"][:, None] == 128}
    assert metric()(prediction[:, None], target[:, None], inputs=flags) == metric()(
        prediction, target, inputs=inputs
    )


def test_a_flat_matte_has_no_gradient():
    assert m.GradientError()(GREY, GREY * 0)["gradient_error"] == 0


@pytest.mark.parametrize(("metric", "module"), [(m.ConnectivityError, "scipy.ndimage"), (m.Hmean, "shapely")])
def test_a_missing_extra_is_named_before_any_work(metric, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ss.InputError, match="the extra `vision`"):
        metric()


def test_a_misnamed_input_and_a_crop_of_the_colours_are_refused():
    mattes, images = np.ones((1, 2, 2)), np.ones((1, 8, 8, 3))
    with pytest.raises(
        ss.InputError, match="No metric reads the input 'trimaps', while one looked for 'trimap'"
    ):
        m.Sad()(mattes, mattes, inputs={"trimaps": mattes})
    with pytest.raises(ss.InputError, match="Check channels="):
        m.Psnr(crop_border=1)(images, images)
