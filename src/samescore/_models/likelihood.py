"""Multiple choice and perplexity: which tokens are scored, and after which others."""

import math
from collections.abc import Iterator

import numpy as np

from samescore._errors import InputError, RowError
from samescore._models.forward import Ask, log_probabilities
from samescore._models.network import Network
from samescore._models.prompts import applying, split_options
from samescore._models.questions import Answers, Questions
from samescore._models.tokens import encode, first_token, rendered

#: For a model that states no limit.
_USUAL_WINDOW = 2048


def option_likelihoods(network: Network, questions: Questions, *, chat: bool) -> Answers:
    """A prompt that is too long loses its start. An option is never cut."""
    limit = network.limit
    groups, cut = [], [False] * questions.size
    for row, prompt in enumerate(rendered(network, questions, chat=chat)):
        assert questions.choices is not None
        context, options = split_options(
            prompt, "" if chat else questions.answer_separator, questions.choices[row]
        )
        group = []
        for place, (before, target) in enumerate(_tokenized(network, context, options, chat=chat), 1):
            if not target:
                raise RowError("choices", row, f"has no tokens in option {place}, so that has no likelihood.")
            if limit and len(target) > limit:
                problem = f"has {len(target):,} tokens in option {place}, but the model sees only {limit:,}."
                raise RowError("choices", row, problem)
            room = len(before) if not limit else limit if network.is_seq2seq else limit + 1 - len(target)
            cut[row] |= len(before) > room
            group.append(Ask(before[-room:], target))
        groups.append(group)
    totals = [[math.fsum(each.tolist()) for each in group] for group in log_probabilities(network, groups)]
    remark = f"had the start of their prompt cut, to fit the model's limit of {limit or 0:,} tokens"
    return Answers(totals, applying({remark: cut}))


def token_losses(network: Network, questions: Questions) -> Answers:
    """The first token is predicted from the token that starts a text, so that all are scored."""
    assert questions.texts is not None
    window = questions.window or network.limit or _USUAL_WINDOW
    stride = questions.stride or max(1, window // 2)
    if window > (network.limit or window):
        raise InputError(f"window is {window:,}, but the model sees only {network.limit:,} tokens. Lower it.")
    if stride > window:
        raise InputError(
            f"stride is {stride:,}, so a window of {window:,} tokens would pass some over. Lower it."
        )
    groups, counts = [], []
    for text in encode(network, [texts[0] for texts in questions.texts], special=False):
        tokens = [first_token(network), *text]
        spans = list(windows(len(text), window, stride))
        groups += [[Ask(tokens[seen : start + 1], text[start:end])] for seen, start, end in spans]
        counts.append(len(spans))
    found = iter(log_probabilities(network, groups))
    empty = np.zeros(0, np.float32)
    return Answers([-np.concatenate([empty, *(next(found)[0] for _ in range(count))]) for count in counts])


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


def _tokenized(network: Network, context: str, options: list[str], *, chat: bool) -> list[Ask]:
    """As in lm-eval, a causal model's option is what the joined text has beyond the prompt's number of tokens."""
    if network.is_seq2seq or not context:
        before = encode(network, [context], special=not chat)[0] if context else []
        return [
            Ask(before or [first_token(network)], each) for each in encode(network, options, special=False)
        ]
    before, *joined = encode(network, [context, *(context + each for each in options)], special=not chat)
    # An option that melts into the prompt's last token would have none of its own.
    return [
        Ask(
            before or [first_token(network)],
            whole[len(before) :] or encode(network, [option], special=False)[0],
        )
        for option, whole in zip(options, joined, strict=True)
    ]
