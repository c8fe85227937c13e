"""math_match, against math-verify's and Qwen's grades."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samescore as ss
from samescore.metrics import MathMatch
from samescore.metrics._repeats import Repeated


def test_equal_answers_match_in_any_form_and_any_thread():
    pairs = [
        (r"\boxed{0.5}", r"\frac{1}{2}", 1),
        (r"\boxed{2\sqrt{2}}", r"$\sqrt{8}$", 1),
        (r"Not \boxed{3}. It is \boxed{(x+1)^2}", r"Hence $\boxed{x^2+2x+1}$.", 1),
        (r"$\boxed{2}$ and $\boxed{1}$", "1, 2", 1),
        ("The final answer is $25$.", "025", 1),
        (r"\boxed{\text{Evelyn}}", r"\text{Evelyn}", 1),
        (r"$\boxed{3}$ or $\boxed{5}$", "5", 0),
        (r"\boxed{(1, 2]}", "(1, 2)", 0),
        ("I give up.", "3", 0),
        ("", "3", 0),
    ]
    outputs, targets, grades = zip(*pairs, strict=True)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(MathMatch(), outputs, targets).result()
    assert result.per_sample()["math_match"].tolist() == list(grades)
    assert result.details["math_match"] == {
        "correct": 6,
        "total": 10,
        "empty": 1,
        "no_answer": 1,
        "timed_out": 0,
    }


def test_a_number_may_have_an_exponent_or_end_a_sentence():
    pairs = [
        ("0.00001", 1e-5, 1),
        ("10^{-5}", "1e-05", 1),
        ("1e-5", "0.00001", 1),
        (r"4.5\times10^{33}", 4.5e33, 1),
        (r"2.5\times10^{-7}", 2.5e-7, 1),
        (r"3.5\times10^{-7}", 2.5e-7, 0),
        ("e - 5", 1e-5, 0),
        ("2e-1", "-1 + 2e", 1),
        ("6", "6.", 1),
        ("6", "$6$.", 1),
        ("6.", "6", 1),
        ("7", "6.", 0),
    ]
    answers, targets, grades = zip(*pairs, strict=True)
    result = MathMatch()([rf"\boxed{{{each}}}" for each in answers], [[each] for each in targets])
    assert result.per_sample()["math_match"].tolist() == list(grades)


def test_equal_answers_vote_together():
    outputs = [[r"\boxed{0.5}", r"\boxed{\frac12}", r"\boxed{1/2}", r"\boxed{3}", r"\boxed{3}"]]
    assert Repeated(MathMatch(), (5,))(outputs, ["3"])["math_match_maj@5"] == 0


@pytest.mark.slow
def test_an_answer_that_never_ends_costs_only_itself():
    outputs = [r"\boxed{9^{9^{9^{9}}}}", "$1 + " * 200_000, r"\boxed{1+1}"]
    result = MathMatch(cpu_seconds=1)(outputs, ["7", "7", "2"])
    assert result.per_sample()["math_match"].tolist() == [0, 0, 1]
    assert result.details["math_match"]["timed_out"] >= 1
    assert "more than cpu_seconds" in result.notes[-1]


@pytest.mark.slow
def test_qwens_samples_get_qwens_grades(graded):
    rows = graded("qwen_math_100x8")
    outputs, targets = [row["response"] for row in rows], [row["gt"] for row in rows]
    grades = MathMatch()(np.ravel(outputs), np.repeat(targets, 8)).per_sample()["math_match"]
    # Qwen's grader rejects 10000 for the target 10{,}000, in the one right output of question 72.
    assert np.flatnonzero(grades != np.ravel([row["score"] for row in rows])).tolist() == [72 * 8 + 7]
    result = Repeated(MathMatch(), (8,))(outputs, targets)
    assert (result.count, result["math_match"]) == (100, (728 + 1) / 800)
    assert result["math_match_pass@8"] == (96 + 1) / 100
    # In questions 17, 28 and 58 the right answer ties with one other. Qwen's 93 takes the first, and so wins two.
    assert result["math_match_maj@8"] == (93 - 2 + 3 / 2) / 100


def test_a_limit_must_be_positive():
    with pytest.raises(ss.InputError, match="cpu_seconds is 0"):
        MathMatch(cpu_seconds=0)
