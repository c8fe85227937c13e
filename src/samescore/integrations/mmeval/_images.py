"""Segmentation, image quality, matting and flow."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from samescore import metrics
from samescore._arrays import Array, as_array, cast, namespace
from samescore._engine.metric import Metric
from samescore._errors import InputError
from samescore.integrations.mmeval._adapter import Adapter, Results
from samescore.integrations.mmeval._measured import Columns, Translation

_WHITE = 255
_UNKNOWN = 128


@dataclass(eq=False)
class MeanIoU(Adapter):
    """Intersection over union and its relatives, from 0 to 1, of label maps (H, W)."""

    num_classes: int | None = None
    ignore_index: int | None = 255
    nan_to_num: float | None = None
    beta: float = 1
    classwise_results: bool = False

    def add(self, predictions: Any, labels: Any) -> None:
        self._add(predictions=predictions, labels=labels)

    def _metrics(self) -> dict[str, Metric]:
        number = self.num_classes or (self.dataset_meta or {}).get("num_classes") or len(self._classes())
        return {"maps": metrics.MeanIou(num_classes=number, ignore_index=self.ignore_index)}

    def _report(self, results: Results) -> dict[str, Any]:
        details, weight = results["maps"].details["miou"], self.beta**2
        both, predicted, target = (
            np.array(details[key], float) for key in ("intersection", "predicted", "target")
        )
        counted = np.arange(len(both)) != self.ignore_index
        both[~counted] = math.nan
        ratios = {
            "IoU": both / (predicted + target - both),
            "Acc": both / target,
            "Dice": 2 * both / (predicted + target),
            "Precision": both / predicted,
            "Recall": both / target,
            "Fscore": (1 + weight) * both / (weight * target + predicted),
        }
        return {
            "aAcc": results["maps"]["pixel_accuracy"],
            **{f"m{key}": self._mean(values[counted]) for key, values in ratios.items()},
            "kappa": details.get("kappa", math.nan),
            **({"classwise_results": ratios} if self.classwise_results else {}),
        }

    def _mean(self, values: np.ndarray) -> float:
        values = (
            values[values == values]
            if self.nan_to_num is None
            else np.nan_to_num(values, nan=self.nan_to_num)
        )
        return math.fsum(values) / len(values) if len(values) else math.nan


@dataclass(eq=False)
class _Quality(Adapter):
    _metric: ClassVar[Any]

    crop_border: int = 0
    input_order: Literal["CHW", "HWC"] = "CHW"
    convert_to: Literal["Y", "y"] | None = None
    channel_order: Literal["rgb", "bgr", "RGB", "BGR"] = "rgb"

    def add(self, predictions: Any, groundtruths: Any, channel_order: str | None = None) -> None:
        order = (channel_order or self.channel_order).lower()
        if order not in ("rgb", "bgr"):
            raise InputError(f"channel_order is {channel_order!r}, but it must be 'rgb' or 'bgr'.")
        if self.convert_to and order != self.channel_order.lower():
            axis = -3 if self.input_order == "CHW" else -1
            predictions, groundtruths = (
                [namespace(image).flip(image, (axis,)) for image in _arrays(side)]
                for side in (predictions, groundtruths)
            )
        super().add(predictions, groundtruths)

    def _metrics(self) -> dict[str, Metric]:
        metric = self._metric(
            data_range=_WHITE,
            crop_border=self.crop_border,
            channels="first" if self.input_order == "CHW" else "last",
            luma=self.convert_to and self.channel_order.lower(),
        )
        return {metric.name: metric}


class PeakSignalNoiseRatio(_Quality):
    """PSNR in decibels, of images or videos from 0 to 255."""

    _metric = metrics.Psnr


class SignalNoiseRatio(_Quality):
    """SNR in decibels, of images or videos from 0 to 255."""

    _metric = metrics.Snr


class StructuralSimilarity(_Quality):
    """SSIM, of images or videos from 0 to 255."""

    _metric = metrics.Ssim


class _Masked(Adapter):
    #: The result key, the metric, and what turns its value into one for images from 0 to 1.
    _terms: ClassVar[tuple[str, Metric, int]]

    def add(self, predictions: Any, groundtruths: Any, masks: Any = None) -> None:
        self._add(predictions=predictions, groundtruths=groundtruths, masks=masks)

    def _metrics(self) -> dict[str, Metric]:
        return {"images": self._terms[1]}

    def _translate(self, *columns: Any) -> Translation:
        predictions, targets, masks = columns
        ranks = [image.ndim for image in _arrays(targets)]
        if masks is None:
            weights = [np.ones((1,) * rank) for rank in ranks]
        else:
            weights = [_weights(mask, rank) for mask, rank in zip(_arrays(masks), ranks, strict=True)]
        return Translation({"images": Columns(predictions, targets, {"valid": weights})})

    def _report(self, results: Results) -> dict[str, float]:
        return {self._terms[0]: super()._report(results)["images"] / self._terms[2]}


class MeanAbsoluteError(_Masked):
    """The mean absolute error of images from 0 to 255, as if they went from 0 to 1."""

    _terms = ("mae", metrics.MaskedMae(), _WHITE)


class MeanSquaredError(_Masked):
    """The mean squared error of images from 0 to 255, as if they went from 0 to 1."""

    _terms = ("mse", metrics.MaskedMse(), _WHITE**2)


class _Matting(Adapter):
    """Mattes are taken as they are, but a pair of `uint8` goes from 0 to 255."""

    #: Whether a pixel's neighbours play no part, so that a matte may have any shape.
    _pixelwise: ClassVar[bool] = False
    norm_const: float
    _has_warned = False

    def add(self, pred_alphas: Any, gt_alphas: Any, trimaps: Any) -> None:  # type: ignore[override]
        self._add(pred_alphas=pred_alphas, gt_alphas=gt_alphas, trimaps=trimaps)

    def _translate(self, *columns: Any) -> Translation:
        found, wanted, *trimaps = ([self._plane(each) for each in _arrays(column)] for column in columns)
        for row, pair in enumerate(zip(found, wanted, strict=True)):
            if all(matte.dtype == namespace(matte).uint8 for matte in pair):
                found[row], wanted[row] = (cast(matte, "float64") / _WHITE for matte in pair)
                self._warn_of_scale()
        inputs = {"trimap": [cast(each, "float32") == _UNKNOWN for each in trimaps[0]]} if trimaps else None
        return super()._translate(found, wanted, inputs)

    def _warn_of_scale(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.logger.warning(
                f"{self.name}: uint8 mattes are scaled from 0 to 255 down to 0 to 1. MMEval takes them as they are, "
                "and their differences wrap around, so its scores are not comparable. Floats are never scaled."
            )

    def _plane(self, matte: Array) -> Array:
        flat = self._pixelwise or matte.ndim == 1 or matte.shape[2:] == (1,)
        return matte.reshape(len(matte), -1) if flat else matte

    def _report(self, results: Results) -> dict[str, float]:
        return {key: value * (1000 / self.norm_const) for key, value in super()._report(results).items()}


@dataclass(eq=False)
class SumAbsoluteDifferences(_Matting):
    """Each matte's sum of absolute differences over `norm_const`, averaged."""

    _pixelwise = True

    norm_const: float = 1000

    def add(self, predictions: Any, groundtruths: Any) -> None:  # type: ignore[override]
        self._add(predictions=predictions, groundtruths=groundtruths)

    def _metrics(self) -> dict[str, Metric]:
        return {"sad": metrics.Sad(data_range=1)}


class MattingMeanSquaredError(_Matting):
    """Each matte's summed squared error over its number of unknown pixels, or 0 if it has none, averaged."""

    _pixelwise = True

    def _metrics(self) -> dict[str, Metric]:
        return {"mattes": metrics.MattingMse(data_range=1, known_errors=True)}

    def _report(self, results: Results) -> dict[str, float]:
        result = results["mattes"]
        share = result.details.get("matting_mse", {}).get("images", 0) / result.count
        return {"matting_mse": share and share * result["matting_mse"]}


@dataclass(eq=False)
class GradientError(_Matting):
    """Each matte's gradient error among its unknown pixels over `norm_const`, averaged."""

    sigma: float = 1.4
    norm_const: float = 1000

    def _metrics(self) -> dict[str, Metric]:
        return {"gradient_error": metrics.GradientError(data_range=1, sigma=self.sigma)}


@dataclass(eq=False)
class ConnectivityError(_Matting):
    """Each matte's connectivity error among its unknown pixels over `norm_const`, averaged."""

    step: float = 0.1
    norm_const: float = 1000

    def _metrics(self) -> dict[str, Metric]:
        return {"connectivity_error": metrics.ConnectivityError(data_range=1, step=self.step)}


class EndPointError(Adapter):
    """The mean distance between flows (H, W, 2), over all pixels whose mask is at least 0.5."""

    def add(self, predictions: Any, labels: Any, valid_masks: Any = None) -> None:
        self._add(predictions=predictions, labels=labels, valid_masks=valid_masks)

    def _metrics(self) -> dict[str, Metric]:
        return {"EPE": metrics.Epe()}

    def _translate(self, *columns: Any) -> Translation:
        predictions, flows, masks = columns
        if masks is None:
            return super()._translate(predictions, flows)
        valid = [
            mask.reshape(shape if math.prod(mask.shape) == math.prod(shape) else mask.shape) >= 0.5
            for mask, shape in zip(_arrays(masks), (flow.shape[:-1] for flow in _arrays(flows)), strict=True)
        ]
        return super()._translate(predictions, flows, {"valid": valid})


def _arrays(images: Any) -> list[Array]:
    return [as_array(image, "An image") for image in images]


def _weights(mask: Array, rank: int) -> Array:
    """A mask with as many axes as its image. In a video (T, ...) each frame weighs the same, whatever its mask."""
    frames = tuple(mask.shape[:1]) if rank > 3 else ()
    mask = mask.reshape(*frames, *(1,) * (rank - mask.ndim), *mask.shape[len(frames) :])
    if not frames:
        return mask
    sums = cast(mask, "float64").sum(tuple(range(1, mask.ndim)), keepdims=True)
    return mask / namespace(mask).where(sums > 0, sums, 1.0)
