"""Scores alone on stdout, for scripts: one line for each system or for each sample, with tabs between numbers."""

import json
import sys
from collections.abc import Sequence

import numpy as np

from samescore._errors import InputError
from samescore._report.entry import Entry
from samescore._results.display import printable


def print_scores(entries: Sequence[Entry]) -> None:
    """Several systems' lines start with their names."""
    for entry in entries:
        name = [printable(entry.model)] if len(entries) > 1 else []
        print(*name, *(json.dumps(np.asarray(score).tolist()) for score in entry.result.values()), sep="\t")
        _print_notes(entry)


def print_sample_scores(entry: Entry, *, header: bool, ids: bool) -> None:
    """The lines are in the order of the file, or of the ids if those are shown."""
    columns = entry.result.per_sample()
    if missing := [key for key in entry.result if key not in columns]:
        raise InputError(f"{missing[0]} has no score for a single sample. Leave it out, or --sentence-level.")
    names = ["id"] * (ids or not np.array_equal(columns["id"], np.arange(entry.result.count))) + list(
        entry.result
    )
    if header:
        print(*names, sep="\t")
    for row in zip(*(columns[name].tolist() for name in names), strict=True):
        print(*(printable(str(value)) for value in row), sep="\t")
    _print_notes(entry)


def _print_notes(entry: Entry) -> None:
    for note in [*entry.notes, *entry.result.notes]:
        print(printable(f"Note: {note}"), file=sys.stderr)
