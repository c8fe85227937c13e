"""Multiple choice and perplexity: which tokens are scored, and after which others."""

import math
from collections.abc import Iterator

import numpy as np

from samescore._errors import InputError, RowError
from samescore._models.hf.forward import Ask, log_probabilities
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.tokens import encode, first_token, rendered, uses_chat
from samescore._models.prompts import continuations
from samescore._models.requests import ModelInput, ModelOutput

#: For a model that states no limit.
_USUAL_WINDOW = 2048


def continuation_likelihoods(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """A prompt that is too long loses its start. An option is never cut."""
    limit, chat = hf_model.limit, uses_chat(hf_model, model_input)
    groups, cut = [], [False] * model_input.size
    for row, prompt in enumerate(rendered(hf_model, model_input, chat=chat)):
        assert model_input.choices is not None
        pairs = continuations(model_input, row, [prompt] * len(model_input.choices[row]) if chat else ())
        context, options = pairs[0][0], [option for _, option in pairs]
        group = []
        for place, (before, target) in enumerate(_tokenized(hf_model, context, options, chat=chat), 1):
            if not target:
                raise RowError("choices", row, f"has no tokens in option {place}, so that has no likelihood.")
            if limit and len(target) > limit:
                problem = f"has {len(target):,} tokens in option {place}, but the model sees only {limit:,}."
                raise RowError("choices", row, problem)
            room = len(before) if not limit else limit if hf_model.is_seq2seq else limit + 1 - len(target)
            cut[row] |= len(before) > room
            group.append(Ask(before[-room:], target))
        groups.append(group)
    totals = [[math.fsum(each.tolist()) for each in group] for group in log_probabilities(hf_model, groups)]
    remark = f"had the start of their prompt cut, to fit the model's limit of {limit or 0:,} tokens"
    return ModelOutput(totals, {remark: cut})


def token_losses(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """The first token is predicted from the token that starts a text, so that all are scored."""
    assert model_input.texts is not None
    window = model_input.window or hf_model.limit or _USUAL_WINDOW
    stride = model_input.stride or max(1, window // 2)
    if window > (hf_model.limit or window):
        raise InputError(
            f"window is {window:,}, but the model sees only {hf_model.limit:,} tokens. Lower it."
        )
    if stride > window:
        raise InputError(
            f"stride is {stride:,}, so a window of {window:,} tokens would pass some over. Lower it."
        )
    groups, counts = [], []
    for text in encode(hf_model, [texts[0] for texts in model_input.texts], special=False):
        tokens = [first_token(hf_model), *text]
        spans = list(windows(len(text), window, stride))
        groups += [[Ask(tokens[seen : start + 1], text[start:end])] for seen, start, end in spans]
        counts.append(len(spans))
    found = iter(log_probabilities(hf_model, groups))
    empty = np.zeros(0, np.float32)
    return ModelOutput(
        [-np.concatenate([empty, *(next(found)[0] for _ in range(count))]) for count in counts]
    )


def windows(length: int, window: int, stride: int) -> Iterator[tuple[int, int, int]]:
    """Where each window's input begins, and the range of tokens that it scores. The last one is full too.

    >>> list(windows(9, window=4, stride=2))
    [(0, 0, 4), (2, 4, 6), (4, 6, 8), (5, 8, 9)]
    """
    start = 0
    while start < length:
        end = min(length, start + (stride if start else window))
        yield max(0, end - window), start, end
        start = end


def _tokenized(hf_model: HFModel, context: str, options: list[str], *, chat: bool) -> list[Ask]:
    """As in lm-eval, a causal model's option is what the joined text has beyond the prompt's number of tokens."""
    if hf_model.is_seq2seq or not context:
        before = encode(hf_model, [context], special=not chat)[0] if context else []
        return [
            Ask(before or [first_token(hf_model)], each) for each in encode(hf_model, options, special=False)
        ]
    before, *joined = encode(hf_model, [context, *(context + each for each in options)], special=not chat)
    # An option that melts into the prompt's last token would have none of its own.
    return [
        Ask(
            before or [first_token(hf_model)],
            whole[len(before) :] or encode(hf_model, [option], special=False)[0],
        )
        for option, whole in zip(options, joined, strict=True)
    ]
