"""Batches of images: arrays, or lists in which every image has a size of its own."""

import importlib
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from samescore._arrays import Array, as_array, cast, is_array, kind, namespace, to_device
from samescore._engine.batch import SKIP, Batch, Check
from samescore._engine.metric import Measurement, Score, undefined
from samescore._errors import InputError, RowError, install
from samescore._stats.statistics import Statistic, Sum
from samescore._stats.threads import each

# How many values are measured at a time, since each becomes several float64 values on the way.
_HOST_VALUES = 2**17
_DEVICE_VALUES = 2**25
_THREADED_VALUES = 2**15  # A smaller run is mostly Python's work, which threads cannot share.

_RANGE = "Pass data_range=, such as 1 or 255."


class ImageMeasurement(Measurement):
    """Measures a batch in runs of equally sized images. All its statistics are sums."""

    #: The inputs that it reads, if they are there.
    inputs: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def sums(self, batch: Batch) -> Mapping[str, Array]:
        """Values per sample, for a batch whose columns are arrays of numbers on its device."""

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        names = ["prediction", "target", *(name for name in self.inputs if batch.has(name))]
        columns = {name: batch.given(name) for name in names}

        def measured(rows: slice) -> tuple[Mapping[str, Array], list[Check]]:
            try:
                arrays = {name: _run(column, rows, name, batch.device) for name, column in columns.items()}
                run = Batch(arrays.pop("prediction"), arrays.pop("target"), arrays)
                sums = self.sums(run)
            except RowError as error:
                raise error.at(rows.start + error.row) from None
            return sums, [
                replace(check, bad=check.bad.reshape(run.size, -1).any(1), values=None)
                for check in run.checks
            ]

        runs = _runs(batch, columns)
        parts, checks = zip(*each(measured, runs, _shared_values(batch, columns, len(runs))), strict=True)
        late: dict[tuple[str, str, str], Array] = {}
        for rows, found in zip(runs, checks, strict=True):
            for check in found:
                key = (check.argument, check.problem, check.remedy)
                if key not in late:
                    late[key] = check.bad.new_zeros(batch.size)
                late[key][rows] |= check.bad
        for (name, problem, remedy), bad in late.items():
            batch.refuse(name, bad, problem, None, remedy)
        return {
            name: Sum(namespace(first).concatenate([part[name] for part in parts]) if parts[1:] else first)
            for name, first in parts[0].items()
        }


def refuse_pixels(batch: Batch, name: str, bad: Array, problem: str, remedy: str = SKIP) -> None:
    """Refuse where `bad`, of the column's shape, is true. `problem` continues "a value that ..."."""
    if batch.device is None:
        batch.refuse(name, bad, f"is {{}}, which {problem}", batch.given(name), remedy)
    else:  # Keeping the values to name one of them would fill the buffer with whole images.
        batch.refuse(name, bad, f"holds a value that {problem}", None, remedy)


def misshapen(batch: Batch, name: str, problem: str) -> RowError:
    """The error for a run whose images have the wrong shape."""
    return RowError(name, 0, f"has the shape {tuple(batch.given(name).shape[1:])}, but {problem}")


def pair(batch: Batch, counted: Array | None = None) -> tuple[Array, Array]:
    """Prediction and target in float64, of one shape, and finite. Where not `counted` they are zero."""
    prediction, target = batch.given("prediction"), batch.given("target")
    if prediction.shape != target.shape or 0 in target.shape:
        raise misshapen(
            batch,
            "prediction",
            f"its target has {tuple(target.shape[1:])}. They must be equal and not empty.",
        )
    xp, sides = namespace(prediction), []
    for name, side in (("prediction", prediction), ("target", target)):
        side = side if counted is None else xp.where(counted, side, xp.zeros_like(side))
        if kind(side) == "f":
            refuse_pixels(batch, name, ~xp.isfinite(side), "is not a finite number.")
        sides.append(cast(side, "float64"))
    return sides[0], sides[1]


def range_of(batch: Batch, data_range: float | None) -> float:
    """The value of white: as given, else 255 for integers and 1 for floats, which the target must bear out."""
    if data_range is not None:
        return data_range
    target = batch.given("target")
    if (kind(batch.given("prediction")) == "i") != (kind(target) == "i"):
        raise InputError(
            f"Only one of prediction and target holds integers, so their scale is unclear. {_RANGE}"
        )
    top, held = (255, "integers") if kind(target) == "i" else (1, "floats")
    wide = target if kind(target) == "f" else cast(target, "int64")
    problem = f"is not from 0 to {top}, the usual range of {held}. {_RANGE}"
    refuse_pixels(batch, "target", (wide < 0) | (wide > top), problem, "")
    return top


def require_positive(metric: Any, *options: str) -> None:
    for option in options:
        value = getattr(metric, option)
        if isinstance(value, int | float) and not 0 < value < math.inf:
            raise InputError(f"{metric.name}: {option} is {value!r}, but it must be above 0.")


def require_within(metric: Any, option: str, least: float, most: float) -> None:
    value = getattr(metric, option, None)
    if value is not None and not least <= value <= most:
        raise InputError(f"{metric.name}: {option} is {value!r}, but it must be from {least:g} to {most:g}.")


def mean_of_counted(totals: Mapping[str, Any], needs: str) -> Score:
    """The mean of the sum "value" over the images that the sum "counted" marks."""
    images, left_out = totals["counted"].sum.tolist()
    if not images:
        return undefined(f"no image has {needs}")
    notes = [f"the mean leaves out {left_out:,.6g} of the images, as each needs {needs}."]
    return Score(totals["value"].sum / images, {"images": images}, notes if left_out else [])


def quotients(sums: Array, counts: Array) -> dict[str, Array]:
    """The statistics that `mean_of_counted` reads."""
    xp, counted = namespace(sums), counts > 0
    return {"value": sums / xp.where(counted, counts, 1), "counted": xp.stack([counted, ~counted], -1)}


def extra(module: str, metric: str) -> Any:
    """Import a module of the `vision` extra, or raise an error that names the extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise InputError(f"{metric} needs {package}. {install('vision')}") from error


def _runs(batch: Batch, columns: Mapping[str, Any]) -> list[slice]:
    step = batch.size
    lists = [column for column in columns.values() if isinstance(column, Sequence)]
    if any(is_array(column[0]) or isinstance(column[0], Sequence) for column in lists):
        step = 1
    elif not lists:
        values = math.prod(columns["prediction"].shape[1:]) or 1
        step = max(1, (_HOST_VALUES if batch.device is None else _DEVICE_VALUES) // values)
    return [slice(start, start + step) for start in range(0, batch.size, step)]


def _shared_values(batch: Batch, columns: Mapping[str, Any], runs: int) -> int:
    """About how much work threads could share. None of an accelerator's, as each thread has its own stream."""
    if runs == 1 or batch.device is not None:
        return 0
    firsts = [column[0] for column in columns.values()]
    if not all(
        isinstance(first, np.ndarray | np.generic) or getattr(first, "is_cpu", False) for first in firsts
    ):
        return 0
    values: int = batch.size * math.prod(firsts[0].shape)
    return 4 * values if values >= runs * _THREADED_VALUES else 0


def _run(column: Any, rows: slice, name: str, device: Any) -> Array:
    run = column[rows]
    # One image of a list needs no copy.
    array = as_array(run[0], name)[None] if len(run) == 1 and is_array(run[0]) else as_array(run, name)
    if isinstance(array, np.ndarray) and kind(array) == "U":
        raise RowError(name, 0, "holds strings, but numbers are needed.")
    return to_device(array, device)
