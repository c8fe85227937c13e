"""The one column reader. A column is read once for each distinct declaration, so no metric affects another's input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from samescore._engine.declaration import Columns
from samescore._errors import InputError
from samescore._files import Chunk, Field, read, stream
from samescore._files.table import ColumnKey


@dataclass(frozen=True)
class ColumnChunk:
    """Consecutive rows."""

    #: The other fields by name, and the place of each row in its file.
    chunk: Chunk
    #: The prediction and the target for each reading. One that is in no file is None.
    pairs: dict[Columns, tuple[Any, Any]]


class ColumnReader:
    """Reads a prediction and its targets in each way, and other fields once. The targets set the rows' order."""

    def __init__(
        self,
        readings: Iterable[Columns],
        *,
        prediction: Field | None = None,
        targets: Sequence[Field] = (),
        others: Mapping[str, Field] | None = None,
        join: ColumnKey | None = None,
    ) -> None:
        """The kinds of `prediction` and `targets` are ignored. Several targets are files of references."""
        self._join = join
        given = {f"target {place + 1}" if place else "target": each for place, each in enumerate(targets)}
        given |= {"prediction": prediction} if prediction else {}
        #: All that is read. The first reading's fields are named "target" and "prediction".
        self.fields: dict[str, Field] = {}
        self._names: dict[Columns, dict[str, str]] = {}
        for place, reading in enumerate(dict.fromkeys(readings)):
            names = self._names[reading] = {role: f"{role} ({place})" if place else role for role in given}
            for role, each in _read_as(reading, given).items():
                self.fields[names[role]] = replace(each, holds_ids=reading.holds_ids, group=str(reading))
        self.fields |= others or {}
        for each in self.fields.values():
            _ = each.indices  # A missing column is reported now.

    def __iter__(self) -> Iterator[ColumnChunk]:
        references = [each for each in self.fields.values() if each.kind == "references"]
        are_lists = any(map(_has_several, references))
        return (self._paired(chunk, are_lists) for chunk in stream(self.fields, join=self._join))

    def read(self) -> ColumnChunk:
        """All rows at once."""
        return self._paired(read(self.fields, join=self._join), are_lists=False)

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed. It is complete once all rows have been read."""
        return list(dict.fromkeys(note for each in self.fields.values() for note in each.table.notes))

    def _paired(self, chunk: Chunk, are_lists: bool) -> ColumnChunk:
        pairs = {}
        for reading, names in self._names.items():
            targets = [chunk[name] for role, name in names.items() if role != "prediction"]
            target = targets[0] if targets else None
            if targets and reading.target == "references":
                target = [list(chain(*row)) for row in zip(*targets, strict=True)]
                if not are_lists and all(len(each) == 1 for each in target):
                    target = [each[0] for each in target]
            elif targets[1:]:
                target = [list(row) for row in zip(*targets, strict=True)]
            pairs[reading] = chunk[names["prediction"]] if "prediction" in names else None, target
        return ColumnChunk(chunk, pairs)


def as_spelled(field: Field) -> Field:
    """The field as numbers or labels if its whole column spells them, and else as text."""
    field = replace(field, kind="auto")
    is_text = len(field.indices) == 1 and "text" in field.survey().spellings and not field.survey().lists
    return replace(field, kind="text") if is_text else field


def _read_as(reading: Columns, given: Mapping[str, Field]) -> dict[str, Field]:
    if "target 2" in given and reading not in (Columns(), Columns("text", "references")):
        raise InputError("Only text metrics take several --references. Give one file.")
    kinds = {role: reading.prediction if role == "prediction" else reading.target for role in given}
    declared = {role: replace(given[role], kind=kind) for role, kind in kinds.items() if kind}
    spelled = {role: as_spelled(given[role]) for role, kind in kinds.items() if not kind}
    if any(each.kind == "text" for each in spelled.values()):  # Else "7" on one side would never equal 7.
        spelled |= {role: replace(each, kind="text") for role, each in spelled.items() if _is_whole(each)}
    return {role: (declared | spelled)[role] for role in given}


def _is_whole(field: Field) -> bool:
    return len(field.indices) == 1 and field.survey().whole and not field.survey().lists


def _has_several(field: Field) -> bool:
    """Whether some row has several references. All chunks then give lists, so that they are of one type."""
    chunks = (
        stream({"": field}) if field.table.typed or field.indices[1:] or field.holds_printed_lists else ()
    )
    return any(len(row) > 1 for chunk in chunks for row in chunk[""])
