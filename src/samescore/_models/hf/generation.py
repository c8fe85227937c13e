"""Greedy decoding and sampling, by the dataset's settings alone: which token comes next, and when a row ends."""

import functools
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

from torch import Tensor

from samescore._errors import InputError
from samescore._models.hf.decoding import Choose, decode
from samescore._models.hf.hf_model import HFModel, positions
from samescore._models.hf.plain_decoding import TOKEN_RULES, batches_safely, decode_plainly
from samescore._models.hf.sampling import draw
from samescore._models.hf.tokens import Tokens, encode_prompts, first_token
from samescore._models.reasoning import MARKERS, Completion, generated, read_reply
from samescore._models.requests import ModelInput, ModelOutput


def generate(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """A prompt that is too long loses its start."""
    texts = hf_model.chat.render(model_input)
    remarks: defaultdict[str, list[bool]] = defaultdict(lambda: [False] * model_input.size)
    prompts = []
    for row, tokens in enumerate(encode_prompts(hf_model, model_input, texts)):
        room = _room(hf_model, model_input.token_limit_of(row)) or len(tokens)
        remarks[f"had their prompt cut to its last {room:,} tokens"][row] = len(tokens) > room
        prompts.append(tokens[-room:] or [first_token(hf_model)])

    writer = _Writer(hf_model, model_input, texts)
    fast, plain = _routes(hf_model, model_input, prompts)
    if fast:
        decode(hf_model, [prompts[row] for row in fast], writer.chooser(fast))
    for rows in plain:
        steps = model_input.token_limit_of(rows[0])
        decode_plainly(hf_model, [prompts[row] for row in rows], writer.chooser(rows), steps, writer.ends)

    if model_input.raw and (hf_model.module.generation_config.repetition_penalty or 1) != 1:
        remark = "were generated without the checkpoint's repetition_penalty, which lm-eval would apply"
        remarks[remark] = [True] * model_input.size
    completions = [
        Completion(
            writer.text(writer.written[row]), reason, texts[row], None, len(prompts[row]), writer.counts[row]
        )
        for row, reason in enumerate(writer.finish_reasons)
    ]
    return generated(model_input, completions, remarks)


def _room(hf_model: HFModel, new: int) -> int | None:
    """The most tokens that a prompt may have."""
    limit = positions(hf_model.module) if hf_model.is_seq2seq else hf_model.limit
    if limit and new >= limit:
        raise InputError(f"max_new_tokens is {new:,}, but the model sees only {limit:,} tokens. Lower it.")
    return hf_model.limit if hf_model.is_seq2seq or not limit else limit - new


def _routes(
    hf_model: HFModel, model_input: ModelInput, prompts: list[Tokens]
) -> tuple[list[int], list[list[int]]]:
    """The rows that take the fast path, and the batches in which the others take the plain one."""
    has_rules = any(
        getattr(hf_model.module.generation_config, name, None) is not None for name in TOKEN_RULES
    )
    fast, alone, by_limit = [], [], defaultdict(list)
    for row, prompt in enumerate(prompts):
        limit = model_input.token_limit_of(row)
        if hf_model.rescales(len(prompt) + limit):
            alone.append([row])
        elif hf_model.is_fast and not has_rules:
            fast.append(row)
        elif len(prompts) > 1 and batches_safely(hf_model):
            by_limit[limit].append(row)
        else:
            alone.append([row])
    return fast, [*by_limit.values(), *alone]


class _Writer:
    """Chooses each row's tokens, with that row's own random generator, and keeps them."""

    def __init__(self, hf_model: HFModel, model_input: ModelInput, prompts: list[str]) -> None:
        assert model_input.seeds is not None or not model_input.temperature
        self._hf_model, self._model_input, self._prompts = hf_model, model_input, prompts
        self._generators = [random.Random(seed) for seed in model_input.seeds or ()]
        tokenizer, listed = hf_model.tokenizer, hf_model.module.generation_config.eos_token_id
        turn = hf_model.chat.end_of_turn() if hf_model.chat.is_used(model_input) else None
        ends = (*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id, turn)
        self.ends = sorted({each for each in ends if each is not None})
        self._special = {
            place: token.content for place, token in tokenizer.added_tokens_decoder.items() if token.special
        }
        self._hidden = self._special.keys() - _reasoning_tokens(tokenizer.get_added_vocab())
        self._thinking: set[int] = set()
        #: Each row's tokens, without an end token.
        self.written: list[Tokens] = [[] for _ in prompts]
        self.counts = [0] * len(prompts)
        self.finish_reasons = ["length"] * len(prompts)

    def chooser(self, rows: list[int]) -> Choose:
        """For a decoder whose batch is these rows."""
        return lambda places, logits: self._choose([rows[place] for place in places], logits)

    def text(self, tokens: Tokens) -> str:
        """Without special tokens, except those that mark reasoning."""
        shown = [token for token in tokens if token not in self._hidden]
        hides_all = len(self._hidden) == len(self._special)
        return str(self._hf_model.tokenizer.decode(shown, skip_special_tokens=hides_all))

    def _choose(self, rows: Sequence[int], logits: Tensor) -> list[int | None]:
        # A greedy search would take a NaN for the best token.
        if not logits.amax(1).isfinite().all():
            raise FloatingPointError
        if temperature := self._model_input.temperature:
            uniform = [self._generators[row].random() for row in rows]
            tokens = draw(logits, uniform, temperature, self._model_input.top_p)
        else:
            tokens = logits.argmax(1)
        return [
            token if self._add(row, token) else None for row, token in zip(rows, tokens.tolist(), strict=True)
        ]

    def _add(self, row: int, token: int) -> bool:
        """Whether the row goes on after this token."""
        self.counts[row] += 1
        stops = self._model_input.stop_of(row)
        # Special tokens never show in the text, so one that is a stop string has to end it as a token.
        is_end = token in self.ends or self._special.get(token) in stops
        if not is_end:
            self.written[row].append(token)
        if is_end or (stops and self._has_stopped(row, stops)):
            self.finish_reasons[row] = "stop"
            return False
        return self.counts[row] < self._model_input.token_limit_of(row)

    def _has_stopped(self, row: int, stops: list[str]) -> bool:
        """The whole text is decoded only when its end has a stop string, and not again while it is reasoning."""
        if row in self._thinking and not self._tail_has(row, MARKERS):
            return False
        self._thinking.discard(row)
        if not self._tail_has(row, stops):
            return False
        reply = read_reply(self.text(self.written[row]), stops, prompt=self._prompts[row])
        if reply.is_thinking:
            self._thinking.add(row)
        return reply.has_stopped

    def _tail_has(self, row: int, strings: Sequence[str]) -> bool:
        """Whether one of them is among the last few tokens."""
        # A token has at least one byte. The two more are for a leading space, which decoding drops.
        tail = self.text(self.written[row][-max(len(each.encode()) + 2 for each in strings) :])
        return any(each in tail for each in strings)


def _reasoning_tokens(added: Mapping[str, int]) -> set[int]:
    """The added tokens of which marks of reasoning are made. A part alone, as Phi's end of turn is, does not count.

    >>> _reasoning_tokens({"[THINK]": 1, "[/THINK]": 2, "<|end|>": 3})
    {1, 2}
    """
    tokens: set[int] = set()
    for marker in MARKERS:
        parts = [name for name in added if name in marker]
        words = functools.reduce(lambda text, name: text.replace(name, ""), parts, marker)
        if not words or words.isalpha():
            tokens.update(added[name] for name in parts)
    return tokens
