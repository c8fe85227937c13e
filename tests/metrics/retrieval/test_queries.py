import itertools
import math

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import samescore as ss
from samescore import metrics as m


def test_every_form_of_one_query_gives_one_score():
    forms = [
        ([0.1, 0.9, 0.5], [0, 0, 1]),
        ([0.1, 0.9, 0.5], 2),
        ([0, 9, 5.5, -math.inf], [False, False, True, False]),
        (["b", "c", "a"], "c"),
        (np.array(["b", "c"]), {"c"}),
        ([1, 2, 0], {2: 1, 1: 0, 0: -2}),
        ({"a": 0.1, "b": 0.9, "c": 0.5}, ["c"]),
    ]
    for prediction, target in forms:
        assert m.Ndcg()([prediction], [target])["ndcg"] == pytest.approx(1 / math.log2(3), rel=1e-15)


def test_a_tie_goes_to_the_lower_index():
    assert m.Mrr()(np.zeros((2, 4)), np.array([[0], [3]]))["mrr"] == (1 + 1 / 4) / 2


def test_retrieving_nothing_scores_zero_and_having_nothing_to_find_is_left_out():
    result = m.RetrievalRecall()([[], ["a"], ["a"]], [["a"], ["a"], []])
    assert (result["retrieval_recall"], result.count) == (0.5, 3)
    assert "leaves out 1 of the queries" in result.notes[0]
    assert "no query has a relevant document" in m.Mrr()([[0.5]], [[0]]).notes[0]


@pytest.mark.parametrize(
    ("spec", "prediction", "target", "message"),
    [
        ("mrr", [0.2, 0.8], [0, 1], r"For one, pass \[list\]"),
        ("mrr", [[0.2], [0.3, 0.4]], [[1], [1]], r"target\[1\] has 1 grades, but its query has 2 scores"),
        (
            "mrr",
            [[0.2, 0.1], [0.3]],
            [1, 1],
            r"target\[1\] is 1, but its query has no score at that position",
        ),
        ("mrr", [[0.2, math.nan]], [[1, 0]], r"prediction\[0\] holds NaN"),
        ("mrr", [[0.2, 0.1]], [[1, math.nan]], r"target\[0\] holds NaN"),
        ("mrr", [[0.2, 0.1]], [["a", "b"]], "must be a list of numbers"),
        ("mrr", [[3, 2, 1]], [[0, 1, 0]], "names the document 0 twice.*scores must be floats"),
        ("mrr", [["a", "a"]], ["a"], r"prediction\[0\] names the document 'a' twice"),
        ("mrr", [["1"]], [[1]], "one has strings as ids, the other integers"),
        ("mrr", [["a"], {"a", "b"}], ["a", "a"], r"prediction\[1\] .* a list of ids is needed"),
        ("mrr", [{"a": math.nan}], ["a"], "gives 'a' the value nan"),
        ("mrr(top_k=0)", [[0.2]], [0], "at least 1"),
        ("ndcg(gain=exponential)", [[0.2, 0.1]], [[5000, 0]], "too large"),
        ("retrieval_recall", [[0.2, 0.1]], [0], "Pass top_k="),
    ],
)
def test_what_cannot_be_scored_is_refused_with_a_reason(spec, prediction, target, message):
    with pytest.raises(ss.InputError, match=message):
        ss.Evaluator(spec).add(prediction, target)


@pytest.mark.parametrize(("ties", "rank"), [("first", 1), ("average", 2), ("worst", 3)])
@pytest.mark.parametrize(
    ("prediction", "target"), [([0.0] * 3, 0), ([0.0] * 3, [1, 0, 0]), (dict.fromkeys("cba", 0.0), ["c"])]
)
def test_ties_rank_first_halfway_or_last(ties, rank, prediction, target):
    assert m.Mrr(ties=ties)([prediction], [target])["mrr"] == 1 / rank
    assert m.RetrievalRecall(ties=ties, top_k=2)([prediction], [target])["retrieval_recall@2"] == (rank <= 2)


@pytest.mark.parametrize("metric", [m.Mrr, m.Ndcg, m.RetrievalMap, m.RetrievalRecall])
def test_the_worst_order_is_the_worst_of_all_orders_and_no_order_changes_the_average(metric):
    scores, grades = np.array([2.0, 1, 1, 1, 1]), np.array([0, 2, 0, 1, 0])
    orders = np.array(list(itertools.permutations(range(5))))
    first, average, worst = (
        list(metric(ties=ties, top_k=4)(scores[orders], grades[orders]).per_sample().values())[-1]
        for ties in ("first", "average", "worst")
    )
    assert set(worst) == {first.min()}
    assert first.min() < average.min() == average.max() <= first.max()


def test_a_list_of_ids_has_no_ties():
    assert m.Mrr(ties="worst")([["a", "b"]], [["b", "z"]])["mrr"] == 0.5


@pytest.mark.parametrize(
    ("prediction", "target", "is_noted"),
    [
        ([0.0, 0.0, 0.0], 0, True),
        ([0.0, 0.0, 0.0], [1, 0, 0], True),
        ([1.0, 0.0, 0.0], 0, False),
        ([1.0, 1.0, 0.0, 0.0], [1, 1, 0, 0], False),
    ],
)
def test_a_tie_that_the_order_decides_is_noted_unless_a_rule_was_chosen(prediction, target, is_noted):
    result = m.Mrr()([prediction], [target])
    assert (result["mrr"], any("ties=average" in note for note in result.notes)) == (1, is_noted)
    assert not m.Mrr(ties="first")([prediction], [target]).notes


def test_ndcg_with_averaged_ties_is_scikit_learns():
    scores, grades = np.random.default_rng(0).integers(0, 4, (2, 50, 12))
    result = m.Ndcg(ties="average", top_k=5)(scores.astype(float), grades)
    assert result["ndcg@5"] == pytest.approx(ndcg_score(grades, scores, k=5), rel=1e-12)
