import math

import numpy as np
import pytest

import samescore as ss
from samescore import metrics as m


def test_dice_is_averaged_within_each_case_first():
    result = m.CaseDice(num_classes=3)([[1, 2], [1, 0], [0, 0]], [[1, 0], [1, 0], [0, 0]])
    assert result["case_dice"] == (0.5 + 1) / 2
    np.testing.assert_equal(result.details["case_dice"]["per_class"], [math.nan, 1, 0])
    assert "leaves out 1 of the images" in result.notes[0]


def test_a_structure_on_one_side_only_gets_a_note_or_the_given_distance():
    data = [[1, 0, 0, 2]], [[0, 0, 1, 0]]
    result = m.Hausdorff(num_classes=3)(*data)
    assert result["hausdorff"] == 2
    assert "only one side has the class" in result.notes[0]
    assert m.Hausdorff(num_classes=3, missing=10)(*data)["hausdorff"] == 6


def test_a_channel_axis_is_no_surface():
    maps = np.ones((2, 1, 7, 7), int)
    maps[0, 0, 3, 3] = 0  # The hole's neighbours are 2 pixels from the border.
    metric = m.Hausdorff(num_classes=2)
    assert metric(*maps)["hausdorff"] == metric(*maps[:, :, None])["hausdorff"] == 2


def test_a_spacing_for_other_axes_is_refused():
    with pytest.raises(ss.InputError, match="its spacing is"):
        m.Hausdorff(num_classes=2, spacing=(1, 1, 1))(*np.ones((2, 1, 4, 4), int))


def test_predicting_void_does_not_excuse_a_missed_segment():
    target = [[[1, 0], [1, 1], [1, 1]]]
    result = m.PanopticQuality(things=[1], ignore_index=9)([[[1, 0], [9, 0], [9, 0]]], target)
    assert result["pq"] == 1 / (1 + 0.5)
    with pytest.raises(ss.InputError, match="has the class 9, which is in neither"):
        m.PanopticQuality(things=[1])([[[1, 0], [9, 0], [9, 0]]], target)
