"""A short hash of the data, so that two results can be seen to be about the same samples."""

import hashlib
import json
from typing import Any

import numpy as np


class Version:
    """It depends on the values alone: not on the file's format, nor on the chunks in which they were read."""

    def __init__(self, *settings: str) -> None:
        self._hash = hashlib.sha256(json.dumps(settings).encode())

    def add(self, column: Any) -> None:
        if isinstance(column, np.ndarray):
            self._hash.update(np.ascontiguousarray(column).data)
        else:
            items = json.dumps(list(column), default=lambda value: getattr(value, "tolist", value.__str__)())
            self._hash.update(f"{items[1:-1]}, ".encode())

    def __str__(self) -> str:
        return self._hash.hexdigest()[:6]
