"""`evaluate(checkpoint=)`: saved work is used again only where it would come out the same."""

import argparse
import dataclasses
import logging
import re
import threading
import types
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import samescore as ss

ROWS = [(float(x), float(x * x % 7)) for x in range(23)]


class Scaled(torch.nn.Module):
    def __init__(self, temperature=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.temperature, self.calls = torch.nn.Linear(1, 1, dtype=torch.float64), temperature, 0

    def forward(self, x):
        self.calls += 1
        return (self.layer(x[:, None])[:, 0] + 1e-9 * x.sum()) / self.temperature


@pytest.fixture
def run(tmp_path):
    """Returns the result, and how often the model was called."""

    def evaluate(model, rows=ROWS, metrics="mse", **options):
        before = model.calls
        options = {"batch_size": 4, "checkpoint": tmp_path / "saved", "progress": False} | options
        return ss.evaluate(model, rows, metrics, **options), model.calls - before

    return evaluate


def test_a_finished_run_and_a_further_metric_need_no_model_call(run):
    model = Scaled()
    unsaved, _ = run(model, metrics="mse,pearson", checkpoint=None)
    assert run(model)[1] == 6
    for again in (model, Scaled()):
        result, calls = run(again, metrics="mse,pearson")
        assert (result.to_json(), calls) == (unsaved.to_json(), 0)


def test_other_weights_settings_or_data_are_computed_afresh(run):
    model = Scaled()
    run(model)
    with torch.no_grad():
        model.layer.bias += 1
    for changed in (model, Scaled(temperature=2.0)):
        result, calls = run(changed)
        assert (result["mse"], calls) == (run(changed, checkpoint=None)[0]["mse"], 6)
    assert run(Scaled(), [*ROWS[:-1], (1.5, 0.0)])[1] == 1


def test_a_step_is_known_by_its_code_and_by_what_it_captures(run):
    def shifted(by):
        return lambda model, batch: (model(batch[0]) + by, batch[1])

    def scaled(model, batch, by):
        return model(batch[0]) * by, batch[1]

    steps = [shifted(1), shifted(2), shifted(1), *(partial(scaled, by=by) for by in (1, 2, 2))]
    assert [run(Scaled(), step=step)[1] for step in steps] == [6, 6, 0, 6, 6, 0]


class Indirect(Scaled):
    def __init__(self, gain=1.0, offsets=(0.0,), mean=0.0):
        super().__init__()
        self._gain, self.offsets, self.mean = gain, list(offsets), torch.tensor(mean)

    @property
    def gain(self):
        return self._gain

    def centred(self, x):
        return x - self.mean

    def forward(self, x):
        return super().forward(self.centred(x)) * self.gain + self.offsets[0]


def test_a_module_is_known_by_what_its_methods_read_and_by_its_hooks(run):
    hooked = Indirect()
    hooked.layer.register_forward_hook(lambda _, __, output: output * 0)
    models = [Indirect(), Indirect(), Indirect(gain=2.0), Indirect(offsets=[1.0]), Indirect(mean=1.0), hooked]
    assert [run(model)[1] for model in models] == [6, 0, 6, 6, 6, 6]


def test_a_step_is_known_by_the_arrays_and_modules_that_it_captures(run):
    def through(head, shift):
        return lambda model, batch: (head(model(batch[0])) + shift, batch[1])

    zero, one = torch.zeros(1), torch.ones(1)
    heads = [torch.nn.PReLU(init=slope, dtype=torch.float64) for slope in (0.1, 0.1, 0.2, 0.1)]
    steps = map(through, heads, [zero, zero, zero, one])
    assert [run(Scaled(), step=step)[1] for step in steps] == [6, 0, 6, 6]


@dataclasses.dataclass
class Options:
    shift: float

    def __call__(self, x):
        return x


def a_module(shift):
    module = types.ModuleType("settings")
    module.shift = shift
    return module


@pytest.mark.parametrize(
    "holding",
    [
        lambda shift: argparse.Namespace(
            shift=shift, out=Path("out"), log=logging.root, word=re.compile("a")
        ),
        Options,
        a_module,
        lambda shift: type("Settings", (), {"shift": shift}),
        lambda shift: types.SimpleNamespace(shift=torch.tensor(shift), device=torch.device("cpu")),
    ],
)
def test_a_step_is_known_by_the_objects_that_it_reads(run, holding):
    def reading(args):
        def step(model, batch):
            seen = []
            seen.append(model(batch[0]) + args.shift)
            return seen[0], batch[1]

        return step

    assert [run(Scaled(), step=reading(holding(shift)))[1] for shift in (1.0, 1.0, 2.0)] == [6, 0, 6]


class Configured(Scaled):
    def __init__(self, shift=0.0, activation=torch.relu, extra=0.0):
        super().__init__()
        self.args, self.activation, self._extra = argparse.Namespace(shift=[shift]), activation, extra

    def forward(self, x):
        return self.activation(super().forward(x)) + self.args.shift[0]

    def predict(self, x):
        return self(x) + self._extra


def test_a_module_is_known_by_its_objects_and_by_the_methods_that_the_step_calls(run):
    models = [
        Configured(),
        Configured(),
        Configured(1.0),
        Configured(activation=torch.tanh),
        Configured(extra=1.0),
    ]
    step = lambda model, batch: (model.predict(batch[0]), batch[1])  # noqa: E731
    assert [run(model, step=step)[1] for model in models] == [6, 0, 6, 6, 6]


def test_a_log_that_the_step_appends_to_is_no_setting(run):
    sizes = []

    def step(model, batch):
        sizes.append(len(batch[0]))
        return model(batch[0]), batch[1]

    assert [run(Scaled(), step=step)[1] for _ in range(2)] == [6, 0]


def test_an_object_that_cannot_be_hashed_asks_for_a_key(run):
    client = argparse.Namespace(lock=threading.Lock())
    step = lambda model, batch: client and (model(batch[0]), batch[1])  # noqa: E731
    with pytest.raises(ss.InputError, match=r"cannot hash `client`.* holds a lock\. Pass checkpoint_key="):
        run(Scaled(), step=step)
    assert [run(Scaled(), step=step, checkpoint_key="a")[1] for _ in range(2)] == [6, 0]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_is_known_by_its_code(tmp_path):
    def score(slope):
        model = torch.jit.script(torch.nn.LeakyReLU(slope))
        return ss.evaluate(model, [(-8.0, 0.0)], "mae", checkpoint=tmp_path, progress=False)["mae"]

    assert [score(0.5), score(0.25), score(0.5), len(list(tmp_path.rglob("*.safetensors")))] == [4, 2, 4, 2]


def test_a_record_cut_off_half_way_is_redone(run, tmp_path):
    whole, _ = run(Scaled())
    first, second, third, *_ = sorted(tmp_path.rglob("*.safetensors"))
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(third.read_bytes())
    result, calls = run(Scaled())
    assert (result["mse"], calls) == (whole["mse"], 2)


def test_a_plain_callable_needs_a_key_and_is_known_by_it(tmp_path):
    def score(shift, key):
        options = {"checkpoint": tmp_path, "checkpoint_key": key, "progress": False}
        return ss.evaluate(lambda x: x + shift, [(1.0, 0.0)], "mae", **options)["mae"]

    with pytest.raises(ss.InputError, match="needs checkpoint_key="):
        score(0, None)
    assert [score(0, "a"), score(1, "b"), score(5, "a")] == [1, 2, 1]


def test_every_argument_of_a_step_comes_back_from_its_record(tmp_path):
    def step(_, batch):
        return {
            "prediction": batch,
            "target": [(text, "another reference") for text in batch],
            "ids": np.array(batch),
            "mask": torch.tensor([text != "b" for text in batch]),
            "slices": {"length": [len(text) for text in batch]},
        }

    evaluate = partial(ss.evaluate, None, ["a", "b", "cc"], "chrf", step=step, collate=list, progress=False)
    saved = partial(evaluate, checkpoint=tmp_path, checkpoint_key="")
    assert saved().to_json() == saved().to_json() == evaluate().to_json()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lockstep": True}, "spans ranks"),
        ({"checkpoint": None, "checkpoint_key": "a"}, "without checkpoint="),
        ({"checkpoint": Path(__file__, "below")}, "Cannot write"),
        ({"step": lambda model, batch: ([object()] * 4, batch[1])}, "cannot save the object in prediction"),
    ],
)
def test_what_cannot_be_saved_is_refused(run, options, message):
    with pytest.raises(ss.InputError, match=message):
        run(Scaled(), **options)
