"""Wanted columns and their kinds. Types are settled for whole columns, before the first chunk is read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal

import numpy as np

from samescore._errors import InputError, RowError
from samescore._files.columns import conversion, fast_paths
from samescore._files.columns.cells import CellError, printed_strings, shown
from samescore._files.columns.conversion import Survey
from samescore._files.columns.labels import LabelColumn, LabelType, label_type
from samescore._files.table import Block, Cells, ColumnKey, Table

Kind = Literal["text", "references", "tags", "numbers", "sequences", "labels", "auto", "ids", "keys", "cells"]

_Kept = deque[tuple[Any, dict[int, Cells]]]  # for each block, its rows' numbers and its cells by column
_KEPT_BYTES = 96 << 20
_LIST_BYTES = 8 << 20  # about what a block takes as Python objects


@dataclass(frozen=True)
class Field:
    """One column or several of a table, read as one kind. None stands for the table's only column."""

    table: Table
    column: ColumnKey | Sequence[ColumnKey] | None
    kind: Kind
    #: Whether its labels are ids, among which 007 is not 7.
    holds_ids: bool = False
    #: Labels are compared within a group, so each group settles their type apart from the others.
    group: str = ""

    @cached_property
    def indices(self) -> list[int]:
        table = self.table
        if self.column is None:
            if table.default_column is not None:
                return [table.default_column]
            if len(table.columns) != 1:
                listed = ", ".join(map(shown, table.columns[:20]))
                raise InputError(f"{table.name} has {len(table.columns)} columns ({listed}). Name one.")
            return [0]
        wanted = [self.column] if isinstance(self.column, str | int) else self.column
        if len(wanted) != 1 and self.kind not in ("references", "numbers", "labels", "auto"):
            raise InputError(f"{table.name}: {len(wanted)} columns were named where one is needed.")
        return [table.index(column) for column in wanted]

    @cached_property
    def holds_printed_lists(self) -> bool:
        """Whether its first cells all spell lists of strings, as pandas writes them to CSV."""
        cells = [cell for index in self.indices for cell in self.table.head(index)]
        return any(map(printed_strings, cells)) and all(
            cell == "[]" or printed_strings(cell) for cell in cells
        )

    @property
    def needs_survey(self) -> bool:
        return self.kind in ("labels", "ids") or (self.kind == "auto" and len(self.indices) == 1)

    def survey(self) -> Survey:
        """How the first of its columns is spelled. This reads the table once, and is remembered."""
        _survey(self.table, [Field(self.table, self.indices[0] + 1, "labels")])
        found: Survey = self.table.surveys[self.indices[0]]
        return found


def _survey(table: Table, fields: Sequence[Field]) -> _Kept | None:
    """Survey the columns whose type depends on all their cells.

    That takes a reading of its own. Labels and scores are small once parsed, so the fields' cells are kept
    and returned, which spares a second reading, unless they outgrow `_KEPT_BYTES`.
    """
    needed = {index for field in fields if field.needs_survey for index in field.indices}
    surveys = {index: Survey() for index in needed - table.surveys.keys()}
    if not surveys:
        return None
    indices = list(dict.fromkeys(index for field in fields for index in field.indices))
    # Text may be kept as floats where no field can care how a number was spelled.
    scores = [field for field in fields if field.kind in ("numbers", "auto") and len(field.indices) == 1]
    spelled = {index for field in fields if field not in scores for index in field.indices}
    kept: _Kept = deque()
    room = _KEPT_BYTES
    for numbers, raw in table.blocks(indices):
        cells = dict(zip(indices, raw, strict=True))
        for index in indices:
            if index in surveys:
                cells[index] = surveys[index].add(numbers, cells[index], table.notation, index in spelled)
            elif room > 0 and index not in spelled and index not in needed:
                floats = fast_paths.plain_floats(cells[index], table.notation)
                cells[index] = cells[index] if floats is None else floats
        room -= sum(getattr(part, "nbytes", _LIST_BYTES) for part in cells.values())
        kept.append((numbers, cells))
        if room <= 0:
            kept.clear()
    table.surveys.update(surveys)
    return kept if room > 0 else None


def _resolved_kind(field: Field) -> Kind:
    if field.kind != "auto":
        return field.kind
    if len(field.indices) > 1:
        return "numbers"
    survey = field.survey()
    if "mapping" in survey.spellings:
        return "cells"
    # A lone 1.0 is how a spreadsheet spells a label, but [3.0, 2.0] are scores, and [3, 2] are ids.
    scores = survey.fractional or (survey.float_items and survey.whole)
    return "labels" if not scores else "sequences" if survey.ragged else "numbers"


def _label_type(kind: Kind, fields: Sequence[Field]) -> LabelType:
    """For the fields of one kind and group."""
    if kind == "ids":
        are_whole = all(field.survey().spellings.keys() <= {"whole", "empty"} for field in fields)
        return "integers" if are_whole else "text"
    columns = [LabelColumn(field.table, index) for field in fields for index in field.indices]
    return (
        label_type(columns, are_ids=any(field.holds_ids for field in fields)) if kind == "labels" else "text"
    )


class _Reader:
    """Reads one field from the blocks of its table. `group` has the fields that it is compared with."""

    def __init__(self, field: Field, kind: Kind, labels: LabelType, group: Sequence[Field]) -> None:
        self.table, self.indices, self._kind, self._labels = field.table, field.indices, kind, labels
        self._shapes: dict[int, tuple[int, ...]] = {}
        self._are_class_scores = field.kind == "auto" and any(each.kind == "labels" for each in group)
        # If the predictions are printed lists too, such a list is the answer.
        self._are_printed = (
            kind == "references"
            and field.holds_printed_lists
            and not any(each.kind == "text" and each.holds_printed_lists for each in group)
        )
        if self._are_printed:
            self._note(
                "each cell of column {} was read as a list of references. JSON Lines keeps such text as it is."
            )

    def _note(self, text: str) -> None:
        self.table.note(
            f"{self._kind} {self.indices[0]}", text.format(shown(self.table.columns[self.indices[0]]))
        )

    def read(self, numbers: Any, cells: Mapping[int, Cells]) -> Any:
        if self._kind == "numbers" and len(self.indices) > 1:
            matrix = fast_paths.plain_matrix([cells[index] for index in self.indices], self.table.notation)
            if matrix is not None:
                return matrix
        parts = []
        for index in self.indices:
            try:
                parts.append(self._column(index, cells[index]))
            except RowError as error:
                place, name = self.table.place(numbers[error.row]), self.table.columns[index]
                column = shown(name) if self.table.has_header else name
                raise InputError(f"{place}: column {column} {error.problem}") from None
        if self._kind == "references":
            rows = [list(chain(*row)) for row in zip(*parts, strict=True)]
            if [] in rows and "*" in self.table.columns[self.indices[0]].split("."):
                self._note("where {} finds nothing, the reference is the empty text, as in SQuAD 2.0.")
                rows = [row or [""] for row in rows]
            if [] in rows:
                raise InputError(f"{self.table.place(numbers[rows.index([])])}: there is no reference.")
            return rows
        if len(parts) == 1:
            return parts[0]
        if isinstance(parts[0], list):
            return [list(row) for row in zip(*parts, strict=True)]
        return np.stack(parts, axis=1)

    def _column(self, index: int, cells: Cells) -> Any:
        notation = self.table.notation
        match self._kind:
            case "cells":
                return fast_paths.to_list(cells)
            case "text":
                return conversion.texts(cells)
            case "references":
                return conversion.references(cells, are_printed=self._are_printed)
            case "tags":
                return conversion.tags(cells)
            case "keys":
                return conversion.strings(cells, notation.key)
            case "sequences" if self._are_class_scores:
                return conversion.padded_scores(
                    cells, notation, max(self.table.surveys[index].lengths - {None})
                )
            case "sequences":
                return conversion.sequences(cells, notation.number, np.float64)
        if index not in self._shapes:
            single = len(self.indices) == 1 and self._kind != "ids"
            self._shapes[index] = conversion.shape_of(cells) if single else ()
        shape = self._shapes[index]
        if self._kind == "numbers":
            return conversion.numbers(cells, notation, shape)
        if self._labels == "names" and (names := self.table.class_names.get(index)):
            by_number = {str(number): name for number, name in enumerate(names)}
            return conversion.strings(cells, lambda cell: by_number.get(label := notation.label(cell), label))
        if self._labels != "integers":
            # Among text labels, "[1]" is one more label; only a column of nothing but lists is lists.
            if shape and None not in self.table.surveys[index].lengths:
                return conversion.sequences(cells, notation.label, None)
            return conversion.strings(cells, notation.label)
        if shape and self.table.surveys[index].ragged:
            return conversion.sequences(cells, notation.whole, np.int64)
        return conversion.wholes(cells, notation, shape)


def convert(fields: Mapping[str, Field]) -> dict[Table, Iterator[Block]]:
    """Each table's blocks, holding the values of its fields in their order."""
    kept = {
        table: _survey(table, [field for field in fields.values() if field.table is table])
        for table in dict.fromkeys(field.table for field in fields.values())
    }
    kinds = {name: _resolved_kind(field) for name, field in fields.items()}
    groups: dict[tuple[Kind, str], list[Field]] = {}
    for name, field in fields.items():
        groups.setdefault((kinds[name], field.group), []).append(field)
    types = {key: _label_type(key[0], members) for key, members in groups.items()}
    readers: dict[Table, list[_Reader]] = {}
    for name, field in fields.items():
        group = [each for each in fields.values() if each.group == field.group]
        reader = _Reader(field, kinds[name], types[kinds[name], field.group], group)
        readers.setdefault(field.table, []).append(reader)
    return {table: _converted(table, own, kept[table]) for table, own in readers.items()}


def _converted(table: Table, readers: Sequence[_Reader], kept: _Kept | None) -> Iterator[Block]:
    indices = list(dict.fromkeys(index for reader in readers for index in reader.indices))
    if kept is None:
        blocks = ((numbers, dict(zip(indices, raw, strict=True))) for numbers, raw in table.blocks(indices))
    else:
        blocks = (kept.popleft() for _ in range(len(kept)))
    for numbers, cells in blocks:
        yield Block(numbers, [reader.read(numbers, cells) for reader in readers])


def read_whole(table: Table, *, verbatim: Iterable[ColumnKey] = ()) -> dict[str, list[Any]]:
    """Every column as a list of Python values, under its header, or its number if it has no header of its own.

    JSON, Parquet and arrays keep their own types. In other files a column that holds nothing but numbers
    becomes ints or floats, unless `verbatim` names it, and any other column is text.
    """
    table.find_all_columns()
    kept = {table.index(column) for column in verbatim}
    indices = range(len(table.columns))
    values: list[list[Any]] = [[] for _ in indices]
    for block in table.plain_blocks(indices) if indices else ():
        for column, cells in zip(values, block.cells, strict=True):
            column.extend(fast_paths.to_list(cells))
    if not values or not values[0]:
        raise no_rows(table)
    named: dict[str, list[Any]] = {}
    for index, (name, column) in enumerate(zip(table.columns, values, strict=True)):
        convert = None if table.typed else conversion.texts if index in kept else partial(_typed, table)
        if not name or name in named:
            name = str(index + 1)
            while name in named or name in table.columns:  # a header may be a number too
                name += "'"
        named[name] = convert(column) if convert else column
    return named


def _typed(table: Table, column: list[Any]) -> list[Any]:
    notation, spellings = table.notation, set()
    for cell in column:
        spellings.add(notation.spelling(cell))
        if not spellings <= {"whole", "fraction"}:
            return conversion.texts(column)
    convert: Callable[[Any], float] = notation.number if "fraction" in spellings else notation.whole
    try:
        return list(map(convert, column))
    except CellError:
        return conversion.texts(column)


def no_rows(table: Table) -> InputError:
    return InputError(f"{table.name} has no rows of data.")
