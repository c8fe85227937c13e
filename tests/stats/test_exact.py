"""Exact sums against Python's fractions."""

import math
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samescore as ss
from samescore._stats.exact import ExactSums, rounded, rounded_root

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
anything = st.floats(allow_nan=False, allow_infinity=False)
subnormal = st.integers(-(2**52), 2**52).map(lambda units: units * 5e-324)
huge = st.floats(1e300, sys.float_info.max) | st.floats(-sys.float_info.max, -1e300)
floats = anything | subnormal | huge | st.floats(-1e3, 1e3)


def column(values):
    return np.array(values, float)[:, None]


def total(*parts):
    sums = ExactSums(1)
    for part in parts:
        other = ExactSums(1)
        other.add(column(part))
        sums.merge(other)
    return sums


@seeded
@given(st.lists(floats, max_size=40), st.lists(floats, max_size=40))
def test_a_sum_is_exact_however_it_is_split(first, second):
    exact = sum(map(Fraction, first + second))
    assert total(first, second).fractions() == total(second + first).fractions() == [exact]


@seeded
@given(st.lists(floats, min_size=1, max_size=30), floats, st.randoms(use_true_random=False))
def test_cancellation_leaves_exactly_what_does_not_cancel(values, rest, random):
    terms = [*values, *(-value for value in values), rest]
    random.shuffle(terms)
    assert total(terms).quotients()[0] == rest


@seeded
@given(st.lists(st.tuples(floats, floats, floats), min_size=1, max_size=20), st.sampled_from([2, 3]))
def test_products_are_not_rounded_at_any_magnitude(rows, factors):
    sums = total([-1.5])
    sums.add_products(*map(column, list(zip(*rows, strict=True))[:factors]))
    exact = sum(math.prod(map(Fraction, row[:factors])) for row in rows) - Fraction(3, 2)
    assert sums.fractions() == [exact]


@pytest.mark.parametrize("spread", [0, 30, 300, 1000])
def test_many_blocks_equal_fsum(spread):
    random = np.random.default_rng(spread)
    values = np.ldexp(random.normal(size=5000), random.integers(-spread - 70, spread + 1, 5000))
    assert total(values).quotients()[0] == math.fsum(values)


def test_full_blocks_of_the_largest_mantissa_do_not_overflow():
    for sign in (1, -1):
        value = sign * math.nextafter(2, 0)
        assert total([value] * 5000).fractions() == [5000 * Fraction(value)]


@seeded
@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=30))
def test_integer_sums_outgrow_64_bits(values):
    sums = ExactSums(1)
    sums.add(np.array(values)[:, None])
    assert sums.integers() == [sum(values)]


@seeded
@given(st.floats(0, sys.float_info.max))
def test_a_root_is_rounded_as_ieee_rounds_it(value):
    assert rounded_root(*value.as_integer_ratio()) == math.sqrt(value)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_whole_floats_leave_the_digits_that_any_floats_would(dtype):
    values = np.random.default_rng(0).integers(-2000, 1000, (50, 3)).astype(dtype)
    whole, halved = ExactSums(3), ExactSums(3)
    whole.add(values)
    for half in (0.5, -0.5):
        halved.add(values.astype(float) / 2 + half / 2)
    assert whole.fractions() == values.astype(int).sum(0).tolist()
    assert all(np.array_equal(part, halved.encode()[name]) for name, part in whole.encode().items())


def test_infinities_add_as_floats_do_and_overflow_is_infinite():
    assert total([1.0, math.inf], [2.0]).quotients()[0] == math.inf
    assert math.isnan(total([math.inf], [-math.inf]).quotients()[0])
    assert total([1e308] * 3).quotients()[0] == rounded(Fraction(10**400)) == math.inf
    assert total([1e308] * 3).quotients(3)[0] == 1e308


@pytest.mark.parametrize("weight", [None, [0.1, 2.5, 1e-9]])
@pytest.mark.parametrize(
    ("specs", "prediction", "target"),
    [
        ("mse, pearson, mean", [0.1, -1e-30, 7e20], [0.3, 0.2, -1.0]),
        ("accuracy, f1, mcc", [0, 1, 1], [0, 1, 0]),
    ],
)
def test_more_than_two_billion_samples_by_merging(specs, prediction, target, weight):
    small, large = ss.Evaluator(specs), ss.Evaluator(specs)
    small.add(prediction, target, weight=weight)
    state = small.state()
    for _ in range(33):
        state = state.merge(state)
    large.merge(state)
    assert large.compute().count == 3 * 2**33
    assert dict(large.compute()) == dict(small.compute())
