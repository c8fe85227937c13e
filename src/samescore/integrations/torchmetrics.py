"""An existing torchmetrics metric as one of samescore's."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import is_text, listed
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement, Score, snake_case
from samescore._errors import InputError
from samescore._stats.statistics import Rows, Statistic
from samescore.integrations._libraries import library

_torchmetrics = library("torchmetrics", extra="torchmetrics")
_torch = library("torch", extra="torchmetrics")

__all__ = ["TorchMetric"]

_NOTE = (
    "computed by torchmetrics, on rank 0 and from all samples kept in memory. Each sample counts once, but its "
    "sums are rounded, it may guess from the values whether they are logits, and an undefined score may show as 0."
)
#: Attributes of every torchmetrics metric that have no bearing on its score.
_PLUMBING = frozenset(vars(_torchmetrics.SumMetric())) - {"nan_strategy"}


class TorchMetric(BuiltIn):
    """Runs a torchmetrics `Metric` or `MetricCollection` on each sample exactly once.

    The ranks keep predictions and targets. Rank 0 sorts them by content, and gives them to a copy of the metric
    in one `update`, on the metric's device. So the score does not depend on the batches or the ranks, but memory
    grows with the data, and the arithmetic and the conventions are those of torchmetrics. A note says so.

    The result key is the class's name in snake case, or the keys of the mapping that the metric returns.

    >>> from torchmetrics.classification import BinaryHammingDistance
    >>> TorchMetric(BinaryHammingDistance())([1, 0, 1, 1], [1, 0, 0, 1])["binary_hamming_distance"]
    0.25

    Args:
        metric: It is copied, and what it has seen so far is left out.
        inputs: The names of the columns of `inputs=` that `update` takes as keywords, such as `["indexes"]`.
    """

    accepts_weights = False

    def __init__(self, metric: Any, *, inputs: Sequence[str] = ()) -> None:
        if not isinstance(metric, _torchmetrics.Metric | _torchmetrics.MetricCollection):
            raise InputError(f"{metric!r} is not an instance of a torchmetrics Metric or MetricCollection.")
        if isinstance(inputs, str):
            raise InputError(f"inputs is {inputs!r}, but it must be a list of names.")
        self._metric = copy.deepcopy(metric)
        parts = {
            name: part
            for name, part in self._metric.named_modules()
            if isinstance(part, _torchmetrics.Metric)
        }
        for part in parts.values():
            part.distributed_available_fn = _never  # Rank 0 alone computes, so a sync would hang.
        self._device = next((part.device for part in parts.values()), "cpu")
        self._direction = {True: "higher", False: "lower"}.get(getattr(metric, "higher_is_better", None))  # type: ignore[arg-type]
        # The public attributes are the options, which make the signature and which all ranks must share.
        self.inputs = tuple(inputs) or None
        self.settings = {
            f"{path}.{name}".lstrip("."): value
            for path, part in parts.items()
            for name, value in vars(part).items()
            if not name.startswith("_") and name not in _PLUMBING and name not in part.metric_state
        }
        self.torchmetrics = _torchmetrics.__version__

    @property
    def name(self) -> str:  # type: ignore[override]
        return snake_case(type(self._metric).__name__)

    def _keys(self) -> Sequence[str]:
        return list(self._metric) if isinstance(self._metric, _torchmetrics.MetricCollection) else [self.name]

    def _measurements(self) -> Sequence[Measurement]:
        return [_Arguments(self.inputs or ())]

    def _scores(self, totals: Mapping[str, Any]) -> Mapping[str, Score]:
        rows = totals["rows"]
        columns = {
            name: self._restored(column[rows._sorted()]) for name, column in rows._encode()["columns"].items()
        }
        given = [columns.pop(name) for name in ("prediction", "target") if name in columns]
        self._metric.reset()
        try:
            self._metric.update(*given, **columns)
            values = self._metric.compute()
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{type(self._metric).__name__} refused the samples: {error}") from error
        finally:
            self._metric.reset()
        found = _leaves(values, "" if isinstance(values, Mapping) else self.name)
        return {
            key: Score(value, notes=[] if place else [_NOTE], direction=self._direction)  # type: ignore[arg-type]
            for place, (key, value) in enumerate(found)
        }

    def _restored(self, column: np.ndarray) -> Any:
        if is_text(column):
            return [json.loads(sample) for sample in column]
        return _torch.from_numpy(column).to(self._device)


@dataclass(frozen=True)
class _Arguments(Measurement):
    """What `update` takes, in the dtypes in which it came. Text is kept as JSON, so references stay together."""

    inputs: tuple[str, ...] = ()

    def measure(self, batch: Batch) -> Mapping[str, Statistic]:
        names = ["prediction", *(["target"] if "target" in batch.columns else []), *self.inputs]
        return {"rows": Rows(**{name: _column(batch, name) for name in names})}


def _column(batch: Batch, name: str) -> Any:
    column = batch.given(name)
    if is_text(column):
        return np.array([json.dumps(sample, ensure_ascii=False) for sample in listed(column)], object)
    array = batch.array(name)
    batch.refuse_nan(name, array)
    return array


def _leaves(values: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Each tensor of a nested value, under the path to it."""
    if isinstance(values, Mapping | list | tuple):
        for name, value in values.items() if isinstance(values, Mapping) else enumerate(values):
            yield from _leaves(value, f"{key}_{name}" if key else str(name))
    else:
        yield key, values


def _never() -> bool:
    return False
