"""A sample's prompt with its examples, as one text or as a chat."""

import re
from collections.abc import Sequence

from samescore._errors import RowError
from samescore._models.requests import ModelInput

_SURROGATE = re.compile("[\ud800-\udfff]")


def as_text(model_input: ModelInput, row: int, option: int = 0) -> str:
    """The text before the answer. `option` matters only where each option has a context of its own.

    >>> as_text(ModelInput(task="generation", size=1, system="Add.", shots=[[["1+1=", "2"]]], prompts=["2+2="]), 0)
    'Add.\\n\\n1+1= 2\\n\\n2+2='
    """
    parts = [system] if (system := model_input.system_of(row)) else []
    parts += map(model_input.answer_separator.join, model_input.shots[row] if model_input.shots else ())
    return model_input.shot_separator.join([*parts, _prompt(model_input, row, option)])


def as_chat(model_input: ModelInput, row: int, option: int = 0) -> list[dict[str, str]]:
    """Each example is a turn of the user's and one of the assistant's."""
    turns = [("system", system)] if (system := model_input.system_of(row)) else []
    for prompt, answer in model_input.shots[row] if model_input.shots else ():
        turns += ("user", prompt), ("assistant", answer)
    return [
        {"role": role, "content": text}
        for role, text in [*turns, ("user", _prompt(model_input, row, option))]
    ]


def plain_inputs(model_input: ModelInput) -> list[str]:
    """Each sample's text where no chat template applies. A pair of texts is shown on two lines."""
    if model_input.prompts is not None or model_input.contexts is not None:
        return [as_text(model_input, row) for row in range(model_input.size)]
    if model_input.files is not None:
        return [path for path, _ in model_input.files]
    return ["\n".join(texts) for texts in model_input.texts or [[]] * model_input.size]


def continuations(model_input: ModelInput, row: int, contexts: Sequence[str] = ()) -> list[tuple[str, str]]:
    """The context and the continuation of each option. In a chat, pass each option's rendered context.

    White space at a context's end goes to the continuation, since tokenizers join it to the word that follows.

    >>> asked = ModelInput(task="multiple_choice", size=1, prompts=["A:\\n"], choices=[["yes", "no"]])
    >>> continuations(asked, 0)
    [('A:', '\\n yes'), ('A:', '\\n no')]
    """
    assert model_input.choices is not None
    options = model_input.choices[row]
    separator = "" if contexts or model_input.raw else model_input.answer_separator
    pairs = []
    for place, option in enumerate(options):
        text = contexts[place] if contexts else as_text(model_input, row, place)
        context = text.rstrip()
        pairs.append((context, text[len(context) :] + separator + option))
    return pairs


def refuse_surrogates(model_input: ModelInput) -> None:
    for row in range(model_input.size):
        texts = [as_text(model_input, row)] if model_input.prompts or model_input.contexts else []
        for lists in (model_input.texts, model_input.contexts, model_input.choices):
            texts += lists[row] if lists else ()
        if half := _SURROGATE.search("".join(texts)):
            problem = f"holds the lone surrogate U+{ord(half[0]):04X}, which no tokenizer reads."
            raise RowError("input", row, problem)


def _prompt(model_input: ModelInput, row: int, option: int) -> str:
    if model_input.contexts is not None:
        return model_input.contexts[row][option]
    assert model_input.prompts is not None
    return model_input.prompts[row]
