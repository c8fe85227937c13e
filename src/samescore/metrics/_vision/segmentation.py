"""Semantic segmentation, from three counts for each image and class."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from samescore._arrays import Array, cast, kernel, kind, namespace
from samescore._engine.batch import Batch
from samescore._engine.declaration import Columns, Declaration
from samescore._engine.metric import BuiltIn, Measurement, Score, undefined
from samescore._errors import InputError
from samescore._stats.threads import in_parts
from samescore.metrics._vision.pixels import (
    ImageMeasurement,
    misshapen,
    refuse_pixels,
    require_positive,
    require_within,
)

_PIXELS_PER_CELL = 4  # From here on, a table of label pairs saves more than it costs to clear and read.
_NO_LABEL = -(2**63)
_STRIP = 2048  # Pixels whose best scores and labels stay in the L1 cache while the classes go by.


@dataclass(frozen=True, kw_only=True)
class MeanIou(BuiltIn):
    """Intersection over union of all pixels, averaged over the classes; also Dice and two accuracies.

    The target is label maps (N, H, W), or (N, ...) for volumes and points, or a list of maps of any sizes. The
    prediction is the same, or class scores (N, C, H, W) or (N, H, W, C), where a tie goes to the lower index.
    Label maps may be (N, 1, H, W), and one-hot masks are refused. Classes that occur on neither side are left
    out, and `class_accuracy` is over those of the target.

    >>> MeanIou(num_classes=5)([[[0, 1], [1, 3]]], [[[0, 0], [1, 3]]])
    Result(miou=0.666667, dice=0.777778, pixel_accuracy=0.75, class_accuracy=0.833333, count=1)
    """

    name = "miou"
    _aliases = ("jaccard", "jaccard_index", "iou", "mean_iou", "dice")
    takes = "images"
    _family = "vision"
    _inputs = "label maps or class scores; label maps"
    _reference = "scikit-learn"
    higher_is_better = True
    ragged = True

    num_classes: int
    #: A target value whose pixels are skipped. If it is a class, the averages leave that class out.
    ignore_index: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "num_classes")
        require_within(self, "num_classes", 1, 10**6)

    def _keys(self) -> list[str]:
        return ["miou", "dice", "pixel_accuracy", "class_accuracy"]

    def _measurements(self) -> list[Measurement]:
        return [Overlaps(self.num_classes, self.ignore_index)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        both, predicted, target = counts = totals["overlaps"].sum
        correct, total = sum(both.tolist()), sum(target.tolist())
        pixels = dict(zip(["intersection", "predicted", "target"], counts.tolist(), strict=True))
        if not total:
            return dict.fromkeys(self._keys(), undefined("every pixel is ignored or has zero weight", pixels))
        precision = (both / predicted).tolist()
        return {
            "miou": self._macro(
                both / (predicted + target - both), **pixels, precision=precision, kappa=_kappa(counts)
            ),
            "dice": self._macro(2 * both / (predicted + target)),
            "pixel_accuracy": Score(correct / total, {"correct": correct, "total": total}),
            "class_accuracy": self._macro(both / target),
        }

    def _macro(self, ratios: np.ndarray, **details: Any) -> Score:
        values = [
            math.nan if label == self.ignore_index else each for label, each in enumerate(ratios.tolist())
        ]
        defined = [value for value in values if not math.isnan(value)]
        return Score(math.fsum(defined) / len(defined), {"per_class": values, **details})

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), columns=Columns())


@dataclass(frozen=True)
class Overlaps(ImageMeasurement):
    """For each image, (3, C): the pixels that a class has on both sides, in the prediction, and in the target."""

    needs_float64 = False
    remedy = "To skip such pixels, pass ignore_index=."

    num_classes: int
    ignore_index: int | None = None

    def sums(self, batch: Batch) -> dict[str, Array]:
        predicted, target = self.label_maps(batch)
        if batch.device is not None:
            return {"overlaps": self._scattered(batch, predicted, target)}
        counts = np.zeros((batch.size, 3, self.num_classes), np.int64)
        if not self._tabulated(predicted, target, counts):
            counts[:] = 0
            if not _count(predicted.ravel(), target.ravel(), self._ignored, counts):
                self._checked(batch, predicted, target)
        return {"overlaps": counts}

    def label_maps(self, batch: Batch) -> tuple[Array, Array]:
        """The predicted and the true labels, in one shape. Their range is not checked."""
        target = batch.given("target")
        if kind(target) == "f":
            whole = (target == target.round()) & (abs(target) <= 2.0**53)
            refuse_pixels(batch, "target", ~whole, "is not a label.")
            target = cast(namespace(target).where(whole, target, 0), "int64")
        self._refuse_one_hot(batch, target)
        return self._labels(batch, target), target

    @property
    def _ignored(self) -> int:
        return _NO_LABEL if self.ignore_index is None else self.ignore_index

    def _refuse_one_hot(self, batch: Batch, target: Array) -> None:
        """By its shape, a one-hot mask would pass for a volume of the classes 0 and 1."""
        for axis in (1, -1) if target.ndim > 3 and self.num_classes > 1 else ():
            if target.shape[axis] == self.num_classes:
                is_one_hot = ((target == 1).sum(axis) == 1) & ((target != 0).sum(axis) == 1)
                remedy = f"Pass label maps: the argmax of both sides over axis {axis}."
                problem = f"is a one-hot mask of {self.num_classes} classes, but class numbers are needed."
                batch.refuse("target", is_one_hot.reshape(batch.size, -1).all(1), problem, remedy=remedy)

    def _tabulated(self, predicted: np.ndarray, target: np.ndarray, counts: np.ndarray) -> bool:
        """The short way for large images with sound labels. Returns whether it has filled in the counts."""
        last, ignored = self.num_classes - 1, self.ignore_index or 0
        shift = last.bit_length()
        cells = 1 << ((max(last, ignored) - min(0, ignored)).bit_length() + shift)
        if _PIXELS_PER_CELL * cells > target.size // len(target):
            return False

        def part(guesses: np.ndarray, truths: np.ndarray) -> np.ndarray | None:
            table, own = np.empty(2 * cells, np.int64), np.zeros(counts.shape[1:], np.int64)
            fits = _count_pairs(guesses, truths, min(0, ignored), shift, table)
            return own if fits and _fold(table, min(0, ignored), shift, self._ignored, own) else None

        for guesses, truths, total in zip(predicted, target, counts, strict=True):
            for own in in_parts(part, guesses.ravel(), truths.ravel()):
                if own is None:
                    return False
                total += own
        return True

    def _labels(self, batch: Batch, target: Array) -> Array:
        """The predicted labels in the target's shape. Either side may have a channel axis of 1 that the other lacks."""
        prediction, shape = batch.given("prediction"), tuple(target.shape[1:])
        if kind(prediction) != "f":
            own = tuple(prediction.shape[1:])
            if own != shape and (1, *own) != shape and own != (1, *shape):
                raise misshapen(batch, "prediction", f"its target has {shape}. Resize it to that.")
            return prediction.reshape(target.shape)
        if len(shape) > 1 and shape[0] == 1 and prediction.ndim == target.ndim:
            return self._labels(batch, target[:, 0])[:, None]
        layouts = {(self.num_classes, *shape): 1, (*shape, self.num_classes): -1}
        axis = layouts.get(tuple(prediction.shape[1:]))
        if axis is None:
            expected = " or ".join(map(str, layouts))
            raise misshapen(batch, "prediction", f"floats are class scores {expected}. Labels are integers.")
        if shape and len(layouts) == 1:
            raise InputError(f"Any axis of scores {(*layouts,)[0]} could be the classes. Pass their argmax.")
        if batch.device is None and axis == 1:  # NumPy's argmax would first move that axis to the end.
            labels = np.zeros(target.shape, np.int64)
            planes = np.ascontiguousarray(prediction).reshape(batch.size, self.num_classes, -1)
            flat = labels.reshape(batch.size, -1)
            pixels = np.arange(0, flat.shape[1], _STRIP)

            def part(starts: np.ndarray) -> bool:
                return _best_classes(planes, starts, flat)

            if all(in_parts(part, pixels, cost=_STRIP * batch.size * self.num_classes)):
                return labels
        holes = (prediction != prediction).any(axis)
        batch.refuse("prediction", holes & self._counted(target), "holds NaN.")
        return prediction.argmax(axis)

    def _counted(self, target: Array) -> Array:
        return cast(target, "int64") != self._ignored

    def _checked(self, batch: Batch, predicted: Array, target: Array) -> Array:
        """Where pixels count. Labels outside the classes are refused, and do not."""
        counted = self._counted(target)
        problem = f"is not among the {self.num_classes:,} classes (0 to {self.num_classes - 1})."
        for name, labels, remedy in (
            ("target", cast(target, "int64"), self.remedy),
            ("prediction", cast(predicted, "int64"), ""),
        ):
            outside = counted & ((labels < 0) | (labels >= self.num_classes))
            given = batch.given(name)
            refuse_pixels(
                batch, name, outside if kind(given) == "f" else outside.reshape(given.shape), problem, remedy
            )
            counted = counted & ~outside
        return counted

    def _scattered(self, batch: Batch, predicted: Array, target: Array) -> Array:
        predicted, target = cast(predicted, "int64"), cast(target, "int64")
        torch, counted, classes = namespace(target), self._checked(batch, predicted, target), self.num_classes
        # Each column of pixels counts apart, or the threads of a warp would queue for one address.
        columns = (target.shape[-1] if target.ndim > 2 else 1) or 1
        counts = target.new_zeros(batch.size, 3 * classes + 1, columns)
        for cell in (target + 2 * classes * (target != predicted), predicted + classes):
            cells = torch.where(counted, cell, 3 * classes).reshape(batch.size, -1, columns)
            counts.scatter_add_(1, cells, cells.new_ones(()).expand_as(cells))
        counts = counts.sum(2)[:, :-1].reshape(batch.size, 3, classes)
        counts[:, 2] += counts[:, 0]
        return counts


def _kappa(counts: np.ndarray) -> float:
    """Cohen's kappa, in fractions because the squares of pixel counts overflow 64 bits."""
    both, predicted, target = ([Fraction(count) for count in row] for row in counts.tolist())
    total, chance = sum(target), sum(ours * theirs for ours, theirs in zip(predicted, target, strict=True))
    return float((total * sum(both) - chance) / (total**2 - chance)) if total**2 != chance else math.nan


@kernel
def _best_classes(planes: np.ndarray, starts: np.ndarray, labels: np.ndarray) -> bool:
    """Raise the zeros in `labels` to the argmax of scores (N, C, pixels), in the strips that have these starts.

    Returns False if a score is NaN.
    """
    sound = True
    for image in range(len(planes)):
        for start in starts:
            best, own = planes[image, 0, start : start + _STRIP].copy(), labels[image, start : start + _STRIP]
            for label in range(planes.shape[1]):
                scores = planes[image, label, start : start + _STRIP]
                for index in range(len(scores)):
                    score = scores[index]
                    sound &= score == score
                    own[index] = label if score > best[index] else own[index]
                    best[index] = max(score, best[index])
    return sound


@kernel
def _count(predicted: np.ndarray, target: np.ndarray, ignored: int, counts: np.ndarray) -> bool:
    """Add all pixels, which come in one row, to the counts. Returns False if a label is not a class."""
    classes, size = counts.shape[2], len(target) // len(counts)
    for image in range(len(counts)):
        for index in range(image * size, (image + 1) * size):
            guess, truth = np.int64(predicted[index]), np.int64(target[index])
            if truth != ignored:
                if not (0 <= guess < classes and 0 <= truth < classes):
                    return False
                counts[image, 0, truth] += guess == truth
                counts[image, 1, guess] += 1
                counts[image, 2, truth] += 1
    return True


@kernel
def _count_pairs(
    predicted: np.ndarray, target: np.ndarray, lowest: int, shift: int, cells: np.ndarray
) -> bool:
    """Count each pixel in the cell that its labels spell. Returns False if one of them has too many bits.

    The loop has no branch: a mask keeps it within the table, and the labels' bits are examined afterwards.
    Neighbours mostly share a cell, so they take turns at its two counters instead of waiting for each other.
    """
    cells[:] = 0
    mask, guesses, truths = len(cells) // 2 - 1, np.int64(0), np.int64(0)
    for index in range(len(target)):
        guess, truth = np.int64(predicted[index]), np.int64(target[index]) - lowest
        cells[np.uint64(((truth << shift | guess) & mask) * 2 + (index & 1))] += 1
        guesses, truths = guesses | guess, truths | truth
    return bool(guesses >> shift == 0 and 0 <= truths <= mask >> shift)


@kernel
def _fold(cells: np.ndarray, lowest: int, shift: int, ignored: int, counts: np.ndarray) -> bool:
    """Add the table of `_count_pairs` to one image's counts. Returns False if a label is not a class."""
    for cell in range(len(cells) // 2):
        pixels = cells[2 * cell] + cells[2 * cell + 1]
        guess, truth = cell & ((1 << shift) - 1), (cell >> shift) + lowest
        if pixels and truth != ignored:
            if guess >= counts.shape[1] or not 0 <= truth < counts.shape[1]:
                return False
            counts[0, truth] += pixels * (guess == truth)
            counts[1, guess] += pixels
            counts[2, truth] += pixels
    return True
