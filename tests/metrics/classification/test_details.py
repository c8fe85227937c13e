import math

import numpy as np
import pytest
from sklearn import metrics as sk

import samescore as ss
from samescore import metrics as m
from samescore._specs import resolve
from tests.catalogue.classification import probabilities


@pytest.mark.parametrize("weighted", [False, True])
def test_the_curves_have_scikit_learns_points(weighted):
    random = np.random.default_rng(0)
    target = random.integers(2, size=200)
    scores, weight = (
        (random.normal(size=200) + 2 * target).round(1),
        random.integers(3, size=200) if weighted else None,
    )
    roc = m.RocCurve()(scores, target, weight=weight).details["roc_curve"]
    np.testing.assert_array_equal(list(roc.values()), sk.roc_curve(target, scores, sample_weight=weight))
    ours = m.PrecisionRecallCurve()(scores, target, weight=weight).details["precision_recall_curve"]
    *rates, thresholds = sk.precision_recall_curve(
        target, scores, sample_weight=weight, drop_intermediate=True
    )
    np.testing.assert_array_equal(np.flip(list(ours.values()), 1), [*rates, [*thresholds, math.inf]])


def test_each_class_has_a_curve():
    scores, target = probabilities(np.random.default_rng(0))
    curves = m.RocCurve(scores="probabilities")(scores, target).details["roc_curve"]["curves"]
    np.testing.assert_array_equal(list(curves[2].values()), sk.roc_curve(target == 2, scores[:, 2]))


def test_a_curve_without_targets_is_undefined():
    result = m.RocCurve(ignore_index=-1)([0.5], [-1])
    assert math.isnan(result["roc_curve"])


def test_all_classes_keeps_each_class_in_its_place_and_changes_no_score():
    data, classes = (["c", "a"], ["c", "c"]), ["c", "b", "a"]
    result = m.Recall(classes=classes, all_classes=True)(*data)
    assert result["recall"] == m.Recall(classes=classes)(*data)["recall"] == 0.25
    np.testing.assert_equal(
        result.details["recall"], {"classes": classes, "per_class": [0.5, math.nan, 0], "support": [2, 0, 0]}
    )
    labels = m.F1(multilabel=True, all_classes=True)([[0, 1, 0]], [[0, 1, 0]])
    np.testing.assert_equal(labels.details["f1"]["per_class"], [math.nan, 1, math.nan])
    with pytest.raises(ss.InputError, match="needs classes="):
        m.F1(all_classes=True)


@pytest.mark.parametrize(
    ("options", "prediction", "target"),
    [
        ({}, [0, 0], [0, 0]),
        ({"threshold": 0.5}, [0.1, 0.2], [0, 0]),
        ({"classes": ["ham", "spam"], "positive": "spam"}, [[0.9, 0.1]] * 2, ["ham"] * 2),
        ({}, [0, 0, 1], [0, 0, 1]),  # Some of its resamples have no positive.
    ],
)
def test_binary_specificity_needs_no_positive(options, prediction, target):
    result = m.Specificity(average="binary", **options)(prediction, target)
    assert result["specificity"] == 1  # TN / (TN + FP) = 2 / (2 + 0)
    assert tuple(result.interval("specificity")) == (1, 1)


def test_specificity_is_undefined_without_a_negative():
    assert math.isnan(m.Specificity()([1, 1], [1, 1])["specificity"])


@pytest.mark.parametrize(
    "spec", ["specificity", "specificity(average=micro)", "balanced_accuracy", "fbeta(beta=2)"]
)
def test_a_fast_resample_scores_as_its_samples_do(spec):
    prediction, target, times = (
        np.array([0, 1, 2, 2, 3]),
        np.array([0, 2, 2, 1, 0]),
        np.array([2, 0, 1, 2, 0]),
    )
    ((_, metric),) = resolve(spec)
    (resampled,) = metric._resampler(metric.measure(prediction, target, {}))(times[None])
    assert [resampled] == list(metric(prediction.repeat(times), target.repeat(times)).values())


@pytest.mark.parametrize("metric", [m.WordPerplexity(), m.BytePerplexity(), m.BitsPerByte()])
@pytest.mark.parametrize(
    ("losses", "problem"),
    [([-0.5, -1.0], "never below 0"), (np.ones((2, 5)), "looks like logits"), (["a", "b"], "holds strings")],
)
def test_a_loss_per_word_or_byte_refuses_what_is_no_loss(metric, losses, problem):
    with pytest.raises(ss.InputError, match=rf"prediction\[1\] .*{problem}"):
        metric([[1.0], losses], inputs={"text": ["a", "b c"]})


def test_right_probability_refuses_text():
    with pytest.raises(ss.InputError, match=r"prediction\[0\] holds strings"):
        m.RightProbability()([["a", "b"]], inputs={"right": [[True, False]]})
