"""A user's own model-backed metric."""

import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest

import samescore as ss
from samescore._cluster import hardware
from samescore._cluster.devices import Hardware
from samescore.testing import check_metric

TEXTS = ["a", "bbb", "", "cc dd"]
LOADS = []


@dataclass(frozen=True, kw_only=True)
class Frozen(ss.Scorer):
    model: str
    scale: int = 2

    def load(self, device):
        LOADS.append((self.model, device))
        return lambda text: self.scale * len(text)

    def score(self, prediction, target, inputs):
        return [self.loaded(text) for text in prediction]


@dataclass(frozen=True, kw_only=True, slots=True)
class Slotted(ss.Scorer):
    model: str
    network: Any = field(default=None, init=False)

    def load(self, device):
        LOADS.append((self.model, device))
        object.__setattr__(self, "network", len)

    def score(self, prediction, target, inputs):
        return [2 * self.network(text) for text in prediction]


class Plain(ss.Scorer):
    name = "length"

    def __init__(self, model, scale=2):
        self.model, self._scale, self.network = model, scale, None

    def load(self, device):
        LOADS.append((self.model, device))
        self.device, self.network = device, lambda text: self._scale * len(text)

    def score(self, prediction, target, inputs):
        return np.array([self.network(text) for text in prediction])


class Returning(ss.Scorer):
    gpus = 0

    def __init__(self, function):
        self._function = function

    def load(self, device):
        pass

    def score(self, prediction, target, inputs):
        return self._function(prediction, target, inputs)


@pytest.fixture
def model():
    """A name that this process has not loaded yet."""
    LOADS.clear()
    return uuid.uuid4().hex


@pytest.mark.parametrize(("kind", "key"), [(Frozen, "frozen"), (Slotted, "slotted"), (Plain, "length")])
def test_equal_scorers_load_once_and_only_when_needed(kind, key, model):
    evaluators = [ss.Evaluator(kind(model=model)) for _ in range(2)]
    assert LOADS == []
    for evaluator in evaluators:
        evaluator.add(TEXTS[:1])
        evaluator.add(TEXTS[1:])
        assert dict(evaluator.compute()) == {key: 2 * 9 / 4}
    assert [name for name, _ in LOADS] == [model]


@pytest.mark.parametrize("kind", [Frozen, Plain])
def test_scorers_that_differ_in_any_attribute_share_no_model(kind, model):
    assert [*kind(model=model)(TEXTS).values(), *kind(model=model, scale=4)(TEXTS).values()] == [4.5, 9]


@pytest.mark.parametrize("kind", [Frozen, Slotted, Plain])
def test_a_scorer_keeps_the_promises_of_any_metric(kind, model):
    check_metric(kind(model=model), TEXTS)


def test_a_rank_that_never_loaded_merges_and_signs_like_one_that_did(model):
    used = Plain(model)
    used(TEXTS)
    busy, idle = ss.Evaluator(used), ss.Evaluator(Plain(model))
    busy.add(TEXTS)
    idle.merge(busy.state())
    assert idle.compute().signatures == busy.compute().signatures
    assert "None" not in idle.compute().signatures["length"]


def test_a_failed_load_is_tried_again(tmp_path):
    class FromFile(Frozen):
        def load(self, device):
            (tmp_path / "weights").read_text()
            return len

    scorer = FromFile(model="file")
    with pytest.raises(FileNotFoundError):
        scorer(TEXTS)
    (tmp_path / "weights").touch()
    assert scorer(TEXTS)["from_file"] == 9 / 4


def test_it_loads_on_the_gpu_of_its_local_rank_unless_it_needs_none(model, monkeypatch):
    class Light(Frozen):
        gpus = 0

    monkeypatch.setattr("samescore._comm.world._session", None)
    monkeypatch.setattr(hardware, "probe", lambda: Hardware(gpus=2, torch="2.13.0"))
    for name, value in {
        "RANK": "3",
        "WORLD_SIZE": "4",
        "LOCAL_RANK": "1",
        "CUDA_VISIBLE_DEVICES": "5,2",
    }.items():
        monkeypatch.setenv(name, value)
    for scorer, device in [
        (Frozen(model=model), "cuda:1"),
        (Plain(model), "cuda:1"),
        (Light(model=model), "cpu"),
    ]:
        assert scorer.device == device
        scorer(TEXTS)
        assert (scorer.device, LOADS.pop()) == (device, (model, device))


def test_a_device_that_cannot_be_used_is_an_error_and_not_the_cpu(model):
    scorer = Plain(model)
    scorer.device = "cuda:99"
    with pytest.raises(ss.DeviceError, match="cuda:99"):
        scorer(TEXTS)
    assert LOADS == []


def test_a_mapping_gives_a_key_for_each_entry():
    scorer = Returning(lambda prediction, target, inputs: {"a": inputs["x"], "b": inputs["x"][:, None] ** 2})
    assert dict(scorer(TEXTS, inputs={"x": [1, 2, 3, 4]}, weight=[1, 1, 1, 0])) == {"a": 2, "b": 14 / 3}


def test_gradients_are_off_and_tensors_of_any_dtype_serve():
    import torch

    def score(prediction, target, inputs):
        assert not torch.is_grad_enabled()
        return torch.arange(4, dtype=torch.bfloat16)

    assert Returning(score)(TEXTS)["returning"] == 1.5


@pytest.mark.parametrize(
    ("returned", "complaint"),
    [
        (0.5, "returned 0.5 for 4 samples"),
        (None, "returned None for 4 samples"),
        (np.float32(0.5), "for 4 samples"),
        ([1, 2, 3], r"the shape \(3,\) for 4 samples"),
        (np.ones((4, 2)), r"the shape \(4, 2\)"),
        (TEXTS, "returned strings"),
        ({}, "returned the keys"),
        ([1, 2, np.nan, 4], r"\[2\] is NaN"),
    ],
)
def test_anything_but_a_number_for_each_sample_is_refused(returned, complaint):
    with pytest.raises(ss.InputError, match=complaint):
        Returning(lambda *_: returned)(TEXTS)


def test_a_scorer_runs_where_evaluate_was_asked_to(monkeypatch):
    class Where(ss.Scorer):
        def load(self, device):
            return device

        def score(self, prediction, target, inputs):
            return [self.loaded == "cpu"] * len(prediction)

    monkeypatch.setattr(
        "samescore._engine.scorer.choose_device", lambda request: request.replace("auto", "cuda:0")
    )
    assert ss.evaluate(lambda x: x, [1], Where(), device="cpu", progress=False)["where"] == 1
    assert Where().device == "cuda:0"
