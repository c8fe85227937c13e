"""A sample's prompt with its examples, as one text or as a chat; and where an answer ends."""

import re
from collections.abc import Iterable, Mapping, Sequence

from samescore._errors import RowError
from samescore._models.questions import Questions

_SURROGATE = re.compile("[\ud800-\udfff]")


def as_text(questions: Questions, row: int) -> str:
    """
    >>> as_text(Questions(task="generation", size=1, system="Add.", shots=[[["1+1=", "2"]]], prompts=["2+2="]), 0)
    'Add.\\n\\n1+1= 2\\n\\n2+2='
    """
    assert questions.prompts is not None
    parts = [questions.system] if questions.system else []
    parts += map(questions.answer_separator.join, questions.shots[row] if questions.shots else ())
    return questions.shot_separator.join([*parts, questions.prompts[row]])


def as_chat(questions: Questions, row: int) -> list[dict[str, str]]:
    """Each example is a turn of the user's and one of the assistant's."""
    assert questions.prompts is not None
    turns = [("system", questions.system)] if questions.system else []
    for prompt, answer in questions.shots[row] if questions.shots else ():
        turns += ("user", prompt), ("assistant", answer)
    return [{"role": role, "content": text} for role, text in [*turns, ("user", questions.prompts[row])]]


def split_options(prompt: str, separator: str, options: Iterable[str]) -> tuple[str, list[str]]:
    """White space at the prompt's end goes to the options, since tokenizers join it to the word that follows.

    >>> split_options("Answer: ", "", ["yes", "no"])
    ('Answer:', [' yes', ' no'])
    """
    context = prompt.rstrip()
    return context, [prompt[len(context) :] + separator + option for option in options]


def before_stop(text: str, stop: Iterable[str]) -> str:
    """
    >>> before_stop("4. Q: 3+3\\nA:", ["\\n", "Q:"])
    '4. '
    """
    return text[: min((text.index(each) for each in stop if each and each in text), default=len(text))]


def refuse_surrogates(questions: Questions) -> None:
    for row in range(questions.size):
        texts = [as_text(questions, row)] if questions.prompts else []
        for lists in (questions.texts, questions.choices):
            texts += lists[row] if lists else ()
        if half := _SURROGATE.search("".join(texts)):
            problem = f"holds the lone surrogate U+{ord(half[0]):04X}, which no tokenizer reads."
            raise RowError("input", row, problem)


def applying(remarks: Mapping[str, Sequence[bool]]) -> dict[str, list[bool]]:
    return {remark: list(flags) for remark, flags in remarks.items() if any(flags)}


def unfinished_remark(questions: Questions) -> str:
    return f"reached max_new_tokens ({questions.max_new_tokens:,}) before their answer ended"
