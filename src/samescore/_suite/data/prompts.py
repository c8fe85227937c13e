"""Generation and multiple choice: prompts, right answers, few-shot examples, and answers found by a pattern."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from samescore._errors import InputError, RowError
from samescore._files.columns.cells import is_empty, shown, text
from samescore._suite.config.schema import DatasetEntry
from samescore._suite.config.template import Template
from samescore._suite.data import choices
from samescore._suite.data.draws import shuffled
from samescore._suite.data.rows import Values


@dataclass(frozen=True)
class Prompted:
    """All rows of the data, whatever the limit, so that a limit changes no sample."""

    prompts: list[str] | None
    options: list[list[str]] | None
    #: Each sample's references, or the index of its right option.
    targets: list[Any] | None
    notes: list[str] = field(default_factory=list)

    def question(self, row: int) -> tuple[Any, ...]:
        assert self.prompts is not None
        return self.prompts[row], self.options and self.options[row]

    def example(self, row: int) -> list[str]:
        assert self.prompts is not None
        assert self.targets is not None
        target = self.targets[row]
        return [self.prompts[row], self.options[row][target] if self.options else target[0]]


def columns_of(entry: DatasetEntry) -> dict[str, tuple[str, str]]:
    """What `prompted` reads as cells: for each field, the suite's key and the column."""
    holes = Template(entry.prompt).columns if entry.prompt else entry.input
    return {
        **{_target(place): ("target", column) for place, column in enumerate(entry.target)},
        **{f"prompt {column}": ("prompt" if entry.prompt else "input", column) for column in holes},
        **{
            f"choice {place}": ("choices", column)
            for place, column in enumerate(entry.choices.columns if entry.choices else ())
        },
    }


def prompted(entry: DatasetEntry, values: Values) -> Prompted:
    holes = {
        column: values.converted(name, _inserted)
        for name, (key, column) in columns_of(entry).items()
        if key in ("prompt", "input")
    }
    prompts = (
        Template(entry.prompt).filled(holes, len(values))
        if entry.prompt
        else next(iter(holes.values()), None)
    )
    try:
        if entry.choices is None:
            return Prompted(prompts, None, _references(entry, values) if entry.target else None)
        options = _options(entry, values)
        targets, form = choices.right_options(values["target"], options, entry.target_is)
    except RowError as error:
        raise values.refusal(error.argument, error.row, error.problem) from None
    notes = []
    if form == "index" and entry.target_is is None and 0 not in targets:
        notes.append(
            f"{values.fields['target'].table.name}: the targets were read as indices from 0, but none is 0. "
            "If they count from 1, give `target_is: number`."
        )
    return Prompted(prompts, options, targets, notes)


def shots(samples: Prompted, size: int, pool: Prompted, count: int, seed: int) -> list[list[list[str]]]:
    """Each sample's examples. None asks the sample's own question, in whichever file it stands."""
    assert pool.prompts is not None
    drawn = []
    for row in range(size):
        own = samples.question(row)
        others = (each for each in shuffled(len(pool.prompts), seed, row) if pool.question(each) != own)
        drawn.append([pool.example(each) for each in islice(others, count)])
        if len(drawn[-1]) < count:
            raise InputError(
                f"`few_shot` asks for {count:,} examples, but there are only {len(drawn[-1]):,} beside the sample "
                "itself. Ask for fewer, or give more data."
            )
    return drawn


def extracted(pattern: str, texts: Sequence[str]) -> list[str | None]:
    r"""Of each text's first match, the first group that took part in it, or else all of it.

    >>> extracted(r"is (\d+)|(\w+)!", ["It is 12, or is 13", "Twelve!", "No idea"])
    ['12', 'Twelve', None]
    """
    matches = map(re.compile(pattern).search, texts)
    return [
        found and next((group for group in found.groups() if group is not None), found[0]).strip()
        for found in matches
    ]


def extracted_targets(pattern: str, targets: Sequence[list[str]], values: Values) -> list[list[str]]:
    found = [[each for each in extracted(pattern, references) if each] for references in targets]
    if [] in found:
        row = found.index([])
        raise values.refusal(
            "target", row, f"is {shown(targets[row][0])}, in which {pattern!r} finds nothing."
        )
    return found


def _target(place: int) -> str:
    return f"target {place + 1}" if place else "target"


def _inserted(cell: Any) -> str:
    return "\n".join(map(text, cell)) if isinstance(cell, list) else text(cell)


def _references(entry: DatasetEntry, values: Values) -> list[list[str]]:
    """Beside a real reference, an empty cell is none: an empty output would match it."""

    def texts(cell: Any) -> list[str]:
        items = cell if isinstance(cell, list) else [cell]
        return [text(item) for item in items if isinstance(item, str) or not is_empty(item)]

    columns = [values.converted(_target(place), texts) for place in range(len(entry.target))]
    rows = [[each for cell in row for each in cell] for row in zip(*columns, strict=True)]
    if [] in rows:
        raise InputError(f"{values.chunk.place(rows.index([]), 'target')}: there is no reference.")
    return [[each for each in row if each.strip()] or row[:1] for row in rows]


def _options(entry: DatasetEntry, values: Values) -> list[list[str]]:
    assert entry.choices is not None
    count = len(entry.choices.columns)
    if count == 0:
        return [list(entry.choices.texts)] * len(values)
    if count == 1:
        return values.converted("choice 0", choices.listed_options)
    columns = [values.converted(f"choice {place}", choices.option_or_none) for place in range(count)]
    return [choices.options_of(cells, row) for row, cells in enumerate(zip(*columns, strict=True))]
