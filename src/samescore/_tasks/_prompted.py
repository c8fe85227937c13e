"""What the tasks of language models share: a prompt, a system text and few-shot examples."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data import paths
from samescore._data.keys import (
    ColumnName,
    Data,
    DataFiles,
    Natural,
    Section,
    Targets,
    Text,
    given_keys,
    short_for,
)
from samescore._data.rows import Values
from samescore._data.task import Problems, Source, Task, Wanted
from samescore._engine.declaration import Declaration
from samescore._errors import InputError
from samescore._files.columns.cells import text
from samescore._models.backend import Backend
from samescore._models.requests import ModelInput
from samescore._tasks import _jinja
from samescore._tasks._draws import as_lm_eval_draws, shuffled
from samescore._tasks._template import BRACES, Template

_PROMPT_KEYS = {"prompt", "template", "input"}


class FewShot(Section):
    count: Natural
    #: Where the examples come from. By default, from the dataset's other samples.
    data: DataFiles | None = None
    split: Text | None = None
    #: Each sample's own draw; the first examples of the data; or the draws that lm-eval makes.
    order: Literal["random", "first", "lm-eval"] = "random"
    #: A column in which the examples agree with the sample.
    same: ColumnName | None = None
    #: The column of the examples' answers, if not `target`.
    target: ColumnName | None = None


class PromptedTask(Task):
    asks_with: ClassVar[Sequence[str]] = ("system", "answer_separator", "shot_separator")

    prompt: Text | None = None
    #: In place of `prompt`: sandboxed Jinja. `system` is then a template too.
    template: Text | None = None
    system: Text | None = None
    target: Targets = []  # noqa: RUF012
    few_shot: Annotated[FewShot, short_for("count")] | None = None
    seed: int = 0
    answer_separator: str = ModelInput.answer_separator
    shot_separator: str = ModelInput.shot_separator

    @field_validator("prompt")
    @classmethod
    def _reads_no_file(cls, prompt: str) -> str:
        if file := next(
            filter(None, (paths.split_column(each).file for each in Template(prompt).columns)), None
        ):
            raise InputError(f"A prompt reads no file. Give {file} a column name under `data`.")
        return prompt

    @field_validator("template", "system")
    @classmethod
    def _is_jinja(cls, text: str, info: ValidationInfo) -> str:
        if info.field_name == "template" and not _jinja.compiled(text)[1]:
            raise InputError("It names no {{ column }}, so every sample would get the same prompt.")
        if info.data.get("template"):
            _jinja.compiled(text)
        return text

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        few_shot = given_keys(given.get("few_shot"))
        if "split" in few_shot and ("data" in few_shot or "hub" not in given):
            yield ("few_shot", "split"), "A split is only for `hub`, and in place of the examples' `data`."
        if "same" in few_shot and few_shot.get("order") == "lm-eval":
            yield ("few_shot", "same"), "lm-eval draws from all examples. Give another `order`."
        if {"prompt", "template"} <= given.keys():
            yield ("template",), "Give `prompt` or `template`, not both."
        if cls.needs_prompt(backends) and not cls.has_prompt(given):
            how = "a text with {column} in it; or `input`, a column of whole prompts"
            yield (), f"{given['task']} needs `prompt`, {how}."

    @classmethod
    def has_prompt(cls, given: Mapping[str, Any]) -> bool:
        return bool(given.keys() & _PROMPT_KEYS)

    @classmethod
    def needs_prompt(cls, backends: Mapping[str, type[Backend]]) -> bool:
        return True

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        wanted = {
            f"target {place + 1}" if place else "target": Wanted("target", [column])
            for place, column in enumerate(self.target)
        }
        if self.few_shot and self.few_shot.same:
            wanted["same"] = Wanted("few_shot", [self.few_shot.same], "keys")
        if self.few_shot and self.few_shot.target and self.few_shot.count and not self.examples_from():
            wanted["answer"] = Wanted("few_shot", [self.few_shot.target])
        if self.template:
            return wanted
        if self.prompt:
            holes = Template(self.prompt).columns
            return wanted | {f"prompt {each}": Wanted("prompt", [each], advice=BRACES) for each in holes}
        return wanted | {f"prompt {each}": Wanted("input", [each]) for each in self.input}

    @property
    def batch_by_text(self) -> bool:
        is_ordered = self.few_shot is not None and (
            self.few_shot.order != "random" or bool(self.few_shot.same)
        )
        return bool(self.benchmark or self.template or self.process or is_ordered)

    def examples_from(self) -> Data | str | None:
        return (self.few_shot.data or self.few_shot.split) if self.few_shot and self.few_shot.count else None

    def example_columns(self) -> dict[str, Wanted]:
        wanted = {name: each for name, each in self.columns([]).items() if name != "source"}
        answer = self.few_shot and self.few_shot.target
        return wanted | ({"answer": Wanted("few_shot", [answer])} if answer else {})

    def prompts(self, values: Values) -> list[str] | None:
        """Each row's prompt. Only a user's Python model can do without."""
        if self.template:
            return _jinja.rendered("template", self.template, values)
        if not self.prompt:
            return values.converted(f"prompt {self.input[0]}", _inserted) if self.input else None
        template = Template(self.prompt)
        holes = {column: values.converted(f"prompt {column}", _inserted) for column in template.columns}
        return template.filled(holes, len(values))

    @property
    def _system_is_jinja(self) -> bool:
        """A benchmark's own stays so where a `prompt` replaces its template."""
        own = self.benchmark.keys if self.benchmark else {}
        return bool(self.template) or ("template" in own and self.system == own.get("system"))

    def systems(self, source: Source) -> dict[str, Any]:
        """The fields of `ModelInput` that change where the system text is a template."""
        if not (self.system and self._system_is_jinja):
            return {}
        return {
            "system": None,
            "systems": take(_jinja.rendered("system", self.system, source.values), source.kept),
        }

    def draws(
        self, source: Source, questions: Sequence[Hashable], pool: Sequence[Hashable], notes: list[str]
    ) -> list[list[int]] | None:
        """Each sample's examples, as rows of the pool. `questions` and `pool` tell what each row asks."""
        if not (self.few_shot and (count := self.few_shot.count)):
            return None
        kept, order, same = source.kept.tolist(), self.few_shot.order, self.few_shot.same
        if order == "lm-eval":
            # Unless it scores a test split, it draws a spare example, to replace the sample's own question.
            spare = not (self.hub and self.hub.split == "test")
            every = as_lm_eval_draws(len(pool), count + spare, kept[-1] + 1, self.seed)
            drawn = [
                [each for each in every[row] if not spare or pool[each] != questions[row]][:count]
                for row in kept
            ]
        else:
            groups: dict[str | None, list[int]] = {}
            for row, group in enumerate(
                (source.examples or source.values)["same"] if same else [None] * len(pool)
            ):
                groups.setdefault(group, []).append(row)
            # A benchmark's fixed examples are part of its protocol.
            is_fixed = order == "first" and self.benchmark is not None and source.examples is not None
            drawn = []
            for row in kept:
                rows = groups.get(source.values["same"][row] if same else None, [])
                ordered = (
                    rows if order == "first" else (rows[each] for each in shuffled(len(rows), self.seed, row))
                )
                others = (each for each in ordered if is_fixed or pool[each] != questions[row])
                drawn.append(list(islice(others, count)))
        for row, examples in zip(kept, drawn, strict=True):
            if len(examples) < count:
                among = f" with the {same} {source.values['same'][row]!r}" if same else ""
                raise InputError(
                    f"`few_shot` asks for {count:,} examples, but there are only {len(examples):,}{among} beside the "
                    "sample itself. Ask for fewer, or give more data."
                )
        asked = zip(kept, drawn, strict=True)
        if leaks := sum(any(pool[each] == questions[row] for each in examples) for row, examples in asked):
            notes.append(f"{leaks:,} of {len(kept):,} samples have their own question among their examples.")
        return drawn

    def text_notes(self, source: Source, **more: Sequence[str]) -> list[str]:
        """Point out text that reaches the model as it stands, although it was likely meant otherwise."""
        keys = ("prompt", "system", "answer_separator", "shot_separator")
        notes = [
            f"`{key}` holds a backslash and an n, not a line break. "
            "For a line break, write \"\\n\" in YAML, or $'\\n' in a shell."
            for key, texts in ({key: [getattr(self, key) or ""] for key in keys} | more).items()
            if any("\\n" in each and "\n" not in each for each in texts)
        ]
        if self.template:
            return notes
        titles, holes = set(source.values.rows.titles), Template(self.prompt or "").columns
        for column in titles.intersection(re.findall(r"\{\{\s*([^{}]+?)\s*\}\}", self.prompt or "")) - set(
            holes
        ):
            problem = f"In `prompt`, {{{{{column}}}}} is plain text. Write {{{column}}}, or use `template` for Jinja."
            if not holes:
                raise InputError(problem)
            notes.append(problem)
        system = "" if self._system_is_jinja else self.system or ""
        for column in titles.intersection(re.findall(r"\{\s*([^{}]+?)\s*\}", system)):
            notes.append(
                f"`system` is fixed text, so {{{column}}} was not filled in. Beside `template` it is Jinja too, "
                f"and can hold {{{{ {column} }}}}."
            )
        return sorted(notes)


def _inserted(cell: Any) -> str:
    return "\n".join(map(text, cell)) if isinstance(cell, list) else text(cell)
