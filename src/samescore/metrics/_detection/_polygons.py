"""Polygons as run lengths, pixel for pixel as pycocotools draws them, but for a whole batch at once.

That library traces an outline on a grid five times as fine as the pixels. Wherever the trace passes the middle of a
column, the mask flips from there on. Only those crossings are computed here, and not the points between them.
"""

import math

import numpy as np

from samescore._arrays import kernel
from samescore.metrics._detection._runs import Runs

_FINE = 5
_MIDDLE = 2  # The middle of column c lies between the fine columns 5 c + 2 and 5 c + 3.
_PIXEL_BITS = 32


def drawn(coordinates: np.ndarray, lengths: np.ndarray, owners: np.ndarray, sizes: np.ndarray) -> Runs:
    """The union of each mask's polygons.

    Polygon p has `lengths[p]` of the coordinates, as x, y, x, y, and belongs to the mask `owners[p]`, which ascend.
    `sizes` has each mask's height and width.
    """
    corners, bounds = (
        (_FINE * coordinates + 0.5).astype(np.int64).reshape(-1, 2),
        np.cumsum([0, *lengths // 2]),
    )
    outlines = corners, bounds, sizes[owners]
    flips = np.empty(_cross(*outlines, np.empty(0, np.int64)), np.int64)
    _cross(*outlines, flips)
    flips.sort()
    _renumber(flips, owners)
    # Intervals cover the same pixels when their starts and their stops are sorted apart.
    for side in (flips[::2], flips[1::2]):
        side.sort(kind="stable")
    runs = Runs(flips, np.zeros((len(sizes), 2), np.int64), np.zeros(len(sizes)))
    _unite(runs)
    return runs


@kernel
def _cross(corners: np.ndarray, bounds: np.ndarray, sizes: np.ndarray, flips: np.ndarray) -> int:
    """Count the crossings. Unless `flips` is empty, write each one's polygon and pixel there, as one integer."""
    count = 0
    for polygon in range(len(sizes)):
        height, width, first, stop = (
            sizes[polygon, 0],
            sizes[polygon, 1],
            bounds[polygon],
            bounds[polygon + 1],
        )
        for corner in range(first, stop):
            other = corner + 1 if corner + 1 < stop else first
            x, y, x2, y2 = corners[corner, 0], corners[corner, 1], corners[other, 0], corners[other, 1]
            is_flat = abs(x2 - x) >= abs(y2 - y)
            if x > x2 if is_flat else y > y2:
                x, y, x2, y2 = x2, y2, x, y
            left = max(0, (min(x, x2) + _MIDDLE) // _FINE)
            right = min(width, (max(x, x2) + _MIDDLE) // _FINE)
            slope = (y2 - y) / (x2 - x) if is_flat else (x2 - x) / (y2 - y)
            for column in range(left, right if len(flips) else left):
                middle = _FINE * column + _MIDDLE
                fine = (
                    int(y + slope * (middle - x + (slope < 0)) + 0.5)
                    if is_flat
                    else y + _steps(x, slope, middle)
                )
                row = min(height, max(0, (fine + _MIDDLE) // _FINE))
                flips[count + column - left] = polygon << _PIXEL_BITS | column * height + row
            count += max(0, right - left)
    return count


@kernel
def _steps(x: int, slope: float, middle: int) -> int:
    """How many fine rows a steep edge descends before it passes the middle. The trace's own rounding decides."""
    steps = math.floor((middle + 0.5 - x) / slope) + 1
    while (int(x + slope * steps + 0.5) > middle) == (slope > 0):
        steps -= 1
    return steps


@kernel
def _renumber(flips: np.ndarray, owners: np.ndarray) -> None:
    for index in range(len(flips)):
        polygon = flips[index] >> _PIXEL_BITS
        flips[index] += (owners[polygon] - polygon) << _PIXEL_BITS


@kernel
def _unite(runs: Runs) -> None:
    """The ends come as sorted starts and stops with their mask's number, and become runs that do not overlap."""
    ends, bounds, areas = runs
    reached = 0
    for index in range(0, len(ends), 2):
        mask = ends[index] >> _PIXEL_BITS
        start, reached = max(ends[index], reached), ends[index + 1]
        ends[index], ends[index + 1] = start - (mask << _PIXEL_BITS), reached - (mask << _PIXEL_BITS)
        bounds[mask, 0], bounds[mask, 1] = bounds[mask, 0] if bounds[mask, 1] else index, index + 2
        areas[mask] += reached - start
