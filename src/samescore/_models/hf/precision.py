"""Keeps float32 from being rounded to TF32, which is torch's default for convolutions on a GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    backends: Any = torch.backends
    settings: list[tuple[Any, str, Any]]
    if (
        torch.__version__ >= "2.9"
    ):  # From here on, reading the older flags fails once the newer ones have been set.
        kinds = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)
        settings = [(each, "fp32_precision", "ieee") for each in kinds if each.fp32_precision != "none"]
    else:
        settings = [(each, "allow_tf32", False) for each in (backends.cuda.matmul, backends.cudnn)]
    with contextlib.ExitStack() as stack:
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
