"""Prompts as a language model's tokens."""

from collections.abc import Sequence

import numpy as np
import torch

from samescore._errors import InputError
from samescore._models.hf.hf_model import HFModel
from samescore._models.requests import ModelInput

Tokens = list[int]


def encode(hf_model: HFModel, texts: Sequence[str], *, special: bool = False) -> list[Tokens]:
    """With `special`, the tokenizer adds its special tokens."""
    encoded: list[Tokens] = hf_model.tokenizer(list(texts), add_special_tokens=special, verbose=False)[
        "input_ids"
    ]
    return encoded


def encode_prompts(hf_model: HFModel, model_input: ModelInput, texts: Sequence[str]) -> list[Tokens]:
    """With the tokenizer's special tokens, unless a chat template has written them, and never two start tokens."""
    if hf_model.chat.is_applied(model_input):
        return encode(hf_model, texts)
    tokenizer, encoded = hf_model.tokenizer, encode(hf_model, texts, special=True)
    if model_input.raw:
        start = tokenizer.decode([first_token(hf_model)])
        pairs = zip(texts, encoded, strict=True)
        return [encode(hf_model, [text])[0] if text.startswith(start) else tokens for text, tokens in pairs]
    for text, tokens in zip(texts, encoded, strict=True) if not hf_model.is_seq2seq else ():
        # A text that is to be continued has no end token. Where that token also starts texts, an empty text is left
        # with none, and the caller gives it `first_token`.
        if tokens[-1:] == [tokenizer.eos_token_id] and not text.endswith(tokenizer.eos_token):
            tokens.pop()
        if tokens[:2] == [tokenizer.bos_token_id] * 2:
            tokens.pop(0)
    return encoded


def first_token(hf_model: HFModel) -> int:
    """The context of a text's first token."""
    tokenizer, config = hf_model.tokenizer, hf_model.module.config.get_text_config()
    for token in (tokenizer.bos_token_id, tokenizer.eos_token_id, getattr(config, "bos_token_id", None)):
        if token is not None:
            return int(token)
    raise InputError("The model has no token that starts or ends a text, so it cannot predict a first token.")


def padded(
    sequences: Sequence[Sequence[int]], device: str, *, pad: int = 0, left: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids and the attention mask, (B, T) each."""
    width = max(map(len, sequences))
    ids, mask = np.full((len(sequences), width), pad, np.int64), np.zeros((len(sequences), width), np.int64)
    for row, tokens in enumerate(sequences):
        real = slice(width - len(tokens), None) if left else slice(len(tokens))
        ids[row, real], mask[row, real] = tokens, 1
    return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device)
