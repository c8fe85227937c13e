"""The library of benchmarks. Each is one file in `library/`, which is named after it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from samescore._errors import InputError, suggestion

LM_EVAL = "lm-eval:"

_FOLDER = Path(__file__).with_name("library")


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    #: Raise it with any change that can move a score.
    version: int
    summary: str
    source: str
    protocol: str
    #: The keys of its suite entry. In `data`, {part} stands for the part's name, and paths start at --data-dir.
    dataset: Mapping[str, Any]
    #: Parts that are datasets of their own, each with the keys in which it differs.
    parts: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: The parts that the bare name stands for. Without any, a part must be named.
    usual_parts: tuple[str, ...] = ()
    #: Or the column whose values are its parts.
    subjects: str | None = None
    #: Whether long texts are scored in lm-eval's rolling windows.
    rolling: bool = False

    def parts_for(self, part: str | None) -> list[str | None]:
        """One item for each dataset."""
        if part and not (self.subjects or self.parts):
            raise InputError(f"{self.name} has no parts. Write {self.name}.")
        if not self.parts or part in self.parts:
            return [part]
        if not part and self.usual_parts:
            return list(self.usual_parts)
        problem = f"has no part {part!r}.{suggestion(part, self.parts)}" if part else "needs a part."
        raise InputError(
            f"{self.name} {problem} Write {self.name}:PART, with one of {', '.join(self.parts)}."
        )


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def is_benchmark(text: str) -> bool:
    """Whether it starts with the name of one, as `mmlu:anatomy,gsm8k` does."""
    return text.startswith(LM_EVAL) or text.partition(",")[0].partition(":")[0] in names()


@cache
def definition(name: str) -> Definition:
    if name not in names():
        raise InputError(
            f"There is no benchmark {name!r}.{suggestion(name, names())} `samescore benchmarks` lists them. "
            f"For a task of lm-evaluation-harness, write {LM_EVAL}{name}."
        )
    return Definition(name=name, **yaml.safe_load((_FOLDER / f"{name}.yaml").read_bytes()))
