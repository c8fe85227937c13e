"""One dataset through the model and into its metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._arrays import length_of
from samescore._comm import Communicator, check_peers
from samescore._engine.accumulator import Accumulator
from samescore._engine.routing import rows_of
from samescore._errors import CoverageError, InputError, suggestion
from samescore._loop.checkpoint import Checkpoint
from samescore._loop.collation import await_collectives, moved
from samescore._loop.gather import Items, Part, in_dataset
from samescore._loop.loader import Indexed, Loaded, Streamed
from samescore._loop.placement import Placed
from samescore._loop.predictions import SavedBatch, record_of
from samescore._loop.progress import progress_of

Step = Callable[[Any, Any], Any]

_ARGUMENTS = ("prediction", "target", "ids", "mask", "weight", "slices", "inputs")


@dataclass
class Job:
    name: str | None
    feed: Indexed | Streamed
    step: Step | None
    accumulator: Accumulator
    #: Whether a sample's index is its id, where the step gives none.
    numbered: bool
    #: Where predictions are put aside, if they are to be saved.
    records: list[SavedBatch] | None
    checkpoint: Checkpoint | None
    #: How many of the dataset's items had outputs on this rank.
    answered: int = 0

    def run(self, ready: Placed, comm: Communicator, *, shown: bool) -> None:
        place = f" (rank 0 of {comm.size})" if comm.size > 1 else ""
        try:
            with progress_of(
                f"{self.name or 'evaluating'} on {ready.device}{place}", self.feed.steps, shown=shown
            ) as advance:
                for loaded in self.feed.batches():
                    check_peers(comm)
                    if loaded.is_filler:
                        await_collectives(self._output(ready, loaded))
                    elif (arguments := self._arguments(ready, loaded)) is not None:
                        self._add(arguments, loaded.indices)
                    advance()
            self.accumulator.checked_state()
        except (CoverageError, InputError) as error:
            raise in_dataset(self.name, error) from None

    def part(self, batch_size: int) -> Part:
        terms = {
            "batch size": int(batch_size),
            "saving of predictions": self.records is not None,
            **self.feed.terms,
        }
        items = Items(self.feed.length, self.answered, self.feed.checksum)
        return Part(self.accumulator, terms=terms, records=self.records or [], items=items)

    def _arguments(self, ready: Placed, loaded: Loaded) -> dict[str, Any] | None:
        def run() -> dict[str, Any] | None:
            output = self._output(ready, loaded)
            return None if output is None else _arguments(output)

        return self.checkpoint.recall(loaded, run) if self.checkpoint else run()

    def _output(self, ready: Placed, loaded: Loaded) -> Any:
        try:
            batch = moved(loaded.batch, ready.device)
            return self.step(ready.model, batch) if self.step else _default_step(ready, batch)
        except Exception as error:
            indices = loaded.indices
            more = f" and {len(indices) - 8} more" if len(indices) > 8 else ""
            error.add_note(
                f"This came from the batch with the samples {', '.join(map(str, indices[:8]))}{more}."
            )
            raise

    def _add(self, arguments: dict[str, Any], indices: Sequence[int]) -> None:
        saved = {}
        rows = length_of(arguments["prediction"])
        if isinstance(arguments["prediction"], Mapping):
            batch = self.accumulator.metric_set.batch(arguments["prediction"], arguments["target"], None)
            rows = batch.size
            if self.records is not None:
                saved = {name: rows_of(batch, name) for name in ("prediction", "target")}
        # A step may give other rows than the batch has items, such as the nodes of its graphs.
        origins = indices if rows in (None, len(indices)) else None
        if origins is None and self.step is None:
            raise InputError(
                f"The model returned {rows:,} rows for a batch of {len(indices):,} items. "
                "If its rows are not the items, pass step=."
            )
        self.answered += len(indices)
        if self.numbered and arguments["ids"] is None:
            if origins is None:
                raise InputError(
                    "The step's rows are not the batch's items, so keep_samples=True needs its ids."
                )
            arguments["ids"] = np.array(indices)
        self.accumulator.add(**arguments, origins=origins)
        if self.records is not None:
            self.records.append(record_of(arguments | saved, origins))


def _default_step(ready: Placed, batch: Any) -> tuple[Any, Any]:
    if not (isinstance(batch, tuple | list) and len(batch) == 2):
        raise InputError(
            "The dataset's items are not pairs of (input, target). "
            "Pass step=lambda model, batch: (prediction, target) to say how they are used."
        )
    given, target = batch
    output = ready.model(**given) if ready.is_module and isinstance(given, Mapping) else ready.model(given)
    return getattr(output, "logits", output), target


def _arguments(output: Any) -> dict[str, Any]:
    if isinstance(output, tuple) and len(output) == 2:
        output = {"prediction": output[0], "target": output[1]}
    if not isinstance(output, Mapping):
        raise InputError(
            f"The step returned {type(output).__name__}. "
            "Return (prediction, target), a mapping of Evaluator.add's arguments, or None."
        )
    for key in output:
        if key not in _ARGUMENTS:
            known = ", ".join(_ARGUMENTS)
            raise InputError(
                f"The step returned the key {key!r}.{suggestion(str(key), _ARGUMENTS)} The keys are {known}."
            )
    if "prediction" not in output:
        raise InputError("The step's mapping has no 'prediction'. Return None on a rank without outputs.")
    return {argument: output.get(argument) for argument in _ARGUMENTS}
