import math

import numpy as np
import pytest

import samescore as ss
from samescore import metrics as m


@pytest.mark.parametrize("measure", ["entropy", "largest", "gap", "logsumexp"])
def test_confident_logits_do_not_tie(measure):
    logits = [[70.0, 0.0], [0.0, 60.0], [50.0, 0.0], [40.0, -math.inf if measure == "logsumexp" else 0.0]]
    assert m.Ood(measure=measure, scores="logits")(logits, [0, 0, 1, 1])["ood_auroc"] == 1


def test_a_probability_of_zero_adds_no_entropy():
    fitted = m.OodThreshold(measure="entropy", scores="probabilities")([[0.5, 0.5, 0.0]])
    assert fitted["ood_threshold"] == pytest.approx(math.log(2))


def test_a_threshold_fitted_on_validation_data_keeps_its_share_there():
    validation = np.random.default_rng(0).normal(size=(20, 5))
    threshold = m.OodThreshold(measure="gap", scores="logits")(validation)["ood_threshold"]
    result = m.Ood(measure="gap", scores="logits", threshold=threshold)(validation, [0] * 20)
    assert (result["in_as_in"], result["in_as_out"]) == (0.95, 0.05)
    assert all(math.isnan(result[key]) for key in ("ood_auroc", "ood_fpr@95", "out_as_in", "out_as_out"))
    assert len(result.notes) == 4


def test_each_key_has_its_own_direction_also_when_renamed():
    evaluator = ss.Evaluator("mine=ood(threshold=0.5)")
    evaluator.add([0.1, 0.9], [False, True])
    lower = {key for key, higher in evaluator.compute().higher_is_better.items() if higher is False}
    assert lower == {"mine_ood_fpr@95", "mine_in_as_out", "mine_out_as_in"}


def test_the_measure_is_an_option_like_any_other():
    metric = m.Ood(measure="logsumexp")
    assert metric.measure == "logsumexp"
    assert "measure:logsumexp" in metric([[1.0, 2.0], [0.0, 0.0]], [0, 1]).signatures["ood_auroc"]


@pytest.mark.parametrize(
    ("spec", "prediction", "target", "message"),
    [
        ("ood", [[0.2, 0.8]], [0], "With measure="),
        ("ood", [0.2], None, "needs the target"),
        ("ood", [0.2, 0.3], [0, 7], r"target\[1\] is 7, but it is 1 for a sample out of distribution"),
        ("ood", [0.2, math.nan], [0, 1], r"prediction\[1\] is NaN"),
        ("ood(measure=entropy)", [[0.2, 0.8]], [0], "Pass scores="),
        ("ood(measure=gap, scores=probabilities)", [[-2.0, 0.8]], [0], "say scores=logits"),
        ("ood(measure=logsumexp, scores=probabilities)", [[0.2, 0.8]], [0], "needs logits"),
        ("ood(temperature=2)", [0.2], [0], "need measure="),
        ("ood_threshold(keep=95)", [0.2], [0], "a share above 0 and up to 1"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_a_reason(spec, prediction, target, message):
    with pytest.raises(ss.InputError, match=message):
        ss.Evaluator(spec).add(prediction, target)
