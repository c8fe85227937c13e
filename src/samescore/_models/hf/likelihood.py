"""Likelihoods of continuations and of whole texts: which tokens are scored, and after which others."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from samescore._errors import InputError, RowError
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.scoring import Pair, score
from samescore._models.hf.tokens import encode, encode_prompts, first_token
from samescore._models.prompts import continuations
from samescore._models.reasoning import closing
from samescore._models.requests import Details, ModelInput, ModelOutput

#: For a model that states no limit. It is lm-eval's default too.
_USUAL_WINDOW = 2048
_SPANS_BOUNDARY = (
    "have a token that spans the end of the prompt and the start of an option, and that token is not scored. "
    "End the prompt between two words"
)


def continuation_likelihoods(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """A context that is too long loses its start. A continuation is never cut."""
    chat, limit = hf_model.chat, hf_model.limit or (_USUAL_WINDOW if model_input.raw else None)
    groups, cut, spanning = [], [False] * model_input.size, [False] * model_input.size
    for row in range(model_input.size):
        group = []
        for place, ((context, target), spans) in enumerate(_tokenized(hf_model, model_input, row), 1):
            if not target:
                raise RowError("choices", row, f"has no tokens in option {place}, so that has no likelihood.")
            if limit and len(target) > limit:
                problem = f"has {len(target):,} tokens in option {place}, but the model sees only {limit:,}."
                raise RowError("choices", row, problem)
            room = len(context) if not limit else limit if hf_model.is_seq2seq else limit + 1 - len(target)
            cut[row] |= len(context) > room
            spanning[row] |= spans
            group.append(Pair(context[-room:], target))
        groups.append(group)

    found = iter(score(hf_model, [pair for group in groups for pair in group], greedy=model_input.greedy))
    scored = [list(itertools.islice(found, len(group))) for group in groups]
    details = Details(
        model_input=chat.render(model_input),
        input_tokens=[_token_count(group) for group in groups],
    )
    if model_input.greedy:
        details["greedy"] = [[each.is_greedy for each in group] for group in scored]
    remarks = {
        f"had the start of their prompt cut, to fit the model's limit of {limit or 0:,} tokens": cut,
        _SPANS_BOUNDARY: spanning,
        "were scored after an empty block of reasoning, since the chat template opens one": [
            chat.is_applied(model_input) and bool(closing(chat.templated(model_input, row)))
            for row in range(model_input.size)
        ],
    }
    totals = [[math.fsum(each.log_probabilities.tolist()) for each in group] for group in scored]
    return ModelOutput(totals, remarks, details)


def token_losses(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """The first token is predicted from the token that starts a text, so that all are scored."""
    assert model_input.texts is not None
    window = model_input.window or hf_model.limit or _USUAL_WINDOW
    stride = model_input.stride or (window if model_input.raw else max(1, window // 2))
    if window > (hf_model.limit or window):
        raise InputError(
            f"window is {window:,}, but the model sees only {hf_model.limit:,} tokens. Lower it."
        )
    if stride > window:
        raise InputError(f"stride is {stride:,}, so a window of {window:,} tokens would skip some. Lower it.")
    texts = [each[0] for each in model_input.texts]
    # lm-eval also scores the special tokens that the tokenizer adds.
    encoded = encode_prompts(hf_model, model_input, texts) if model_input.raw else encode(hf_model, texts)
    groups = []
    for text in encoded:
        tokens = [first_token(hf_model), *text]
        spans = windows(len(text), window, stride)
        groups.append([Pair(tokens[seen : start + 1], text[start:end]) for seen, start, end in spans])
    found = (each.log_probabilities for each in score(hf_model, [pair for group in groups for pair in group]))
    empty = np.zeros(0, np.float32)
    losses = [-np.concatenate([empty, *itertools.islice(found, len(group))]) for group in groups]
    return ModelOutput(losses, details=Details(input_tokens=[len(text) for text in encoded]))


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


def _tokenized(hf_model: HFModel, model_input: ModelInput, row: int) -> Iterator[tuple[Pair, bool]]:
    """Each option's tokens, and whether one spans the boundary.

    As in lm-eval, a causal model's continuation is what the joined text has beyond the context's number of tokens.
    """
    assert model_input.choices is not None
    options = range(len(model_input.choices[row])) if hf_model.chat.is_applied(model_input) else ()
    pairs = continuations(
        model_input, row, [hf_model.chat.prompt(model_input, row, each) for each in options]
    )
    texts = list(dict.fromkeys(text for context, option in pairs for text in (context, context + option)))
    tokens = dict(zip(texts, encode_prompts(hf_model, model_input, texts), strict=True))
    for context, option in pairs:
        if not context:
            start, target = first_token(hf_model), encode(hf_model, [option])[0]
            yield Pair([start], target[1:] if model_input.raw and target[:1] == [start] else target), False
        elif hf_model.is_seq2seq:
            yield Pair(tokens[context], encode(hf_model, [option])[0]), False
        else:
            before, whole = tokens[context], tokens[context + option]
            # An option that merges into the context's last token would have no token of its own.
            target = whole[len(before) :] or encode(hf_model, [option])[0]
            yield Pair(before or [first_token(hf_model)], target), whole[: len(before)] != before


def _token_count(group: list[Pair]) -> int:
    """The tokens of each distinct context, and of every continuation."""
    return sum(map(len, {tuple(pair.context) for pair in group})) + sum(len(pair.target) for pair in group)
