"""From generated text to the answer: reasoning is set apart first, and stop strings apply to what follows it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from samescore._models.requests import Details, ModelInput, ModelOutput

#: The mark that opens reasoning, and the one that closes it.
_BLOCKS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM, Phi, SmolLM, OLMo, Nemotron
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",  # gpt-oss
}
#: gpt-oss also starts its answer so: when it does not reason, and when its special tokens were dropped.
_CLOSING_MARKS = (*_BLOCKS.values(), "<|channel|>final<|message|>", "assistantfinal")
#: Decoding must keep any special token that is a part of one of these.
MARKERS = (*_BLOCKS, *_CLOSING_MARKS)

_OPENING = re.compile(rf"\s*+({'|'.join(map(re.escape, _BLOCKS))})")
_CLOSING = re.compile("|".join(map(re.escape, _CLOSING_MARKS)))
_BLANK_LINES = re.compile(r"(?:[ \t\r]*+\n)*+")


class Reply(NamedTuple):
    answer: str
    #: None if the model marked none.
    reasoning: str | None
    #: Whether the text ends inside its reasoning.
    is_thinking: bool
    #: Whether a stop string ended the answer.
    has_stopped: bool


class Completion(NamedTuple):
    """What a back end got for one sample. What it cannot know is None."""

    output: str
    #: "stop" or "length".
    finish_reason: str | None = None
    #: The whole text that the model got.
    prompt: str | None = None
    #: Reasoning that a server gives apart from the text; "" if it only says that there was some.
    reasoning: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


def read_reply(output: str, stop: Iterable[str] = (), *, prompt: str = "") -> Reply:
    r"""Reasoning is a block at the start. The prompt may have opened it, so a closing mark alone also ends one.

    >>> read_reply("<think>maybe 3\n\nno</think>\n\nso 7\n\nNext", stop=["\n\n"])
    Reply(answer='so 7', reasoning='maybe 3\n\nno', is_thinking=False, has_stopped=True)
    >>> read_reply("maybe 3", prompt="Assistant: <think>\n")
    Reply(answer='', reasoning='maybe 3', is_thinking=True, has_stopped=False)
    """
    blocks: list[str] = []
    start, is_open = 0, bool(closing(prompt))
    while True:
        if opening := _OPENING.match(output, start):
            start, is_open = opening.end(), True
        end = _CLOSING.search(output, start) if is_open or not blocks else None
        if end is None:
            break
        blocks.append(output[start : end.start()].strip())
        blank = _BLANK_LINES.match(output, end.end())  # Only whole lines, since code may start with spaces.
        start, is_open = (blank or end).end(), False
    if is_open:
        return Reply("", "\n".join([*blocks, output[start:].strip()]), True, False)
    ends = [place for each in stop if each and (place := output.find(each, start)) >= 0]
    answer = output[start : min(ends, default=None)]
    return Reply(answer, "\n".join(blocks) if blocks else None, False, bool(ends))


def closing(prompt: str) -> str:
    r"""The text that closes a block of reasoning which the prompt ends by opening, or "".

    >>> closing("<|assistant|><think>\n"), closing("<think>\n\n</think>\n\n")
    ('\n</think>\n\n', '')
    """
    text = prompt.rstrip()
    mark = next((end for start, end in _BLOCKS.items() if text.endswith(start)), "")
    return f"\n{mark}\n\n" if mark and prompt.endswith("\n") else mark


def generated(
    model_input: ModelInput,
    completions: Sequence[Completion],
    remarks: Mapping[str, Sequence[bool]] | None = None,
    *,
    opening: str = "",
) -> ModelOutput:
    """The answers of a batch, with their details. `remarks` are the back end's own.

    `opening` is a prompt from a server's chat template that opens reasoning. It counts only for a text that was cut
    off, since the server may have taken the reasoning and its marks out of any other.
    """
    answers, reasonings, reasons, unfinished, out_of_tokens, unanswered = [], [], [], [], [], []
    for row, each in enumerate(completions):
        may_be_draft = opening and each.finish_reason == "length" and each.reasoning is None
        prompt = opening if may_be_draft else each.prompt or ""
        reply = read_reply(each.output, model_input.stop_of(row), prompt=prompt)
        reasoning = each.reasoning if reply.reasoning is None else each.reasoning or reply.reasoning
        reason = "stop" if reply.has_stopped and each.finish_reason else each.finish_reason
        only_reasoned = reasoning is not None and not reply.answer.strip()
        is_cut = reason == "length" or (reason is None and reply.is_thinking)
        answers.append(reply.answer)
        reasonings.append(reasoning or None)
        reasons.append(reason)
        unfinished.append(is_cut and not only_reasoned)
        out_of_tokens.append(is_cut and only_reasoned)
        unanswered.append(only_reasoned and not is_cut)
    columns: dict[str, list[Any]] = {
        "model_input": [each.prompt for each in completions],
        "output": [each.output for each in completions],
        "reasoning": reasonings,
        "finish_reason": reasons,
        "input_tokens": [each.input_tokens for each in completions],
        "output_tokens": [each.output_tokens for each in completions],
    }
    limit = "" if model_input.token_limits else f" ({model_input.max_new_tokens:,})"
    return ModelOutput(
        answers,
        {
            **(remarks or {}),
            f"reached max_new_tokens{limit} before their answer ended": unfinished,
            "ran out of tokens while reasoning, so their answer is empty. Raise max_new_tokens": out_of_tokens,
            "ended after their reasoning, so their answer is empty": unanswered,
        },
        cast(Details, {name: each for name, each in columns.items() if each.count(None) < len(each)}),
    )
