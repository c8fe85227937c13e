"""How columns of labels are compared with each other: as integers or as text, and what looks wrong about them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from samescore._files.columns.cells import shown
from samescore._files.columns.conversion import Survey
from samescore._files.table import Table, fold

#: "names" is text, with class numbers replaced by the names that their file gives them.
LabelType = Literal["integers", "text", "names"]

# How R, pandas, Excel and Python write a missing value.
_MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}


class LabelColumn(NamedTuple):
    table: Table
    place: int

    @property
    def survey(self) -> Survey:
        survey: Survey = self.table.surveys[self.place]
        return survey

    @property
    def class_names(self) -> list[str]:
        return self.table.class_names.get(self.place, [])

    def note(self, topic: str, text: str) -> None:
        self.table.note(f"{topic} {self.place}", text.replace("{}", shown(self.table.columns[self.place]), 1))


def label_type(columns: Sequence[LabelColumn], *, are_ids: bool) -> LabelType:
    """The one type of columns whose labels are compared. What is assumed goes into their tables' notes."""
    if any(_needs_names(one, other) for one in columns for other in columns):
        for column in columns:
            if column.class_names:
                column.note(
                    "names", "the numbers in column {} were read as the class names that the file gives."
                )
        return "names"
    if all(column.survey.whole for column in columns) and not _zeros_count(columns, are_ids):
        for column in columns:
            if "boolean" in column.survey.spellings:
                column.note("booleans", "true and false in column {} were read as 1 and 0.")
        return "integers"
    _note_text(columns)
    return "text"


def _needs_names(one: LabelColumn, other: LabelColumn) -> bool:
    """Whether the other column spells the classes of `one` as words, or numbers them in another order."""
    names, others = one.class_names, other.class_names
    is_worded = not other.survey.whole and not other.survey.words.isdisjoint(names)
    return is_worded or (names != others and set(names) == set(others))


def _zeros_count(columns: Sequence[LabelColumn], are_ids: bool) -> bool:
    """Whether 01 differs from 1: among ids, and where the files could have stored numbers but chose strings."""
    are_strings = all(column.table.typed and column.survey.has_strings for column in columns)
    return (are_ids or are_strings) and any("padded" in column.survey.spellings for column in columns)


def _note_text(columns: Sequence[LabelColumn]) -> None:
    spelled: dict[str, str] = {}
    has_numbers = any("whole" in column.survey.spellings for column in columns)
    for column in columns:
        table, survey = column.table, column.survey
        if has_numbers and not survey.whole:
            first = survey.spellings.get("text", survey.spellings.get("fraction"))
            column.note(
                "labels",
                f"labels are compared as text, since column {{}} is not all whole numbers "
                f"(from {table.unit} {first} on).",
            )
        words = sorted(map(table.notation.key, survey.words))
        if missing := sorted(_MISSING.intersection(words)):
            column.note(
                "missing",
                f"{missing[0]!r} in column {{}} counts as a label like any other. If it marks a missing value, "
                f"delete those rows, or skip such targets with the metric's ignore_index='{missing[0]}'.",
            )
        for word in words:
            if (other := spelled.setdefault(fold(word).rstrip("."), word)) != word:
                table.note("alike", f"{shown(other)} and {shown(word)} count as different labels.")
