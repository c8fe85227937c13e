"""A user's own model: `file.py:name`."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

from samescore._arrays import length_of
from samescore._errors import InputError
from samescore._models.model import Columns, Model
from samescore._models.source import load_object


class Function(Model):
    """A function from a batch, a mapping of column to list, to one prediction per row; or a class that is built
    once with `device=` and then called like that."""

    def __init__(self, reference: str, columns: Columns, inputs: Sequence[list[Any]], device: str) -> None:
        found = load_object(reference)
        if bool(inspect.isclass(found)):
            try:
                inspect.signature(found).bind(device=device)
            except TypeError as error:
                raise InputError(
                    f"{reference} is a class, so it must be built by {found.__name__}(device=...): {error}."
                ) from None
            found = found(device=device)
        if not callable(found):
            raise InputError(f"{reference} cannot be called. Name a function, or a class with __call__.")
        torch = sys.modules.get("torch")
        if torch and isinstance(found, torch.nn.Module):
            found.eval()
        self._reference, self._function, self._columns = reference, found, columns
        if inputs and all(isinstance(text, str) for column in inputs for text in column):
            self.lengths = [sum(map(len, texts)) for texts in zip(*inputs, strict=True)]

    def __call__(self, rows: Sequence[int]) -> Any:
        batch = {name: [column[row] for row in rows] for name, column in self._columns.items()}
        prediction = self._function(batch)
        if (length := length_of(prediction)) != len(rows):
            came = type(prediction).__name__ if length is None else f"{length:,} predictions"
            raise InputError(
                f"{self._reference} returned {came} for {len(rows):,} rows. Return one for each row."
            )
        return prediction
