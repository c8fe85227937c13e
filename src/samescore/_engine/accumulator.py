"""Adds batches to a state: immediately on the host, and in occasional bulk transfers from an accelerator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from samescore._arrays import Array, has_float64, to_host_together
from samescore._engine.batch import Batch, Check
from samescore._engine.batch_buffer import BatchBuffer, Call
from samescore._engine.checks import Flags
from samescore._engine.eval_state import EvalState
from samescore._engine.metric_set import MetricSet
from samescore._engine.tags import checked_weight, read_mask, read_tags
from samescore._errors import InputError, RowError, SameScoreError
from samescore._stats.samples import Samples

_BUFFER_BYTES = 64 * 2**20
_BYTES_PER_TENSOR = 1024  # A tensor's Python object and its smallest allocation, roughly.


@dataclass(frozen=True, slots=True)
class _Waiting:
    """A batch that was measured on an accelerator, and whose checks nobody has read yet."""

    #: Several, if it was joined from a batch buffer. It then has neither a mask nor padding.
    calls: list[Call]
    samples: Samples
    mask: Array | None
    real: int
    checks: list[Check]
    flags: Flags

    def map(self, function: Any) -> "_Waiting":
        return replace(
            self,
            samples=self.samples.map(function),
            mask=None if self.mask is None else function(self.mask),
            checks=[check.map(function) for check in self.checks],
            flags=[(name, function(flagged)) for name, flagged in self.flags],
        )

    def arrays(self) -> list[Array]:
        found: list[Array] = []
        self.map(found.append)
        return found

    def apart(self) -> Iterator["_Waiting"]:
        """Split a joined batch, once it is on the host, into its calls of `add`."""
        start = 0
        for call in self.calls:
            rows = np.arange(start, start := start + call.size)
            checks = [check.map(itemgetter(rows)) for check in self.checks]
            flags = [(name, flagged[rows]) for name, flagged in self.flags]
            yield _Waiting([call], self.samples.take(rows), None, call.size, checks, flags)


class Accumulator:
    """Measures batches and enters them in a state.

    On an accelerator, `add` only queues work: the per-sample statistics and the outcome of every check stay
    there, up to a fixed number of bytes. They then come over together and take the host's path. That launches
    fewer kernels than reducing each batch on the device, and leaves one implementation of every total.
    """

    def __init__(self, metric_set: MetricSet, *, keep_samples: bool | None, size: int | None = None) -> None:
        self.metric_set = metric_set
        #: Rows offered so far, padding and masked rows included, refused batches not.
        self.position = 0
        self._keep_samples = keep_samples
        self._size = size
        self._eval_state = EvalState(metric_set.identities)
        self._calls = 0
        self._batch_buffer = BatchBuffer(metric_set._measurements.values())
        self._waiting: list[_Waiting] = []
        self._waiting_bytes = 0
        self._late_error: SameScoreError | None = None

    def add(
        self,
        prediction: Any,
        target: Any,
        ids: Any,
        mask: Any,
        weight: Any,
        slices: Mapping[str, Any] | None,
        inputs: Mapping[str, Any] | None,
        *,
        room: int | None = None,
        origins: Sequence[int] | None = None,
    ) -> None:
        """Rows from number `room` on are padding. Errors call a row by its entry in `origins`, if there are any."""
        self._calls += 1
        try:
            batch = self.metric_set.batch(prediction, target, inputs)
            is_whole = not batch.heads and (room is None or room >= batch.size)
            bare = is_whole and ids is mask is weight is slices is None
            if self._batch_buffer.is_full:
                self._catch_up()
            if bare and batch.size and self._batch_buffer.keep(batch, self._calls, origins):
                self.position += batch.size
                return
            self._catch_up()
            if batch.device is not None and (
                self.metric_set.host_only or not (mask is None or has_float64(batch.device))
            ):
                # On the host, masked rows are dropped before any measurement can refuse them.
                batch = batch.on_host()
            if weight is not None:
                self.metric_set.allow_weights()
            mask = None if mask is None else read_mask(batch, mask)
            real = batch.size if room is None else min(batch.size, max(room, 0))
            if batch.device is not None and batch.size:
                tags = read_tags(batch, ids, weight, slices, None)
                self._queue([Call(self._calls, batch.size, origins)], batch, tags, mask, real)
            elif mask is None and real == batch.size > 0:
                self._enter_now(batch, read_tags(batch, ids, weight, slices, None))
            else:
                rows = _kept_rows(mask, real)
                with _renumbered(rows):
                    tags = read_tags(batch, ids, weight, slices, rows)
                    if len(rows):
                        self._enter_now(batch.take(rows), tags)
                self._eval_state.masked += real - len(rows)
            if bare and batch.size:
                self._batch_buffer.expect(batch)
        except Exception as error:
            if origins is not None and isinstance(error, RowError):
                raise error.at(origins[error.row]) from None
            self._eval_state.note_refusal(str(error) or type(error).__name__)
            raise
        self.position += batch.size
        self._flush_if_full()

    def merge(self, eval_state: EvalState) -> None:
        if eval_state.metrics == self._eval_state.metrics:
            self.metric_set.require_statistics(eval_state.layout)
        self.eval_state().merge(eval_state, "This evaluator", "the state")
        self.position += eval_state.count + eval_state.masked

    def eval_state(self) -> EvalState:
        """The state, with everything that was added so far."""
        self._catch_up()
        self._flush()
        return self._eval_state

    def checked_state(self) -> EvalState:
        """Like `eval_state`, but first raises, once, if a batch on an accelerator turned out to be bad."""
        eval_state = self.eval_state()
        error, self._late_error = self._late_error, None
        if error is not None:
            raise error
        return eval_state

    def _measure(self, batch: Batch, tags: Samples) -> Flags:
        """Give `tags` the batch's statistics."""
        batch.ids = tags.ids
        tags.statistics = self.metric_set.measure(batch)
        return self.metric_set.collect_evidence(batch, self._eval_state.evidence)

    def _enter_now(self, batch: Batch, tags: Samples) -> None:
        self._measure(batch, tags)
        self._enter(tags)

    def _enter(self, samples: Samples) -> None:
        if samples.weight is not None:
            samples.weight = checked_weight(samples.weight)
        keep = samples.ids is not None if self._keep_samples is None else self._keep_samples
        self._eval_state.add(samples, keep=keep, size=self._size)

    def _catch_up(self) -> None:
        """Measure the buffered batches. If the device runs out of memory here, the buffer is left intact."""
        if (batch := self._batch_buffer.joined()) is None:
            return
        if batch.device is None:
            self._enter_now(batch, Samples(batch.size, {}))
        else:
            self._queue(self._batch_buffer.calls, batch, Samples(batch.size, {}), None, batch.size)
        self._batch_buffer.clear()
        self._flush_if_full()

    def _queue(self, calls: list[Call], batch: Batch, tags: Samples, mask: Array | None, real: int) -> None:
        flags = self._measure(batch, tags)
        waiting = _Waiting(calls, tags.owned(), mask, real, batch.checks, flags)
        self._waiting.append(waiting)
        self._waiting_bytes += sum(_BYTES_PER_TENSOR + array.nbytes for array in waiting.arrays())

    def _flush_if_full(self) -> None:
        if self._waiting_bytes > _BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        arrived = iter(to_host_together([array for waiting in self._waiting for array in waiting.arrays()]))
        batches = [waiting.map(lambda _: next(arrived)) for waiting in self._waiting]
        self._waiting, self._waiting_bytes = [], 0
        for batch in batches:
            self._enter_or_refuse(batch)

    def _enter_or_refuse(self, batch: _Waiting) -> None:
        try:
            self._enter_late(batch)
        except SameScoreError as error:
            if len(batch.calls) == 1:
                self._refuse_late(batch.calls[0], error)
            else:
                for part in batch.apart():
                    self._enter_or_refuse(part)

    def _refuse_late(self, call: Call, error: SameScoreError) -> None:
        reason = f"In batch {call.number:,} (counting calls of add from 1), {error}"
        self._eval_state.note_refusal(reason)
        if call.origins is not None and isinstance(error, RowError):
            late: SameScoreError = error.at(call.origins[error.row])
        else:
            kind = InputError if isinstance(error, InputError) else type(error)
            late = kind(f"{reason} That batch is left out from now on.")
        self._late_error = self._late_error or late

    def _enter_late(self, batch: _Waiting) -> None:
        rows = _kept_rows(batch.mask, batch.real)
        for check in batch.checks:
            check.enforce(rows)
        if len(rows):
            with _renumbered(rows):
                self._enter(batch.samples if len(rows) == batch.samples.size else batch.samples.take(rows))
            self._eval_state.evidence.add_flags(batch.flags, rows)
        self._eval_state.masked += batch.real - len(rows)


def _kept_rows(mask: np.ndarray | None, real: int) -> np.ndarray:
    return np.arange(real) if mask is None or not real else np.flatnonzero(mask[:real])


@contextmanager
def _renumbered(rows: np.ndarray) -> Iterator[None]:
    """Errors about the kept rows name the row that the caller knows."""
    try:
        yield
    except RowError as error:
        raise error.at(int(rows[error.row])) from None
