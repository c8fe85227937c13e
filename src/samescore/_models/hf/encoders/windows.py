"""Texts that may be longer than the model's limit, as overlapping windows of tokens."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from samescore._errors import InputError
from samescore._models.hf.hf_model import HFModel


class Window(NamedTuple):
    """The tokens of one text that were in one window, without the special ones and those of a question."""

    #: The sample's position in the batch.
    row: int
    #: (tokens, 2): where each token starts and ends in the text, in characters.
    offsets: np.ndarray
    #: For each output that was asked for, its logits by token.
    logits: list[np.ndarray]


def windows(
    hf_model: HFModel,
    columns: Sequence[Sequence[str]],
    outputs: Sequence[str],
    *,
    size: int | None,
    overlap: int,
) -> Iterator[Window]:
    """The last of `columns` is cut into windows of `size` tokens; a first one, the question, is whole in each.

    A pass has no more windows than the batch has samples, so that the batch size bounds the memory.
    """
    tokenizer, count, last = hf_model.tokenizer, len(columns[0]), len(columns) - 1
    if not tokenizer.is_fast:
        raise InputError(
            f"The tokenizer of {hf_model.spec.path} does not say where its tokens lie in the text. "
            "Set tokenizer to one that has a tokenizer.json."
        )
    tokenizer.truncation_side = "right"
    tokens = tokenizer(
        *map(list, columns),
        truncation=bool(size) and ("only_first", "only_second")[last],
        max_length=size,
        stride=overlap,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
        return_attention_mask=True,
    )
    rows, offsets = tokens.pop("overflow_to_sample_mapping"), tokens.pop("offset_mapping")
    for start in range(0, len(rows), count):
        places = range(len(rows))[start : start + count]
        inputs = {name: _padded(hf_model, name, each[start : start + count]) for name, each in tokens.items()}
        found = hf_model.module(**inputs)
        logits = [found[name].float().cpu().numpy() for name in outputs]
        for within, place in enumerate(places):
            own = [token for token, text in enumerate(tokens.sequence_ids(place)) if text == last]
            if any(np.isnan(each[within, own]).any() for each in logits):
                raise FloatingPointError
            if own:
                yield Window(
                    rows[place], np.array(offsets[place])[own], [each[within, own] for each in logits]
                )


def _padded(hf_model: HFModel, name: str, sequences: Sequence[Sequence[int]]) -> Any:
    """On the right. A tokenizer without a padding token needs none, since the mask hides what is there."""
    value = (hf_model.tokenizer.pad_token_id or 0) if name == "input_ids" else 0
    width = max(1, *map(len, sequences))
    rows = [[*each, *[value] * (width - len(each))] for each in sequences]
    return torch.tensor(rows, device=hf_model.device)
