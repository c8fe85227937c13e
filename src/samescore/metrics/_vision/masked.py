"""Errors over a part of each image, such as the hole that was painted in or the pixels that have a depth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from samescore._arrays import Array, cast, namespace
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement, Score
from samescore.metrics._rowwise import row_sums
from samescore.metrics._vision.pixels import (
    ImageMeasurement,
    mean_of_counted,
    misshapen,
    pair,
    quotients,
    refuse_pixels,
)


@dataclass(frozen=True, kw_only=True)
class _Masked(BuiltIn):
    takes = "images"
    _family = "vision"
    _inputs = "images; images; `valid`"
    _reference = "NumPy"
    higher_is_better = False
    _squared: ClassVar[bool]

    def _measurements(self) -> list[Measurement]:
        return [MaskedErrors(self._squared)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        return {self.name: mean_of_counted(totals, "a valid pixel")}


@dataclass(frozen=True, kw_only=True)
class MaskedMae(_Masked):
    """The mean absolute error over each image's valid pixels, averaged over the images that have any.

    `inputs["valid"]` holds bools, or weights from 0 up. It has the target's shape, in which any axis may be 1,
    as in (N, 1, H, W). Pixels that are not valid may hold anything. Lists may hold images of different sizes.

    >>> MaskedMae()([[1.0, 4.0, 9.0]], [[2.0, 1.0, 0.0]], inputs={"valid": [[1, 1, 0]]})["masked_mae"]
    2.0
    """

    name = "masked_mae"
    _squared = False


@dataclass(frozen=True, kw_only=True)
class MaskedMse(_Masked):
    """The mean squared error over each image's valid pixels. Inputs are as for `MaskedMae`.

    >>> MaskedMse()([[1.0, 4.0, 9.0]], [[2.0, 1.0, 0.0]], inputs={"valid": [[1, 1, 0]]})["masked_mse"]
    5.0
    """

    name = "masked_mse"
    _squared = True


@dataclass(frozen=True)
class MaskedErrors(ImageMeasurement):
    inputs = ("valid",)

    squared: bool

    def sums(self, batch: Batch) -> dict[str, Array]:
        weights, shape = cast(batch.given("valid"), "float64"), tuple(batch.given("target").shape)
        if weights.ndim != len(shape) or any(
            a not in (1, b) for a, b in zip(weights.shape, shape, strict=True)
        ):
            raise misshapen(
                batch, "valid", f"its target has {shape[1:]}. Each axis must be equal to that, or 1."
            )
        xp = namespace(weights)
        refuse_pixels(batch, "valid", ~(xp.isfinite(weights) & (weights >= 0)), "is not a weight from 0 up.")
        weights = xp.broadcast_to(weights, shape)
        prediction, target = pair(batch, weights > 0)
        errors = abs(prediction - target)
        return quotients(row_sums((errors * errors if self.squared else errors) * weights), row_sums(weights))
