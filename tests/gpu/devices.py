"""The CPU as a stand-in for a GPU, and a watch for whatever would wait for a real one or fail on it."""

import contextlib
from collections.abc import Mapping
from unittest import mock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samescore._arrays import convert

ON_CPU, ON_GPU = "cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)
#: For a test that takes long. `make test-slow` must not pick up the run on a GPU.
slowly = pytest.mark.parametrize("device", [pytest.param(ON_CPU, marks=pytest.mark.slow), ON_GPU])

_READS = {"__array__", "__bool__", "__float__", "__index__", "__int__", "cpu", "item", "numpy", "tolist"}
_UPLOADS = {"as_tensor", "asarray", "new_tensor", "tensor"}
_FLOATS_ONLY = {"addmm", "avg_pool2d", "baddbmm", "bmm", "convolution", "dot", "mm", "mv"}
# CUDA checks the outcome of these, or sizes it, on the host.
_HIDDEN_WAITS = {"_linalg_check_errors", "histc", "isin", "masked_scatter", "repeat_interleave"}


class WouldWaitError(AssertionError):
    pass


def taken_for_a_gpu(device):
    """Inside, tensors on `device` take the path of an accelerator's, even if that is the CPU."""
    if device != "cpu":
        return contextlib.nullcontext()
    return mock.patch.object(convert, "_is_on_host", return_value=False)


@contextlib.contextmanager
def never_waiting(device):
    """Raises at whatever waits for the device: by torch's own check on a GPU, and elsewhere by the rules here."""
    if device.startswith("cuda") and torch.cuda.is_available():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
    else:
        with _Calls(), _Operations():
            yield


class _Calls(TorchFunctionMode):
    """What Python asks for. Some of it never reaches the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        uploads = name in _UPLOADS and ("device" in kwargs or name == "new_tensor")
        listed = name in ("__getitem__", "__setitem__") and any(
            isinstance(index, list | np.ndarray)
            for index in (args[1] if type(args[1]) is tuple else args[1:2])
        )
        if name in _READS or uploads or listed:
            raise WouldWaitError(f"{name} waits for the device")
        return function(*args, **kwargs)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        by_value = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if name == "index":
            by_value = any(index.dtype == torch.bool for index in tensors[1:])
        if by_value or name in _HIDDEN_WAITS:
            raise WouldWaitError(f"{name} waits for the device")
        if name == "_to_copy" and kwargs.get("device", args[0].device) != args[0].device:
            if not kwargs.get("non_blocking") or kwargs["device"].type == "cpu":
                raise WouldWaitError(f"a copy to {kwargs['device']} waits for the device")
        elif len({tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}) > 1:
            raise WouldWaitError(f"{name} mixes devices")
        if name in _FLOATS_ONLY and not tensors[0].is_floating_point():
            raise WouldWaitError(f"CUDA has no {name} for {tensors[0].dtype}")
        return operation(*args, **kwargs)


def changed(value, change):
    """`change` applied to every array of numbers in some lists and mappings."""
    if isinstance(value, Mapping):
        return {key: changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [changed(item, change) for item in value]
    return change(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value


def placed(value, device):
    return changed(value, lambda array: torch.from_numpy(array.copy()).to(device))


def arguments_of(case, *, tagged):
    """A catalogue's case as the arguments of `add`. The mask among the tags leaves out row 1."""
    arguments = dict(
        zip(("prediction", "target", "inputs"), case.data(np.random.default_rng(3)), strict=False)
    )
    rows = np.arange(len(arguments["prediction"]))
    if tagged:
        arguments |= {"mask": rows != 1, "ids": rows, "slices": {"half": rows % 2}}
        if case.weighted:
            arguments["weight"] = np.linspace(0.5, 2, len(rows))
    return arguments
