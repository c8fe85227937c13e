"""Several outputs for each question."""

from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest

import samescore as ss
from samescore._specs import resolve
from samescore.metrics import ExactMatch, NumericMatch
from samescore.metrics._repeats import Repeated, repeated
from samescore.metrics._voting import majority_at, pass_at
from samescore.testing import check_metric


def test_two_right_of_five():
    result = Repeated(NumericMatch(), (1, 2, 5))([["7", "7.0", "1", "2", "none"]], ["7"])
    assert [result[f"numeric_match_pass@{k}"] for k in (1, 2, 5)] == [0.4, 0.7, 1]
    assert (result["numeric_match"], result["numeric_match_maj@5"], result.count) == (0.4, 1, 1)
    assert result.notes == [
        "numeric_match: 1 of 5 outputs had no answer that could be found, and count as wrong."
    ]


def credit(drawn, right):
    counts = Counter(vote for vote in drawn if vote is not None)
    winners = [vote for vote, count in counts.items() if count == max(counts.values())]
    return Fraction(sum(vote in right for vote in winners), len(winners) or 1)


@pytest.mark.parametrize("seed", range(30))
def test_the_estimates_are_the_means_over_all_draws(seed):
    random = np.random.default_rng(seed)
    votes = random.choice([None, *"abcd"], random.integers(1, 10)).tolist()
    right = {"a", "b"} if seed % 3 == 0 else {"a"}
    flags = [vote in right for vote in votes]
    for k in range(1, len(votes) + 1):
        draws = list(combinations(votes, k))
        assert majority_at(k, votes, flags) == float(sum(credit(each, right) for each in draws) / len(draws))
        assert pass_at(k, flags) == sum(not right.isdisjoint(each) for each in draws) / len(draws)


def questions(seed):
    random = np.random.default_rng(seed)
    outputs = [random.choice(["a b", "b c d", "c", ""], random.integers(3, 6)).tolist() for _ in range(10)]
    return outputs, random.choice(["a b", "c"], 10).tolist()


@pytest.mark.parametrize("spec", ["exact_match", "accuracy", "token_f1", "chrf", "f1", "mcc"])
def test_repeats_keep_the_promises_in_any_order_of_a_questions_outputs(spec):
    ((_, metric),) = repeated(resolve(spec), (1, 3))
    outputs, targets = questions(0)
    result = check_metric(metric, outputs, targets)
    assert dict(metric([each[::-1] for each in outputs], targets)) == dict(result)


@pytest.mark.parametrize("spec", ["token_f1", "chrf", "f1", "mcc"])
def test_other_metrics_are_computed_over_all_outputs(spec):
    ((_, metric),) = resolve(spec)
    outputs, targets = questions(1)
    flat = metric([each for own in outputs for each in own], np.repeat(targets, list(map(len, outputs))))
    assert dict(Repeated(metric, (3,))(outputs, targets)) == pytest.approx(dict(flat))


def test_the_question_is_the_sample_for_means_intervals_and_paired_tests():
    metric, targets = Repeated(ExactMatch(), (2,)), ["a"] * 6
    outputs = [["a"] * 20] * 3 + [["b", "b"]] * 3
    result, never = metric(outputs, targets), metric([["b", "b"]] * 6, targets)
    assert (result["exact_match"], result.count) == (0.5, 6)
    assert result.per_sample()["exact_match_pass@2"].tolist() == [1, 1, 1, 0, 0, 0]
    interval = result.interval("exact_match")
    assert interval.low < 0.25 < 0.75 < interval.high
    # Three questions differ, all one way: 2 / 2^3.
    assert ss.compare(result, never, "exact_match").p_value == pytest.approx(0.25, abs=0.05)


class Stops(ss.Metric):
    def measure(self, prediction, target, inputs):
        ends = zip(inputs["finish_reason"], inputs["wanted"], strict=True)
        return {"stops": ss.Sum([reason == wanted for reason, wanted in ends])}

    def value(self, totals):
        return {"stops": totals["stops"].mean}


def test_a_users_metric_of_bools_is_right_or_wrong_and_a_label_renames_all_its_keys():
    ((_, metric),) = repeated([("ends", Stops())], [2], per_output=["finish_reason"])
    result = metric([["a", "b"]], inputs={"finish_reason": [["stop", "length"]], "wanted": ["stop"]})
    assert dict(result) == {"ends": 0.5, "ends_pass@2": 1, "ends_maj@2": 0.5}


@pytest.mark.parametrize(
    ("outputs", "targets", "problem"),
    [
        ([["1", "2"], ["1"]], ["1", "1"], r"prediction\[1\] has 1 outputs, but k=2"),
        (["12", "12"], ["1", "1"], r"prediction\[0\] is one output"),
        ([["1", "2"], ["1", "2"]], ["1", "one"], r"target\[1\] is 'one'"),
    ],
)
def test_an_error_names_the_question(outputs, targets, problem):
    with pytest.raises(ss.InputError, match=problem):
        Repeated(NumericMatch(), (2,))(outputs, targets)
