"""Extractive question answering: the span of the context whose start and end logits have the highest sum."""

import numpy as np

from samescore._errors import InputError, RowError
from samescore._models.hf.encoders.windows import windows
from samescore._models.hf.hf_model import HFModel
from samescore._models.requests import ModelInput, ModelOutput

#: The settings with which BERT was tuned and scored on SQuAD.
_WINDOW, _OVERLAP = 384, 128


def answer_spans(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """A tie goes to the earlier window, then to the earlier start, then to the shorter span."""
    assert model_input.texts is not None
    questions = [question.lstrip() for question, _ in model_input.texts]
    contexts = [context for _, context in model_input.texts]
    size, overlap = _window(hf_model, model_input, questions)
    answers, best = [""] * len(contexts), [-np.inf] * len(contexts)
    for row, offsets, (starts, ends) in windows(
        hf_model, [questions, contexts], ["start_logits", "end_logits"], size=size, overlap=overlap
    ):
        score, first, last = best_span(starts, ends, model_input.max_answer_tokens)
        if score > best[row]:
            answers[row], best[row] = contexts[row][offsets[first, 0] : offsets[last, 1]].strip(), score
    return ModelOutput(answers)


def best_span(starts: np.ndarray, ends: np.ndarray, longest: int) -> tuple[float, int, int]:
    """The score, first token and last token.

    >>> best_span(np.array([4.0, 0.0, 1.0]), np.array([0.0, 1.0, 3.0]), longest=2)
    (5.0, 0, 1)
    """
    longest = min(longest, len(ends))
    padded = np.concatenate([ends, np.full(longest - 1, -np.inf, ends.dtype)])
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, longest)
    first, more = divmod(int(sums.argmax()), longest)
    return float(sums[first, more]), first, first + more


def _window(hf_model: HFModel, model_input: ModelInput, questions: list[str]) -> tuple[int, int]:
    """Its size and overlap. Beside each question there must be room for it to move."""
    tokenizer, limit = hf_model.tokenizer, hf_model.limit
    size = model_input.window or min(_WINDOW, limit or _WINDOW)
    if limit and size > limit:
        raise InputError(f"window is {size:,}, but {hf_model.spec.path} sees at most {limit:,} tokens.")
    overlap = min(_OVERLAP, size // 3) if model_input.overlap is None else model_input.overlap
    room = size - overlap - tokenizer.num_special_tokens_to_add(pair=True)
    for row, ids in enumerate(tokenizer(questions, add_special_tokens=False, verbose=False)["input_ids"]):
        if len(ids) >= room:
            raise RowError(
                "input",
                row,
                f"has a question of {len(ids):,} tokens, too many for a window of {size:,} that overlaps the next "
                f"by {overlap:,}. The question is the first `input`. If so, raise `window` or lower `overlap`.",
            )
    return size, overlap
