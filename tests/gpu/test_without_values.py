"""Meta and fake CUDA tensors have no values, so they show that `add` reads none, and that it mixes no devices.

Each kind misses something that the other catches.
"""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import samescore as ss
from tests.catalogue import all_cases
from tests.gpu.devices import WouldWaitError, arguments_of, never_waiting, placed

CASES = [case for case in all_cases() if case.on_device]
GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>);
"""


def assert_queued(case, device, arguments):
    evaluator = ss.Evaluator(case.spec)
    with never_waiting(device):
        for _ in range(3):  # The later ones may wait in the batch buffer.
            evaluator.add(**arguments)
        evaluator._accumulator._catch_up()
    assert evaluator._accumulator._waiting, case


def add_with_the_rest_on(others, case, device):
    """The prediction is on the device. The rest is on one of `others` in turn, None being NumPy's arrays."""
    arguments = arguments_of(case, tagged=True)
    for other in others:
        rest = arguments if other is None else placed(arguments, other)
        assert_queued(case, device, rest | {"prediction": placed(arguments["prediction"], device)})
    assert_queued(case, device, placed(arguments_of(case, tagged=False), device))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_add_reads_no_value_from_the_device(case):
    add_with_the_rest_on(["meta", None], case, "meta")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.to("cpu", non_blocking=True),
        lambda x: x[x > 0],
        lambda x: x[[0, 2]],
        lambda x: x[np.arange(2)],
        lambda x: x[torch.arange(2)],
        lambda x: x.long().bincount(),
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.tensor([1.0], device=x.device),
        lambda x: torch.ones(3).to(x.device),
        lambda x: torch.ones(3).add_(x),
        lambda x: x.long() @ x.long(),
    ],
)
def test_the_watch_notices(mistake):
    with pytest.raises(WouldWaitError), never_waiting("meta"):
        mistake(torch.zeros(3, device="meta"))


def add_all_on_fake_cuda(library):
    from torch._subclasses.fake_tensor import FakeTensorMode

    ctypes.CDLL(library)
    with FakeTensorMode(allow_non_fake_inputs=True):
        measurement = torch.zeros(3, device="cuda:1")
        assert measurement[1:].device.index == 1  # Without the guard, this raises for a reason of its own.
        for stranger in ("cpu", "cuda:0"):
            with pytest.raises(RuntimeError, match=r"two (different )?devices"):
                measurement + torch.zeros(3, device=stranger)
        for case in CASES:
            add_with_the_rest_on(["cuda:1", "cuda:0", None], case, "cuda:1")


@pytest.mark.slow
@pytest.mark.skipif(torch.version.cuda is not None, reason="the stand-in guard is for CPU builds of torch")
def test_add_mixes_no_devices_under_fake_cuda(tmp_path):
    home, library = torch.__path__[0], str(tmp_path / "guard.so")
    build = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include", "-xc++", "-", f"-L{home}/lib"]
    subprocess.run([*build, "-lc10", "-o", library], input=GUARD, text=True, check=True)
    script = f"from {__name__} import add_all_on_fake_cuda as run; run({library!r})"  # The guard lasts for a process.
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True, timeout=500)
