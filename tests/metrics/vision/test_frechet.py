import math
from fractions import Fraction

import numpy as np
import pytest

import samescore as ss
from samescore._stats.gram import GramTotal
from samescore._stats.statistics import Gram
from samescore.metrics import Fid
from samescore.testing import check_metric
from tests.catalogue.vision import features, frechet


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_covariance_is_exact_for_any_offset_and_scale(dtype):
    """The rows fill more than one block, and the last column's rare values make sparse slices."""
    random = np.random.default_rng(0)
    rows = (random.normal(size=(4200, 3)) * [1, 1e-12, 0] + [1e6, 0, 0]).astype(dtype)
    rows[::1000, 2] = 3e20
    total = GramTotal()
    for part in np.array_split(rows, 7):
        total._add(Gram(part, np.ones(len(part), bool)), None)
    exact = np.frompyfunc(Fraction, 1, 1)(rows.astype(float))
    deviations = exact - exact.sum(0) / len(rows)
    count, mean, covariance = total.moments()
    assert count == len(rows)
    np.testing.assert_allclose(mean, (exact.sum(0) / count).astype(float), 1e-15)
    np.testing.assert_allclose(covariance, (deviations.T @ deviations / (count - 1)).astype(float), 1e-15)


def test_the_two_sets_may_differ_in_size():
    made, real = features(np.random.default_rng(0))
    expected = {"fid": frechet(made[:7], real)}
    check_metric("fid", np.vstack([made[:7], real]), np.arange(19) >= 7, expected=expected, tolerance=1e-9)


def test_the_state_does_not_grow_with_the_samples(tmp_path):
    sizes = []
    for count in (100, 10_000):
        evaluator = ss.Evaluator("fid")
        evaluator.add(*np.random.default_rng(0).random((2, count, 16), np.float32))
        evaluator.state().save(tmp_path / "state")
        sizes.append((tmp_path / "state").stat().st_size)
    assert sizes[1] < 1.5 * sizes[0]


def test_fid_is_undefined_without_real_samples():
    assert math.isnan(Fid()(np.eye(3), [0, 0, 0])["fid"])


@pytest.mark.parametrize(
    ("prediction", "target", "problem"),
    [
        (np.zeros((2, 3, 8, 8)), np.zeros((2, 3, 8, 8)), "needs features"),
        (np.eye(2), [0, 2], r"target\[1\] is 2, but 1 is real"),
        (np.eye(2), np.zeros((2, 3)), "needs real features"),
        ([[0, 0], [0, math.nan]], [0, 1], r"prediction\[1\] at \[1\] is NaN"),
    ],
)
def test_what_is_not_features_is_refused(prediction, target, problem):
    with pytest.raises(ss.InputError, match=problem):
        Fid()(prediction, target)


def test_features_of_two_networks_are_refused():
    evaluator = ss.Evaluator("fid")
    evaluator.add(np.eye(3), [1, 1, 1])
    evaluator.add(np.eye(4), [0, 0, 0, 0])
    with pytest.raises(ss.InputError, match="4 features, but real ones 3"):
        evaluator.compute()
