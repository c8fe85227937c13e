"""Operations on columns of strings, which are NumPy arrays of Python `str` objects.

A string then costs its own length. NumPy's fixed-width type pads every string to the longest, and its StringDType
refuses lone surrogates, which file names can hold, and gives wrong places in `searchsorted` (NumPy 2.4).
"""

import numpy as np

from samescore._arrays import kind

_MAX_PADDING = 1 << 20  # in characters


def factorize(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each row's place among them. Only distinct strings are compared.

    >>> factorize(np.array(["b", "a", "b"], object))
    (array(['a', 'b'], dtype=object), array([1, 0, 1]))
    """
    if kind(column) != "U":
        return np.unique(column, return_inverse=True)
    strings = column.tolist()
    places = {string: place for place, string in enumerate(sorted(set(strings)))}
    return np.array(list(places), object), np.fromiter(
        map(places.__getitem__, strings), np.int64, len(strings)
    )


def lexical_order(keys: list[np.ndarray]) -> np.ndarray:
    """Row numbers, sorted by the first key, then by the second, and so on."""
    return np.lexsort([factorize(key)[1] if kind(key) == "U" else key for key in reversed(keys)])


def for_users(column: np.ndarray) -> np.ndarray:
    """Strings in NumPy's fixed-width type, which `np.strings` needs, unless the padding would outweigh them."""
    if column.dtype != object:
        return column
    lengths = np.fromiter(map(len, column.flat), np.int64, column.size)
    padded = column.size * int(lengths.max(initial=0))
    return column.astype(str) if padded <= 4 * lengths.sum() + _MAX_PADDING else column
