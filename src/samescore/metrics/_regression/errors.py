"""The mean, and errors between numbers."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from samescore._arrays import Array, cast, kernel, kind, namespace
from samescore._engine.batch import Batch
from samescore._engine.batch_buffer import Screen, Screened
from samescore._engine.declaration import Declaration
from samescore._engine.metric import BuiltIn, Measurement, Score
from samescore._errors import InputError
from samescore._stats.exact import errors_and_digits
from samescore._stats.statistics import Statistic, Sum
from samescore._stats.threads import in_parts
from samescore.metrics._rowwise import row_sums

_EPSILON = sys.float_info.epsilon
_HUGE_MAPE = 1e6  # One target of 0 among a billion gives more, if its error is about 1.


@dataclass(frozen=True, kw_only=True)
class Mean(BuiltIn):
    """The mean of the prediction, such as a loss for each sample. It needs no target.

    A sample that is an array counts once, with its own mean.

    >>> Mean()(np.float32([2**24, 1, 1, -(2**24)]))["mean"]
    0.5
    """

    name = "mean"
    _aliases = ("mean_metric",)
    takes = "numbers"
    _family = "regression"
    _inputs = "numbers"
    _reference = "NumPy"

    def _measurements(self) -> list[Measurement]:
        return [Values()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, float]:
        return {"mean": totals["value"].mean}

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), needs_target=False)


@dataclass(frozen=True, kw_only=True)
class _FromErrors(BuiltIn):
    takes = "numbers"
    _family = "regression"
    _inputs = "numbers; numbers"
    _reference = "scikit-learn"
    higher_is_better = False
    _squared: ClassVar[bool] = True

    def _finished(self, means: np.ndarray) -> np.ndarray:
        return means

    def _measurements(self) -> list[Measurement]:
        return [Errors(self._squared)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        return {self.name: over_outputs(self._finished(np.atleast_1d(totals["error"].mean)).tolist())}

    def _many_scores(
        self, sums: Mapping[str, np.ndarray], weights: np.ndarray, *, alone: bool
    ) -> dict[str, np.ndarray]:
        return {self.name: self._finished(sums["error"].reshape(len(weights), -1) / weights[:, None]).mean(1)}


@dataclass(frozen=True, kw_only=True)
class Mse(_FromErrors):
    """The mean squared error: the mean of (prediction - target)^2.

    Prediction and target have one shape. (N, K) is K outputs, whose scores are averaged and listed in `details`.
    With more axes, such as images, each sample counts once, with its own mean.

    >>> Mse()([1.0, 4.0], [2.0, 1.0])["mse"]
    5.0
    """

    name = "mse"
    _aliases = ("mean_squared_error",)


@dataclass(frozen=True, kw_only=True)
class Rmse(_FromErrors):
    """The root of the mean squared error. Shapes are as for `Mse`; each of K outputs has its own root.

    >>> Rmse()([1.0, 8.0], [2.0, 1.0])["rmse"]
    5.0
    """

    name = "rmse"

    def _finished(self, means: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(means))


@dataclass(frozen=True, kw_only=True)
class Mae(_FromErrors):
    """The mean absolute error: the mean of |prediction - target|. Shapes are as for `Mse`.

    >>> Mae()([1.0, 4.0], [2.0, 1.0])["mae"]
    2.0
    """

    name = "mae"
    _aliases = ("mean_absolute_error",)
    _squared = False


@dataclass(frozen=True, kw_only=True)
class Mape(_FromErrors):
    """The mean absolute percentage error, as a fraction: the mean of |prediction - target| / |target|.

    Shapes are as for `Mse`. As in scikit-learn, a target of 0 counts as 2.2e-16, which makes the score huge.

    >>> Mape()([1.0, 4.0], [2.0, 4.0])["mape"]
    0.25
    """

    name = "mape"
    _aliases = ("mean_absolute_percentage_error",)

    def _measurements(self) -> list[Measurement]:
        return [RelativeErrors()]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        score = super()._scores(totals)[self.name]
        note = "huge, as happens when a target is 0 or nearly so. Use mae, or leave such rows out with mask=."
        return {self.name: replace(score, notes=[note] if score.value > _HUGE_MAPE else [])}


@dataclass(frozen=True)
class Values(Measurement):
    def measure(self, batch: Batch) -> dict[str, Statistic]:
        values = batch.numbers("prediction")
        refuse_infinite(batch, "prediction", values)
        return {"value": Sum(values if values.ndim == 1 else _sample_means(cast(values, "float64")))}


@dataclass(frozen=True)
class Errors(Screened):
    squared: bool

    @property
    def screen(self) -> Screen:
        return are_finite_vectors

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        return _errors(batch, squared=self.squared)


@dataclass(frozen=True)
class RelativeErrors(Screened):
    @property
    def screen(self) -> Screen:
        return are_finite_vectors

    def measure(self, batch: Batch) -> dict[str, Statistic]:
        return _errors(batch, squared=False, floor=_EPSILON)


def _errors(batch: Batch, *, squared: bool, floor: float | None = None) -> dict[str, Statistic]:
    target: Any
    prediction, target = batch.columns["prediction"], batch.columns.get("target")
    if not _are_float_vectors(prediction, target):
        prediction, target = number_pair(batch)
    if isinstance(prediction, np.ndarray):
        errors, digits = errors_and_digits(prediction, target, squared=squared, floor=floor)
    else:
        errors, digits = cast(prediction, "float64") - target, None
        errors = errors if floor is None else errors / abs(cast(target, "float64")).clip(floor)
        errors = errors * errors if squared else abs(errors)
    statistic = Sum._of({"values": errors if errors.ndim <= 2 else _sample_means(errors)})
    if digits is None:
        batch.read(finite_pair)
    elif errors.ndim == 1:
        statistic._digits = digits
    return {"error": statistic}


def number_pair(batch: Batch) -> tuple[Array, Array]:
    """Prediction and target as floats of one shape."""
    prediction, target = batch.numbers("prediction"), batch.numbers("target")
    if prediction.shape != target.shape or 0 in prediction.shape:
        raise InputError(
            f"The prediction has the shape {tuple(prediction.shape)} and the target {tuple(target.shape)}. "
            "They must be equal and not empty, as nothing is broadcast."
        )
    return _floats(prediction), _floats(target)


def finite_pair(batch: Batch) -> tuple[Array, Array]:
    prediction, target = number_pair(batch)
    refuse_infinite(batch, "prediction", prediction)
    refuse_infinite(batch, "target", target)
    return prediction, target


def refuse_infinite(batch: Batch, name: str, values: Array) -> None:
    if kind(values) != "f" or (type(values) is np.ndarray and all(in_parts(_all_finite, values.ravel()))):
        return
    bad = ~namespace(values).isfinite(values)
    if values.ndim == 1 or isinstance(values, np.ndarray):
        batch.refuse(name, bad, "is {}, but a finite number is needed.", values)
    else:  # Keeping the values to name one of them would fill the buffer with whole images.
        batch.refuse(name, bad.reshape(len(bad), -1).any(1), "holds NaN or infinity.")


def over_outputs(values: list[float]) -> Score:
    """The plain mean of the outputs' scores, which the details list if there are several."""
    if len(values) == 1:
        return Score(values[0])
    return Score(math.fsum(value / len(values) for value in values), {"per_output": values})


def are_finite_vectors(prediction: np.ndarray, target: np.ndarray) -> bool:
    return _are_float_vectors(prediction, target) and _all_finite(prediction) and _all_finite(target)


def _are_float_vectors(first: Any, second: Any) -> bool:
    """The usual batch, which needs no further reading."""
    both_on_host = type(first) is type(second) is np.ndarray
    return both_on_host and first.ndim == second.ndim == 1 and first.dtype.kind == second.dtype.kind == "f"


def _floats(values: Array) -> Array:
    return values if kind(values) == "f" else cast(values, "float64")


def _sample_means(values: Array) -> Array:
    if 0 in values.shape:
        raise InputError(f"The prediction has the shape {tuple(values.shape)}, so its samples are empty.")
    return row_sums(values) / math.prod(values.shape[1:])


@kernel
def _all_finite(values: np.ndarray) -> bool:
    finite = True
    for index in range(len(values)):
        finite &= values[index] - values[index] == 0
    return finite
