"""Every built-in metric keeps the promises, and agrees with its reference library."""

import numpy as np
import pytest

import samescore as ss
from samescore._specs import catalogue, parse
from samescore.testing import check_metric
from tests.catalogue import all_cases

CASES = all_cases()


def keyed(case, reference):
    return reference if isinstance(reference, dict) else {parse(case.spec)[0].name: reference}


def test_every_metric_is_in_the_catalogue():
    assert {parse(case.spec)[0].name for case in CASES} == set(catalogue())


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_metric_keeps_the_promises_and_meets_its_reference(case):
    data = case.data(np.random.default_rng(1))
    prediction, target, inputs = (*data, None)[:3]
    expected = keyed(case, case.reference(*data))
    check_metric(case.spec, prediction, target, inputs=inputs, expected=expected, tolerance=case.tolerance)


@pytest.mark.parametrize("case", [case for case in CASES if case.weighted], ids=str)
def test_weights_mean_what_they_mean_to_the_reference(case):
    random = np.random.default_rng(2)
    data = case.data(random)
    prediction, target, inputs = (*data, None)[:3]
    weight = random.random(len(prediction)) * (random.random(len(prediction)) > 0.1)
    evaluator = ss.Evaluator(case.spec)
    evaluator.add(prediction, target, inputs=inputs, weight=weight)
    result = evaluator.compute()
    for key, value in keyed(case, case.reference(*data, sample_weight=weight)).items():
        assert result[key] == pytest.approx(value, rel=case.tolerance, abs=case.tolerance)
