"""The exact text that each model gets for its first samples, for `--show-prompts` and `--dry-run`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from samescore._results.display import printable
from samescore._suite.work import Pair


def first_prompts(pair: Pair, count: int) -> list[dict[str, Any]]:
    """Each sample's `model_input`, with the `options` whose likelihood after it is asked for. It loads no weights.

    A sample whose options each have a context of their own is listed once for each.
    """
    if not (count and pair.backend and pair.model_input):
        return []
    rows = list(range(min(count, pair.model_input.size)))
    asked = pair.model_input.take(rows)
    if asked.contexts and asked.choices:
        rows = [row for row in rows for _ in asked.contexts[row]]
        options = [[option] for each in asked.choices for option in each]
        asked = replace(
            asked.take(rows), contexts=[[text] for each in asked.contexts for text in each], choices=options
        )
    separator = "" if asked.raw or pair.settings.get("chat_template") else asked.answer_separator
    prompts: list[dict[str, Any]] = []
    for place, text in enumerate(pair.backend.render(asked)):
        if asked.choices:
            options_shown = [separator + option for option in asked.choices[place]]
            prompts.append({"sample": rows[place], "model_input": text, "options": options_shown})
        elif text:
            prompts.append({"sample": rows[place], "model_input": text})
    return prompts


def prompt_lines(model: str, dataset: str, prompts: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """The mark after a prompt shows any space or line break in which it ends."""
    for each in prompts:
        yield printable(f"--- {model} on {dataset}, sample {each['sample']} ---")
        yield from map(printable, f"{each['model_input']}[end of prompt]".split("\n"))
        yield from (printable(f"option: {option!r}") for option in each.get("options", ()))
        yield ""
