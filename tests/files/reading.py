import numpy as np

from samescore._files import Field, Options, open_table, read


def plain(values):
    if isinstance(values, np.ndarray):
        return values.tolist()
    return [plain(value) for value in values] if isinstance(values, list) else values


def columns(path, kinds, **options):
    """The named columns as plain lists, and the table's notes as one text."""
    table = open_table(path, Options(**options), wanted=kinds)
    chunk = read({str(name): Field(table, name, kind) for name, kind in kinds.items()})
    return {name: plain(chunk[str(name)]) for name in kinds}, " ".join(table.notes)


def column(path, name, kind, **options):
    return columns(path, {name: kind}, **options)[0][name]
