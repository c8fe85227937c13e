"""Running a user's `measure`: plain inputs go in, and what comes out is checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import (
    adopt,
    as_array,
    device_of,
    is_array,
    is_text,
    kind,
    listed,
    namespace,
    to_device,
    to_host,
    widen,
)
from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement, Metric, name_of
from samescore._errors import InputError
from samescore._stats.statistics import Statistic

_SCORED = ("prediction", "target")


@dataclass(frozen=True, eq=False)
class CustomMeasurement(Measurement):
    metric: Metric
    stored_as: str

    @property
    def key(self) -> str:
        return self.stored_as

    def measure(self, batch: Batch) -> Mapping[str, Statistic]:
        prediction, target, inputs = batch.read(ragged_arguments if self.metric.ragged else plain_arguments)
        statistics = self.metric.measure(prediction, target, dict(inputs))
        owner = f"{type(self.metric).__name__}.measure"
        if not isinstance(statistics, Mapping):
            raise InputError(f"{owner} returned {type(statistics).__name__}. Return {{'name': ss.Sum(...)}}.")
        for name, statistic in statistics.items():
            if not isinstance(name, str) or not isinstance(statistic, Statistic):
                raise InputError(
                    f"{owner} returned {type(statistic).__name__} for {name!r}. "
                    "Map strings to ss.Sum, ss.Tally, ss.Min, ss.Max or ss.Rows."
                )
            if len(statistic) != batch.size:
                raise InputError(
                    f"{owner} returned {len(statistic):,} rows of {name!r} for {batch.size:,} samples. "
                    "The first axis of a statistic is the sample: leave the reducing to the engine."
                )
            for column in statistic._columns.values():
                _refuse_nan(batch, f"{name_of(self.metric)}'s {name}", column, statistic._lengths)
        if batch.device is None:
            return {name: statistic._map(to_host) for name, statistic in statistics.items()}
        return statistics


def plain_arguments(batch: Batch) -> tuple[Any, Any, dict[str, Any]]:
    """The arguments of `Metric.measure`."""
    return _arguments(batch, _plain)


def ragged_arguments(batch: Batch) -> tuple[Any, Any, dict[str, Any]]:
    return _arguments(batch, _ragged)


def _arguments(batch: Batch, prepare: Any) -> tuple[Any, Any, dict[str, Any]]:
    target = prepare(batch, "target") if "target" in batch.columns else None
    return prepare(batch, "prediction"), target, {name: prepare(batch, name) for name in batch.input_names}


def _plain(batch: Batch, name: str) -> Any:
    column = batch.given(name)
    if is_text(column):
        return _ragged(batch, name)
    try:
        array = batch.array(name)
    except InputError:
        return _ragged(batch, name)
    if name in _SCORED:
        batch.refuse_nan(name, array)
    if name in _SCORED or kind(array) != "b":  # A bool input selects, where 0 and 1 would index.
        array = widen(array)
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False  # It may be the caller's memory, and other metrics read it too.
    return array


def _ragged(batch: Batch, name: str) -> list[Any]:
    samples = []
    for sample in listed(batch.given(name)):
        if (
            is_array(sample)
            and not is_text(sample := adopt(sample, name))
            and not isinstance(sample, Sequence)
        ):
            sample = widen(to_device(as_array(sample, name), batch.device))
        samples.append(sample.item() if isinstance(sample, np.generic) else sample)
    if name in _SCORED and batch.device is None:
        batch.refuse(name, np.array(list(map(_is_missing, samples)), bool), "is None, or holds NaN.")
    return samples


def _is_missing(sample: Any) -> bool:
    if isinstance(sample, list | tuple):
        return any(isinstance(item, float) and item != item for item in sample)
    return sample is None or (isinstance(sample, float | np.ndarray) and bool(np.any(sample != sample)))


def _refuse_nan(batch: Batch, name: str, column: Any, lengths: np.ndarray | None) -> None:
    if lengths is None:
        batch.refuse_nan(name, column)
    elif kind(column) == "f" and len(column):
        device = device_of(column)
        found = (column != column).reshape(len(column), -1).any(-1)
        # With a running count of the bad rows, a sample's own count is the difference between its two ends.
        running = namespace(found).concatenate([found[:1] & False, found]).cumsum(0)
        edges = running[to_device(np.append(0, np.cumsum(lengths)), device)]
        batch.refuse(name, edges[1:] > edges[:-1], "holds NaN.")
