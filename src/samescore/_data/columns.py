"""The one column reader. A column is read once for each distinct `takes`, so no metric affects another's input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from samescore._errors import InputError
from samescore._files import Chunk, Field, Kind, read, stream
from samescore._files.table import Column

#: For each declaration, the kinds of its prediction and its target. Any other leaves them to the file.
_KINDS: dict[str | None, tuple[Kind, Kind]] = {
    "text": ("text", "references"),
    "labels": ("auto", "labels"),
    "numbers": ("numbers", "numbers"),
}


@dataclass(frozen=True)
class Columns:
    """Consecutive rows."""

    #: The other fields by name, and the place of each row in its file.
    chunk: Chunk
    #: The prediction and the target for each declaration. One that is in no file is None.
    pairs: dict[str | None, tuple[Any, Any]]


class ColumnReader:
    """Reads a prediction and its targets for each declaration, and other fields once. Targets set the order."""

    def __init__(
        self,
        declarations: Iterable[str | None],
        *,
        prediction: Field | None = None,
        targets: Sequence[Field] = (),
        others: Mapping[str, Field] | None = None,
        join: Column | None = None,
    ) -> None:
        """The kinds of `prediction` and `targets` are ignored. Several targets are files of references."""
        self._join = join
        given = {f"target {place + 1}" if place else "target": each for place, each in enumerate(targets)}
        given |= {"prediction": prediction} if prediction else {}
        #: All that is read. The first declaration's fields are named "target" and "prediction".
        self.fields: dict[str, Field] = {}
        self._names: dict[str | None, dict[str, str]] = {}
        for takes in dict.fromkeys(declarations):
            fields = _declared(given, takes)
            self._names[takes] = {role: f"{role} as {takes}" if self._names else role for role in fields}
            self.fields |= {self._names[takes][role]: each for role, each in fields.items()}
        self.fields |= others or {}
        for each in self.fields.values():
            _ = each.indices  # A missing column is reported now.

    def __iter__(self) -> Iterator[Columns]:
        references = [each for each in self.fields.values() if each.kind == "references"]
        are_lists = any(map(_has_several, references))
        return (self._columns(chunk, are_lists) for chunk in stream(self.fields, join=self._join))

    def read(self) -> Columns:
        """All rows at once."""
        return self._columns(read(self.fields, join=self._join), are_lists=False)

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed. It is complete once all rows have been read."""
        return list(dict.fromkeys(note for each in self.fields.values() for note in each.table.notes))

    def _columns(self, chunk: Chunk, are_lists: bool) -> Columns:
        pairs = {}
        for takes, names in self._names.items():
            targets = [chunk[name] for role, name in names.items() if role != "prediction"]
            target = targets[0] if targets else None
            if targets and self.fields[names["target"]].kind == "references":
                target = [list(chain(*row)) for row in zip(*targets, strict=True)]
                if not are_lists and all(len(each) == 1 for each in target):
                    target = [each[0] for each in target]
            pairs[takes] = chunk[names["prediction"]] if "prediction" in names else None, target
        return Columns(chunk, pairs)


def as_spelled(field: Field) -> Field:
    """The field as numbers or labels if its whole column spells them, and else as text."""
    is_text = len(field.indices) == 1 and "text" in field.survey().spellings and not field.survey().lists
    return replace(field, kind="text" if is_text else "auto")


def _declared(given: Mapping[str, Field], takes: str | None) -> dict[str, Field]:
    given = {role: replace(each, kind="auto") for role, each in given.items()}
    if "target 2" in given and takes not in ("text", None):
        raise InputError("Only text metrics take several --references. Give one file.")
    if kinds := _KINDS.get("text" if "target 2" in given else takes):
        return {role: replace(each, kind=kinds[role != "prediction"]) for role, each in given.items()}
    fields = {role: replace(as_spelled(each), holds_ids=takes == "ids") for role, each in given.items()}
    if any(each.kind == "text" for each in fields.values()):  # Else "7" on one side would never equal 7.
        fields |= {role: replace(each, kind="text") for role, each in fields.items() if _is_whole(each)}
    return fields


def _is_whole(field: Field) -> bool:
    return len(field.indices) == 1 and field.survey().whole and not field.survey().lists


def _has_several(field: Field) -> bool:
    """Whether some row has several references. All chunks then give lists, so that they are of one type."""
    chunks = stream({"": field}) if field.table.typed or len(field.indices) > 1 else ()
    return any(len(row) > 1 for chunk in chunks for row in chunk[""])
