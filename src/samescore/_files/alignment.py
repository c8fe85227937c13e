"""Notice files that are paired in order, although a column of ids or names says otherwise, or is scored as text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product

from samescore._errors import InputError
from samescore._files.columns.cells import CellError, shown
from samescore._files.columns.fast_paths import to_list
from samescore._files.columns.fields import Field
from samescore._files.formats.lines import Lines
from samescore._files.table import Table, fold

_MAX_ROWS = 1000
_MAX_COLUMNS = 30
_ID_NAME = re.compile(r"(.*[ _.-])?([qu]?id|idx|uuid|key|(file ?)?(name|path)|file|image)", re.I)
_LEADING_ID = re.compile(r"\s*([!-~]*[0-9][!-~]*)(\s|$)")


def note_unused_ids(fields: Mapping[str, Field]) -> None:
    """Only the first rows are compared. They are the same for any number of workers."""
    used: dict[Table, set[int]] = {}
    for field in fields.values():
        used.setdefault(field.table, set()).update(() if field.kind in ("keys", "cells") else field.indices)
    if len(used) < 2:
        return
    if len(lines := [table for table in used if type(table) is Lines]) > 1:
        _note_leading_ids(lines)
    tables = [table for table in used if table.has_header]
    heads = {table: _possible_ids(table, used[table]) for table in tables} if len(tables) > 1 else {}
    for table in tables[1:]:
        pairs = product(heads[table].items(), heads[tables[0]].items())
        found = [(_disagreement(*ours, *theirs), ours[0], theirs[0]) for ours, theirs in pairs]
        strength, ours, theirs = max(found, default=(0, "", ""))
        if strength:
            names = (
                ours.strip().lower()
                if fold(ours) == fold(theirs)
                else ",".join(_own_first(table, ours, theirs))
            )
            table.note(
                "unused ids",
                f"its {shown(ours)} differs from {shown(theirs)} in {tables[0].name} on some rows, but rows were "
                f"paired in order. To pair them by id, pass --id {names}.",
            )


def _own_first(table: Table, ours: str, theirs: str) -> list[str]:
    """--id takes the first name that a file has, so a name that both files have must come last."""
    return [ours, theirs] if table.has(theirs) else [theirs, ours]


def _disagreement(name: str, ids: list[str], other_name: str, others: list[str]) -> int:
    """2 for the same values in another order, 1 for other values under the same name of an id, and else 0."""
    if all(ours == theirs for ours, theirs in zip(ids, others, strict=False)):
        return 0
    is_named = bool(_ID_NAME.fullmatch(name.strip()) or _ID_NAME.fullmatch(other_name.strip()))
    is_namesake = fold(name) == fold(other_name)
    if 2 * len(set(ids) & set(others)) > min(len(ids), len(others)):
        return 2 if is_named or is_namesake else 0
    return int(is_named and is_namesake)


def _possible_ids(table: Table, used: Iterable[int]) -> dict[str, list[str]]:
    """The first values of each unused column in which they are all different, and no fractions."""
    indices = sorted(set(range(len(table.columns))).difference(used))[:_MAX_COLUMNS]
    found = {}
    for index, cells in zip(indices, _first_cells(table, indices), strict=False):
        try:
            ids = [table.notation.key(cell) for cell in cells]
        except CellError:
            continue
        if len(set(ids)) == len(ids) and "fraction" not in map(table.notation.spelling, cells[:20]):
            found[table.columns[index]] = ids
    return found


def _note_leading_ids(tables: Sequence[Table]) -> None:
    """Kaldi's form: each line starts with its own id, which has a digit in it."""
    seen: set[str] = set()
    for table in tables:
        lines = [line for cells in _first_cells(table, [0]) for line in cells if line.strip()]
        ids = {found[1] for found in map(_LEADING_ID.match, lines) if found}
        if len(ids) != len(lines) or len(ids) < 2 or all(len(line.split()) == 1 for line in lines):
            continue
        if ids & seen:
            advice = "If it is an id, pass --id 1."
            table.note(
                "leading ids",
                f"each line starts with another word, such as {shown(min(ids))}, which was scored as text. {advice}",
            )
        seen |= ids


def _first_cells(table: Table, indices: Sequence[int]) -> list[list[str]]:
    """A file that cannot be read gives none, and its error comes when it is scored."""
    try:
        blocks = islice(table.blocks(indices), 1) if indices else ()
        return [to_list(cells[:_MAX_ROWS]) for block in blocks for cells in block.cells]
    except InputError:
        return []
