"""Prompts as a language model's tokens."""

import datetime
import re
from collections.abc import Sequence

import jinja2
import numpy as np
import torch

from samescore._errors import InputError, RowError
from samescore._models.hf.hf_model import HFModel
from samescore._models.prompts import as_chat, plain_inputs
from samescore._models.requests import ModelInput, Request

Tokens = list[int]

#: Some templates tell the model the date, and its answers would change overnight. This is Llama's own default.
_TODAY = datetime.datetime(2024, 7, 26)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def uses_chat(hf_model: HFModel, model_input: ModelInput) -> bool:
    spec, has_template = hf_model.spec, bool(hf_model.tokenizer.chat_template)
    if spec.chat and not has_template:
        raise InputError(f"{spec.path} has no chat template. Leave out chat: true.")
    return has_template and model_input.request == Request.GENERATION if spec.chat is None else spec.chat


def rendered(hf_model: HFModel, model_input: ModelInput, *, chat: bool) -> list[str]:
    """The text before each answer."""
    if not chat:
        return plain_inputs(model_input)
    template = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), hf_model.tokenizer.get_chat_template())
    texts = []
    for row in range(model_input.size):
        try:
            texts.append(
                hf_model.tokenizer.apply_chat_template(
                    as_chat(model_input, row),
                    tokenize=False,
                    add_generation_prompt=True,
                    chat_template=template,
                )
            )
        except jinja2.TemplateError as error:
            raise RowError("prompt", row, f"is refused by the model's chat template: {error}") from None
    return texts


def encode(hf_model: HFModel, texts: Sequence[str], *, special: bool) -> list[Tokens]:
    """With `special`, the tokenizer adds its tokens: but no second start, and no end to a text that is to go on."""
    tokenizer = hf_model.tokenizer
    encoded: list[Tokens] = tokenizer(list(texts), add_special_tokens=special, verbose=False)["input_ids"]
    if special and not hf_model.is_seq2seq:
        for text, tokens in zip(texts, encoded, strict=True):
            if tokens[-1:] == [tokenizer.eos_token_id] and not text.endswith(tokenizer.eos_token):
                # Where one token both starts and ends texts, an empty text is left with none, and is given it again.
                tokens.pop()
            if tokens[:2] == [tokenizer.bos_token_id] * 2:
                tokens.pop(0)
    return encoded


def first_token(hf_model: HFModel) -> int:
    """What stands before a text when nothing else does."""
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
