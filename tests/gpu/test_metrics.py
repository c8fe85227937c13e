"""Every array metric's device code gives what the compiled kernels give, and never waits for the device."""

from unittest import mock

import numpy as np
import pytest
import torch

import samescore as ss
from samescore._engine import accumulator
from tests.catalogue import all_cases
from tests.gpu.devices import arguments_of, changed, never_waiting, placed, slowly, taken_for_a_gpu

ON_DEVICE = [case for case in all_cases() if case.on_device]
ON_HOST = [case for case in all_cases() if not case.on_device and "model=" not in case.spec]
each_metric = pytest.mark.parametrize("case", ON_DEVICE, ids=str)


@pytest.fixture
def accelerator(device):
    with taken_for_a_gpu(device):
        yield device


def on_host(case, arguments):
    evaluator = ss.Evaluator(case.spec)
    evaluator.add(**arguments)
    return evaluator.compute()


def on_device(case, arguments, device):
    evaluator = ss.Evaluator(case.spec)
    with taken_for_a_gpu(device):
        with never_waiting(device):
            evaluator.add(**arguments)
        assert evaluator._accumulator._waiting
        return evaluator.compute()


def assert_alike(case, result, expected):
    assert (result.count, list(result), result.notes) == (expected.count, list(expected), expected.notes)
    for key, value in expected.items():
        assert result[key] == pytest.approx(value, rel=max(case.tolerance, 1e-11), abs=1e-12, nan_ok=True)


def assert_same_outcome(case, arguments, device, convert=lambda tensor: tensor):
    """The same scores, or a refusal on both sides."""
    here, there = (
        placed(arguments, place) | {"prediction": converted(arguments["prediction"], place, convert)}
        for place in ("cpu", device)
    )
    try:
        expected = on_host(case, here)
    except ss.InputError:
        with pytest.raises(ss.InputError):
            on_device(case, there, device)
    else:
        assert_alike(case, on_device(case, there, device), expected)


def converted(value, device, convert):
    return changed(value, lambda array: convert(placed(array, device)))


def test_every_metric_of_arrays_has_device_code():
    def takes_arrays(case):
        prediction = case.data(np.random.default_rng(3))[0]
        return isinstance(prediction, np.ndarray) and prediction.dtype.kind != "U"

    def names(cases):
        return {case.spec.partition("(")[0] for case in cases}

    on_host = {
        "connectivity_error",
        "hausdorff",
        "panoptic_quality",
    }  # Finding regions has no form without waits.
    on_host |= {"fid"}  # Its exact moments are long integers.
    on_host |= {"accuracy_norm", "right_probability"}  # Each question has its own list of options.
    assert names(filter(takes_arrays, ON_HOST)) - names(ON_DEVICE) == on_host


@each_metric
def test_the_device_code_agrees_with_the_kernels(case, device):
    arguments = arguments_of(case, tagged=True)
    assert_alike(case, on_device(case, placed(arguments, device), device), on_host(case, arguments))


@slowly
@each_metric
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_models_outputs_may_be_narrow_strided_and_need_gradients(case, device, dtype):
    def as_from_a_model(tensor):
        tensor = tensor.to(dtype).requires_grad_() if tensor.is_floating_point() else tensor
        return torch.stack([tensor, tensor], -1)[..., 0]

    assert_same_outcome(case, arguments_of(case, tagged=False), device, as_from_a_model)


@slowly
@each_metric
@pytest.mark.parametrize("masked", [True, False], ids=["masked", "counted"])
def test_wild_values_are_treated_as_on_the_host(case, device, masked):
    """A GPU measures before anyone has read the checks, and there an index out of range ends the process."""
    arguments = arguments_of(case, tagged=masked)
    for name in {"prediction", "target", "inputs"} & arguments.keys():
        for integer, number in [(99, np.nan), (-7, np.inf)]:
            wild = spoilt(arguments[name], integer, number)
            assert_same_outcome(case, arguments | {name: wild}, device)


def spoilt(column, integer, number):
    """The column with one value throughout row 1."""
    if isinstance(column, dict):
        return {name: spoilt(each, integer, number) for name, each in column.items()}
    if column is None:
        return None
    column = column.copy()
    column[1:2] = changed(
        column[1:2],
        lambda row: np.full(row.shape, number if row.dtype.kind == "f" else integer).astype(row.dtype),
    )
    return column


@slowly
@pytest.mark.parametrize("case", ON_HOST, ids=str)
def test_the_other_metrics_fetch_a_devices_tensors(case, device):
    arguments = arguments_of(case, tagged=True)
    with taken_for_a_gpu(device):
        result = on_host(case, placed(arguments, device))
    assert_alike(case, result, on_host(case, arguments))


def test_a_bad_batch_is_reported_once_by_compute_and_changes_nothing(accelerator):
    evaluator = ss.Evaluator("accuracy(top_k=(1, 2)), f1")
    scores = torch.tensor([[0.1, 0.9, 0.0], [0.8, 0.2, 0.0]], device=accelerator)
    for target in ([1, 0], [1, 12], [1, 1]):
        evaluator.add(scores, torch.tensor(target, device=accelerator))
    with pytest.raises(ss.InputError, match=r"batch 2 .*target\[1\] is 12, but the scores have 3 classes"):
        evaluator.compute()
    result = evaluator.compute()
    assert (result["accuracy"], result.count) == (0.75, 4)
    assert "1 batch was refused" in result.notes[0]


@each_metric
def test_batches_that_wait_for_each_other_score_as_they_would_alone(case, accelerator):
    arguments = placed(arguments_of(case, tagged=False), accelerator)
    joined, alone = ss.Evaluator(case.spec), ss.Evaluator(case.spec)
    for _ in range(3):
        with never_waiting(accelerator):
            joined.add(**arguments)
        alone.add(**arguments)
        alone.state()
    assert joined.compute().to_json() == alone.compute().to_json()


@pytest.mark.parametrize("specs", ["f1(threshold=0.5), auroc", "mse, pearson, spearman"])
def test_a_bad_batch_among_those_that_wait_is_named_and_left_out_alone(accelerator, specs):
    random = np.random.default_rng(0)
    batches = [(random.random(size), np.arange(size) % 2) for size in random.integers(3, 9, 150)]
    batches[70][0][2] = batches[72][0][0] = np.nan
    evaluator, expected = ss.Evaluator(specs), ss.Evaluator(specs)
    for number, batch in enumerate(batches):
        tensors = placed(list(batch), accelerator)
        with never_waiting(accelerator):
            evaluator.add(*tensors)
        tensors[0].zero_(), tensors[1].zero_()
        if number not in (70, 72):
            expected.add(*batch)
    assert len(evaluator._accumulator._waiting) == 3
    with pytest.raises(ss.InputError, match=r"batch 71 .*prediction\[2\] is NaN"):
        evaluator.compute()
    result = evaluator.compute()
    assert (dict(result), result.count) == (dict(expected.compute()), expected.compute().count)
    assert "2 batches were refused" in result.notes[0]


def test_waiting_batches_are_bounded_and_survive_a_lack_of_memory(accelerator, monkeypatch):
    evaluator, batch = (
        ss.Evaluator("accuracy"),
        [torch.zeros(2**18, dtype=torch.int64, device=accelerator)] * 2,
    )
    for _ in range(9):
        evaluator.add(*batch)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "concat", mock.Mock(side_effect=torch.OutOfMemoryError))
        with pytest.raises(torch.OutOfMemoryError):
            evaluator.add(*batch)
    assert evaluator.compute().count == 9 * 2**18


def test_masked_rows_may_hold_anything_and_buffers_may_be_overwritten(accelerator):
    evaluator = ss.Evaluator("auroc, mean, pearson")
    scores, target = (
        torch.tensor([0.1, torch.nan, 0.75], device=accelerator),
        torch.tensor([0, -100, 1], device=accelerator),
    )
    mask = target >= 0
    evaluator.add(scores, target, mask=mask)
    scores.zero_(), target.zero_(), mask.zero_()
    assert evaluator.compute() == {"auroc": 1, "mean": (float(np.float32(0.1)) + 0.75) / 2, "pearson": 1}


def test_the_buffer_is_bounded_and_padding_is_dropped(accelerator, monkeypatch):
    monkeypatch.setattr(accumulator, "_BUFFER_BYTES", 20_000)
    evaluator = ss.Evaluator("mean", size=199, padding="interleaved", shard=(1, 2))
    for start in range(0, 100, 2):
        evaluator.add(torch.arange(start, start + 2, device=accelerator))
        assert len(evaluator._accumulator._waiting) < 20
    assert evaluator.compute(local=True) == {"mean": 49}


def test_a_device_without_float64_hands_those_metrics_to_the_host(accelerator, monkeypatch):
    monkeypatch.setattr("samescore._engine.metric_set.has_float64", lambda device: False)
    evaluator = ss.Evaluator("accuracy, log_loss(scores=probabilities)")
    evaluator.add(
        torch.tensor([[0.5, 0.5], [0.25, 0.75]], device=accelerator), torch.tensor([0, 0], device=accelerator)
    )
    (waiting,) = evaluator._accumulator._waiting
    assert not any(array.dtype == torch.float64 for array in waiting.arrays())
    assert evaluator.compute() == {"accuracy": 0.5, "log_loss": pytest.approx(1.5 * np.log(2))}
