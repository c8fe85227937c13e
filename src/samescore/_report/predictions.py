"""What was scored, sample by sample, brought back into the order of the dataset on rank 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np

from samescore._arrays import as_array, take
from samescore.metrics._rowwise import ScoreType


@dataclass(frozen=True)
class Predictions:
    """Each column is an array or a list, in the order of the dataset. `ids` are those that the result kept."""

    ids: np.ndarray
    prediction: Any
    target: Any = None
    weight: Any = None
    slices: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    #: What class scores are, if the model is known to give one kind. Else only a metric's `scores=` can tell.
    scores: ScoreType | None = None

    @classmethod
    def of_batches(cls, batches: Sequence[Mapping[str, Any]], rows: Sequence[Any] | None = None) -> Self:
        """From the arguments of each `add`. `rows` has each batch's row numbers, unless they came in order."""
        first = batches[0]

        def column(name: str, part: str | None = None) -> Any:
            if first.get(name) is None:
                return None
            return in_order([each[name] if part is None else each[name][part] for each in batches], rows)

        return cls(
            as_array(column("ids"), "ids"),
            column("prediction"),
            column("target"),
            column("weight"),
            {part: column("slices", part) for part in first.get("slices", ())},
            {part: column("inputs", part) for part in first.get("inputs", ())},
        )


def in_order(parts: Sequence[Any], rows: Sequence[Any] | None) -> Any:
    """One column from its parts.

    >>> in_order([["c", "a"], ["b"]], [[2, 0], [1]])
    ['a', 'b', 'c']
    """
    alike = all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts)
    whole = np.concatenate(parts) if alike else list(chain.from_iterable(parts))
    return whole if rows is None else take(whole, np.argsort(np.concatenate(rows)))
