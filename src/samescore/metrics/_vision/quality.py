"""How close an image is to its original: PSNR, SNR, SSIM and MS-SSIM."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from samescore._arrays import Array, namespace
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement, Score
from samescore._errors import InputError
from samescore.metrics._rowwise import exp, log, row_sums
from samescore.metrics._vision.filters import bell, correlate
from samescore.metrics._vision.pixels import (
    ImageMeasurement,
    misshapen,
    pair,
    range_of,
    require_positive,
    require_within,
)

_LUMA = (65.481 / 255, 128.553 / 255, 24.966 / 255)  # ITU-R BT.601 in studio range, as in MATLAB's rgb2ycbcr.
_BLACK = 16 / 255
_WINDOW = [tap / math.fsum(bell(5, 1.5)) for tap in bell(5, 1.5)]
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


@dataclass(frozen=True)
class Frames(ImageMeasurement):
    """Scores each frame of a sample, and takes their mean. An image is a sample of one frame."""

    data_range: float | None = None
    channels: str = "first"
    crop_border: int = 0
    luma: str | None = None

    @property
    def smallest(self) -> int:
        """The least height and width."""
        return 1

    @abstractmethod
    def frame_scores(self, prediction: Array, target: Array, white: float) -> Array: ...

    def sums(self, batch: Batch) -> dict[str, Array]:
        sides, white = pair(batch), self._white(batch)
        prediction, target = (self._frames(batch, side, white) for side in sides)
        return {"value": _means(self.frame_scores(prediction, target, white).reshape(batch.size, -1))}

    def _white(self, batch: Batch) -> float:
        return range_of(batch, self.data_range)

    def _frames(self, batch: Batch, images: Array, white: float) -> Array:
        """The images as (frames, C, H, W), cropped and converted."""
        if not 3 <= images.ndim <= 5:
            raise misshapen(
                batch, "prediction", "a sample is (H, W), (C, H, W) or (T, C, H, W). For one, pass [image]."
            )
        if images.ndim == 3:
            images = images[:, None]
        elif self.channels == "last":
            images = namespace(images).moveaxis(images, -1, -3)
        images, border = images.reshape(-1, *images.shape[-3:]), self.crop_border
        count, height, width = images.shape[1:]
        layout = f"with channels={self.channels} it has {count} channels of {height} x {width} pixels"
        if min(height, width) < self.smallest + 2 * border:
            raise misshapen(batch, "prediction", f"{layout}, and a side needs {self.smallest + 2 * border}.")
        if border and width <= 4 < count:
            raise misshapen(
                batch, "prediction", f"{layout}, so crop_border would crop the colours. Check channels=."
            )
        images = images[..., border : height - border, border : width - border]
        if self.luma is None:
            return images
        if count != 3:
            raise misshapen(batch, "prediction", f"{layout}, and luma needs 3 channels.")
        red, green, blue = (images[:, self.luma.index(colour), None] for colour in "rgb")
        return red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2] + _BLACK * white


class PeakRatios(Frames):
    def frame_scores(self, prediction: Array, target: Array, white: float) -> Array:
        return _decibels(2 * math.log(white), prediction - target)


class SignalRatios(Frames):
    def frame_scores(self, prediction: Array, target: Array, white: float) -> Array:
        return _decibels(log(_means(target * target)), prediction - target)

    def _white(self, batch: Batch) -> float:
        return super()._white(batch) if self.luma else 1.0  # Only luma's black level depends on the scale.


class Similarities(Frames):
    @property
    def smallest(self) -> int:
        return len(_WINDOW)

    def frame_scores(self, prediction: Array, target: Array, white: float) -> Array:
        return _similarity(prediction, target, white, with_luminance=True)


@dataclass(frozen=True)
class ScaledSimilarities(Frames):
    weights: Sequence[float] = _SCALE_WEIGHTS

    @property
    def smallest(self) -> int:
        return ((len(_WINDOW) - 1) << len(self.weights) - 1) + 1

    def frame_scores(self, prediction: Array, target: Array, white: float) -> Array:
        x, y = (side.reshape(-1, *side.shape[-2:]) for side in (prediction, target))
        logs: Array = 0.0
        for scale, weight in enumerate(self.weights, 1):
            is_last = scale == len(self.weights)
            logs = logs + weight * log(_similarity(x, y, white, with_luminance=is_last).clip(0))
            if not is_last:
                x, y = _halved(x), _halved(y)
        return _means(exp(logs).reshape(len(prediction), -1))


@dataclass(frozen=True, kw_only=True)
class _Quality(BuiltIn):
    takes = "images"
    _family = "vision"
    _inputs = "images; images"
    _reference = "scikit-image"
    higher_is_better = True
    _measurement: ClassVar[type[Frames]]

    #: The value of white. By default it is 255 for integers and 1 for floats, and a target beyond it is refused.
    data_range: float | None = None
    #: Whether images are (C, H, W) or (H, W, C).
    channels: Literal["first", "last"] = "first"
    #: How many pixels to drop on each side.
    crop_border: int = 0
    #: Score only the Y of YCbCr, as work on super-resolution does. The value is the order of the channels.
    luma: Literal["rgb", "bgr"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "data_range")
        require_within(self, "data_range", 0, 1e75)  # SSIM takes its fourth power.
        if self.crop_border < 0:
            raise InputError(f"{self.name}: crop_border is {self.crop_border}, but it cannot be negative.")

    def _measurements(self) -> list[Measurement]:
        return [self._measurement(self.data_range, self.channels, self.crop_border, self.luma)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        value = totals["value"].mean
        notes = ["infinite, because an image equals its target."] if value == math.inf else []
        return {self.name: Score(value, None, notes)}


@dataclass(frozen=True, kw_only=True)
class Psnr(_Quality):
    """The peak signal-to-noise ratio, 10 log10(data_range^2 / MSE) decibels, of each image, averaged.

    A sample is (H, W), (C, H, W), or a video (T, C, H, W), which counts once with the mean of its frames.
    A batch is an array of samples, or a list in which their sizes may differ.

    >>> Psnr()([[[0.1, 0.6]]], [[[0.0, 0.5]]])
    Result(psnr=20, count=1)
    """

    name = "psnr"
    _aliases = ("peak_signal_noise_ratio",)
    _measurement = PeakRatios


@dataclass(frozen=True, kw_only=True)
class Snr(_Quality):
    """The signal-to-noise ratio, 10 log10(mean of target^2 / MSE) decibels. Shapes are as for `Psnr`.

    >>> Snr()([[[11, 9]]], [[[10, 10]]])
    Result(snr=20, count=1)
    """

    name = "snr"
    _reference = "MMEval"
    _measurement = SignalRatios


@dataclass(frozen=True, kw_only=True)
class Ssim(_Quality):
    """The structural similarity of Wang et al. (2004), averaged over places, channels and images.

    The window is an 11 x 11 Gaussian with sigma 1.5, and images are not padded. Shapes are as for `Psnr`.

    >>> import numpy as np
    >>> Ssim()(np.zeros((1, 11, 11)), np.full((1, 11, 11), 0.01))  # c1 / (0.01^2 + c1), with c1 = 0.01^2
    Result(ssim=0.5, count=1)
    """

    name = "ssim"
    _aliases = ("structural_similarity_index_measure",)
    _measurement = Similarities


@dataclass(frozen=True, kw_only=True)
class MsSsim(_Quality):
    """The multi-scale SSIM of Wang et al. (2003), for each channel, averaged over channels and images.

    It is the product of contrast and structure at each scale, and of luminance at the last, each to the power of its
    scale's weight; a negative factor counts as 0. Between scales, 2 x 2 pixels are averaged, and an odd side repeats
    its last pixel. Five scales need 161 pixels on each side. Shapes and the window are as for `Ssim`.

    >>> import numpy as np
    >>> MsSsim(weights=(1, 2))(np.zeros((1, 21, 21)), np.full((1, 21, 21), 0.01))  # 1 * 0.5^2
    Result(ms_ssim=0.25, count=1)
    """

    name = "ms_ssim"
    _aliases = ("msssim", "multi_scale_structural_similarity_index_measure")

    #: One for each scale, the finest first.
    weights: Sequence[float] = _SCALE_WEIGHTS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.weights) <= 16 or not all(0 < weight < math.inf for weight in self.weights):
            raise InputError(f"ms_ssim: weights is {self.weights!r}, but it must be 1 to 16 numbers above 0.")

    def _measurements(self) -> list[Measurement]:
        return [ScaledSimilarities(self.data_range, self.channels, self.crop_border, self.luma, self.weights)]


def _similarity(prediction: Array, target: Array, white: float, *, with_luminance: bool) -> Array:
    """The mean SSIM for each entry of the first axis, or only its factor for contrast and structure."""
    x, y, squares, products = (
        correlate(values, _WINDOW, _WINDOW)
        for values in (prediction, target, prediction * prediction + target * target, prediction * target)
    )
    shared, own, c1, c2 = x * y, x * x + y * y, (0.01 * white) ** 2, (0.03 * white) ** 2
    above, below = 2 * (products - shared) + c2, squares - own + c2
    return _means((2 * shared + c1) * above / ((own + c1) * below) if with_luminance else above / below)


def _halved(planes: Array) -> Array:
    """The means of 2 x 2 pixels in planes (N, H, W)."""
    xp = namespace(planes)
    if planes.shape[1] % 2:
        planes = xp.concatenate([planes, planes[:, -1:]], 1)
    planes = planes[:, ::2] + planes[:, 1::2]
    if planes.shape[2] % 2:
        planes = xp.concatenate([planes, planes[..., -1:]], 2)
    return (planes[..., ::2] + planes[..., 1::2]) / 4


def _means(values: Array) -> Array:
    return row_sums(values) / math.prod(values.shape[1:])


def _decibels(log_signal: Any, errors: Array) -> Array:
    """Infinite for a frame without error, even if it is black."""
    xp, noise = namespace(errors), _means(errors * errors)
    ratios = (log_signal - log(xp.where(noise > 0, noise, 1.0))) * (10 / math.log(10))
    return xp.where(noise > 0, ratios, math.inf)
