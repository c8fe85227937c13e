import math

import numpy as np
import pytest
from scipy import optimize
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import samescore as ss
from samescore import metrics as m
from tests.catalogue.uncertainty import logits


def outputs(data, name):
    return [
        np.load(data / "classifier-outputs" / f"{name}_test_set_{part}.npy")
        for part in ("pyx", "original_labels")
    ]


def test_resnext_has_its_published_accuracy_and_calibration_errors(data):
    table = np.loadtxt(data / "imagenet-top1" / "resnext101_32x8d.csv", delimiter=",", skiprows=1)
    evaluator = ss.Evaluator("accuracy, ece(bins=20)")
    for target, label, confidence in (part.T for part in np.array_split(table, 7)):
        evaluator.add(label.astype(int), target.astype(int), inputs={"confidence": confidence})
    published = {"accuracy": 0.79312, "ece": 0.08073629151433703, "mce": 0.1919470946617725}
    assert dict(evaluator.compute()) == pytest.approx(published, rel=1e-12)


def test_probabilities_that_pass_one_by_a_little_are_still_probabilities(data):
    scores, target = outputs(data, "imdb")
    assert sum(m.Ece(scores="probabilities")(scores, target).details["ece"]["count"]) == 25_000
    expected = sk.brier_score_loss(target, scores[:, 1].clip(0, 1))
    assert m.Brier(scores="probabilities")(scores, target)["brier"] == pytest.approx(expected, rel=1e-4)


def test_the_temperature_of_a_real_classifier_is_where_the_loss_is_flat(data):
    scores, target = outputs(data, "cifar10")
    logs = np.log(scores)

    def slope(inverse):
        return ((softmax(inverse * logs, 1) * logs).sum(1) - logs[np.arange(len(target)), target]).mean()

    result = m.Temperature(scores="probabilities")(scores, target)
    assert result["temperature"] == pytest.approx(1 / optimize.brentq(slope, 0.1, 10, xtol=1e-15), rel=1e-12)
    scaled = softmax(logs / result["temperature"], 1)
    losses = {
        "log_loss_before": sk.log_loss(target, softmax(logs, 1)),
        "log_loss_after": sk.log_loss(target, scaled),
    }
    assert result.details["temperature"] == pytest.approx(losses, rel=1e-12)
    assert result.higher_is_better == {"temperature": None}


@pytest.mark.parametrize("factor", [1e-9, 1e-3, 50, 1e8])
def test_the_temperature_follows_the_scale_of_the_logits(factor):
    scores, target = logits(np.random.default_rng(0))
    fit = m.Temperature(scores="logits")
    expected = factor * fit(scores, target)["temperature"]
    assert fit(scores.astype(float) * factor, target)["temperature"] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("scores", "reason"),
    [
        ([0.2, 0.9], "no prediction is wrong"),
        ([0.9, 0.2], "no better than chance"),
        ([0.2, 0.0], "probability 0"),
    ],
)
def test_without_a_best_temperature_there_is_a_reason(scores, reason):
    result = m.Temperature(scores="probabilities")(scores, [0, 1])
    assert math.isnan(result["temperature"])
    assert reason in result.notes[0]


def test_the_reliability_curve_is_scikit_learns():
    random = np.random.default_rng(0)
    scores = random.random((100, 2))
    target = random.random(scores.shape) < scores
    curve = m.Ece(scores="probabilities", bins=5, multilabel=True)(scores, target).details["ece"]
    expected = calibration_curve(target.ravel(), scores.ravel(), n_bins=5)
    np.testing.assert_allclose([curve["accuracy"], curve["confidence"]], expected, rtol=1e-12)


def test_a_bin_holds_its_upper_edge_and_the_first_holds_zero():
    result = m.Ece(bins=10)(list("abcd"), list("abcd"), inputs={"confidence": [0, 0.3, 0.7, 1]})
    assert result.details["ece"]["count"] == [1, 0, 1, 0, 0, 0, 1, 0, 0, 1]


def test_ignored_tokens_may_hold_anything():
    scores, target = [[[0.0, math.log(3)], [math.nan, math.inf]]], [[1, -100]]
    evaluator = ss.Evaluator([metric(scores="logits", ignore_index=-100) for metric in (m.Ece, m.Brier)])
    evaluator.add(scores, target)
    assert dict(evaluator.compute()) == pytest.approx({"ece": 1 / 4, "mce": 1 / 4, "brier": 1 / 16})


@pytest.mark.parametrize(
    ("spec", "prediction", "inputs", "message"),
    [
        ("ece", [0.2, 0.8], {}, "Pass scores=logits or scores=probabilities"),
        ("ece", [0, 1], {}, r"inputs=\{'confidence'"),
        ("ece", [0, 1], {"confidence": [0.5, 80]}, r"confidence\[1\] is 80.0, which is not a probability"),
        ("ece(bins=0)", [0, 1], {}, "at least 1"),
        ("ece(temperature=2)", [0, 1], {}, "need scores="),
        ("ece(scores=probabilities)", [0.5, -2.0], {}, "say scores=logits"),
        ("brier", [0.2, 0.8], {}, "Pass scores="),
        ("brier(scores=logits, temperature=0)", [0.2, 0.8], {}, "must be above 0"),
        ("brier(scores=logits)", [0.2, math.nan], {}, r"prediction\[1\] holds NaN"),
        ("temperature(scores=logits)", [[0.0, 1.0], [math.nan, 1.0]], {}, r"prediction\[1\] holds NaN"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_a_reason(spec, prediction, inputs, message):
    with pytest.raises(ss.InputError, match=message):
        ss.Evaluator(spec).add(prediction, [0, 1], inputs=inputs)


@pytest.mark.parametrize("spec", ["ece({})", "brier({})", "temperature({})", "ood(measure=entropy, {})"])
def test_class_probabilities_must_sum_to_one(spec):
    evaluator = ss.Evaluator(spec.format("scores=probabilities"))
    with pytest.raises(ss.InputError, match=r"prediction\[1\] sums to 1.5"):
        evaluator.add([[0.25, 0.75], [0.75, 0.75]], [0, 1])
