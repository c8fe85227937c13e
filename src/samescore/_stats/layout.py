"""What all batches of one evaluation must have in common, and how to say where two of them differ."""

from typing import Any

from samescore._arrays import kind
from samescore._errors import InputError
from samescore._stats.samples import Samples

#: The form of each statistic under its `measurement/name`, and under "" what the samples come with.
Layout = dict[str, Any]

_TYPES = {"U": "string", "b": "bool"}


def layout_of(samples: Samples, kept: bool) -> Layout:
    layout: Layout = {name: statistic._form() for name, statistic in samples.statistics.items()}
    tags = ["kept samples"] if kept else []
    if samples.ids is not None:
        tags.append(f"{_TYPES.get(kind(samples.ids), 'integer')} ids")
    for name, column in samples.slices.items():
        tags.append(f"the {_TYPES.get(kind(column), 'integer')} slice {name!r}")
    layout[""] = tags
    return layout


def combined(ours: Layout, others: Layout, mine: str, theirs: str) -> Layout:
    """The layout of both together, or an `InputError` in which `mine` and `theirs` name the two."""
    if not ours or not others:
        return ours or others
    if ours[""] != others[""]:
        had, has = (" and ".join(layout[""]) or "no ids or slices" for layout in (ours, others))
        raise InputError(f"{mine} came with {had}, but {theirs} with {has}. Give every batch the same.")
    for name in sorted(ours.keys() | others.keys()):
        first, second = ours.get(name, []), others.get(name, [])
        if first is not None and second is not None and first != second:
            raise InputError(
                f"{mine} gave {_describe(first)} for the statistic {name}, but {theirs} {_describe(second)}. "
                "The type of the labels and the number of classes or outputs must be the same throughout."
            )
    return {name: others[name] if form is None else form for name, form in ours.items()}


def _describe(form: list[Any]) -> str:
    if not form:
        return "nothing"
    words = []
    for part in form[1:]:
        if isinstance(part, bool):
            words.append(": strings" if part else ": numbers")
        else:
            words.append(f", {part}" if isinstance(part, str) else f" x {part}")
    return f"{form[0]}({''.join(words)[2:]})"
