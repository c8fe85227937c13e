"""Small batches wait to be measured together, which must not show."""

import numpy as np
import pytest
from sklearn import metrics as sklearn

import samescore as ss

random = np.random.default_rng(0)
SCORES, LABELS = random.normal(size=(600, 5)), random.integers(5, size=600)
CLASSES = "accuracy(top_k=(1, 2)), f1, mcc, confusion"
CASES = [
    (CLASSES, SCORES, LABELS),
    ("accuracy, f1", SCORES.argmax(1), LABELS),
    ("mse, mae, pearson, spearman", SCORES[:, 0], SCORES[:, 1]),
    ("auroc, average_precision(scores=probabilities)", random.random(600), LABELS % 2),
]


@pytest.mark.parametrize(("specs", "prediction", "target"), CASES)
@pytest.mark.parametrize("keep", [False, True])
def test_small_batches_from_one_reused_buffer_score_as_one_batch(specs, prediction, target, keep):
    whole, parts = ss.Evaluator(specs, keep_samples=keep), ss.Evaluator(specs, keep_samples=keep, size=600)
    whole.add(prediction, target)
    ours, theirs = prediction[:4].copy(), target[:4].copy()
    for start in range(0, 600, 4):
        ours[:], theirs[:] = prediction[start : start + 4], target[start : start + 4]
        parts.add(ours, theirs, mask=[True] * 4 if start == 400 else None)
        if start == 40:
            assert parts._accumulator._batch_buffer._targets
            assert parts.state().count == 44
    assert parts.compute().to_json() == whole.compute().to_json()
    if keep:
        key = next(iter(whole.compute()))
        assert parts.compute().interval(key, resamples=100) == whole.compute().interval(key, resamples=100)


@pytest.mark.parametrize(
    ("prediction", "target", "message"),
    [
        (np.where(np.arange(4)[:, None] == 2, np.nan, SCORES[:4]), LABELS[:4], r"prediction\[2\] holds NaN"),
        (SCORES[:4], np.array([0, 5, 0, 0]), r"target\[1\] is 5"),
        (SCORES[:4], np.array([0, 0, 0, -1]), r"target\[3\] is -1"),
    ],
)
def test_a_bad_batch_among_small_ones_is_refused_at_once(prediction, target, message):
    evaluator = ss.Evaluator(CLASSES)
    for start in range(0, 12, 4):
        evaluator.add(SCORES[start : start + 4], LABELS[start : start + 4])
    with pytest.raises(ss.InputError, match=message):
        evaluator.add(prediction, target)
    result = evaluator.compute()
    assert result.count == 12
    assert result["accuracy"] == sklearn.accuracy_score(LABELS[:12], SCORES[:12].argmax(1))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite_is_refused_at_once(bad):
    evaluator = ss.Evaluator("mse")
    for _ in range(3):
        evaluator.add(np.zeros(2), np.ones(2))
    with pytest.raises(ss.InputError, match=r"target\[1\]"):
        evaluator.add(np.zeros(2), np.array([0, bad]))
    assert evaluator.compute()["mse"] == 1


@pytest.mark.parametrize(("score", "label"), [(np.nan, 1), (1.5, 1), (-0.5, 1), (0.5, 2), (0.5, -1)])
def test_a_bad_binary_score_or_label_is_refused_at_once(score, label):
    evaluator = ss.Evaluator("auroc(scores=probabilities)")
    for _ in range(3):
        evaluator.add(np.array([0.2, 0.8]), np.array([0, 1]))
    with pytest.raises(ss.InputError, match=r"\[1\]"):
        evaluator.add(np.array([0.9, score]), np.array([0, label]))
    assert evaluator.compute()["auroc"] == 1


def test_padding_is_dropped_from_the_last_small_batch():
    evaluator = ss.Evaluator("accuracy", size=23, padding="interleaved", shard=(1, 2))
    for start in range(0, 12, 4):
        evaluator.add(SCORES[start : start + 4], LABELS[start : start + 4])
    result = evaluator.compute(local=True)
    assert result.count == 11
    assert result["accuracy"] == sklearn.accuracy_score(LABELS[:11], SCORES[:11].argmax(1))
