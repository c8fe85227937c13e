"""Outputs are made from a template and an answer, so the right grades are known."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.catalogue import Case
from tests.models import judges

N = 12


def written(random, templates, answers):
    given, target = random.choice(answers, (2, N)).tolist()
    return [random.choice(templates).replace("@", answer) for answer in given], target


def sums(random):
    return written(
        random, ["3 + 4 is not it, but @.", "#### @", r"\boxed{@}, after 2 tries"], ["18", "1,900"]
    )


def letters(random):
    return written(random, ["The answer is (@).", "@. That one", r"\boxed{@}"], ["B", "D"])


def expressions(random):
    return written(random, [r"So $\boxed{@}$.", "The answer is $@$."], [r"\frac{1}{2}", "0.5", r"\sqrt{3}"])


def programs(random):
    return ["def f(): return 1", "```python\ndef f(): return 2\n```"], ["assert f() == 1"] * 2


def words(random):
    return list("abcdef"), [["x", "a"], ["b"], ["x"], ["d"], ["y"], ["f"]]


def among(prediction, target, sample_weight=None):
    return np.average(
        [text in own for text, own in zip(prediction, target, strict=True)], weights=sample_weight
    )


@dataclass(frozen=True)
class JudgeCase(Case):
    def __str__(self):
        return "judge"


def contains(prediction, target, sample_weight=None):
    return np.average(
        [right in text for text, right in zip(prediction, target, strict=True)], weights=sample_weight
    )


def verified(prediction, target, sample_weight=None):
    from math_verify import parse, verify

    grades = [
        verify(parse(f"${right}$"), parse(text)) for text, right in zip(prediction, target, strict=True)
    ]
    return np.average(grades, weights=sample_weight)


case = partial(Case, weighted=True, on_device=False)

CASES = [
    case("numeric_match", sums, contains),
    case("choice_match", letters, contains),
    case("math_match", expressions, verified),
    case("code_tests", programs, lambda *_: 1 / 2, weighted=False),
    JudgeCase(
        f"judge(model='{judges.__file__}:exact', rubric=Right, scale=(0, 1))", words, among, True, False
    ),
]
