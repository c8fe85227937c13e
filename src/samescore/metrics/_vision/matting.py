"""The four errors of alpha matting (Rhemann et al., 2009), on the scales that papers report."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import Array, cast, device_of, kind, namespace, to_device, to_host
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement, Score
from samescore._errors import InputError
from samescore.metrics._rowwise import row_sums
from samescore.metrics._vision.filters import bell, correlate
from samescore.metrics._vision.pixels import (
    ImageMeasurement,
    extra,
    mean_of_counted,
    misshapen,
    pair,
    quotients,
    range_of,
    refuse_pixels,
    require_positive,
    require_within,
)

_UNIT = 1000
_FAINTEST = 0.01  # The gradient's filter ends where its Gaussian falls to this.
_NEGLIGIBLE = 0.15  # A pixel whose alpha is less than this above its level counts as fully connected.


@dataclass(frozen=True, kw_only=True)
class _Matting(BuiltIn):
    takes = "images"
    _family = "vision"
    _inputs = "mattes; mattes; optionally `trimap`"
    _reference = "MMEval"
    higher_is_better = False

    #: The value of full opacity. By default it is 255 for integers and 1 for floats.
    data_range: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "data_range")

    def _scores(self, totals: Mapping[str, Any]) -> Mapping[str, Score | float]:
        return {self.name: totals["value"].mean / _UNIT}


@dataclass(frozen=True, kw_only=True)
class Sad(_Matting):
    """The sum of absolute differences of each matte, in thousands, averaged over the images.

    Mattes are (N, H, W), (N, 1, H, W), or a list in which their sizes may differ. With `inputs["trimap"]`, only
    its unknown pixels count: those that are 128 among 0 and 255, or true among bools.

    >>> Sad()([[[0.5, 0.5]]], [[[1.0, 0.0]]], inputs={"trimap": [[[128, 0]]]})["sad"]
    0.0005
    """

    name = "sad"

    def _measurements(self) -> list[Measurement]:
        return [AlphaDifferences(self.data_range)]


@dataclass(frozen=True, kw_only=True)
class MattingMse(_Matting):
    """The mean squared error of each matte's unknown pixels, averaged over the images. Inputs are as for `Sad`.

    >>> MattingMse()([[[0.5, 0.5]]], [[[1.0, 0.0]]], inputs={"trimap": [[[128, 0]]]})["matting_mse"]
    0.25
    """

    name = "matting_mse"

    #: Add the errors of the known pixels too, while still dividing by the unknown ones, as MMEval does.
    known_errors: bool = False

    def _measurements(self) -> list[Measurement]:
        return [AlphaSquares(self.data_range, self.known_errors)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        return {self.name: mean_of_counted(totals, "an unknown pixel")}


@dataclass(frozen=True, kw_only=True)
class GradientError(_Matting):
    """The summed squared difference of the gradients' lengths, in thousands. Inputs are as for `Sad`.

    Each matte is stretched to span 0 to 1, and filtered with the derivative of a Gaussian, its edges repeated.

    >>> GradientError()([[[0.2, 0.4]]], [[[0.0, 1.0]]])["gradient_error"]
    0.0
    """

    name = "gradient_error"

    #: The width of the Gaussian, in pixels.
    sigma: float = 1.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.1 <= self.sigma <= 39:  # Beyond these, the filter has no taps.
            raise InputError(f"gradient_error: sigma is {self.sigma}, but it must be from 0.1 to 39.")

    def _measurements(self) -> list[Measurement]:
        return [AlphaGradients(self.data_range, self.sigma)]


@dataclass(frozen=True, kw_only=True)
class ConnectivityError(_Matting):
    """The summed difference in how well each pixel is joined to the opaque core, in thousands.

    At each threshold, the core is the largest 4-connected region that both mattes reach; of equals, the first
    in reading order. Inputs are as for `Sad`. It runs on the host, and needs the `vision` extra.

    >>> ConnectivityError()([[[1.0, 0.0, 0.5]]], [[[1.0, 0.0, 0.0]]])["connectivity_error"]
    0.0005
    """

    name = "connectivity_error"

    #: The distance between thresholds.
    step: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "step")
        require_within(self, "step", 1e-5, 1)
        extra("scipy.ndimage", self.name)

    def _measurements(self) -> list[Measurement]:
        return [AlphaConnections(self.data_range, self.step)]


@dataclass(frozen=True)
class Mattes(ImageMeasurement):
    inputs = ("trimap",)

    data_range: float | None

    @abstractmethod
    def errors(self, prediction: Array, target: Array) -> Array:
        """The error of each pixel, for mattes (N, H, W) from 0 to 1."""

    def sums(self, batch: Batch) -> dict[str, Array]:
        prediction, target, unknown = self.read(batch)
        return {"value": row_sums(self.errors(prediction, target) * unknown)}

    def read(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Both mattes from 0 to 1, and where the trimap is unknown, each (N, H, W)."""
        prediction, target = pair(batch)
        if target.ndim != 3 and (target.ndim != 4 or target.shape[1] != 1):
            raise misshapen(batch, "prediction", "a matte is (H, W) or (1, H, W). For one, pass [matte].")
        opaque, shape = range_of(batch, self.data_range), (batch.size, *target.shape[-2:])
        unknown = batch.columns.get("trimap")
        if unknown is None:
            unknown = namespace(target).ones_like(target, dtype=bool)
        elif unknown.shape != target.shape:
            raise misshapen(batch, "trimap", f"its target has {tuple(target.shape[1:])}.")
        elif kind(unknown) != "b":
            trimap = cast(unknown, "float64")
            unknown, problem = trimap == 128, "is not 0, 128 or 255. Or pass bools, true where it is unknown."
            refuse_pixels(batch, "trimap", ~unknown & (trimap != 0) & (trimap != 255), problem, "")
        return prediction.reshape(shape) / opaque, target.reshape(shape) / opaque, unknown.reshape(shape)


class AlphaDifferences(Mattes):
    def errors(self, prediction: Array, target: Array) -> Array:
        return abs(prediction - target)


@dataclass(frozen=True)
class AlphaSquares(Mattes):
    known_errors: bool = False

    def errors(self, prediction: Array, target: Array) -> Array:
        return (prediction - target) ** 2

    def sums(self, batch: Batch) -> dict[str, Array]:
        prediction, target, unknown = self.read(batch)
        errors, pixels = self.errors(prediction, target), unknown.sum((1, 2))
        return quotients(
            row_sums(errors * (pixels[:, None, None] > 0 if self.known_errors else unknown)), pixels
        )


@dataclass(frozen=True)
class AlphaGradients(Mattes):
    sigma: float

    def errors(self, prediction: Array, target: Array) -> Array:
        return (self._lengths(prediction) - self._lengths(target)) ** 2

    def _lengths(self, mattes: Array) -> Array:
        xp, sigma = namespace(mattes), self.sigma
        radius = math.ceil(sigma * math.sqrt(-2 * math.log(math.sqrt(2 * math.pi) * sigma * _FAINTEST)))
        taps = bell(radius, sigma)
        smooth, slope = _unit(taps), _unit([offset * tap for offset, tap in enumerate(taps, -radius)])
        mattes = mattes - xp.amin(mattes, (1, 2))[:, None, None]
        spans = xp.amax(mattes, (1, 2))[:, None, None]
        rows, columns = (
            xp.arange(-radius, size + radius, device=mattes.device).clip(0, size - 1)
            for size in mattes.shape[1:]
        )
        padded = (mattes / xp.where(spans > 0, spans, 1.0))[:, rows][:, :, columns]
        return xp.sqrt(correlate(padded, smooth, slope) ** 2 + correlate(padded, slope, smooth) ** 2)


@dataclass(frozen=True)
class AlphaConnections(Mattes):
    step: float

    def errors(self, prediction: Array, target: Array) -> Array:
        levels = np.stack(
            [self._levels(matte) for matte in to_host(namespace(target).minimum(prediction, target))]
        )
        levels = to_device(levels, device_of(target))
        ours, theirs = prediction - levels, target - levels
        return abs(ours * (ours >= _NEGLIGIBLE) - theirs * (theirs >= _NEGLIGIBLE))

    def _levels(self, matte: np.ndarray) -> np.ndarray:
        """For each pixel, the last threshold before it first falls out of the core."""
        label = extra("scipy.ndimage", "connectivity_error").label
        levels, joined = np.zeros(matte.shape), np.ones(matte.shape, bool)
        for threshold in np.arange(0, 1 + self.step, self.step)[1:]:
            regions, count = label(matte >= threshold)
            if not count:
                return levels
            joined &= regions == 1 + np.bincount(regions.ravel())[1:].argmax()
            levels[joined] = threshold
        levels[joined] = 1.0
        return levels


def _unit(taps: list[float]) -> list[float]:
    return [tap / math.hypot(*taps) for tap in taps]
