"""A model made ready for inference, and put back as it was."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from samescore._comm import choose_device, current_world
from samescore._engine.scorer import requested_device


@dataclass(frozen=True)
class Placed:
    model: Any
    #: Where its batches go.
    device: str
    is_module: bool


@contextlib.contextmanager
def scorers_on(request: str) -> Iterator[None]:
    token = requested_device.set(request)
    try:
        yield
    finally:
        requested_device.reset(token)


@contextlib.contextmanager
def placed(model: Any, request: str, *, lockstep: bool) -> Iterator[Placed]:
    """The model on its device, in evaluation mode and without gradients. It stays on that device afterwards."""
    if request == "auto" and "torch" not in sys.modules and current_world() is None:
        request = "cpu"  # A model that does not use torch places itself.
    torch = sys.modules.get("torch")
    # FSDP refills its parameters in place, which tensors that were made in inference mode do not allow.
    without_gradients = (
        contextlib.nullcontext if torch is None else torch.no_grad if lockstep else torch.inference_mode
    )
    if torch is None or not isinstance(model, torch.nn.Module):
        device = choose_device(request)
        with _evaluating(modules_of(model)), without_gradients(), _current(device):
            yield Placed(model, device, is_module=False)
        return

    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module  # The wrapper's forward pass broadcasts buffers, which uneven shards would hang.
    homes = [str(tensor.device) for tensor in chain(model.parameters(), model.buffers())]
    accelerators = [home for home in homes if home != "cpu"]
    if accelerators and request in ("auto", accelerators[0].partition(":")[0]):
        device = accelerators[0]  # Its owner has placed it, perhaps over several devices.
    else:
        device = choose_device(request)
        model.to(device)
    with _evaluating([model]), without_gradients(), _current(device):
        yield Placed(model, device, is_module=True)


def modules_of(model: Any) -> list[Any]:
    """The torch modules that a model is: itself, or the chunks in a list, a tuple or a mapping."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    parts = (
        model.values()
        if isinstance(model, Mapping)
        else model
        if isinstance(model, list | tuple)
        else [model]
    )
    return [part for part in parts if isinstance(part, torch.nn.Module)]


def is_tensor_parallel(model: Any) -> bool:
    """Whether several ranks must feed the model the same batch, as far as its DTensor parameters show.

    FSDP's parameters are DTensors too, but its ranks each have their own batches. It shards along one dimension of
    the mesh, which only replication may precede.
    """
    if (tensor := sys.modules.get("torch.distributed.tensor")) is None:
        return False
    fully_sharded = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    modules = modules_of(model)
    of_fsdp = {
        id(parameter)
        for module in modules
        for part in module.modules()
        if isinstance(part, fully_sharded)
        for parameter in part.parameters()
    }
    return any(
        id(parameter) not in of_fsdp or not all(each.is_replicate() for each in parameter.placements[:-1])
        for module in modules
        for parameter in module.parameters()
        if isinstance(parameter, tensor.DTensor) and parameter.device_mesh.shape[-1] > 1
    )


@contextlib.contextmanager
def _evaluating(modules: Sequence[Any]) -> Iterator[None]:
    """Put the modules in evaluation mode, and give each of their parts its own mode back afterwards."""
    modes = {part: part.training for module in modules for part in module.modules()}
    try:
        for module in modules:
            module.eval()
        yield
    finally:
        for module in modules:
            module.train(modes[module])  # A module may do more in `train` than set its flag.
        for part, training in modes.items():
            part.training = training


def _current(device: str) -> contextlib.AbstractContextManager[Any]:
    """Make the device the current GPU, which pinned memory and a bare `.cuda()` use."""
    torch = sys.modules.get("torch")
    if torch is None or not device.startswith("cuda:") or not torch.cuda.is_available():
        return contextlib.nullcontext()
    return torch.cuda.device(device)  # type: ignore[no-any-return]
