"""format-1/checkpoint was written by release 0.1.0, and must never be written again."""

import shutil
from pathlib import Path

import pytest
import torch

import samescore as ss


def linear_model(bias):
    """It has only torch's own layers, because the hash of a user's class depends on the version of Python."""
    model = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.LeakyReLU(0.5), torch.nn.Flatten(0))
    model.load_state_dict({"0.weight": torch.tensor([[2.0, -1.0]]), "0.bias": torch.tensor([bias])})
    return model


def mean_error(model, folder):
    data = [(torch.tensor([x, 1.0]), 1.0) for x in (1.0, 2.0, 3.0)]
    return ss.evaluate(model, data, "mae", checkpoint=folder, batch_size=2, device="cpu", progress=False)[
        "mae"
    ]


@pytest.fixture
def checkpoint(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1") / "checkpoint", tmp_path / "checkpoint")


@pytest.fixture
def calls():
    """The hook is global, because a hook on the module would change the module's hash."""
    called = []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: called.append(module)):
        yield called


def test_a_modules_checkpoint_without_a_key_resumes_without_a_model_call(checkpoint, calls):
    assert mean_error(linear_model(0.5), checkpoint) == (0.5 + 2.5 + 4.5) / 3
    assert not calls


def test_a_module_with_other_weights_is_called_again(checkpoint, calls):
    assert mean_error(linear_model(1.0), checkpoint) == (1 + 3 + 5) / 3
    assert calls
