"""Whatever a model returns, as data that can be stored and sent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from samescore._arrays import adopt, is_array, to_host


def plain(value: Any, name: str, other: Callable[[Any], Any] = repr) -> Any:
    """A copy made of arrays on the host, lists, dicts and scalars. Anything else goes through `other`."""
    if type(value) in (str, int, float):
        return value
    if is_array(value):
        value = adopt(value, name)
        return to_host(value).copy() if is_array(value) else plain(value, name, other)
    if isinstance(value, Mapping):
        return {str(key): plain(item, name, other) for key, item in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [plain(item, name, other) for item in value]
    return value if value is None or isinstance(value, str | int | float) else other(value)
