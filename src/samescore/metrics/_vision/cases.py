"""Segmentation scores for each image or volume, as medical imaging reports them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samescore._arrays import Array, cast, namespace
from samescore._engine.batch import Batch
from samescore._engine.declaration import Columns, Declaration
from samescore._engine.metric import BuiltIn, Measurement, Score
from samescore._errors import InputError, RowError
from samescore.metrics._rowwise import row_sums
from samescore.metrics._vision.pixels import (
    extra,
    mean_of_counted,
    quotients,
    require_positive,
    require_within,
)
from samescore.metrics._vision.segmentation import Overlaps


@dataclass(frozen=True, kw_only=True)
class _PerCase(BuiltIn):
    takes = "images"
    _family = "vision"
    _inputs = "label maps or class scores; label maps"
    ragged = True

    num_classes: int
    #: Whether class 0 counts too.
    include_background: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, "num_classes", 1 if self.include_background else 2, 10**6)

    def _mean(self, totals: Mapping[str, Any], needs: str) -> Score:
        score = mean_of_counted(totals, needs)
        cases = totals["class_cases"].sum
        details = {"per_class": (totals["class_values"].sum / cases).tolist(), "support": cases.tolist()}
        return replace(score, details={**(score.details or {}), **details})

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), columns=Columns())


@dataclass(frozen=True, kw_only=True)
class CaseDice(_PerCase):
    """Dice, 2 |A and B| / (|A| + |B|), for each case and class; averaged over a case's classes, then over the cases.

    A case is an image or a volume, given as for `MeanIou`, whose own `dice` pools the pixels of all cases. A class
    that a case has on neither side is left out of its mean. `details` has each class's mean over the cases.

    >>> CaseDice(num_classes=2)([[[1, 1, 1, 0]], [[1, 0, 0, 0]]], [[[1, 0, 0, 0]], [[1, 0, 0, 0]]])
    Result(case_dice=0.75, count=2)
    """

    name = "case_dice"
    _aliases = ("dice", "dice_score")
    _reference = "torchmetrics"
    higher_is_better = True

    #: A target value whose pixels are skipped. If it is a class, that class is left out.
    ignore_index: int | None = None

    def _measurements(self) -> list[Measurement]:
        return [CaseOverlaps(self.num_classes, self.ignore_index, self.include_background)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        return {self.name: self._mean(totals, "a class to score")}


@dataclass(frozen=True, kw_only=True)
class Hausdorff(_PerCase):
    """The Hausdorff distance between the surfaces of each class, averaged as `CaseDice` is. Inputs are the same.

    A surface is the pixels of a class that touch another class, or the border, along an axis. Each has a distance to
    the nearest pixel of the other surface. The `percentile` of those is taken in each direction, and the larger of the
    two counts, as in MONAI. `inputs["spacing"]` gives each case its own `spacing`. It runs on the host.

    >>> Hausdorff(num_classes=2, spacing=(1, 0.5))([[[1, 0, 0, 0]]], [[[0, 0, 0, 1]]])
    Result(hausdorff=1.5, count=1)
    """

    name = "hausdorff"
    _aliases = ("hausdorff_distance", "hd", "hd95")
    _inputs = "label maps or class scores; label maps; optionally `spacing`"
    _reference = "SciPy"
    higher_is_better = False

    #: 95 gives HD95, under the key `hausdorff@95`.
    percentile: float = 100.0
    #: The size of a pixel along each axis, such as millimetres; by default 1.
    spacing: Sequence[float] | None = None
    #: The distance for a class that a case has on one side only. By default it is left out, with a note.
    missing: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, "percentile", 0, 100)
        require_positive(self, "missing")
        if self.spacing is not None and not _is_spacing(self.spacing):
            raise InputError(f"hausdorff: spacing is {self.spacing!r}, but each axis needs a size above 0.")

    def _keys(self) -> list[str]:
        return [self.name if self.percentile == 100 else f"{self.name}@{self.percentile:g}"]

    def _measurements(self) -> list[Measurement]:
        options = (self.include_background, self.percentile, self.spacing, self.missing)
        return [SurfaceDistances(self.num_classes, None, *options)]

    def _scores(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        score, lost = self._mean(totals, "a class on both sides"), totals["one_sided"].sum
        note = (
            f"{lost:,.6g} pairs of case and class are left out, because only one side has the class. That flatters a "
            "model that misses or invents a structure. Pass missing= for the distance that they should count as."
        )
        notes = [*score.notes, *([note] if lost and self.missing is None else [])]
        return {self._keys()[0]: replace(score, notes=notes)}


@dataclass(frozen=True)
class CaseOverlaps(Overlaps):
    needs_float64 = True

    include_background: bool = False

    def sums(self, batch: Batch) -> dict[str, Array]:
        counts = cast(super().sums(batch)["overlaps"], "float64")
        sizes = counts[:, 1] + counts[:, 2]
        counted = sizes > 0
        for label in (self.ignore_index, None if self.include_background else 0):
            if label is not None and 0 <= label < self.num_classes:
                counted[:, label] = False
        return _by_case_and_class(2 * counts[:, 0] / sizes.clip(1), counted)


@dataclass(frozen=True)
class SurfaceDistances(Overlaps):
    host_only = True
    inputs = ("spacing",)
    remedy = "A surface needs a class for every pixel, so give such pixels the background's, 0."

    include_background: bool = False
    percentile: float = 100.0
    spacing: Sequence[float] | None = None
    missing: float | None = None

    def sums(self, batch: Batch) -> dict[str, Array]:
        predicted, target = self.label_maps(batch)
        self._checked(batch, predicted, target)
        distances = np.full((batch.size, self.num_classes), math.nan)
        for row, maps in enumerate(zip(predicted, target, strict=True)):
            spacing = self._spacing(batch, row, maps[1].shape)
            shape = maps[1].shape[maps[1].ndim - len(spacing) :]
            ours, theirs = (self._surfaces(each.reshape(shape), spacing) for each in maps)
            for label in ours.keys() | theirs.keys():
                is_shared = label in ours and label in theirs
                distances[row, label] = self._distance(ours[label], theirs[label]) if is_shared else math.inf
        one_sided = np.isinf(distances)
        distances[one_sided] = self.missing or math.nan
        return _by_case_and_class(distances, ~np.isnan(distances)) | {"one_sided": one_sided.sum(1)}

    def _spacing(self, batch: Batch, row: int, shape: tuple[int, ...]) -> Sequence[float]:
        """A size for each axis of space. A first axis of 1 is a channel, unless it has a size too."""
        axes = len(shape) - (len(shape) > 1 and shape[0] == 1)
        is_own = batch.has("spacing")
        spacing = np.ravel(batch.given("spacing")[row]).tolist() if is_own else self.spacing or [1.0] * axes
        if len(spacing) not in (axes, len(shape)) or not _is_spacing(spacing):
            problem = f"has the shape {shape}, but its spacing is {tuple(spacing)}."
            raise RowError("target", row, problem, "Each axis needs one size above 0.")
        return spacing

    def _surfaces(self, labels: np.ndarray, spacing: Sequence[float]) -> dict[int, np.ndarray]:
        """For each class that occurs, the positions (n, axes) of its surface pixels."""
        on_surface = np.zeros(labels.shape, bool)
        for axis in range(labels.ndim if labels.size else 0):
            lines, marks = labels.swapaxes(0, axis), on_surface.swapaxes(0, axis)
            changes = lines[1:] != lines[:-1]
            marks[1:] |= changes
            marks[:-1] |= changes
            marks[0] = marks[-1] = True
        if not self.include_background:
            on_surface &= labels != 0
        owners, positions = labels[on_surface], np.argwhere(on_surface) * spacing
        return {int(label): positions[owners == label] for label in np.unique(owners)}

    def _distance(self, ours: np.ndarray, theirs: np.ndarray) -> float:
        tree = extra("scipy.spatial", "hausdorff").KDTree
        directed = (tree(goal).query(start)[0] for start, goal in ((ours, theirs), (theirs, ours)))
        return float(max(np.percentile(distances, self.percentile) for distances in directed))


def _is_spacing(sizes: Sequence[float]) -> bool:
    return bool(sizes) and all(0 < size < 1e100 for size in sizes)


def _by_case_and_class(values: Array, counted: Array) -> dict[str, Array]:
    """The statistics for values (N, C), of which only the `counted` ones exist."""
    values = namespace(values).where(counted, values, 0.0)
    return {**quotients(row_sums(values), counted.sum(1)), "class_values": values, "class_cases": counted}
