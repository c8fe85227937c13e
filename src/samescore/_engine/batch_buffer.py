"""Small batches are buffered, and measured together.

The way from a batch to the totals has a fixed cost, which is many times the arithmetic on a few dozen rows.
On the host a batch waits only if it is sure to be accepted. On an accelerator any refusal comes late anyway.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from samescore._arrays import Array, has_float64, namespace
from samescore._engine.batch import Batch
from samescore._engine.metric import Measurement

#: Given a prediction and a target on the host: True only if a measurement will not refuse them.
Screen = Callable[[np.ndarray, np.ndarray], bool]

_SMALL_BYTES = 2**14
_SMALL_DEVICE_BYTES = 2**21  # An accelerator copies this in about the time that it takes to launch the copy.
_MOST_BATCHES = 64
_MOST_DEVICE_BYTES = 2**24


class Call(NamedTuple):
    """What a late error needs to name a row: which call of `add` it came in, and what that call's rows are called."""

    number: int
    size: int
    origins: Sequence[int] | None


class Screened(Measurement):
    """A measurement with a quick check that a batch is valid. A subclass does not inherit the check."""

    #: Up to so many axes of the prediction, no bit of a sample's statistics on an accelerator depends on its batch.
    joinable_axes: ClassVar[int] = 2

    @property
    @abstractmethod
    def screen(self) -> Screen:
        """The quick check. Measurements that return the same function share one call of it."""


class BatchBuffer:
    """Copies of batches that have only a prediction and a target, of the types of one that was accepted."""

    def __init__(self, measurements: Collection[Measurement]) -> None:
        screens = {
            measurement.screen
            if isinstance(measurement, Screened) and "screen" in vars(type(measurement))
            else None
            for measurement in measurements
        }
        self._screens = [] if None in screens else [screen for screen in screens if screen]
        self._joinable_axes = min(
            (getattr(measurement, "joinable_axes", 0) for measurement in measurements), default=0
        )
        self._form: Any = None
        self.clear()

    def clear(self) -> None:
        #: Those of the batches that wait on an accelerator.
        self.calls: list[Call] = []
        self._predictions: list[Array] = []
        self._targets: list[Array] = []
        self._device_bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self._targets) >= _MOST_BATCHES or self._device_bytes >= _MOST_DEVICE_BYTES

    def expect(self, accepted: Batch) -> None:
        """From here on, keep batches like this one. None may be waiting."""
        self._form = self._form_of(accepted)

    def keep(self, batch: Batch, number: int, origins: Sequence[int] | None) -> bool:
        """Returns whether the batch was kept. If not, it must be measured at once."""
        if self._form is None or self._form != self._form_of(batch):
            return False
        prediction, target = batch.columns.values()
        if batch.device is not None:
            prediction, target = prediction.clone(), target.clone()
            self.calls.append(Call(number, batch.size, origins))
            self._device_bytes += prediction.nbytes
        else:
            for screen in self._screens:
                if not screen(prediction, target):
                    return False
            prediction, target = prediction.copy(), target.copy()
        self._predictions.append(prediction)
        self._targets.append(target)
        return True

    def joined(self) -> Batch | None:
        """All that was kept, as one batch."""
        if not self._targets:
            return None
        join = namespace(self._targets[0]).concat
        return Batch(join(self._predictions), join(self._targets))

    def _form_of(self, batch: Batch) -> Any:
        target: Array
        prediction, target = batch.columns["prediction"], batch.columns.get("target")
        if type(target) is not type(prediction) or len(batch.columns) > 2 or not self._screens:
            return None
        if type(prediction) is np.ndarray:
            fit = prediction.nbytes <= _SMALL_BYTES
        else:
            fit = batch.device is not None and self._is_joinable(prediction, target, batch.device)
        return (
            (batch.device, prediction.dtype, prediction.shape[1:], target.dtype, target.shape[1:])
            if fit
            else None
        )

    def _is_joinable(self, prediction: Array, target: Array, device: Any) -> bool:
        """Without float64, some measurements would run on the host, and refuse the joined batch as a whole."""
        if getattr(target, "device", None) != device or not has_float64(device):
            return False
        return bool(prediction.ndim <= self._joinable_axes and prediction.nbytes <= _SMALL_DEVICE_BYTES)
