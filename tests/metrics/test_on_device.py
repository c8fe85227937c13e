"""The code that runs on an accelerator, without one.

CPU tensors that are taken for a device's give its values. Meta and fake CUDA tensors have no values, so they show
that `add` reads none, and mixes no devices.
"""

import ctypes
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch

import samescore as ss
from samescore._arrays import convert
from samescore._core import collector
from tests.catalogue import all_cases

CASES = [case for case in all_cases() if case.on_device]
GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>);
"""


@pytest.fixture
def device(monkeypatch):
    """A real GPU if there is one, else the CPU standing in for it."""
    if torch.cuda.is_available():
        return "cuda"
    monkeypatch.setattr(convert, "_is_on_host", lambda tensor: False)
    return "cpu"


def placed(value, device):
    if isinstance(value, Mapping):
        return {key: placed(item, device) for key, item in value.items()}
    if isinstance(value, list):
        return [placed(item, device) for item in value]
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return torch.from_numpy(value.copy()).to(device) if is_numbers else value


def added(case, device, target_device):
    prediction, target, inputs = (*case.data(np.random.default_rng(3)), None)[:3]
    size = len(prediction)
    tags = {"mask": np.arange(size) != 1, "ids": np.arange(size), "slices": {"half": np.arange(size) % 2}}
    if case.weighted:
        tags["weight"] = np.linspace(0.5, 2, size)
    if device is not None:
        prediction, inputs, tags = (placed(value, device) for value in (prediction, inputs, tags))
    evaluator = ss.Evaluator(case.spec)
    evaluator.add(
        prediction, placed(target, target_device) if target_device else target, inputs=inputs, **tags
    )
    return evaluator


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_device_code_agrees_with_the_kernels(case, device):
    evaluator = added(case, device, device)
    assert evaluator._collector._waiting
    result, expected = evaluator.compute(), added(case, None, None).compute()
    assert result.count == expected.count
    for key, value in expected.items():
        assert result[key] == pytest.approx(value, rel=max(case.tolerance, 1e-11), abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_add_reads_no_value_from_the_device(case):
    for target_device in ("meta", None):
        assert added(case, "meta", target_device)._collector._waiting


def add_all_on_fake_cuda(library):
    from torch._subclasses.fake_tensor import FakeTensorMode

    ctypes.CDLL(library)
    with FakeTensorMode(allow_non_fake_inputs=True):
        probe = torch.zeros(3, device="cuda:1")
        assert probe[1:].device.index == 1  # Without the guard, this raises for a reason of its own.
        with pytest.raises(RuntimeError, match=r"two (different )?devices"):
            probe + torch.zeros(3)
        for case in CASES:
            for target_device in ("cuda:1", None):
                assert added(case, "cuda:1", target_device)._collector._waiting, case


@pytest.mark.slow
@pytest.mark.skipif(torch.version.cuda is not None, reason="the stand-in guard is for CPU builds of torch")
def test_add_mixes_no_devices_under_fake_cuda(tmp_path):
    home, library = torch.__path__[0], str(tmp_path / "guard.so")
    build = [
        "g++",
        "-std=c++20",
        "-shared",
        "-fPIC",
        f"-I{home}/include",
        "-xc++",
        "-",
        f"-L{home}/lib",
        "-lc10",
    ]
    subprocess.run([*build, "-o", library], input=GUARD, text=True, check=True)
    script = f"from {__name__} import add_all_on_fake_cuda as run; run({library!r})"  # The guard lasts for a process.
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True, timeout=500)


def test_a_bad_batch_is_reported_once_by_compute_and_changes_nothing(device):
    evaluator = ss.Evaluator("accuracy(top_k=(1, 2)), f1")
    scores = torch.tensor([[0.1, 0.9, 0.0], [0.8, 0.2, 0.0]], device=device)
    for target in ([1, 0], [1, 12], [1, 1]):
        evaluator.add(scores, torch.tensor(target, device=device))
    with pytest.raises(ss.InputError, match=r"batch 2 .*target\[1\] is 12, but the scores have 3 classes"):
        evaluator.compute()
    result = evaluator.compute()
    assert (result["accuracy"], result.count) == (0.75, 4)
    assert "1 batch was refused" in result.notes[0]


def test_masked_rows_may_hold_anything_and_buffers_may_be_overwritten(device):
    evaluator = ss.Evaluator("auroc, mean, pearson")
    scores, target = (
        torch.tensor([0.1, torch.nan, 0.75], device=device),
        torch.tensor([0, -100, 1], device=device),
    )
    mask = target >= 0
    evaluator.add(scores, target, mask=mask)
    scores.zero_(), target.zero_(), mask.zero_()
    assert evaluator.compute() == {"auroc": 1, "mean": (float(np.float32(0.1)) + 0.75) / 2, "pearson": 1}


def test_the_buffer_is_bounded_and_padding_is_dropped(device, monkeypatch):
    monkeypatch.setattr(collector, "_BUFFER_BYTES", 20_000)
    evaluator = ss.Evaluator("mean", size=199, padding="interleaved", shard=(1, 2))
    for start in range(0, 100, 2):
        evaluator.add(torch.arange(start, start + 2, device=device))
        assert len(evaluator._collector._waiting) < 20
    assert evaluator.compute(local=True) == {"mean": 49}


def test_a_device_without_float64_hands_those_metrics_to_the_host(device, monkeypatch):
    monkeypatch.setattr("samescore._core.panel.has_float64", lambda device: False)
    evaluator = ss.Evaluator("accuracy, log_loss(scores=probabilities)")
    evaluator.add(
        torch.tensor([[0.5, 0.5], [0.25, 0.75]], device=device), torch.tensor([0, 0], device=device)
    )
    (waiting,) = evaluator._collector._waiting
    assert not any(array.dtype == torch.float64 for array in waiting.arrays())
    assert evaluator.compute() == {"accuracy": 0.5, "log_loss": pytest.approx(1.5 * np.log(2))}
