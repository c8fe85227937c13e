"""The plots and columns that are derived from a classifier's predictions, against scikit-learn and SciPy."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from tests.report.folders import document, logits_for, table, write_csv

TARGET = np.random.default_rng(1).integers(0, 3, 600)
BINARY = TARGET % 2


@pytest.fixture
def plots(samescore):
    def of(prediction, target, metrics):
        np.save("p.npy", prediction)
        np.save("t.npy", target)
        flags = ["--references", "t.npy", "--metrics", metrics, "--no-intervals", "--out", "out"]
        ran = samescore("score", "p.npy", *flags)
        assert ran.status == 0, ran.err
        assert samescore("report", "out").status == 0
        return document()["results"][0]["plots"]

    return of


def test_class_scores_of_a_stated_kind_give_all_three_plots(plots):
    logits = logits_for(TARGET, 3, 1.5)
    found, chances = plots(logits, TARGET, "f1,log_loss(scores=logits)"), softmax(logits, 1)
    right = logits.argmax(1) == TARGET
    matrix = sk.confusion_matrix(TARGET, logits.argmax(1))
    assert found["confusion"]["cells"] == [
        [str(a), str(b), count] for (a, b), count in np.ndenumerate(matrix)
    ]
    for curve in found["roc"]["curves"]:
        label, (x, y) = int(curve["label"]), np.transpose(curve["points"])
        area = sk.roc_auc_score(label == TARGET, chances[:, label])
        assert curve["area"] == pytest.approx(area)
        assert np.trapezoid(y, x) == pytest.approx(area, abs=1e-3)
    assert found["roc"]["classes"] == len(found["roc"]["curves"]) == 3
    accuracy, confidence = calibration_curve(right, chances.max(1), n_bins=15)
    np.testing.assert_allclose(np.transpose(found["reliability"]["bins"])[:2], [confidence, accuracy])
    assert table()["correct"] == right.tolist()
    assert table()["confidence"] == pytest.approx(chances.max(1))


@pytest.mark.parametrize(("classes", "expected"), [(3, ["confusion"]), (2, ["confusion", "roc"])])
def test_scores_that_look_like_probabilities_are_not_taken_for_them(plots, classes, expected):
    target = TARGET % classes
    assert list(plots(softmax(logits_for(target, classes, 1), 1), target, "accuracy")) == expected
    assert "confidence" not in table()


def test_a_binary_score_needs_a_threshold_for_a_matrix(plots):
    score = (logits_for(BINARY, 2, 1)[:, 1]).round(1)
    found, area = plots(score, BINARY, "auroc"), sk.roc_auc_score(BINARY, score)
    assert list(found) == ["roc"]
    assert found["roc"]["curves"][0]["area"] == pytest.approx(area)
    outranked = np.array(table()["outranked"])
    assert [outranked[flag == BINARY].mean() for flag in (0, 1)] == pytest.approx([1 - area] * 2)

    found = plots(score, BINARY, "accuracy(threshold=0.5),brier(scores=logits)")
    assert [cell[2] for cell in found["confusion"]["cells"]] == sk.confusion_matrix(
        BINARY, score >= 0.5
    ).ravel().tolist()
    assert found["reliability"]["binary"]
    assert table()["confidence"] == pytest.approx(expit(np.where(score >= 0.5, score, -score)))


def test_ignored_rows_are_in_no_plot(plots):
    logits, target = logits_for(BINARY, 2, 1), np.where(np.arange(600) < 100, -100, BINARY)
    found = plots(logits, target, "log_loss(scores=logits,ignore_index=-100)")
    assert table()["correct"][:100] == table()["predicted"][:100] == [None] * 100
    assert found == plots(logits[100:], target[100:], "log_loss(scores=logits)")


def test_many_classes_give_the_commonest_confusions(plots):
    target = np.append(np.arange(40), [7, 7, 9])
    found = plots(np.append(np.arange(40), [3, 3, 1]), target, "accuracy")
    assert found == {"confusion": {"classes": [], "cells": [["7", "3", 2], ["9", "1", 1]]}}


def test_one_class_alone_has_no_curve_and_label_sets_have_no_plots(plots):
    assert list(plots(logits_for(0 * BINARY, 2, 1), 0 * BINARY, "accuracy")) == ["confusion"]
    assert plots(np.eye(3, dtype=int), np.eye(3, dtype=int), "f1(multilabel=True)") == {}


def test_names_weights_and_given_confidences_are_honoured(samescore):
    write_csv(
        "a.csv", p=["cat", "dog", "dog"], t=["cat", "cat", "dog"], w=[1, 2, 0.5], confidence=[0.9, 0.6, 0.8]
    )
    flags = ["--prediction", "p", "--target", "t", "--weight", "w", "--input", "confidence", "--no-intervals"]
    samescore("score", "a.csv", *flags, "--metrics", "ece(bins=1)", "--out", "out")
    found = document()["results"][0]["plots"]
    assert found["confusion"]["cells"] == [["cat", "cat", 1], ["cat", "dog", 2], ["dog", "dog", 0.5]]
    assert found["reliability"]["bins"] == [pytest.approx([(0.9 + 1.2 + 0.4) / 3.5, 1.5 / 3.5, 3.5])]


@pytest.mark.slow
def test_a_hugging_face_model_is_known_to_give_logits(samescore):
    from tests.cli.test_run import TEXTS, tiny

    logits = tiny(Path("model"), ["bad", "good"])
    write_csv("data.csv", text=TEXTS, label=[["bad", "good"][number % 2] for number in range(len(TEXTS))])
    flags = ["--data", "data.csv", "--input", "text", "--target", "label", "--device", "cpu", "--out", "out"]
    assert samescore("run", "--model", "model", *flags).status == 0
    chances = softmax([logits(text).numpy() for text in TEXTS], 1)
    assert table()["confidence"] == pytest.approx(chances.max(1), abs=1e-4)
    assert table()["predicted"] == [["bad", "good"][place] for place in chances.argmax(1)]
    assert list(document()["results"][0]["plots"]) == ["confusion", "roc", "reliability"]
