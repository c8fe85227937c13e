"""Greedy decoding and sampling, by the dataset's settings alone."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from samescore._errors import InputError, RowError
from samescore._models.hf.hf_model import HFModel, positions
from samescore._models.hf.tokens import Tokens, encode, first_token, padded, rendered, uses_chat
from samescore._models.prompts import before_stop, unfinished_remark
from samescore._models.requests import ModelInput, ModelOutput

#: What is kept of a checkpoint's generation config: how its vocabulary works, and nothing of how to search.
_KEPT = ("bos_token_id", "decoder_start_token_id", "forced_bos_token_id", "bad_words_ids", "suppress_tokens")


def generate(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """A prompt that is too long loses its start."""
    chat = uses_chat(hf_model, model_input)
    room = _room(hf_model, model_input.max_new_tokens)
    prompts = encode(hf_model, rendered(hf_model, model_input, chat=chat), special=not chat)
    cut = [len(tokens) > (room or len(tokens)) for tokens in prompts]
    prompts = [tokens[-(room or 0) :] or [first_token(hf_model)] for tokens in prompts]

    tokenizer, module, own = hf_model.tokenizer, hf_model.module, hf_model.module.generation_config
    ends = _ends(tokenizer, own, model_input.stop)
    pad = next(each for each in (tokenizer.pad_token_id, *ends, 0) if each is not None)
    ids, mask = padded(prompts, hf_model.device, pad=pad, left=not hf_model.is_seq2seq)
    start = 1 if hf_model.is_seq2seq else ids.shape[1]
    stopper, chooser = _Stopper(tokenizer, model_input, start, ends), _Chooser(model_input)
    # A config that is passed to `generate` would have its gaps filled from the checkpoint's.
    module.generation_config = transformers.GenerationConfig(
        **{name: getattr(own, name, None) for name in _KEPT},
        eos_token_id=ends or None,
        pad_token_id=pad,
        max_new_tokens=model_input.max_new_tokens,
    )
    try:
        sequences = module.generate(
            input_ids=ids,
            attention_mask=mask,
            logits_processor=transformers.LogitsProcessorList([chooser]),
            stopping_criteria=transformers.StoppingCriteriaList([stopper]),
        )
    finally:
        module.generation_config = own

    texts, broken = [], torch.stack(chooser.broken, 1).tolist()
    for row, tokens in enumerate(sequences[:, start:].tolist()):
        length = stopper.lengths.get(row, len(tokens))
        if any(broken[row][:length]):
            raise RowError("prompt", row, f"gives NaN: the model overflows in {module.dtype}, or is damaged.")
        answer = [token for token in tokens[:length] if token not in ends]
        texts.append(before_stop(tokenizer.decode(answer, skip_special_tokens=True), model_input.stop))
    remarks = {
        f"had their prompt cut to its last {room or 0:,} tokens": cut,
        unfinished_remark(model_input): [row not in stopper.lengths for row in range(model_input.size)],
    }
    return ModelOutput(texts, remarks)


def _room(hf_model: HFModel, new: int) -> int | None:
    """The most tokens of a prompt."""
    limit = positions(hf_model.module) if hf_model.is_seq2seq else hf_model.limit
    if limit and new >= limit:
        raise InputError(f"max_new_tokens is {new:,}, but the model sees only {limit:,} tokens. Lower it.")
    return hf_model.limit if hf_model.is_seq2seq or not limit else limit - new


def _ends(tokenizer: Any, config: Any, stop: Sequence[str]) -> Tokens:
    """Special tokens never show in a text, so one that is a stop string has to end it as a token."""
    listed = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    named = [
        place
        for place, token in tokenizer.added_tokens_decoder.items()
        if token.special and token.content in stop
    ]
    return sorted({each for each in (*listed, tokenizer.eos_token_id, *named) if each is not None})


class _Stopper:
    """Ends each row at an end token or a stop string, and notes how many tokens it then had."""

    def __init__(self, tokenizer: Any, model_input: ModelInput, start: int, ends: Tokens) -> None:
        self._tokenizer, self._start, self._ends = tokenizer, start, ends
        self._stop = [each for each in model_input.stop if each]
        # A token has at least a byte. The two more are for a leading space, which decoding drops.
        self._tail = max((len(each.encode()) + 2 for each in self._stop), default=1)
        self.lengths: dict[int, int] = {}

    def __call__(self, input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        written = input_ids[:, self._start :]
        for row, tail in enumerate(written[:, -self._tail :].tolist()):
            if row not in self.lengths and (
                tail[-1] in self._ends or (self._has_stop(tail) and self._has_stop(written[row].tolist()))
            ):
                self.lengths[row] = written.shape[1]
        return torch.tensor([row in self.lengths for row in range(len(written))], device=input_ids.device)

    def _has_stop(self, tokens: Tokens) -> bool:
        text = self._tokenizer.decode(tokens, skip_special_tokens=True) if self._stop else ""
        return any(each in text for each in self._stop)


class _Chooser:
    """Draws each row's token with that row's own generator, and leaves a greedy search only that one to take."""

    def __init__(self, model_input: ModelInput) -> None:
        self._temperature, self._top_p = model_input.temperature, model_input.top_p
        assert model_input.seeds is not None or not self._temperature
        self._generators = [random.Random(seed) for seed in model_input.seeds or ()]
        #: For each step, the rows with a NaN, which a greedy search would take for the best token.
        self.broken: list[Tensor] = []

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        self.broken.append(~scores.amax(1).isfinite())
        if not self._temperature:
            return scores
        draws = [generator.random() for generator in self._generators]
        chosen = draw(scores, draws, self._temperature, self._top_p).to(scores.device)
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0.0)


def draw(logits: Tensor, uniform: Sequence[float], temperature: float, top_p: float) -> Tensor:
    """The token, (B, 1), at each row's quantile. The tokens stay in the vocabulary's order, so that a change in the
    logits' last bits hardly ever changes the choice.

    >>> logits = torch.tensor([[0.1, 0.6, 0.3]] * 3).log()
    >>> draw(logits, [0.05, 0.68, 0.9], 1.0, 1.0).tolist(), draw(logits, [0.05, 0.68, 0.9], 1.0, 0.8).tolist()
    ([[0], [1], [2]], [[1], [2], [2]])
    """
    logits = logits.cpu() if logits.device.type == "mps" else logits  # It has no float64.
    shares = (logits.double() / temperature).softmax(1)
    if top_p < 1:
        ranked, order = shares.sort(dim=1, descending=True, stable=True)
        outside = ranked.cumsum(1) - ranked >= top_p
        outside[:, 0] = False
        shares = shares.scatter(1, order, ranked.masked_fill(outside, 0))
    totals = shares.cumsum(1)
    points = torch.tensor(uniform, dtype=totals.dtype, device=totals.device)[:, None] * totals[:, -1:]
    return torch.searchsorted(totals, points, right=True).clamp(max=totals.shape[1] - 1)
