"""Large linear layers on a CPU go through oneDNN. torch's default, MKL, leaves AVX-512 unused on AMD's processors."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

#: For fewer weights, converting the input and the output costs more than is gained.
_LEAST_WEIGHTS = 2**18
#: oneDNN keeps half a megabyte for each shape, so it gets only inputs of up to this many rows, or of a multiple.
ROWS = 64


@contextlib.contextmanager
def linear_layers_by_onednn(module: torch.nn.Module) -> Iterator[None]:
    """torch picks the library by the layout of a layer's input, so the weights are neither copied nor changed."""
    backends: Any = torch.backends
    is_useful = backends.mkldnn.is_available() and backends.cpu.get_cpu_capability() == "AVX512"
    with contextlib.ExitStack() as hooks:
        for layer in module.modules() if is_useful else ():
            if type(layer) is torch.nn.Linear and _is_suitable(layer.weight):
                hooks.enter_context(layer.register_forward_pre_hook(_to_onednn))
                hooks.enter_context(layer.register_forward_hook(_to_dense, prepend=True))
        yield


def _is_suitable(weight: Tensor) -> bool:
    is_ordinary = type(weight) is torch.nn.Parameter and weight.is_contiguous()
    return (
        is_ordinary and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS
    )


def _to_onednn(_: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    rows = inputs[0].shape[:-1].numel() if inputs else 0
    return (inputs[0].to_mkldnn(),) if rows and (rows < ROWS or rows % ROWS == 0) else inputs


def _to_dense(_: Any, __: Any, output: Tensor) -> Tensor:
    return output.to_dense()
