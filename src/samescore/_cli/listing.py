"""`samescore metrics`: every built-in metric, from its class."""

import inspect
import json
from typing import Annotated, Any

import typer

from samescore._cli import flags
from samescore._engine.options import annotations_of, describe, spell
from samescore._report.terminal import Screen
from samescore._specs import catalogue, look_up

_DIRECTIONS = {True: "higher", False: "lower", None: ""}


def metrics(
    name: Annotated[str | None, typer.Argument(help="A metric to describe in full.")] = None,
    as_json: flags.Json = False,
) -> None:
    """List the metrics, or describe one."""
    entries = [_description(look_up(name))] if name else descriptions()
    if as_json:
        print(json.dumps({"format": 1, "metrics": entries}))
        return
    screen = Screen()
    if name is None:
        rows = [
            [
                each["name"],
                _DIRECTIONS[each["higher_is_better"]],
                each["inputs"],
                ", ".join(each["options"]),
                each["reference"],
            ]
            for each in entries
        ]
        screen.table(["metric", "better", "prediction; target; inputs", "options", "reference"], rows)
        screen.line()
        screen.line("`samescore metrics NAME` describes one in full.", "dim")
        return
    for line in entries[0]["description"].splitlines():
        screen.line(line)
    screen.line()
    options = entries[0]["options"].items()
    screen.table(["option", "default", "values"], [[option, *facts.values()] for option, facts in options])


def descriptions() -> list[dict[str, Any]]:
    """All metrics, family by family."""
    return [_description(cls) for cls in sorted(catalogue().values(), key=lambda cls: cls._family)]


def _description(cls: Any) -> dict[str, Any]:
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
        "class": cls.__name__,
        "family": cls._family,
        "inputs": cls._inputs,
        "reference": cls._reference,
        "description": text,
        "higher_is_better": cls.higher_is_better,
        "options": options,
    }
