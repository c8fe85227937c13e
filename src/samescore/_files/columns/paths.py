"""A column's name as a path into nested values, such as `choices.0.text` or `answers.*.text`."""

import re
from collections.abc import Sequence
from typing import Any

_INDEX = re.compile(r"-?[0-9]{1,9}")


def follow(value: Any, path: Sequence[str]) -> Any:
    """The value at the end of the path, or None. In a list, a number counts from 0 and `*` takes every item.

    >>> follow({"pairs": [["a", 1], ["b", 2]]}, ["pairs", "*", "0"]), follow([[1, 2]], ["0", "-1"])
    (['a', 'b'], 2)
    """
    for place, step in enumerate(path):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step == "*":
            return [follow(item, path[place + 1 :]) for item in value]
        elif isinstance(value, list) and _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
