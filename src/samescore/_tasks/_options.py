"""Multiple choice: a question's options, which one its target names, and the options' scores as one array."""

import ast
import json
import string
import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from samescore._errors import RowError
from samescore._files.columns.cells import CellError, Notation, is_empty, refusal, shown, text

_MEANINGS = {
    "index": "an index from 0",
    "number": "a number from 1",
    "letter": "a letter from A",
    "text": "an option's text",
    "mixed": "a letter from A or a number from 1",
}
_LETTERS = {letter: place for place, letter in enumerate(string.ascii_uppercase)}


def listed_options(cell: Any) -> list[str]:
    """A list, or text that spells one as JSON or Python would, which is how it gets into a CSV file."""
    items = _parsed(cell) if isinstance(cell, str) else cell
    if not isinstance(items, list):
        raise refusal(cell, "a list of options")
    if any(item == "" or item is None for item in items):
        raise CellError("has an empty option, which has no likelihood.")
    try:
        options = [text(item) for item in items]
    except CellError as error:
        raise CellError(f"has an option that {error}") from None
    if len(options) < 2:
        raise CellError(f"is {shown(cell)}, but a question needs at least two options.")
    return options


def option_or_none(cell: Any) -> str | None:
    return None if is_empty(cell) else text(cell)


def options_of(cells: Sequence[str | None], row: int) -> list[str]:
    """From one column for each option. A question with fewer leaves the last ones empty."""
    options = [cell for cell in cells if cell is not None]
    if len(options) < 2 or None in cells[: len(options)]:
        problem = "is empty. A question needs at least two options, and only its last columns may be empty."
        raise RowError(f"choice {cells.index(None)}", row, problem)
    return options


def right_options(
    targets: Sequence[Any], choices: Sequence[Sequence[str]], given: str | None
) -> tuple[list[list[int]], str]:
    """Each question's right options, and how the targets were read. A list names several.

    Unless it is `given`, each of index, letter and text is tried on all rows, and those that fit must agree.

    >>> right_options(["B", ["A", "B"]], [["x", "y"], ["y", "z"]], None)
    ([[1], [0, 1]], 'letter')
    """
    items = [
        (row, each)
        for row, cell in enumerate(targets)
        for each in (cell if cell and isinstance(cell, list) else [cell])
    ]
    try:
        places, form = _named([each for _, each in items], [choices[row] for row, _ in items], given)
    except RowError as error:
        raise error.at(items[error.row][0]) from None
    right: list[list[int]] = [[] for _ in targets]
    for (row, _), place in zip(items, places, strict=True):
        if place in right[row]:
            raise RowError(
                "target",
                row,
                f"is {shown(targets[row])}, which names an option twice. List each right one once.",
            )
        right[row].append(place)
    return right, form


def _named(
    targets: Sequence[Any], choices: Sequence[Sequence[str]], given: str | None
) -> tuple[list[int], str]:
    readings = {
        form: [_option(form, *pair, is_given=bool(given)) for pair in zip(targets, choices, strict=True)]
        for form in ([given] if given else ["index", "letter", "text"])
    }
    fitting = [form for form, places in readings.items() if -1 not in places]
    if not (fitting or given) and max(readings["letter"]) >= 0:
        numbers = [_option("number", *pair) for pair in zip(targets, choices, strict=True)]
        if -1 not in (mixed := list(map(max, readings["letter"], numbers))):
            return mixed, "mixed"
    if not fitting:
        form = min(readings, key=lambda form: readings[form].count(-1))
        row = readings[form].index(-1)
        count = len(choices[row])
        if not given and readings[form].count(-1) == len(targets) and not _is_whole(targets[row]):
            problem = f"which is no index, letter or text of one of the {count} options."
        else:
            problem = f"which as {_MEANINGS[form]} names none of the {count} options."
        if not given and all(_option("number", *pair) >= 0 for pair in zip(targets, choices, strict=True)):
            problem += " If the targets count from 1, give `target_is: number`."
        if not given and Notation().spelling(targets[row]) == "boolean":
            problem += " If false is the first option and true the second, give `target_is: index`."
        raise RowError("target", row, f"is {shown(targets[row])}, {problem}")
    for one, other in combinations(fitting, 2):
        for row, (ours, theirs) in enumerate(zip(readings[one], readings[other], strict=True)):
            if ours != theirs:
                problem = (
                    f"is {shown(targets[row])}, which names one option as {_MEANINGS[one]} and another as "
                    f"{_MEANINGS[other]}. Give `target_is: {one}` or `target_is: {other}`."
                )
                raise RowError("target", row, problem)
    return readings[fitting[0]], fitting[0]


def padded_scores(prediction: Any, choices: Sequence[Sequence[str]], width: int) -> np.ndarray:
    """(N, width), with -inf after a question's last option."""
    scores = np.full((len(choices), width), -np.inf)
    for row, (given, options) in enumerate(zip(prediction, choices, strict=True)):
        try:
            values = np.asarray(given)
        except ValueError:
            values = np.asarray(None)
        if values.shape != (len(options),) or values.dtype.kind not in "fiu":
            problem = f"is {shown(given)}, but each of the {len(options)} options needs a log-likelihood."
            raise RowError("prediction", row, problem)
        scores[row, : len(options)] = values
    return scores


def _option(form: str, target: Any, options: Sequence[str], *, is_given: bool = False) -> int:
    """The option that a target names in one form, or -1."""
    if is_empty(target) or isinstance(target, list | dict | bytes):
        return -1
    word = text(target).strip()
    if form == "text":
        texts = [option.strip() for option in options]
        alike = [place for place, each in enumerate(texts) if each.casefold() == word.casefold()]
        return texts.index(word) if word in texts else alike[0] if len(alike) == 1 else -1
    if form == "letter":
        place = _LETTERS.get(word.removeprefix("(").removesuffix(")").upper(), -1)
    elif _is_whole(target) or (is_given and Notation().spelling(target) == "boolean"):
        place = Notation().whole(target) - (form == "number")
    else:
        return -1
    return place if 0 <= place < len(options) else -1


def _is_whole(target: Any) -> bool:
    return Notation().spelling(target) in ("whole", "padded")


def _parsed(cell: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(cell.strip())
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            continue
    return None
