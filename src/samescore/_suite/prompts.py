"""The exact text that each model gets for its first samples, for `--show-prompts` and `--dry-run`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from samescore._results.display import printable
from samescore._suite.work import Pair


def first_prompts(pair: Pair, count: int) -> list[dict[str, Any]]:
    """Each sample's `model_input`, with the `options` whose likelihood is asked for. It loads no weights."""
    if not (count and pair.backend and pair.model_input):
        return []
    asked = pair.model_input.take(range(min(count, pair.model_input.size)))
    return [
        {"sample": row, "model_input": text} | ({"options": asked.choices[row]} if asked.choices else {})
        for row, text in enumerate(pair.backend.render(asked))
        if text or asked.choices
    ]


def prompt_lines(model: str, dataset: str, prompts: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """The mark after a prompt shows any space or line break in which it ends."""
    for each in prompts:
        yield printable(f"--- {model} on {dataset}, sample {each['sample']} ---")
        yield from map(printable, f"{each['model_input']}[end of prompt]".split("\n"))
        yield from (
            printable(f"option {number}: {option!r}") for number, option in enumerate(each.get("options", ()))
        )
        yield ""
