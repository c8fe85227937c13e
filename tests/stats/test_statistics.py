"""A user's own metric, on each kind of statistic."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

import samescore as ss
from samescore import metrics as m
from samescore.testing import check_metric


@dataclass(frozen=True, kw_only=True)
class MeanGap(ss.Metric):
    scale: float = 1.0

    def measure(self, prediction, target, inputs):
        return {"gap": ss.Sum((prediction - target) * self.scale)}

    def value(self, totals):
        return {"mean_gap": totals["gap"].mean}


class Made(ss.Metric):
    def __init__(self, measure, value=lambda totals: {"score": 0}):
        self._measure, self._value = measure, value

    def measure(self, prediction, target, inputs):
        return self._measure(prediction, target, inputs)

    def value(self, totals):
        return self._value(totals)


def total_of(statistic, *batches, **tags):
    """The total that `value` gets when each batch, a tuple of columns, is measured as `statistic(*columns)`."""
    seen = {}
    metric = Made(
        lambda _, __, inputs: {"it": statistic(*inputs.values())}, lambda totals: seen.update(totals) or {}
    )
    evaluator = ss.Evaluator(metric)
    for batch in batches:
        evaluator.add(
            range(len(batch[0])), inputs={str(place): each for place, each in enumerate(batch)}, **tags
        )
    evaluator.compute()
    return seen["it"]


def test_a_users_metric_keeps_the_promises():
    prediction, target = np.random.default_rng(0).normal(size=(2, 40))
    result = check_metric(
        MeanGap(scale=2), prediction, target, expected={"mean_gap": 2 * (prediction - target).mean()}
    )
    assert result.signatures == {"mean_gap": "mean_gap|scale:2|version:1"}


def test_check_metric_catches_a_metric_that_looks_at_its_batch():
    centred = Made(
        lambda p, t, _: {"s": ss.Sum(abs(p - p.mean()))}, lambda totals: {"spread": totals["s"].mean}
    )
    with pytest.raises(AssertionError, match="one sample at a time, spread"):
        check_metric(centred, [1.0, 2.0, 4.0])


def test_check_metric_catches_a_wrong_value():
    with pytest.raises(AssertionError, match="mae should be 3"):
        check_metric("mae", [1.0, 2.0], [2.0, 4.0], expected={"mae": 3})


def test_a_sum_of_integers_stays_an_exact_integer():
    total = total_of(ss.Sum, ([2**62, 2**62],), ([2**62, 1],))
    assert (total.sum, total.weight) == (3 * 2**62 + 1, 4)


def test_integers_and_floats_may_alternate():
    assert total_of(ss.Sum, ([1, 2],), ([0.5],)).sum == 3.5


def test_a_sum_keeps_each_samples_shape_and_takes_weights():
    total = total_of(ss.Sum, ([[1, 2], [3, 4]],), weight=[0.5, 2])
    assert (total.sum.tolist(), total.weight, total.mean.tolist()) == ([6.5, 9], 2.5, [2.6, 3.6])


def test_extremes_are_elementwise_and_have_no_negative_zero():
    assert total_of(ss.Max, ([[1, 9], [5, 2]],), ([[3, 3]],)).value.tolist() == [5, 9]
    assert math.copysign(1, total_of(ss.Min, ([-0.0, 0.0],)).value) == 1


@pytest.mark.parametrize("high", [3, 5000, 10**15])
def test_a_tally_counts_keys_that_nobody_announced(high):
    random = np.random.default_rng(0)
    batches = [
        (random.integers(-number % 2 * -2, high, 700), random.integers(0, 3, 700)) for number in range(6)
    ]
    expected = Counter(
        pair for batch in batches for pair in zip(*(key.tolist() for key in batch), strict=True)
    )
    total = total_of(ss.Tally, *batches)
    assert list(zip(map(tuple, total.keys.tolist()), total.counts.tolist(), strict=True)) == sorted(
        expected.items()
    )


def test_a_tally_takes_strings_beside_integers_and_many_keys_for_a_sample():
    assert total_of(ss.Tally, (["b", "a", "b"], [1, 2, 1])).keys.tolist() == [["a", 2], ["b", 1]]
    words = total_of(ss.Tally, ([["x", "y", "x"], []],), weight=[0.5, 9])
    assert (words.keys.tolist(), words.counts.tolist()) == (["x", "y"], [1.0, 0.5])
    pixels = total_of(lambda keys: ss.Tally(keys, where=keys != 9), (np.array([[[1, 9], [1, 2]]]),))
    assert (pixels.keys.tolist(), pixels.counts.tolist()) == ([1, 2], [2, 1])


def test_weighted_counts_are_rounded_once():
    weights = [1e20, 0.1, 5e-324, 3.0, 1e-5]
    assert total_of(ss.Tally, ([7] * 5,), weight=weights).counts.tolist() == [math.fsum(weights)]


def test_rows_come_sorted_with_their_weights_and_may_be_ragged():
    total = total_of(lambda x: ss.Rows(x=x), ([[3.0, 1.0], [], [2.0]],), weight=[5, 6, 7])
    assert (total["x"].tolist(), total.weights.tolist()) == ([1, 2, 3], [5, 7, 5])


def test_a_ragged_metric_keeps_the_promises_even_where_a_batch_is_square_or_empty():
    class Median(Made):
        ragged = True

    median = Median(
        lambda p, t, _: {"r": ss.Rows(x=p)}, lambda totals: {"first": np.cumsum(totals["r"]["x"])[2]}
    )
    median.accepts_weights = False
    check_metric(
        median, [[0.3], [], [0.1, 0.7], [0.2, 0.9], [0.5, 0.6, 0.8], [0.4, 1.0]], expected={"first": 0.6}
    )


def test_a_metric_that_overlooks_its_weights_is_noted():
    median = Made(lambda p, t, _: {"r": ss.Rows(x=p)}, lambda totals: {"median": np.median(totals["r"]["x"])})
    assert "did not read the .weights" in median([1.0, 2.0], weight=[1, 9]).notes[0]


def test_measure_gets_wide_read_only_arrays_and_text_as_lists():
    seen = []
    spy = Made(lambda *given: seen.extend(given) or {})
    spy(
        np.float16([[1], [2]]), np.uint8([1, 2]), inputs={"text": np.array(["a", "b"]), "flag": [True, False]}
    )
    prediction, target, inputs = seen
    assert (prediction.dtype, prediction.shape, target.dtype, inputs["flag"].dtype) == (
        "f8",
        (2,),
        "i8",
        "?",
    )
    assert inputs["text"] == ["a", "b"]
    assert not prediction.flags.writeable


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda p, t, _: {"s": ss.Sum(p.sum())}, "first axis is the sample"),
        (lambda p, t, _: {"s": ss.Sum(p[:1])}, "returned 1 rows of 's' for 2 samples"),
        (lambda p, t, _: {"s": p}, "Map strings to ss.Sum"),
        (lambda p, t, _: {"s": ss.Tally(p)}, "holds floats"),
        (lambda p, t, _: {"s": ss.Sum(np.where(p > 1, np.nan, p))}, r"made's s\[1\] is NaN"),
        (lambda p, t, _: {"s": ss.Rows(x=[[1.0, 2.0], [np.nan]])}, r"made's s\[1\] holds NaN"),
        (lambda p, t, _: {"s": ss.Rows(x=[[1], [2]], y=[[1, 2], []])}, "different numbers of rows"),
    ],
)
def test_a_faulty_measure_is_explained(measure, message):
    with pytest.raises(ss.InputError, match=message):
        Made(measure)([1.0, 2.0])


def test_a_nan_input_never_reaches_a_users_metric():
    with pytest.raises(ss.InputError, match=r"prediction\[1\] is NaN"):
        Made(lambda p, t, _: {"s": ss.Sum(p > 0)})([1.0, math.nan])


def test_metrics_that_differ_only_inside_do_not_share_their_statistics():
    def power(exponent):
        return Made(lambda p, t, _: {"s": ss.Sum(p**exponent)}, lambda totals: {"mean": totals["s"].mean})

    evaluator = ss.Evaluator({"square": power(2), "cube": power(3)})
    evaluator.add([2.0])
    assert evaluator.compute() == {"square": 4, "cube": 8}


def test_a_subclass_of_a_built_in_may_replace_either_function():
    class Percent(m.Accuracy):
        def value(self, totals):
            return {"percent": 100 * super().value(totals)["accuracy"]}

    class Flipped(m.Accuracy):
        def measure(self, prediction, target, inputs):
            return super().measure(1 - prediction, target, inputs)

    evaluator = ss.Evaluator([Percent(), Flipped()])
    evaluator.add([1, 1, 1, 0], [1, 1, 1, 1])
    assert evaluator.compute() == {"percent": 75, "accuracy": 0.25}


def test_a_division_by_zero_is_an_undefined_score_and_costs_no_other():
    precision = Made(
        lambda p, t, _: {"hits": ss.Sum(p * t), "guesses": ss.Sum(p)},
        lambda totals: {"log": math.log(totals["hits"].sum / totals["guesses"].sum)},
    )
    result = precision([1, 1, 0], [1, 0, 1], slices={"part": [0, 0, 1]})
    assert result["log"] == math.log(0.5)
    assert math.isnan(result.by("part")[1]["log"])
    assert "divides by zero" in result.by("part")[1].notes[0]
    assert result.interval("log").high == 0


def test_gaps_in_ragged_samples_and_in_text_are_refused():
    for column in ([[1.0], [2.0, math.nan]], ["a", math.nan], ["a", None]):
        with pytest.raises(ss.InputError, match=r"prediction\[1\] is None, or holds NaN"):
            Made(lambda *_: {})(column)
