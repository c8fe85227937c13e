import numpy as np
import pytest

import samescore as ss
from samescore import metrics as m
from samescore.testing import check_metric
from tests.catalogue.classification import ragged_tokens


@pytest.mark.parametrize("name", ["mcc(", "confusion(", "auroc(scores=logits,", "perplexity(scores=logits,"])
def test_ragged_lists_score_as_padded_arrays_do(name):
    spec = f"{name} ignore_index=-100)"
    scores, target = ragged_tokens(np.random.default_rng(0))
    padded = ss.Evaluator(spec)
    padded.add(
        np.stack([np.pad(each, [(0, 5 - len(each)), (0, 0)]) for each in scores]),
        np.stack([np.pad(each, (0, 5 - len(each)), constant_values=-100) for each in target]),
    )
    check_metric(spec, scores, target, expected=dict(padded.compute()), tolerance=0)


@pytest.mark.parametrize(
    ("prediction", "target", "problem"),
    [
        ([[1], [1]], [[1], [1, 0]], r"prediction\[1\] has 1 tokens, but its target has 2"),
        ([[1], [1, 0]], [[1], [1, 0]], "if they are tokens, pass ignore_index="),
        ([["a"], ["a", None]], [["a"], ["a", "b"]], r"prediction\[1\] at \[1\] is None"),
        ([[[0.1, 0.9]], [[0.1, 0.9]] * 2], [[1], [1, 2]], r"target\[1\] at \[1\] is 2"),
        ([["a"], "a"], [["a"], "a"], r"target\[1\] is a single value"),
    ],
)
def test_an_error_in_ragged_lists_names_the_sample_and_the_token(prediction, target, problem):
    with pytest.raises(ss.InputError, match=problem):
        m.F1()(prediction, target)


def test_ragged_class_scores_get_no_note_on_the_class_axis():
    """The first sample has as many tokens as there are classes, but the second shows which axis is which."""
    square, short = [[0.2, 0.8], [0.6, 0.4]], [[0.3, 0.7]]
    assert m.Accuracy()([square, short], [[1, 0], [0]]).notes == []
    assert "last axis" in m.Accuracy()([square, square], [[1, 0], [0, 0]]).notes[0]
