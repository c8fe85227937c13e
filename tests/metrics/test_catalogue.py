"""Every built-in metric keeps the promises, and agrees with its reference library."""

import numpy as np
import pytest

import samescore as ss
from samescore._engine.metric import declaration_of
from samescore._specs import catalogue, parse, resolve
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


def scored(specs, data):
    """Everything that the result says about each key of the first spec. The others are renamed apart."""
    prediction, target, inputs = (*data, None)[:3]
    first, *others = specs
    evaluator = ss.Evaluator([{f"other{place}": spec for place, spec in enumerate(others)}, first])
    evaluator.add(prediction, target, inputs=inputs)
    result = evaluator.compute()
    own = [key for key in result if not key.startswith("other")]
    notes = [note for note in result.notes if note.partition(": ")[0] in own]
    return repr(([(key, result[key], result.details.get(key)) for key in own], notes))


@pytest.mark.parametrize("number", range(len(CASES)), ids=list(map(str, CASES)))
def test_a_metric_scores_the_same_alone_and_beside_any_others(number):
    case, random = CASES[number], np.random.default_rng(number)
    data = case.data(random)
    fitting = [each.spec for each in CASES if each.data is case.data]
    others = random.permutation(fitting)[: random.integers(1, 5)].tolist()
    assert scored([case.spec, *others], data) == scored([case.spec], data)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_built_in_metric_declares_its_input_family_and_reference(case):
    ((_, metric),) = resolve(case.spec)
    declared = declaration_of(metric)
    assert all([declared.built_in, declared.takes, declared.family, metric._inputs, metric._reference])
