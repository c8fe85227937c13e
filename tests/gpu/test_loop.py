"""Whole evaluations on a device: its loaders, its collectives and its scorers. No model is downloaded."""

import contextlib
import importlib
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist

import samescore as ss
from samescore._comm import resolve
from samescore._loop import loader, placement
from tests.comm import cases
from tests.gpu.devices import never_waiting, slowly, taken_for_a_gpu
from tests.ranks import run_ranks

SPECS = "accuracy(top_k=(1, 2)), f1, mcc, confusion"
ITEMS, BATCH_SIZE = 203, 16


def model_and_items():
    """Small whole numbers throughout, so that every device gives the same logits."""
    random, model = np.random.default_rng(0), torch.nn.Linear(6, 4, bias=False)
    model.weight.data = torch.from_numpy(random.integers(-2, 3, (4, 6))).float()
    inputs = torch.from_numpy(random.integers(-2, 3, (ITEMS, 6))).float()
    return model, list(zip(inputs, random.integers(4, size=ITEMS).tolist(), strict=True))


def on_host():
    model, items = model_and_items()
    inputs, labels = zip(*items, strict=True)
    evaluator = ss.Evaluator(SPECS, comm="local")
    evaluator.add(model(torch.stack(inputs)), labels)
    return evaluator.compute()


def evaluated(device, kind=list, **options):
    model, items = model_and_items()
    with taken_for_a_gpu(device):
        return ss.evaluate(
            model, kind(items), SPECS, batch_size=BATCH_SIZE, device=device, progress=False, **options
        )


class Stream:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


@pytest.fixture
def pinning(device, monkeypatch):
    """Without a GPU, torch's loader is told of one, and pinning only marks a copy."""
    if device != "cpu":
        return

    def pin(tensor):
        copy = tensor.clone()
        copy.pinned = True
        return copy

    loop = importlib.import_module("samescore._loop.evaluate")
    monkeypatch.setattr(loop, "Loading", lambda *given: replace(loader.Loading(*given), pin=True))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: hasattr(tensor, "pinned"))
    if torch.__version__ < "2.7":  # Its loader asks CUDA itself.
        pytest.skip("this loader cannot be told of an accelerator")
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)


@pytest.mark.usefixtures("pinning")
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [list, Stream])
def test_batches_are_pinned_on_their_way_to_the_device(device, kind, workers, monkeypatch):
    job, pinned, places = importlib.import_module("samescore._loop.job"), [], set()
    move = job.moved

    def moved(batch, device):
        pinned.extend(tensor.is_pinned() for tensor in batch)
        return move(batch, device)

    def step(model, batch):
        places.update(str(tensor.device) for tensor in (*batch, model.weight))
        return model(batch[0]), batch[1]

    monkeypatch.setattr(job, "moved", moved)
    assert evaluated(device, kind, step=step, loader_workers=workers) == on_host()
    assert (pinned, places) == ([True] * 26, {device})


def test_nothing_waits_for_the_device_between_the_first_batch_and_the_last(device):
    sizes = []
    with contextlib.ExitStack() as watch:

        def step(model, batch):
            if not sizes:
                watch.enter_context(never_waiting(device))
            sizes.append(len(batch[0]))
            if sum(sizes) == ITEMS:
                watch.close()
            return model(batch[0]), batch[1]

        assert evaluated(device, step=step, keep_samples=True) == on_host()
    assert len(sizes) == 13


def test_the_gpu_that_was_asked_for_is_the_current_one_for_the_while(device, monkeypatch):
    """Else pinning, or a step's `.cuda()`, would take memory on GPU 0 from every rank of a host."""
    if device == "cpu":
        current = [0]
        monkeypatch.setattr(placement, "choose_device", str)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
        for name in ("_exchange_device", "_maybe_exchange_device"):
            monkeypatch.setattr(torch.cuda, name, lambda index: current.append(index) or current[-2])
    last = torch.cuda.device_count() - 1
    with placement.placed(len, f"cuda:{last}", lockstep=False):
        assert torch.cuda.current_device() == last
    assert torch.cuda.current_device() == 0


def as_a_rank(request):
    world = ss.init(device=request)
    if not dist.is_initialized():  # One GPU, and so one rank, can still show that bytes pass through NCCL.
        dist.init_process_group("nccl", device_id=torch.device(world.device))
    comm = resolve(None)
    gathered = comm.gather(cases.message(comm.rank))
    echo = comm.broadcast(gathered and b"|".join(gathered))
    assert echo == b"|".join(map(cases.message, range(comm.size)))
    assert comm.size == 1 or cases.play(comm) == cases.expected(comm.rank, comm.size)
    assert evaluated(world.device) == on_host()
    return [comm.name, world.device]


@pytest.mark.parametrize(
    ("request_", "backend"),
    [
        pytest.param("cpu", "gloo", marks=pytest.mark.slow),
        pytest.param("cuda", "nccl", marks=pytest.mark.gpu, id="a GPU for each rank"),
        pytest.param("cuda:0", "gloo", marks=pytest.mark.gpu, id="one GPU for both ranks"),
    ],
)
def test_ranks_on_devices_exchange_results_and_errors(request_, backend):
    devices = [request_] * 2
    if request_ == "cuda":
        devices = [f"cuda:{index}" for index in range(min(torch.cuda.device_count(), 4))]
    outcomes = run_ranks(
        as_a_rank, len(devices), init=False, limit=300, env={"NCCL_SOCKET_IFNAME": "lo"}, request=request_
    )
    if backend == "nccl" and len(devices) > 1:
        backend = "cpu:gloo,cuda:nccl"
    assert outcomes.values == [[backend, device] for device in devices]


@slowly
@pytest.mark.parametrize(
    ("name", "model"), [("comet", "da"), ("bertscore", "encoder"), ("similarity", "encoder")]
)
def test_a_scorer_runs_on_the_device_of_its_evaluation(device, name, model):
    from tests.scorers import tiny

    def score(place):
        def step(_, batch):
            return {"prediction": batch[1], "target": batch[2], "inputs": {"source": batch[0]}}

        spec = f"{name}(model={tiny.build(model)!r})"
        return ss.evaluate(None, tiny.SAMPLES, spec, step=step, device=place, progress=False)

    def note(module, inputs):
        places.update(str(weight.device) for weight in module.parameters(recurse=False))

    places, expected = set(), score("cpu")
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        result = score(device)
    assert places == {device}
    assert dict(result) == pytest.approx(dict(expected), abs=1e-4)
    if name == "comet":
        assert result["comet"] == pytest.approx(np.mean(tiny.upstream_scores()["da"]), abs=1e-4)
