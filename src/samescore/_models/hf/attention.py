"""The fast path's attention, plugged in through transformers' `AttentionInterface`.

The model then gets tokens without padding, a mask or a cache. A `Layout` decides which keys each token attends to,
and stores the keys and values that later passes need.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import transformers
from torch import Tensor

from samescore._models.hf.onednn import linear_layers_by_onednn

#: Architectures in which tokens meet only through the attention function, which is told of any sliding window.
#: The tests hold each of them to a plain forward pass. All others take the plain path.
FAST_ARCHITECTURES = frozenset(
    {
        "apertus",
        "cohere",
        "cohere2",
        "gemma",
        "gemma2",
        "gemma3",
        "gemma3_text",
        "glm4",
        "gpt2",
        "gpt_neox",
        "gpt_oss",
        "granite",
        "llama",
        "mistral",
        "mistral3",
        "mixtral",
        "olmo",
        "olmo2",
        "olmo3",
        "olmoe",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
        "starcoder2",
    }
)
_NAME = "samescore"


@dataclass(frozen=True)
class Layer:
    """An attention layer and its settings. A group is the query heads that share one key head."""

    module: torch.nn.Module
    scale: float
    window: int | None
    softcap: float | None
    #: One logit for each head, which takes a share of the softmax and has no value.
    sinks: Tensor | None

    @property
    def is_standard(self) -> bool:
        """Whether torch's fused attention computes it."""
        return not self.softcap and self.sinks is None

    def weights(self, scores: Tensor, visible: Tensor) -> Tensor:
        """The softmax of query-key products of shape (..., key heads, group, Q, K)."""
        scores = scores * self.scale
        if self.softcap:
            scores = (scores / self.softcap).tanh() * self.softcap
        scores = scores.masked_fill_(~visible, -torch.inf)
        if self.sinks is None:
            return scores.softmax(-1, dtype=torch.float32).to(scores.dtype)
        sinks = self.sinks.view(*scores.shape[-4:-2], 1, 1).expand(*scores.shape[:-1], 1)
        return torch.cat([scores, sinks], -1).softmax(-1, dtype=torch.float32)[..., :-1].to(scores.dtype)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
        """`query` is (key heads, group, Q, D); `key` and `value` are (key heads, K, D)."""
        if not self.is_standard:
            return self.weights(query @ key[:, None].mT, visible) @ value[:, None]
        key, value = (each[:, None].expand(-1, query.shape[1], -1, -1) for each in (key, value))
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, visible, scale=self.scale)


class Layout(Protocol):
    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """`key` and `value` are (B, key heads, T, D). `query` and the result are (B, key heads, group, T, D)."""


_REMOTE_CODE = transformers.utils.TRANSFORMERS_DYNAMIC_MODULE_NAME
_layout: ContextVar[Layout] = ContextVar("layout")


def is_supported(module: Any) -> bool:
    config = module.config.get_text_config()
    return (
        {module.config.model_type, config.model_type} <= FAST_ARCHITECTURES
        and not any(type(each).__module__.startswith(_REMOTE_CODE) for each in module.modules())
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
    )


@contextlib.contextmanager
def plugged_in(module: Any) -> Iterator[None]:
    transformers.AttentionInterface.register(_NAME, _attention)
    config = module.config
    parts = {"": config} | {name: getattr(config, name) for name in config.sub_configs}
    before = {name: part._attn_implementation for name, part in parts.items() if part is not None}
    module.set_attn_implementation(_NAME)
    try:
        with linear_layers_by_onednn(module):
            yield
    finally:
        module.set_attn_implementation(before)


def forward(module: Any, layout: Layout, tokens: Tensor, positions: Tensor) -> Tensor:
    """The logits of one pass. Call it within `plugged_in`."""
    token = _layout.set(layout)
    try:
        logits: Tensor = module(input_ids=tokens, position_ids=positions, use_cache=False).logits
    finally:
        _layout.reset(token)
    return logits


def _attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **settings: Any
) -> tuple[Tensor, None]:
    scale = settings.get("scaling") or query.shape[-1] ** -0.5
    layer = Layer(
        module, scale, settings.get("sliding_window"), settings.get("softcap"), settings.get("s_aux")
    )
    output = _layout.get().attend(layer, torch.unflatten(query, 1, (key.shape[1], -1)), key, value)
    return output.flatten(1, 2).transpose(1, 2).contiguous(), None
