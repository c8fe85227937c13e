"""Models given as `file.py:name` or `package.module:name`."""

import sys

import numpy as np
import pytest

from samescore._errors import InputError
from samescore._models.backends import find_model, open_model
from samescore._models.requests import ModelInput
from samescore._models.spec import ModelSpec

ROWS = ModelInput(task="classification", size=2, columns={"x": [[1], [2]]})


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def pin(source):
        (tmp_path / "own.py").write_text(source)
        return find_model(ModelSpec(path=f"{tmp_path}/own.py:model"), download=False).spec

    return pin


def test_the_batch_has_the_columns_the_whole_prompt_and_the_options(pinned):
    model = open_model(pinned("model = lambda batch: [batch]"), "cpu")
    model_input = ModelInput(
        task="multiple_choice",
        size=1,
        columns={"x": [1]},
        prompts=["B?"],
        shots=[[["A?", "a"]]],
        choices=[["b"]],
    )
    assert model(model_input).prediction == [{"x": [1], "prompt": ["A? a\n\nB?"], "choices": [["b"]]}]


def test_a_generated_text_ends_at_a_stop_string(pinned):
    model = open_model(pinned("model = lambda batch: ['4\\nQ: 3+3']"), "cpu")
    assert model(ModelInput(task="generation", size=1, prompts=["2+2"], stop=["\n"])).prediction == ["4"]


def test_a_model_cannot_change_the_questions_or_its_earlier_answers(pinned):
    source = """
import numpy as np
out = np.zeros(2)
def model(batch):
    out[:] += [each.pop() for each in batch["x"]]
    return out
"""
    model = open_model(pinned(source), "cpu")
    assert [answers.prediction.tolist() for answers in [model(ROWS), model(ROWS)]] == [[1, 2], [2, 4]]


@pytest.mark.slow
def test_a_module_is_built_on_its_device_and_runs_for_inference(pinned):
    source = """
import torch
class model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1, device=device, dtype=torch.bfloat16))
    def forward(self, batch):
        assert torch.is_inference_mode_enabled() and not self.training
        return torch.tensor(batch["x"]) * self.weight
"""
    prediction = open_model(pinned(source), "cpu")(ROWS).prediction
    assert (type(prediction), prediction.tolist()) == (np.ndarray, [[1], [2]])


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("model = lambda batch: [0]", "returned 1 predictions for 2 rows"),
        ("model = lambda batch: None", "returned NoneType for 2 rows"),
        ("class model: pass", r"must be built by model\(device=\.\.\.\)"),
        ("model = 3", "cannot be called"),
        ("modle = 3", "Did you mean 'modle'"),
    ],
)
def test_a_model_that_breaks_the_rules_is_told_which(pinned, source, complaint):
    with pytest.raises(InputError, match=complaint):
        open_model(pinned(source), "cpu")(ROWS)


def test_a_file_that_changed_after_its_fingerprint_is_refused(pinned):
    spec = pinned("model = lambda batch: [0, 0]")
    pinned("model = lambda batch: [1, 1]")
    with pytest.raises(InputError, match="have changed since this run began"):
        open_model(spec, "cpu")


def test_a_module_in_the_working_folder_is_found_without_being_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package/__init__.py").write_text("SCALE = 3")
    (tmp_path / "own_package/net.py").write_text(
        "from . import SCALE\nmodel = lambda batch: [SCALE * x for (x,) in batch['x']]"
    )
    backend = find_model(ModelSpec(path="own_package.net:model"), download=False)
    assert (backend.source_file, "own_package" in sys.modules) == (tmp_path / "own_package/net.py", False)
    assert open_model(backend.spec, "cpu")(ROWS).prediction == [3, 6]
    with pytest.raises(InputError, match=r"There is no module own_package\.nett"):
        find_model(ModelSpec(path="own_package.nett:model"), download=False)
