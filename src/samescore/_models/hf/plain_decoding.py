"""Generation on the plain path: transformers' `generate`, made to take the tokens that we choose."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from samescore._models.hf.decoding import Choose
from samescore._models.hf.hf_model import HFModel
from samescore._models.hf.tokens import Tokens, encode, padded

#: What is kept of a checkpoint's generation config: how its vocabulary works, and nothing of how to search.
TOKEN_RULES = ("forced_bos_token_id", "bad_words_ids", "suppress_tokens")
_KEPT = ("bos_token_id", "decoder_start_token_id", *TOKEN_RULES)

_batches_safely: weakref.WeakKeyDictionary[HFModel, bool] = weakref.WeakKeyDictionary()


def decode_plainly(
    hf_model: HFModel, prompts: Sequence[Tokens], choose: Choose, steps: int, ends: Tokens
) -> None:
    """Calls `choose` once for each step, with the rows that have not finished."""
    module, own = hf_model.module, hf_model.module.generation_config
    pad = next(each for each in (hf_model.tokenizer.pad_token_id, *ends, 0) if each is not None)
    ids, mask = padded(prompts, hf_model.device, pad=pad, left=not hf_model.is_seq2seq)
    live = list(range(len(prompts)))

    def force(_: Tensor, scores: Tensor) -> Tensor:
        chosen = {
            row: token
            for row, token in zip(live, choose(live, scores[live]), strict=True)
            if token is not None
        }
        live[:] = chosen
        tokens = torch.tensor([chosen.get(row, pad) for row in range(len(prompts))], device=scores.device)
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens[:, None], 0.0)

    def has_finished(input_ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.tensor([row not in live for row in range(len(prompts))], device=input_ids.device)

    # A config that is passed to `generate` would have its gaps filled from the checkpoint's.
    module.generation_config = transformers.GenerationConfig(
        **{name: getattr(own, name, None) for name in _KEPT},
        eos_token_id=ends or None,
        pad_token_id=pad,
        max_new_tokens=steps,
    )
    try:
        module.generate(
            input_ids=ids,
            attention_mask=mask,
            logits_processor=transformers.LogitsProcessorList([force]),
            stopping_criteria=transformers.StoppingCriteriaList([has_finished]),
        )
    finally:
        module.generation_config = own


def batches_safely(hf_model: HFModel) -> bool:
    """Whether a padded row gets the logits that it gets alone. Some recurrent models ignore the mask, or mix rows."""
    if hf_model not in _batches_safely:
        tokens = encode(hf_model, ["One, two, three, four, five, six."])[0][
            : max(1, (hf_model.limit or 32) // 2)
        ]
        alone, batched = (
            _last_row_logits(hf_model, prompts) for prompts in ([tokens[:2]], [tokens, tokens[:2]])
        )
        tolerance = torch.finfo(hf_model.module.dtype).eps ** 0.5 / 2 * float(alone.abs().max())
        _batches_safely[hf_model] = alone.shape == batched.shape and torch.allclose(
            alone, batched, 0, tolerance
        )
    return _batches_safely[hf_model]


def _last_row_logits(hf_model: HFModel, prompts: list[Tokens]) -> Tensor:
    steps = []

    def choose(rows: Sequence[int], logits: Tensor) -> list[int | None]:
        steps.append(logits[-1].nan_to_num(0, 0, 0))
        return [prompts[-1][0]] * len(rows)

    decode_plainly(hf_model, prompts, choose, 3, [])
    return torch.stack(steps)
