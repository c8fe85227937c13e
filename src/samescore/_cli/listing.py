"""`samescore metrics`: every built-in metric, from its class."""

import inspect
import json
from typing import Annotated, Any

import typer

from samescore._cli import flags
from samescore._core.options import annotations_of, describe, spell
from samescore._report.terminal import Screen
from samescore._specs import catalogue, look_up

_DIRECTIONS = {True: "higher", False: "lower", None: ""}


def metrics(
    name: Annotated[str | None, typer.Argument(help="A metric to describe in full.")] = None,
    as_json: flags.Json = False,
) -> None:
    """List the metrics, or describe one."""
    entries = [description(cls) for cls in ([look_up(name)] if name else catalogue().values())]
    if as_json:
        print(json.dumps({"format": 1, "metrics": entries}))
        return
    screen = Screen()
    if name is None:
        rows = [
            [each["name"], _DIRECTIONS[each["higher_is_better"]], each["summary"], ", ".join(each["options"])]
            for each in entries
        ]
        screen.table(["metric", "better", "what it is", "options"], rows)
        screen.line()
        screen.line("`samescore metrics NAME` gives one metric's inputs and options.", "dim")
        return
    for line in entries[0]["description"].splitlines():
        screen.line(line)
    screen.line()
    options = entries[0]["options"].items()
    screen.table(["option", "default", "values"], [[option, *facts.values()] for option, facts in options])


def description(cls: Any) -> dict[str, Any]:
    text = inspect.cleandoc(cls.__doc__)
    parameters = inspect.signature(cls).parameters
    options = {
        option: {
            "default": "(required)"
            if parameters[option].default is inspect.Parameter.empty
            else spell(parameters[option].default),
            "values": describe(annotation),
        }
        for option, annotation in annotations_of(cls).items()
    }
    return {
        "name": cls.name,
        "summary": " ".join(text.partition("\n\n")[0].split()),
        "description": text,
        "higher_is_better": cls.higher_is_better,
        "options": options,
    }
