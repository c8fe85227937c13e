"""One catalogue of every built-in metric. Each module here is a family, and lists its `CASES`."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """A metric, some samples, and where the right values come from."""

    spec: str
    #: Takes a seeded generator, and returns `(prediction, target)` or `(prediction, target, inputs)`.
    data: Callable
    #: Takes the data, and returns the reference library's score, or its scores by result key.
    reference: Callable
    #: Whether `reference` takes `sample_weight=`.
    weighted: bool = False
    #: Whether the metric is array arithmetic, with code that runs on a tensor's own device.
    on_device: bool = True
    tolerance: float = 1e-12

    def __str__(self):
        return f"{self.spec}-{self.data.__name__}"


def all_cases():
    families = (
        importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)
    )
    return [case for family in families for case in family.CASES]
