import math

import pytest

import samescore as ss
from samescore import metrics as m


def strip(left, right):
    return [left, 0, right, 0, right, 1, left, 1]


def image(*polygons, **fields):
    return {"polygons": list(polygons), **fields}


def test_symbols_are_ignored_in_any_script_but_letters_and_vowel_signs_are_not():
    metric = m.WordAccuracy(ignore_case=True, ignore_symbols=True)
    scores = metric(["«Кот»", "кот", "कि", "5 €"], ["кот", "кит", "का", ["6", "5"]]).per_sample()
    assert scores["word_accuracy"].tolist() == [1, 0, 0, 1]


def test_the_characters_of_a_long_line_still_match():
    assert m.CharOverlap()(["x" + "ab" * 150], ["ab" * 150])["char_recall"] == 1


def test_the_best_reference_gives_the_characters():
    assert m.CharOverlap()(["cart"], [["dog", "car"]]) == {"char_precision": 0.75, "char_recall": 1}


def test_no_predicted_character_has_no_precision():
    result = m.CharOverlap()([""], ["word"])
    assert result["char_recall"] == 0
    assert math.isnan(result["char_precision"])
    assert "the predictions have no characters" in result.notes[0]


def test_optimal_matching_finds_what_greedy_gives_away():
    # The first prediction fits both targets, and the second only the first target.
    found, wanted = image(strip(2, 12), strip(-2, 8)), image(strip(0, 10), strip(4, 14))
    assert m.Hmean()([found], [wanted])["hmean"] == 0.5
    assert m.Hmean(matching="optimal")([found], [wanted])["hmean"] == 1


def test_an_iou_at_the_threshold_is_no_match():
    assert m.Hmean()([image(strip(0, 1))], [image(strip(0, 2))])["hmean"] == 0


def test_a_prediction_inside_an_ignored_polygon_is_neither_right_nor_wrong():
    found, wanted = image(strip(0, 1), strip(20, 21)), image(strip(0, 1), strip(10, 30), ignore=[False, True])
    assert list(m.Hmean()([found], [wanted]).values()) == [1, 1, 1]


def test_choosing_among_score_thresholds_is_reported():
    found = image(strip(0, 1), strip(5, 6), scores=[0.9, 0.4])
    result = m.Hmean(score_threshold=(0.4, 0.5, 0.6))([found], [image(strip(0, 1))])
    assert result.details["hmean"]["hmean"] == [2 / 3, 1, 1]
    assert result.notes == ["hmean: the score threshold 0.5 was chosen on these same samples."]


def test_nothing_found_is_zero_and_nothing_at_all_is_undefined():
    assert m.Hmean()([image()], [image(strip(0, 1))])["hmean"] == 0
    assert m.Hmean()([image(strip(0, 0))], [image(strip(0, 0))])["hmean"] == 0
    assert "there are no polygons" in m.Hmean()([image()], [image()]).notes[0]


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ([strip(0, 1)], "must be a mapping"),
        (image([0, 0, 1, 1], scores=[1]), "has a polygon, number 0, that is not 3 or more"),
        (image(strip(0, 1), strip(0, math.nan), scores=[1, 1]), "has a polygon, number 1"),
        (image(strip(0, 1)), "needs 'scores'"),
        (image(strip(0, 1), scores=[1, 1]), "needs 'scores'"),
    ],
)
def test_a_malformed_image_is_named(found, message):
    with pytest.raises(ss.InputError, match=rf"prediction\[1\] {message}"):
        m.Hmean(score_threshold=0.5)([image(), found], [image(), image()])
