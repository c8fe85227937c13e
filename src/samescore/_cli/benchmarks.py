"""`samescore benchmarks`: the library of benchmarks, and lm-eval's tasks."""

import json
from dataclasses import replace
from typing import Annotated, Any

import typer

from samescore._benchmarks.catalogue import LM_EVAL, Definition, definition, names
from samescore._cli import flags
from samescore._report.terminal import Screen
from samescore._suite.config.tree import as_yaml


def benchmarks(
    word: Annotated[
        str | None,
        typer.Argument(help="A benchmark to describe, or a word to look for. lm-eval:WORD searches lm-eval."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """List the benchmarks, or describe one."""
    screen = Screen()
    if word and word.startswith(LM_EVAL):
        from samescore._benchmarks.lm_eval import search

        tasks = [LM_EVAL + name for name in search(word.removeprefix(LM_EVAL))]
        listing = json.dumps({"format": 1, "benchmarks": [{"name": each} for each in tasks]})
        print(listing if as_json else "\n".join(tasks) or "lm-eval has no task with that word in its name.")
        return
    name, _, part = (word or "").casefold().partition(":")
    found = [each for each in map(definition, names()) if name in f"{each.name} {each.summary}".casefold()]
    if name in names() or not found:
        found = [_narrowed(definition(name), part) if part else definition(name)]
    if as_json:
        print(json.dumps({"format": 1, "benchmarks": list(map(_description, found))}))
    elif name in names():
        _describe(found[0], screen)
    else:
        rows = [[each.name, each.dataset["task"], each.summary] for each in found]
        screen.table(["benchmark", "task", "what it measures"], rows)
        screen.line()
        screen.line(
            "`samescore benchmarks NAME` describes one, and lm-eval:WORD searches lm-eval's tasks.", "dim"
        )


def _narrowed(found: Definition, part: str) -> Definition:
    """The benchmark with the entry of this part as its `dataset`."""
    from samescore._benchmarks.entries import keys_of

    [known] = found.parts_for(part)
    return replace(found, dataset=keys_of(found, known, None))


def _description(found: Definition) -> dict[str, Any]:
    return {
        **{key: getattr(found, key) for key in ("name", "version", "summary", "source", "protocol")},
        "task": found.dataset["task"],
        "parts": list(found.parts),
        "dataset": found.dataset,
    }


def _describe(found: Definition, screen: Screen) -> None:
    screen.line(f"{found.name}, version {found.version}: {found.summary}", "bold")
    screen.line(f"Source: {found.source}")
    screen.line(f"Protocol: {found.protocol}")
    if found.parts or found.subjects:
        screen.line(f"Parts, as {found.name}:PART: {', '.join(found.parts) or f'each {found.subjects}'}")
    if found.parts:
        screen.line(f"`samescore benchmarks {found.name}:PART` prints the whole entry of one.", "dim")
    screen.line()
    print(as_yaml(dict(found.dataset)), end="")
