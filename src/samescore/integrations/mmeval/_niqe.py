"""NIQE (Mittal, Soundararajan and Bovik, 2013): how far an image's local statistics are from natural ones."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple
from zipfile import BadZipFile

import numpy as np

from samescore import metrics
from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError
from samescore.integrations.mmeval._adapter import Adapter, host
from samescore.integrations.mmeval._measured import Translation
from samescore.metrics._vision.pixels import extra

_BLOCK = 96
_SHAPES = {"mu_pris_param": (36,), "cov_pris_param": (36, 36), "gaussian_window": (7, 7)}
_WHERE = "MMEval and BasicSR have one, named niqe_pris_params.npz."
#: The weights of red, green and blue, and the value of black: ITU-R BT.601 in full and in studio range.
_LUMAS = {"gray": ((0.299, 0.587, 0.114), 0), "y": ((65.481 / 255, 128.553 / 255, 24.966 / 255), 16)}
#: MATLAB's bicubic kernel with anti-aliasing, for half the size.
_HALVING = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))


class _Pristine(NamedTuple):
    """The mean and covariance of the features of natural images, and the window that they were measured with."""

    mean: np.ndarray
    covariance: np.ndarray
    window: np.ndarray


@dataclass(eq=False)
class NaturalImageQualityEvaluator(Adapter):
    """NIQE of images or videos from 0 to 255; lower is better. It needs the `vision` extra.

    `params_file` is a .npz file with the arrays `mu_pris_param`, `cov_pris_param` and `gaussian_window`.
    An image needs at least two blocks of 96 x 96 pixels that are not flat.
    """

    crop_border: int = 0
    input_order: Literal["CHW", "HWC"] = "CHW"
    convert_to: Literal["gray", "y", "Y"] = "gray"
    channel_order: Literal["rgb", "bgr", "RGB", "BGR"] = "rgb"
    _: KW_ONLY
    params_file: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop_border < 0:
            raise InputError(f"{self.name}: crop_border is {self.crop_border}, but it cannot be negative.")
        if self.params_file is None:
            raise InputError(f"{self.name} needs params_file=, the statistics of natural images. {_WHERE}")
        self._pristine = _read_pristine(self.params_file)

    def add(self, predictions: Any, channel_order: str | None = None) -> None:
        order = (channel_order or self.channel_order).lower()
        if order not in ("rgb", "bgr"):
            raise InputError(f"channel_order is {channel_order!r}, but it must be 'rgb' or 'bgr'.")
        self._add(predictions=[self._score(row, sample, order) for row, sample in enumerate(predictions)])

    def _metrics(self) -> dict[str, Metric]:
        return {"niqe": metrics.Mean()}

    def _translate(self, *columns: Any) -> Translation:
        return super()._translate(columns[0], None)

    def _score(self, row: int, sample: Any, order: str) -> float:
        frames = self._frames(row, host(sample, "predictions"))
        scores = [_niqe(_luma(frame, self.convert_to.lower(), order), self._pristine) for frame in frames]
        if math.isnan(total := math.fsum(scores)):
            problem = f"has fewer than two blocks of {_BLOCK} x {_BLOCK} pixels that are not flat, so it has no NIQE."
            raise RowError("predictions", row, problem, "Do its values go from 0 to 255?")
        return total / len(scores)

    def _frames(self, row: int, sample: np.ndarray) -> np.ndarray:
        """As (frames, C, H, W), without the border."""
        frames = sample[None] if sample.ndim == 2 else sample
        if sample.ndim > 2 and self.input_order == "HWC":
            frames = np.moveaxis(sample, -1, -3)
        if frames.ndim not in (3, 4) or frames.shape[-3] not in (1, 3) or not frames.size:
            problem = (
                f"has the shape {sample.shape}, but with input_order={self.input_order!r} that is no image or "
                "video with 1 or 3 channels."
            )
            raise RowError("predictions", row, problem)
        if frames.dtype.kind not in "iuf" or not np.isfinite(frames).all():
            raise RowError("predictions", row, "holds values that are not finite numbers.")
        inner = slice(self.crop_border, -self.crop_border or None)
        return frames.reshape(-1, *frames.shape[-3:])[..., inner, inner]


def _read_pristine(path: str) -> _Pristine:
    try:
        with Path(path).open("rb") as file:
            archive = np.load(file, allow_pickle=False)
            arrays = [archive[name].astype(np.float64).reshape(shape) for name, shape in _SHAPES.items()]
    except OSError as error:
        raise InputError(f"Cannot read the params_file {path}: {error.strerror}. {_WHERE}") from None
    except (BadZipFile, EOFError, LookupError, ValueError):
        arrays = []
    if not arrays or not all(np.isfinite(array).all() for array in arrays):
        wanted = ", ".join(f"{name} {shape}" for name, shape in _SHAPES.items())
        raise InputError(f"{path} is not a .npz file with the finite arrays {wanted}. {_WHERE}")
    return _Pristine(*arrays)


def _luma(frame: np.ndarray, model: str, order: str) -> np.ndarray:
    """One plane of whole numbers, as the reference code has it."""
    planes, (weights, black) = frame.astype(np.float64), _LUMAS[model]
    if len(planes) == 1:
        return planes[0].round()  # type: ignore[no-any-return]
    parts = [planes[order.index(colour)] * weight for colour, weight in zip("rgb", weights, strict=True)]
    return np.round(sum(parts) + black)  # type: ignore[no-any-return]


def _niqe(image: np.ndarray, pristine: _Pristine) -> float:
    """The Mahalanobis distance between two Gaussians: of natural blocks' features, and of this image's."""
    down, across = (side // _BLOCK for side in image.shape)
    if down * across < 2:
        return math.nan
    image = image[: down * _BLOCK, : across * _BLOCK]
    scales = ((image, _BLOCK), (_halved(_halved(image).T).T, _BLOCK // 2))
    with np.errstate(all="ignore"):  # A flat block has features that are NaN.
        features = np.hstack([_features(_normalised(each, pristine.window), side) for each, side in scales])
    complete = features[~np.isnan(features).any(1)]
    if len(complete) < 2:
        return math.nan
    gap = pristine.mean - np.nanmean(features, 0)
    return math.sqrt(gap @ np.linalg.pinv((pristine.covariance + np.cov(complete, rowvar=False)) / 2) @ gap)


def _halved(image: np.ndarray) -> np.ndarray:
    """With half as many rows."""
    padded = np.pad(image, ((3, 3), (0, 0)), "symmetric")
    return np.sum([tap * padded[start : start + len(image) : 2] for start, tap in enumerate(_HALVING)], 0)  # type: ignore[no-any-return]


def _normalised(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Each pixel less its local mean, over its local deviation plus 1."""
    convolve = extra("scipy.ndimage", "NaturalImageQualityEvaluator").convolve
    mean, square = (convolve(each, window, mode="nearest") for each in (image, image**2))
    return (image - mean) / (np.sqrt(abs(square - mean**2)) + 1)  # type: ignore[no-any-return]


def _features(image: np.ndarray, side: int) -> np.ndarray:
    """(blocks, 18): the fits to each block's values, and to their products with each of four neighbours."""
    blocks = image.reshape(len(image) // side, side, -1, side).swapaxes(1, 2).reshape(-1, side, side)
    shape, _, left, right = _fit(blocks)
    columns = [shape, (left + right) / 2]
    for shift in _NEIGHBOURS:
        columns += _fit(blocks * np.roll(blocks, shift, (1, 2)))
    return np.stack(columns, 1)


def _fit(blocks: np.ndarray) -> list[np.ndarray]:
    """The shape, mean, left scale and right scale of an asymmetric generalised Gaussian, by matching moments."""
    values = blocks.reshape(len(blocks), -1)
    squares = values**2
    left, right = (np.sqrt((squares * half).sum(1) / half.sum(1)) for half in (values < 0, values > 0))
    skew = left / right
    ratios = abs(values).mean(1) ** 2 / squares.mean(1) * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shapes, (first, second, third) = _gammas()
    candidates = second**2 / (first * third)
    best = np.array([abs(candidates - ratio).argmin() for ratio in ratios])
    left, right = (deviation * np.sqrt(first[best] / third[best]) for deviation in (left, right))
    return [shapes[best], (right - left) * second[best] / first[best], left, right]


@functools.cache
def _gammas() -> tuple[np.ndarray, np.ndarray]:
    """The shapes that are tried, and the gamma function of 1, 2 and 3 over each."""
    shapes = np.arange(200, 10_001) / 1000
    return shapes, np.array([[math.gamma(order / shape) for shape in shapes.tolist()] for order in (1, 2, 3)])
