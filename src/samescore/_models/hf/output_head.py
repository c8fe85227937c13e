"""Logits at chosen positions only, and a bounded number of them at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.onednn import ROWS
from samescore._models.hf.passes import sizes_for

#: Runs the model, and returns its logits.
Forward = Callable[[], Tensor]


def logits_at(
    hf_model: HFModel,
    forward: Forward,
    forward_one_token: Forward,
    shape: tuple[int, ...],
    places: NDArray[np.int64],
) -> Iterator[Tensor]:
    """The logits at these places of the flattened `shape`, which is the pass's (B, T), in parts.

    A hook hands the output head only the hidden states that are needed. Some models scale or cap what their head
    returns, so there each further part reaches the head within a pass over one token.
    """
    head = hf_model.module.get_output_embeddings()
    size = max(1, sizes_for(hf_model.device).logits // len(hf_model.tokenizer))
    size -= size % ROWS if size > ROWS else 0
    index = torch.from_numpy(places)
    parts: list[Tensor] = []

    def first_part(states: Tensor) -> Tensor:
        if states.shape[:-1] != shape:
            return states
        parts.extend(torch.split(states.flatten(0, 1)[index][None], size, 1))
        return parts[0]

    logits, is_unchanged = _with_head_input(head, first_part, forward)
    if not parts:  # The model does not expose its head.
        yield from torch.split(logits.flatten(0, 1)[index], size)
        return
    yield logits[0]
    del parts[0]
    while parts:
        if is_unchanged:
            yield head(parts.pop(0))[0]
        else:
            yield _with_head_input(head, lambda _: parts.pop(0), forward_one_token)[0][0]


def _with_head_input(head: Any, replace: Callable[[Tensor], Tensor], forward: Forward) -> tuple[Tensor, bool]:
    """The logits when the head's input is replaced, and whether the model left the head's output unchanged."""
    if head is None:
        return forward(), False
    outputs: list[Tensor] = []
    with (
        head.register_forward_pre_hook(lambda _, inputs: (replace(inputs[0]), *inputs[1:]), prepend=True),
        head.register_forward_hook(lambda _, __, output: outputs.append(output[:1, :1].clone())),
    ):
        logits = forward()
    first = logits[:1, :1]
    return logits, bool(outputs) and torch.equal(outputs[0].to(first), first)
