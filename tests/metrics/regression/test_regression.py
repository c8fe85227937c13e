import itertools
from fractions import Fraction

import numpy as np
import pytest

import samescore as ss
from samescore import metrics as m


def test_float32_cancels_exactly_in_any_order():
    for values in itertools.permutations([2**24, 1, 1, -(2**24)]):
        assert m.Mean()(np.float32(values))["mean"] == 0.5


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (1e15, 1), (0, 2.0**900), (0, 2.0**-1060)])
def test_neither_offset_nor_scale_costs_a_bit(offset, scale):
    evaluator = ss.Evaluator("pearson, r2")
    evaluator.add(offset + scale * np.array([2.0, 1, 5, 6]), offset + scale * np.array([1.0, 2, 4, 7]))
    # The deviations give 17 / sqrt(17 * 21) and 1 - 4 / 21.
    assert evaluator.compute() == {"pearson": pytest.approx((17 / 21) ** 0.5, abs=2e-16), "r2": 17 / 21}


def test_weighted_r2_near_a_million_equals_exact_arithmetic():
    random = np.random.default_rng(0)
    prediction, target, weight = (
        1e6 + 0.01 * random.normal(size=200),
        1e6 + random.normal(size=200),
        random.random(200),
    )
    rows = [tuple(map(Fraction, row)) for row in zip(prediction, target, weight, strict=True)]
    mean = sum(w * t for _, t, w in rows) / sum(w for _, _, w in rows)
    exact = 1 - sum(w * (p - t) ** 2 for p, t, w in rows) / sum(w * (t - mean) ** 2 for _, t, w in rows)
    assert m.R2()(prediction, target, weight=weight)["r2"] == float(exact)


def test_unsigned_integers_do_not_wrap():
    assert m.Mae()(np.uint8([0]), np.uint8([200]))["mae"] == 200


def test_a_whole_weight_is_that_many_copies():
    prediction, target, times = [0.1, 0.7, 0.3], [0.2, 0.1, 0.9], [3, 1, 7]
    for metric in (m.Mse(), m.Pearson()):
        copies = metric(np.repeat(prediction, times), np.repeat(target, times))
        assert dict(metric(prediction, target, weight=times)) == dict(copies)


def test_rank_correlations_refuse_weights():
    with pytest.raises(ss.InputError, match="spearman cannot use weights"):
        m.Spearman()([1.0, 2.0], [1.0, 2.0], weight=[1, 2])


@pytest.mark.parametrize("spread", [0, 40, 400])
def test_errors_of_any_spread_are_summed_exactly(spread):
    random = np.random.default_rng(spread)
    prediction, target = np.ldexp(random.normal(size=(2, 5000)), random.integers(-spread, spread + 1, 5000))
    evaluator = ss.Evaluator("mse, mae")
    evaluator.add(prediction, target)
    errors = abs(prediction - target)
    exact = {
        key: float(sum(map(Fraction, terms)) / 5000) for key, terms in [("mse", errors**2), ("mae", errors)]
    }
    assert evaluator.compute() == exact


def test_float32_gives_the_bits_of_the_same_values_in_float64():
    random = np.random.default_rng(0)
    values = (random.normal(size=(2, 5000)).round(1) * 10.0 ** random.integers(-40, 37, 5000)).astype(
        np.float32
    )
    assert np.signbit(values[values == 0]).any()
    for metric in (m.Pearson(), m.R2(), m.Spearman(), m.Kendall()):
        assert dict(metric(*values)) == dict(metric(*values.astype(np.float64)))
    outputs = values.reshape(2, 2500, 2)
    assert m.R2()(*outputs).details == m.R2()(*outputs.astype(np.float64)).details


def test_mape_says_why_a_target_of_zero_makes_it_huge():
    result = m.Mape()([1.0, 1.0], [0.0, 1.0])
    assert result["mape"] == 2**52 / 2
    assert "a target is 0" in result.notes[0]
