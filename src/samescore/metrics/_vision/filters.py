"""Separable filters. Each output pixel adds its terms in one order, whatever else the batch holds."""

import math
from collections.abc import Sequence

import numpy as np

from samescore._arrays import Array, kernel


def bell(radius: int, sigma: float) -> list[float]:
    """A Gaussian at the whole numbers from -radius to radius, with the peak 1."""
    return [math.exp(-(offset**2) / (2 * sigma**2)) for offset in range(-radius, radius + 1)]


def correlate(images: Array, down: Sequence[float], across: Sequence[float]) -> Array:
    """Float64 images (..., H, W) under a separable window, at the places where all of it fits."""
    height, width = images.shape[-2] - len(down) + 1, images.shape[-1] - len(across) + 1
    if isinstance(images, np.ndarray):
        planes = np.ascontiguousarray(images).reshape(-1, *images.shape[-2:])
        filtered = np.zeros((len(planes), height, width))
        _correlate(planes, np.array(down), np.array(across), filtered)
        return filtered.reshape(*images.shape[:-2], height, width)
    for axis, taps, size in ((-2, down, height), (-1, across, width)):
        total = images.narrow(axis, 0, size) * taps[0]
        for offset, tap in enumerate(taps[1:], 1):
            total.add_(images.narrow(axis, offset, size), alpha=tap)
        images = total
    return images


@kernel
def _correlate(planes: np.ndarray, down: np.ndarray, across: np.ndarray, filtered: np.ndarray) -> None:
    line = np.empty(planes.shape[2])
    for plane in range(len(planes)):
        for row in range(filtered.shape[1]):
            line[:] = 0.0
            for offset in range(len(down)):
                _accumulate(line, planes[plane, row + offset], down[offset])
            for offset in range(len(across)):
                _accumulate(filtered[plane, row], line[offset:], across[offset])


@kernel
def _accumulate(total: np.ndarray, values: np.ndarray, factor: float) -> None:
    for index in range(len(total)):
        total[index] += values[index] * factor
