"""numeric_match and choice_match."""

from fractions import Fraction

import numpy as np
import pytest

import samescore as ss
from samescore.metrics import ChoiceMatch, ExactMatch, NumericMatch, TokenF1
from samescore.metrics._grading.boxes import final_box
from samescore.metrics._grading.choice import chosen_letter
from samescore.metrics._grading.numeric import final_number


@pytest.mark.parametrize(
    ("system", "right"),
    [("6b_finetuning", 286), ("6b_verification", 515), ("175b_finetuning", 458), ("175b_verification", 742)],
)
def test_gsm8ks_published_solutions_get_their_published_grades(graded, system, right):
    rows = graded("gsm8k_example_solutions")
    result = NumericMatch()([row[system]["solution"] for row in rows], [row["ground_truth"] for row in rows])
    assert result.per_sample()["numeric_match"].tolist() == [row[system]["is_correct"] for row in rows]
    assert result.details["numeric_match"]["correct"] == right


def test_numbers_are_compared_by_value():
    result = NumericMatch()(["42,000", "18.00", "5", "275"], ["42000", "18", "-5", "2.75"])
    assert result.per_sample()["numeric_match"].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("#### 1,900", 1900),
        ("#### 12\nQuestion: Tom has 3 apples", 12),
        ("#### 1. Add\nThat makes 72.", 72),
        ("The answer is 54 dollars in 3 days.", 54),
        ("The answer is 3 + 4 = 7", 7),
        ("The answer is 30 - 4 = 26.", 26),
        ("**Answer:** $1,250.50, over 2 weeks", "1250.5"),
        ("Answer:\nIn 3 days she earns $54.", 54),
        (r"\boxed{\$1{,}000} for 2", 1000),
        (r"\boxed{x = 10\,000 \text{ m}^2}", 10000),
        (r"\boxed{\dfrac{3}{4}}", "3/4"),
        (r"\boxed{\frac12}", "1/2"),
        (r"So it is $\frac 3{10}$.", "3/10"),
        (r"\boxed{- \frac{1}{2}}", "-1/2"),
        (r"\boxed{\frac{x}{2}}", None),
        ("Here is the answer:\n\n1. Add 3 and 4.\n2. That makes 7.", 7),
        ("**Answer:**\n**1. Add** 3 and 4 to get 7.", 7),
        ("The answer is 1. It took 2 steps.", 1),
        (r"\boxed{7} or rather \boxed{8", 7),
        (r"\boxed{2\sqrt{3}}", None),
        (r"\boxed{3} or \boxed{5}", None),
        (r"\boxed{x^2}", None),
        (r"\boxed{2^{n}}", None),
        (r"\boxed{2x}", None),
        (r"\boxed{k - 2}", None),
        (r"\boxed{\ln 2}", None),
        (r"\boxed{90^{\circ}}", 90),
        (r"\boxed{5 m}", 5),
        (r"\boxed{\$5/hour}", 5),
        ("So it covers 25 m^2.", 25),
        ("The answer is 1 1/2", "3/2"),
        ("It took 2½ hours.", "5/2"),
        (r"\boxed{-1\frac12}", "-3/2"),
        (r"\boxed{2\frac{3}{2}}", None),
        ("In 2020 1/2 left.", "1/2"),
        ("He loses -$5", -5),
        ("It is \u22123.", -3),
        ("16-3", 3),
        ("1, 2,3", 3),
        ("1,2345", 2345),
        ("It is .5", "1/2"),
        ("Done...5", 5),
        ("2.5e3", 2500),
        ("25%", 25),
        ("1/0", None),
        ("9" * 5000, None),
        ("9007199254740993", 2**53 + 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_final_number(text, number):
    assert final_number(text) == (number and Fraction(number))


def test_a_target_may_be_a_number_or_a_list_of_accepted_ones():
    assert NumericMatch()(["0.00001", "3"], [1e-5, 3])["numeric_match"] == 1
    assert NumericMatch()(["3", "4"], [["2", "3"], ["5", None]])["numeric_match"] == 0.5


def test_a_float32_target_matches_the_decimal_that_it_stands_for():
    result = NumericMatch()(
        ["0.1", "12345.67", "0.00001", "0.1000001"], np.float32([0.1, 12345.67, 1e-5, 0.1])
    )
    assert result.per_sample()["numeric_match"].tolist() == [1, 1, 1, 0]
    assert NumericMatch()(["0.00390625", "1073741824"], [2.0**-8, 2.0**30])["numeric_match"] == 1


def test_no_answer_is_wrong_and_counted_apart_from_an_empty_output():
    result = NumericMatch()(["7", "8", "I cannot say.", " ", ""], ["7"] * 5)
    assert result.details["numeric_match"] == {"correct": 1, "total": 5, "empty": 2, "no_answer": 1}
    assert result.notes == [
        "numeric_match: 2 of 5 outputs were empty, and count as wrong.",
        "numeric_match: 1 of 5 outputs had no answer that could be found, and count as wrong.",
    ]


@pytest.mark.parametrize(
    ("metric", "target", "problem"),
    [
        (NumericMatch(), "seven", r"target\[1\] is 'seven', which has no final number"),
        (NumericMatch(), "", r"target\[1\] is empty"),
        (
            ChoiceMatch(letters="ABCD"),
            "E",
            r"target\[1\] is 'E', but choice_match needs one of the letters ABCD",
        ),
        (ChoiceMatch(), "2", r"target\[1\] is '2'"),
    ],
)
def test_a_target_that_nothing_could_match_is_refused(metric, target, problem):
    with pytest.raises(ss.InputError, match=problem):
        metric(["A 1", "A 1"], ["A" if isinstance(metric, ChoiceMatch) else "1", target])


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("B", "B"),
        (" (b) ", "B"),
        ("B. Mercury", "B"),
        ("**C) Iron**", "C"),
        ("B\n\nQuestion: which", "B"),
        ("The answer is A. No, the answer is (C).", "C"),
        ("The correct answer is:\n\n**D**", "D"),
        ("**Answer:** B", "B"),
        ("ANSWER: $J$", "J"),
        ("The answer is option B", "B"),
        ("The answer is A because it melts.", "A"),
        (r"(A) fails, so \boxed{\text{(C)}}", "C"),
        (r"\boxed{D: 42}", "D"),
        ("I would go with option C here.", "C"),
        ("Answer: I think it is (B).", "B"),
        ("The answer is **option B**, not option A.", "B"),
        ("The answer is (B) and I am sure.", "B"),
        ('{"answer": "C"}', "C"),
        ("<answer>D</answer>", "D"),
        ("The answer is (H) or (I).", None),
        ("A cat is an animal.", None),
        ("The answer is a metal.", None),
        ("The answer is Copper.", None),
        ("The answer is A or B.", None),
        ("Either (A) or (B).", None),
        ("A. is a solid\nB. is a liquid", None),
        ("K", None),
    ],
)
def test_the_chosen_letter(text, letter):
    assert chosen_letter(text, "ABCDEFGHIJ") == letter


@pytest.mark.parametrize("piece", ["1", "1,000", "\\boxed{", " ", "answer is ", "("])
def test_a_megabyte_of_anything_is_read_in_one_pass(piece):
    """Quadratic work on these would take hours, and end in the suite's time limit."""
    text = piece * (2**20 // len(piece))
    assert (final_box(text), chosen_letter(text + "x", "ABCD")) == (None, None)
    assert final_number(text + "x\n7") == 7


@pytest.mark.parametrize("metric", [ExactMatch(normalized=True), TokenF1()], ids=["exact_match", "token_f1"])
def test_squads_normalisation_keeps_its_value_with_a_note_where_it_erased_a_difference(metric):
    result = metric(["42,000", "18.00", "5", "275"], ["42000", "18", "-5", "2.75"])
    assert result[metric.name] == 0.75
    assert ["'275' and '2.75' count as equal" in note for note in result.notes] == [True]
    assert not metric(["42,000", "In 1969.", "5."], ["42000", "in 1969", ["-5", "(5)"]]).notes
