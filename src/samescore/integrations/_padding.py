"""Leaving out the rows with which another library's loader evens out the ranks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from samescore._errors import CoverageError, InputError
from samescore._loop.evaluator import Evaluator


class Fill(NamedTuple):
    """A batch has `items` items, of which the first `real` are not padding."""

    items: int
    real: int

    @classmethod
    def of(cls, items: int, room: int) -> "Fill":
        return cls(items, min(items, max(room, 0)))


class Unpadded(Evaluator, ABC):
    """An evaluator that learns from a loader where the padding is. Where it cannot, it insists on ids."""

    #: Why repeats cannot be found by their position, if they cannot.
    _obstacle: str | None = None
    #: False counts the padding too where it cannot be found.
    _is_strict = True

    @abstractmethod
    def _fill(self) -> Fill | None:
        """Of the batch that is being added; None if no rank's batch can hold padding at this step."""

    def add(
        self,
        prediction: Any,
        target: Any = None,
        *,
        ids: Any = None,
        mask: Any = None,
        weight: Any = None,
        slices: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> None:
        """As `Evaluator.add`, with the rows of the loader's current batch in their order."""
        if self._obstacle and ids is None and self._is_strict:
            raise CoverageError(f"{self._obstacle}, so a sample could count twice. Give each sample's ids.")
        fill = None if self._obstacle else self._fill()
        if fill is not None and (rows := self._metric_set.batch(prediction, target, None).size) != fill.items:
            if ids is None and self._is_strict:
                raise InputError(
                    f"The batch has {fill.items:,} items but the prediction has {rows:,} rows, so the loader's "
                    "padding cannot be found. Keep the sample as the first axis, or give each row's ids."
                )
            fill = None
        room = None if fill is None else fill.real
        self._accumulator.add(prediction, target, ids, mask, weight, slices, inputs, room=room)


def refuse_dropping(dropped: int | None) -> None:
    """`dropped` is how many samples `drop_last` leaves out, or None if that cannot be known."""
    if dropped != 0:
        amount = "may leave out samples" if dropped is None else f"leaves out {dropped:,} of the samples"
        raise CoverageError(f"drop_last=True {amount}. Turn it off for evaluation: padding does no harm.")


def arguments_of(output: Any, source: str) -> dict[str, Any]:
    """The arguments of `add` in what a user's step returned. Other keys, such as a loss, are the user's own."""
    if isinstance(output, tuple) and len(output) == 2:
        return {"prediction": output[0], "target": output[1]}
    if isinstance(output, Mapping) and "prediction" in output:
        names = ("prediction", "target", "ids", "mask", "weight", "slices", "inputs")
        return {name: output[name] for name in names if name in output}
    found = f"the keys {list(output)}" if isinstance(output, Mapping) else type(output).__name__
    raise InputError(
        f"{source} returned {found}. Return (prediction, target), or a mapping with 'prediction' and "
        "any other arguments of Evaluator.add."
    )
