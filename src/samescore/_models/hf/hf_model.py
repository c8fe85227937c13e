"""A loaded Hugging Face model with its tokenizer, and what follows from its config."""

import functools
from dataclasses import dataclass
from typing import Any

from samescore._models.hf import attention
from samescore._models.hf.chat import Chat
from samescore._models.hf.heads import CAUSAL, SEQ2SEQ, Head
from samescore._models.spec import ModelSpec


@dataclass(frozen=True, eq=False)
class HFModel:
    spec: ModelSpec
    head: Head
    module: Any
    #: For images, the processor.
    tokenizer: Any
    #: The most tokens that it sees at once, if there is a limit.
    limit: int | None
    #: Where its layers are. Inputs go to the first.
    devices: list[str]

    @property
    def device(self) -> str:
        return self.devices[0]

    @property
    def is_seq2seq(self) -> bool:
        return self.head is SEQ2SEQ

    @property
    def chat(self) -> Chat:
        return Chat(self.spec, self.tokenizer)

    @functools.cached_property
    def is_fast(self) -> bool:
        """Whether it takes the fast path, which would replace an attention that the user has asked for."""
        chosen = (self.spec.model_kwargs or {}).get("attn_implementation")
        return self.head is CAUSAL and not chosen and attention.is_supported(self.module)

    def rescales(self, length: int) -> bool:
        """Whether LongRoPE would change the positions of every token in a pass that has a sequence this long."""
        return any(length > each for each in self._longrope_lengths)

    @functools.cached_property
    def _longrope_lengths(self) -> list[int]:
        rope = getattr(self.module.config.get_text_config(), "rope_parameters", None) or {}
        kinds = [each for each in (rope, *rope.values()) if isinstance(each, dict)]
        return [
            each["original_max_position_embeddings"] for each in kinds if each.get("rope_type") == "longrope"
        ]


def positions(module: Any) -> int:
    """How many tokens the module has positions for, or 0. RoBERTa and its kin count from after the padding id."""
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    unused = getattr(table, "padding_idx", None)
    config = module.config.get_text_config()
    count = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None) or 0
    return max(0, count - (0 if unused is None else unused + 1))
