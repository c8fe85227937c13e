"""The log-probabilities of given tokens, with logits only where they are needed and never too many at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.passes import by_length, spare_tokens
from samescore._models.hf.prefix_tree import Tree, grow
from samescore._models.hf.tokens import Tokens, padded

Floats = NDArray[np.float32]

#: Architectures in which a token meets others only through attention, by the mask and the positions that it is given.
BRANCHING = frozenset(
    {
        "gemma",
        "gemma2",
        "gemma3_text",
        "gpt2",
        "gpt_neox",
        "granite",
        "llama",
        "mistral",
        "olmo2",
        "qwen2",
        "qwen3",
    }
)
_TOKENS_ON_CPU, _TOKENS_ON_GPU = 1024, 16384
_LOGITS_ON_CPU, _LOGITS_ON_GPU = 2**24, 2**28


class Ask(NamedTuple):
    """How likely is each token of `target`, after `context` and those before it?"""

    context: Tokens
    target: Tokens


def log_probabilities(hf_model: HFModel, groups: Sequence[Sequence[Ask]]) -> list[list[Floats]]:
    """One number for each token of each target. The asks of a group may share their start."""
    asks = [ask for group in groups for ask in group]
    found = dict(_seq2seq(hf_model, groups) if hf_model.is_seq2seq else _causal(hf_model, groups))
    ordered = (found[number] for number in range(len(asks)))
    return [[next(ordered) for _ in group] for group in groups]


def _causal(hf_model: HFModel, groups: Sequence[Sequence[Ask]]) -> Iterator[tuple[int, Floats]]:
    module, device = hf_model.module, hf_model.device
    asks: list[Ask] = []
    trees: list[Tree] = []
    for group in groups:
        inputs = [(ask.context + ask.target)[:-1] for ask in group]
        branching = _can_branch(module.config, max(map(len, inputs), default=0))
        trees += grow(enumerate(inputs, len(asks)), branching=branching)
        asks += group
    for rows in _passes([len(tree.tokens) for tree in trees], device):
        batch = [trees[row] for row in rows]
        # Padding on the right needs no mask, since no token sees those after it.
        ids = padded([tree.tokens for tree in batch], device)[0]
        arguments, width = {"input_ids": ids}, ids.shape[1]
        if not all(tree.is_chain for tree in batch):
            hidden = torch.from_numpy(~np.stack([tree.visibility(width) for tree in batch])[:, None]).to(
                device
            )
            mask = torch.zeros_like(hidden, dtype=module.dtype).masked_fill_(
                hidden, torch.finfo(module.dtype).min
            )
            depths = padded([tree.depths for tree in batch], device)[0]
            arguments |= {"attention_mask": mask, "position_ids": depths}
        places = {
            number: [row * width + node for node in path[-len(asks[number].target) :]]
            for row, tree in enumerate(batch)
            for number, path in tree.paths.items()
        }
        yield from _read(hf_model, arguments, {"input_ids": ids[:1, :1]}, places, asks)


def _seq2seq(hf_model: HFModel, groups: Sequence[Sequence[Ask]]) -> Iterator[tuple[int, Floats]]:
    """Each distinct context goes through the encoder once."""
    module, device = hf_model.module, hf_model.device
    asks = [ask for group in groups for ask in group]
    start = module.generation_config.decoder_start_token_id
    start = module.config.decoder_start_token_id if start is None else start
    for numbers in _passes([len(ask.context) + len(ask.target) for ask in asks], device):
        contexts: dict[tuple[int, ...], int] = {}
        owners = [contexts.setdefault(tuple(asks[number].context), len(contexts)) for number in numbers]
        ids, mask = padded(list(contexts), device)
        encoded = module.get_encoder()(input_ids=ids, attention_mask=mask)
        states, mask = encoded.last_hidden_state[owners], mask[owners]
        decoder_ids = padded([[start, *asks[number].target[:-1]] for number in numbers], device)[0]
        whole, least = (
            {
                "encoder_outputs": type(encoded)(last_hidden_state=states[part]),
                "attention_mask": mask[part],
                "decoder_input_ids": decoder_ids[part, part],
            }
            for part in (slice(None), slice(1))
        )
        width = decoder_ids.shape[1]
        places = {
            number: list(range(row * width, row * width + len(asks[number].target)))
            for row, number in enumerate(numbers)
        }
        yield from _read(hf_model, whole, least, places, asks)


def _passes(lengths: Sequence[int], device: str) -> list[list[int]]:
    most = _TOKENS_ON_CPU if device == "cpu" else _TOKENS_ON_GPU
    return by_length(lengths, len(lengths), spare_tokens(device), most)


def _can_branch(config: Any, length: int) -> bool:
    """A mask of ours replaces a sliding window's, so that must not come into play."""
    return (
        config.model_type in BRANCHING
        and not getattr(config, "auto_map", None)
        and config._attn_implementation in ("sdpa", "eager")
        and length <= (getattr(config, "sliding_window", None) or length)
    )


def _read(
    hf_model: HFModel,
    arguments: dict[str, Any],
    least: dict[str, Any],
    places: dict[int, list[int]],
    asks: Sequence[Ask],
) -> Iterator[tuple[int, Floats]]:
    """`places` has, for some asks, where in the flattened (B, T) outputs each target token is predicted."""
    needed, slots = np.unique(np.concatenate(list(places.values())), return_inverse=True)
    targets = np.concatenate([asks[number].target for number in places])
    values = np.empty(len(targets), np.float32)
    done = 0
    for logits in _logits(hf_model, arguments, least, needed.tolist()):
        here = np.flatnonzero((slots >= done) & (slots < done + len(logits)))
        rows, columns = (
            torch.from_numpy(each).to(logits.device) for each in (slots[here] - done, targets[here])
        )
        # lm-eval's kernel. A sum of exponentials of our own would round otherwise, by 2e-5 for each token.
        values[here] = logits.log_softmax(1, dtype=torch.float32)[rows, columns].cpu().numpy()
        done += len(logits)
    ends = np.cumsum([len(each) for each in places.values()])
    return zip(places, np.split(values, ends[:-1]), strict=True)


def _logits(
    hf_model: HFModel, arguments: dict[str, Any], least: dict[str, Any], needed: list[int]
) -> Iterator[Tensor]:
    """The logits at these places, in parts.

    The head is handed only the states that are needed. Some models scale or cap what it returns, so for those each
    further part goes to the head within a forward pass on `least`, the smallest input.
    """
    module, head = hf_model.module, hf_model.module.get_output_embeddings()
    most = _LOGITS_ON_CPU if hf_model.device == "cpu" else _LOGITS_ON_GPU
    size = max(1, most // len(hf_model.tokenizer))
    shape = arguments["decoder_input_ids" if hf_model.is_seq2seq else "input_ids"].shape
    parts: list[Tensor] = []

    def choose(states: Tensor) -> Tensor:
        if states.shape[:-1] != shape:
            return states
        parts.extend(torch.split(states.flatten(0, 1)[needed][None], size, 1))
        return parts[0]

    logits, is_plain = _forward(module, head, arguments, choose)
    if not parts:  # The model keeps its head to itself.
        yield from torch.split(logits.flatten(0, 1)[needed], size)
        return
    yield logits[0]
    for part in parts[1:]:
        logits = head(part) if is_plain else _forward(module, head, least, lambda _, part=part: part)[0]  # type: ignore[misc]
        yield logits[0]


def _forward(
    module: Any, head: Any, arguments: dict[str, Any], replace: Callable[[Tensor], Tensor]
) -> tuple[Tensor, bool]:
    """The logits when the head's input is replaced, and whether they are just what the head returned."""
    samples: list[Tensor] = []
    hooks = []
    if head is not None:
        hooks.append(head.register_forward_pre_hook(lambda _, inputs: (replace(inputs[0]), *inputs[1:])))
        hooks.append(head.register_forward_hook(lambda _, __, output: samples.append(output[:1, :1].clone())))
    try:
        logits = module(**arguments, use_cache=False).logits
    finally:
        for hook in hooks:
            hook.remove()
    first = logits[:1, :1]
    return logits, bool(samples) and torch.equal(samples[0].to(first), first)
