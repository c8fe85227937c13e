"""The log-probabilities of given tokens after given contexts."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samescore._models.hf import attention
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.output_head import logits_at
from samescore._models.hf.passes import by_length, sizes_for
from samescore._models.hf.prefill import tree_logits
from samescore._models.hf.prefix_tree import PrefixTree
from samescore._models.hf.tokens import Tokens, padded


class Pair(NamedTuple):
    context: Tokens
    target: Tokens

    @property
    def input(self) -> Tokens:
        """What a causal model reads to predict the whole target."""
        return (self.context + self.target)[:-1]


class Scored(NamedTuple):
    #: One for each token of the target.
    log_probabilities: NDArray[np.float32]
    #: Whether each of them was the most likely token. Only computed on request.
    is_greedy: bool


def score(hf_model: HFModel, pairs: list[Pair], *, greedy: bool = False) -> list[Scored]:
    numbered = dict(enumerate(pairs))
    if hf_model.is_seq2seq:
        found = dict(_seq2seq(hf_model, numbered, greedy))
    else:
        long = {number: pair for number, pair in numbered.items() if hf_model.rescales(len(pair.input))}
        short = {number: pair for number, pair in numbered.items() if number not in long}
        found = dict((_fast if hf_model.is_fast and short else _plain)(hf_model, short, greedy))
        found.update(_plain(hf_model, long, greedy))
    return [found[number] for number in numbered]


def _fast(hf_model: HFModel, pairs: Mapping[int, Pair], greedy: bool) -> Iterator[tuple[int, Scored]]:
    tree = PrefixTree([pair.input for pair in pairs.values()])
    reader = _Reader(
        pairs, [path[-len(pair.target) :] for pair, path in zip(pairs.values(), tree.paths, strict=True)]
    )
    with attention.plugged_in(hf_model.module):
        return reader.read(tree_logits(hf_model, tree, reader.places), greedy)


def _plain(hf_model: HFModel, pairs: Mapping[int, Pair], greedy: bool) -> Iterator[tuple[int, Scored]]:
    """The model's own attention over whole rows. An input that begins another is read from that one's row."""
    inputs = {number: pair.input for number, pair in pairs.items()}
    rows: list[Tokens] = []
    readers: list[list[int]] = []
    for number in sorted(inputs, key=inputs.__getitem__, reverse=True):
        if not rows or rows[-1][: len(inputs[number])] != inputs[number]:
            rows.append(inputs[number])
            readers.append([])
        readers[-1].append(number)
    for members in _passes(hf_model, [len(row) for row in rows]):
        # Padding on the right needs no mask, since no token sees those after it.
        ids = padded([rows[member] for member in members], hf_model.device)[0]
        places = {
            number: row * ids.shape[1] + np.arange(len(pairs[number].context) - 1, len(inputs[number]))
            for row, member in enumerate(members)
            for number in readers[member]
        }
        reader = _Reader({number: pairs[number] for number in places}, list(places.values()))
        whole, one_token = (partial(_logits, hf_model, input_ids=each) for each in (ids, ids[:1, :1]))
        yield from reader.read(logits_at(hf_model, whole, one_token, ids.shape, reader.places), greedy)


def _seq2seq(hf_model: HFModel, pairs: Mapping[int, Pair], greedy: bool) -> Iterator[tuple[int, Scored]]:
    """Each distinct context of a pass goes through the encoder once."""
    module, device = hf_model.module, hf_model.device
    start = module.generation_config.decoder_start_token_id
    start = module.config.decoder_start_token_id if start is None else start
    for numbers in _passes(hf_model, [len(pair.context) + len(pair.target) for pair in pairs.values()]):
        here = {number: pairs[number] for number in numbers}
        contexts: dict[tuple[int, ...], int] = {}
        owners = [contexts.setdefault(tuple(pair.context), len(contexts)) for pair in here.values()]
        ids, mask = padded(list(contexts), device)
        encoded = module.get_encoder()(input_ids=ids, attention_mask=mask)
        states, mask = encoded.last_hidden_state[owners], mask[owners]
        ids = padded([[start, *pair.target[:-1]] for pair in here.values()], device)[0]
        whole, one_token = (
            partial(
                _logits,
                hf_model,
                encoder_outputs=type(encoded)(last_hidden_state=states[part]),
                attention_mask=mask[part],
                decoder_input_ids=ids[part, part],
            )
            for part in (slice(None), slice(1))
        )
        places = [row * ids.shape[1] + np.arange(len(pair.target)) for row, pair in enumerate(here.values())]
        reader = _Reader(here, places)
        yield from reader.read(logits_at(hf_model, whole, one_token, ids.shape, reader.places), greedy)


def _passes(hf_model: HFModel, lengths: list[int]) -> list[list[int]]:
    sizes = sizes_for(hf_model.device)
    return by_length(lengths, len(lengths), sizes.padding, sizes.tokens)


def _logits(hf_model: HFModel, **arguments: Any) -> Tensor:
    logits: Tensor = hf_model.module(**arguments, use_cache=False).logits
    return logits


class _Reader:
    """Picks the targets' log-probabilities out of logits. `places` says where each target's tokens are predicted."""

    def __init__(self, pairs: Mapping[int, Pair], places: list[NDArray[np.int64]]) -> None:
        self._pairs = pairs
        #: Distinct and ascending: the logits must come in this order.
        self.places, self._slots = np.unique(np.concatenate(places), return_inverse=True)

    def read(self, parts: Iterable[Tensor], greedy: bool) -> Iterator[tuple[int, Scored]]:
        targets = np.concatenate([pair.target for pair in self._pairs.values()])
        values, is_best = np.empty(len(targets), np.float32), np.zeros(len(targets), np.bool_)
        order = self._slots.argsort()
        slots, done = self._slots[order], 0
        for logits in parts:
            here = order[slice(*slots.searchsorted([done, done + len(logits)]))]
            rows, columns = (
                torch.from_numpy(each).to(logits.device) for each in (self._slots[here] - done, targets[here])
            )
            # lm-eval's kernel. A sum of exponentials of our own would round differently, by 2e-5 for each token.
            values[here] = logits.log_softmax(1, dtype=torch.float32)[rows, columns].cpu().numpy()
            if greedy:
                is_best[here] = (logits.argmax(1)[rows] == columns).cpu().numpy()
            done += len(logits)
        ends = np.cumsum([len(pair.target) for pair in self._pairs.values()])[:-1]
        flags = [bool(each.all()) for each in np.split(is_best, ends)]
        return zip(self._pairs, map(Scored, np.split(values, ends), flags), strict=True)
