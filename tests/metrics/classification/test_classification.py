import math

import numpy as np
import pytest
from sklearn import metrics as sk

import samescore as ss
from samescore import metrics as m
from samescore.metrics._classification.labels import Reading


def scored(specs, prediction, target=None, batch_size=None, **tags):
    evaluator, step = ss.Evaluator(specs), batch_size or len(prediction)
    for start in range(0, len(prediction), step):
        evaluator.add(
            prediction[start : start + step], None if target is None else target[start : start + step], **tags
        )
    return evaluator.compute()


def test_scores_are_never_squashed_or_guessed_from_their_batch():
    assert scored("auroc", [30, 40, 50, 60], [0, 1, 0, 1])["auroc"] == 0.75
    for batch_size in (1, 6):
        assert scored("auroc", [-3, 0.9, 0.2, 1.5, 2, -0.5], [0, 0, 0, 1, 1, 0], batch_size)["auroc"] == 1
    assert scored("auroc(scores=logits)", [[0, 50.0], [0, 60.0]], [0, 1])["auroc"] == 1


def test_classes_that_never_occur_do_not_count():
    result = scored("f1, recall", np.eye(5)[[0, 1, 1, 3]], [0, 0, 1, 3])
    assert (result["f1"], result["recall"]) == (pytest.approx(7 / 9), pytest.approx(5 / 6))
    assert result.details["recall"] == {"classes": [0, 1, 3], "per_class": [0.5, 1, 1], "support": [2, 1, 1]}


@pytest.mark.parametrize("target", range(5))
def test_a_tie_goes_to_the_lower_index(target):
    result = scored("accuracy(top_k=(1, 2)), f1", [[0.2] * 5], [target])
    assert result == {"accuracy": target < 1, "accuracy@2": target < 2, "f1": target < 1}


def test_perplexity_is_per_token_and_not_per_batch():
    result = scored("perplexity", [[1.0, 1.0, 1.0], [4.0]], batch_size=1)
    assert (result["perplexity"], result.details["perplexity"]["loss"]) == (5.754602676005731, 1.75)
    padded = scored("perplexity(ignore_index=0)", [[1, 1, 1], [4, math.nan, 9]], [[5, 6, 7], [8, 0, 0]])
    assert padded["perplexity"] == result["perplexity"]


def test_tokens_may_be_padded_to_any_length_with_anything():
    logits = np.random.default_rng(0).normal(size=(2, 3, 4))
    logits[1, 1:] = math.nan
    specs = "accuracy(top_k=2, ignore_index=-100), f1(ignore_index=-100), perplexity(scores=logits, ignore_index=-100)"
    apart = ss.Evaluator(specs)
    apart.add(logits[:1], [[0, 1, 2]])
    apart.add(logits[1:, :1], [[3]])
    assert apart.compute() == scored(specs, logits, [[0, 1, 2], [3, -100, -100]])


def test_accuracy_f1_mcc_and_kappa_read_the_batch_once(monkeypatch):
    calls, read = [], Reading.__call__
    monkeypatch.setattr(Reading, "__call__", lambda self, batch: calls.append(1) or read(self, batch))
    evaluator = ss.Evaluator("accuracy, precision, f1(average=binary, positive=0), mcc, kappa")
    evaluator.add([[0.1, 0.9]], [1])
    assert len(calls) == 1
    assert len(evaluator.state()._eval_state.settle().summary.totals.parts) == 3


@pytest.mark.parametrize(
    ("spec", "prediction", "target", "reason"),
    [
        ("mcc", [1, 1, 1], [0, 1, 1], "all predictions are of one class"),
        ("kappa", [1, 1], [1, 1], "all of one class"),
        ("auroc", [0.1, 0.2], [1, 1], "both positive and negative targets"),
        ("average_precision", [0.1, 0.2], [0, 0], "a positive target"),
        ("precision(average=binary)", [0, 0], [0, 1], "no prediction for positive=1"),
        ("f1(average=binary)", [0, 1, 2], [0, 1, 2], "3 occur"),
        ("accuracy(ignore_index=9)", [1], [9], "every target is ignored"),
        ("f1(ignore_index=9)", [1], [9], "neither a target nor a prediction"),
        ("mcc(ignore_index=9)", [1], [9], "one class"),
        ("r2", [1.0, 2.0], [0.1, 0.1], "the target is constant"),
        ("pearson", [0.1] * 3, [1.0, 2.0, 3.0], "constant"),
        ("spearman", [1.0], [1.0], "constant"),
        ("kendall", [1.0, 2.0], [3.0, 3.0], "constant"),
    ],
)
def test_an_undefined_score_is_nan_with_its_reason(spec, prediction, target, reason):
    result = scored(spec, prediction, target)
    ((key, value),) = result.items()
    assert math.isnan(value)
    assert reason in result.notes[0]
    assert f'"{key}": null' in result.to_json()


def test_an_average_says_which_classes_it_leaves_out():
    result = scored("auroc(scores=probabilities)", [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]], [0, 1])
    assert result["auroc"] == 1
    assert "leaves out 1 of the classes" in result.notes[0]


@pytest.mark.parametrize(
    ("spec", "prediction", "target", "message"),
    [
        ("accuracy", [[0.1, 0.9], [math.nan, 0.2]], [0, 1], r"prediction\[1\] holds NaN"),
        ("accuracy(top_k=2)", [[0.1, 0.9], [0.2, math.nan]], [0, 0], r"prediction\[1\] holds NaN"),
        ("accuracy", [[0.1, 0.9]] * 2, [0, 2], r"target\[1\] is 2, but the scores have 2 classes \(0 to 1\)"),
        ("accuracy(top_k=2)", [[0.1, 0.9]], [-1], r"target\[0\] is -1"),
        ("accuracy", [[[0.1, 0.9]] * 2], [[0, -100]], r"target\[0\] at \[1\] is -100.*ignore_index="),
        ("accuracy", [1, 0], [1, 0.5], r"target\[1\] is 0.5"),
        ("accuracy", [1, 0], [1, math.nan], r"target\[1\] is NaN"),
        ("accuracy", [0.0, 1.0], [0, 1], "Pass threshold="),
        ("accuracy", [[0, 1], [1, 1]], [[0, 1], [1, 0]], "multilabel=True"),
        ("accuracy", [[0, 1], [1, 0]], [1, 0], "Class scores must be floats"),
        ("accuracy", ["1", "0"], [1, 0], "strings and the other integers"),
        ("accuracy", [[0.1, 0.9]], ["cat"], "classes="),
        (
            "accuracy(classes=[a, b])",
            [[0.1, 0.9]] * 2,
            ["a", "c"],
            r"target\[1\] is 'c', which is not in classes",
        ),
        ("accuracy(classes=[a, b, c])", [[0.1, 0.9]], ["a"], "3 names, but the scores are for 2"),
        ("accuracy(top_k=2)", [1, 0], [1, 0], "top_k needs class scores"),
        ("f1(average=binary)", ["spam"], ["ham"], "positive="),
        ("f1(average=binary)", [[0.1, 0.2, 0.7]], [0], "two classes, but the scores have 3"),
        ("f1(multilabel=True)", [[0, 1]], [[2, 1]], r"target\[0\] at \[0\] is 2"),
        ("auroc", [[0.1, 0.9]], [1], "Pass scores=logits or scores=probabilities"),
        ("log_loss", [0.1], [1], "Pass scores=logits or scores=probabilities"),
        ("log_loss(scores=probabilities)", [[1.0, 1.0]], [1], r"prediction\[0\] sums to 2"),
        ("auroc(positive=Spam)", [0.1, 0.9], ["ham", "spam"], r"target\[1\] is 'spam', but positive='Spam'"),
        ("auroc", [0.1, 0.9], [0, 2], r"target\[1\] is 2"),
        ("auroc", [0.1, math.nan], [0, 1], r"prediction\[1\] is NaN"),
        (
            "log_loss(scores=probabilities)",
            [[0.5, 0.5], [-2.0, 3.0]],
            [0, 1],
            r"prediction\[1\] at \[0\] is -2.0",
        ),
        ("log_loss(scores=logits)", [[0.5, math.inf]], [0], r"prediction\[0\] holds NaN or infinity"),
        ("perplexity", [[1.0], [2.0, -1.0]], None, r"prediction\[1\] holds NaN or a negative"),
        ("perplexity", [[[0.1, 0.9]] * 2], [[0, 1]], "Pass scores="),
        ("mse", [1.0, 2.0], [1.0, math.inf], r"target\[1\] is inf"),
        ("mse", [1.0], None, "needs the target"),
        ("pearson", ["a"], [1.0], "numbers are needed"),
    ],
)
def test_bad_input_names_its_place(spec, prediction, target, message):
    with pytest.raises(ss.InputError, match=message):
        scored(spec, prediction, target)


def test_a_class_that_a_model_rules_out_is_no_error():
    assert m.LogLoss(scores="logits")([[0.0, 0.0, -math.inf]], [0])["log_loss"] == math.log(2)


@pytest.mark.parametrize("name", ["cifar10", "imdb"])
def test_real_classifier_outputs_agree_with_scikit_learn(data, name):
    scores, target = (
        np.load(data / f"classifier-outputs/{name}_test_set_{part}.npy")
        for part in ("pyx", "original_labels")
    )
    result = scored("accuracy, f1, mcc, kappa, auroc(scores=probabilities)", scores, target, 999)
    labels, two = scores.argmax(1), scores.shape[1] == 2
    expected = {
        "accuracy": sk.accuracy_score(target, labels),
        "f1": sk.f1_score(target, labels, average="macro"),
        "mcc": sk.matthews_corrcoef(target, labels),
        "kappa": sk.cohen_kappa_score(target, labels),
        "auroc": sk.roc_auc_score(target, scores[:, 1])
        if two
        else sk.roc_auc_score(np.eye(10)[target], scores),
    }
    assert dict(result) == pytest.approx(expected, abs=1e-12)


def test_the_ignored_class_may_be_named_in_either_type():
    for ignored in ("O", 0):
        for target in ([0, 1], ["O", "PER"]):
            metric = m.Accuracy(classes=["O", "PER"], ignore_index=ignored)
            assert metric([[0.9, 0.1]] * 2, target).details["accuracy"] == {"correct": 0, "total": 1}
    assert m.Accuracy(ignore_index=-100)(["a", "b"], ["a", "-100"])["accuracy"] == 1


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
@pytest.mark.parametrize("name", ["precision", "recall", "f1"])
def test_an_ignored_class_is_in_no_average(name, average):
    from sklearn import metrics as sk

    prediction, target = np.array([1, 0, 1, 2, 2]), np.array([0, 1, 1, 2, 2])
    expected = getattr(sk, f"{name}_score")(target[1:], prediction[1:], labels=[1, 2], average=average)
    names = np.array(["O", "cat", "dog"])
    for options, data in {
        "ignore_index=0": (prediction, target),
        "ignore_index=O": (names[prediction], names[target]),
        "ignore_index=0, classes=[O, cat, dog]": (prediction, target),
    }.items():
        evaluator = ss.Evaluator(f"{name}(average={average}, {options})")
        evaluator.add(*data)
        assert evaluator.compute()[name] == pytest.approx(expected)
