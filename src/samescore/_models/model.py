"""What the command line needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from samescore._core.metric import Metric

Task = Literal["classification", "regression"]
Columns = Mapping[str, list[Any]]


class Model(ABC):
    """A loaded model that is bound to the rows of a dataset."""

    #: Each row's length, so that like rows can share a batch; None if it is not known.
    lengths: Sequence[int] | None = None
    notes: Sequence[str] = ()

    @abstractmethod
    def __call__(self, rows: Sequence[int]) -> Any:
        """One prediction for each of these rows."""

    def fit(self, metrics: list[Metric], target: Any) -> tuple[list[Metric], Any]:
        """The metrics and the target in the terms of this model's outputs. A bad target raises a `RowError`."""
        return metrics, target
