"""Sweeps over checkpoints: models whose names differ in one number, and their curves on the page."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samescore._report.document import Bounds

_FEWEST_POINTS = 3

#: For each sweep, each of its models' step, in rising order.
Sweeps = dict[str, dict[str, int]]


def sweeps_of(models: Sequence[str]) -> Sweeps:
    """A model belongs to the largest sweep that it fits.

    >>> sweeps_of(["7b/step-1000", "7b/step-200", "base", "7b/step-500"])
    {'7b/step-N': {'7b/step-200': 200, '7b/step-500': 500, '7b/step-1000': 1000}}
    """
    candidates: Sweeps = {}
    for model in models:
        for number in reversed(list(re.finditer("[0-9]+", model))):
            if len(number[0]) < 16:
                name = f"{model[: number.start()]}N{model[number.end() :]}"
                candidates.setdefault(name, {})[model] = int(number[0])
    sweeps: Sweeps = {}
    for name, steps in sorted(candidates.items(), key=lambda item: -len(item[1])):
        free = {
            model: step for model, step in steps.items() if not any(model in each for each in sweeps.values())
        }
        if len(set(free.values())) == len(free) >= _FEWEST_POINTS:
            sweeps[name] = dict(sorted(free.items(), key=lambda item: item[1]))
    return sweeps


@dataclass(frozen=True)
class Point:
    model: str
    score: float
    #: The step, the score and its interval, as shares of the axes.
    x: float
    y: float
    low: float
    high: float


@dataclass(frozen=True)
class Chart:
    title: str
    key: str
    steps: tuple[int, int]
    scores: tuple[float, float]
    #: One for each sweep.
    lines: list[list[Point]]


def chart_of(
    title: str, key: str, sweeps: Sweeps, scores: Mapping[str, tuple[float, Bounds | None]]
) -> Chart | None:
    """`scores` has each model's score and interval. None if no sweep has two finite scores."""
    lines = [
        [
            (model, step, score, *(bounds if bounds and all(map(math.isfinite, bounds)) else (score, score)))
            for model, step in steps.items()
            for score, bounds in [scores.get(model, (math.nan, None))]
            if math.isfinite(score)
        ]
        for steps in sweeps.values()
    ]
    if all(len(line) < 2 for line in lines):
        return None
    steps = [point[1] for line in lines for point in line]
    values = [value for line in lines for point in line for value in point[2:]]
    first, last, bottom, top = min(steps), max(steps), min(values), max(values)

    def height(value: float) -> float:
        return (
            (value / 2 - bottom / 2) / (top / 2 - bottom / 2) if top / 2 > bottom / 2 else 0.5
        )  # Halves cannot overflow.

    drawn = [
        [
            Point(model, score, (step - first) / (last - first), *map(height, (score, low, high)))
            for model, step, score, low, high in line
        ]
        for line in lines
    ]
    return Chart(title, key, (first, last), (bottom, top), drawn)
