"""What the tasks of language models share: a prompt, a system text and few-shot examples."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, ClassVar

from pydantic import field_validator

from samescore._data import paths
from samescore._data.keys import Data, DataFiles, Natural, Section, Targets, Text, given_keys, short_for
from samescore._data.rows import Values
from samescore._data.task import Problems, Source, Task, Wanted
from samescore._engine.declaration import Declaration
from samescore._errors import InputError
from samescore._files.columns.cells import text
from samescore._models.backend import Backend
from samescore._models.requests import ModelInput
from samescore._tasks._draws import shuffled
from samescore._tasks._template import BRACES, Template

#: For each row: what tells its question from others, and its prompt and answer as an example.
Solved = Callable[[Values], tuple[Sequence[Hashable], Sequence[list[str]]]]


class FewShot(Section):
    count: Natural
    #: Where the examples come from. By default, from the dataset's other samples.
    data: DataFiles | None = None
    split: Text | None = None


class PromptedTask(Task):
    asks_with: ClassVar[Sequence[str]] = ("system", "answer_separator", "shot_separator")

    prompt: Text | None = None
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

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        few_shot = given_keys(given.get("few_shot"))
        if "split" in few_shot and ("data" in few_shot or "hub" not in given):
            yield ("few_shot", "split"), "A split is only for `hub`, and in place of the examples' `data`."
        if cls.needs_prompt(backends) and not given.keys() & {"prompt", "input"}:
            how = "a text with {column} in it; or `input`, a column of whole prompts"
            yield (), f"{given['task']} needs `prompt`, {how}."

    @classmethod
    def needs_prompt(cls, backends: Mapping[str, type[Backend]]) -> bool:
        return True

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        wanted = {
            f"target {place + 1}" if place else "target": Wanted("target", [column])
            for place, column in enumerate(self.target)
        }
        if self.prompt:
            holes = Template(self.prompt).columns
            return wanted | {f"prompt {each}": Wanted("prompt", [each], advice=BRACES) for each in holes}
        return wanted | {f"prompt {each}": Wanted("input", [each]) for each in self.input}

    def examples_from(self) -> Data | str | None:
        return (self.few_shot.data or self.few_shot.split) if self.few_shot and self.few_shot.count else None

    def prompts(self, values: Values) -> list[str] | None:
        """Each row's prompt. Only a user's Python model can do without."""
        if not self.prompt:
            return values.converted(f"prompt {self.input[0]}", _inserted) if self.input else None
        template = Template(self.prompt)
        holes = {column: values.converted(f"prompt {column}", _inserted) for column in template.columns}
        return template.filled(holes, len(values))

    def shots(self, source: Source, solved: Solved) -> list[list[list[str]]] | None:
        """Each sample's examples, drawn from all rows whatever the limit. None asks the sample's own question."""
        if not (self.few_shot and (count := self.few_shot.count)):
            return None
        questions, examples = solved(source.values)
        pool, examples = solved(source.examples) if source.examples else (questions, examples)
        drawn = []
        for row in source.kept.tolist():
            others = (each for each in shuffled(len(pool), self.seed, row) if pool[each] != questions[row])
            drawn.append([examples[each] for each in islice(others, count)])
            if len(drawn[-1]) < count:
                raise InputError(
                    f"`few_shot` asks for {count:,} examples, but there are only {len(drawn[-1]):,} beside the "
                    "sample itself. Ask for fewer, or give more data."
                )
        return drawn

    def text_notes(self, **more: Sequence[str]) -> list[str]:
        """Point out a line break that the shell or YAML has left as two characters."""
        keys = ("prompt", "system", "answer_separator", "shot_separator")
        return [
            f"`{key}` holds a backslash and an n, not a line break. "
            "For a line break, write \"\\n\" in YAML, or $'\\n' in a shell."
            for key, texts in ({key: [getattr(self, key) or ""] for key in keys} | more).items()
            if any("\\n" in each and "\n" not in each for each in texts)
        ]


def _inserted(cell: Any) -> str:
    return "\n".join(map(text, cell)) if isinstance(cell, list) else text(cell)
