"""Small batches that are sure to be accepted wait, and are measured together.

The way from a batch to the totals has a fixed cost, which is many times the arithmetic on a few dozen rows.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from samescore._core.batch import Batch
from samescore._core.metric import Probe

#: Given a prediction and a target on the host: True only if a probe will not refuse them.
Screen = Callable[[np.ndarray, np.ndarray], bool]

_SMALL_BYTES = 2**14
_MOST_BATCHES = 64


class Screened(Probe):
    """A probe that can vouch for a batch without measuring it. A subclass does not inherit the promise."""

    @property
    @abstractmethod
    def screen(self) -> Screen:
        """Equal screens run once."""


class Backlog:
    """Copies of batches that have only a prediction and a target, of the types of one that was accepted."""

    def __init__(self, probes: Iterable[Probe]) -> None:
        screens = {
            probe.screen if isinstance(probe, Screened) and "screen" in vars(type(probe)) else None
            for probe in probes
        }
        self._screens = [] if None in screens else [screen for screen in screens if screen]
        self._form: Any = None
        self._predictions: list[np.ndarray] = []
        self._targets: list[np.ndarray] = []

    @property
    def is_full(self) -> bool:
        return len(self._targets) >= _MOST_BATCHES

    def expect(self, accepted: Batch) -> None:
        """From here on, keep batches like this one. None may be waiting."""
        self._form = self._form_of(accepted)

    def keep(self, batch: Batch) -> bool:
        """Returns whether the batch was kept. If not, it must be measured at once."""
        if self._form is None or self._form != self._form_of(batch):
            return False
        prediction, target = batch.columns.values()
        for screen in self._screens:
            if not screen(prediction, target):
                return False
        self._predictions.append(prediction.copy())
        self._targets.append(target.copy())
        return True

    def release(self) -> Batch | None:
        """All that was kept, as one batch."""
        if not self._targets:
            return None
        batch = Batch(np.concatenate(self._predictions), np.concatenate(self._targets))
        self._predictions, self._targets = [], []
        return batch

    def _form_of(self, batch: Batch) -> Any:
        prediction, target = batch.columns["prediction"], batch.columns.get("target")
        if not (type(prediction) is np.ndarray and prediction.nbytes <= _SMALL_BYTES and self._screens):
            return None
        if type(target) is not np.ndarray or len(batch.columns) > 2:
            return None
        return prediction.dtype, prediction.shape[1:], target.dtype, target.shape[1:]
