"""Metrics inside someone else's loop."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, Literal

from samescore._comm import resolve as resolve_comm
from samescore._engine.accumulator import Accumulator
from samescore._engine.metric_set import MetricSet
from samescore._engine.routing import SharedLabel
from samescore._engine.state import State, eval_state_of
from samescore._errors import InputError
from samescore._loop.gather import Part, Parts, gather
from samescore._loop.shard import checked_shard, is_count, shard_or_rank
from samescore._results.result import Result
from samescore._results.scoring import result_of
from samescore._specs import Metrics, resolve

DEADLINE = 1800

#: How many evaluators this process has made, for each communicator and set of metrics.
_made: Counter[Hashable] = Counter()


def metric_set_of(metrics: Metrics) -> MetricSet:
    """In a mapping, several metrics may share a key. It then goes before their own result keys."""
    if not (isinstance(metrics, Mapping) and metrics and all(isinstance(key, str) for key in metrics)):
        return MetricSet(resolve(metrics))
    heads = {head: resolve(given) for head, given in metrics.items()}
    return MetricSet(
        (head if len(found) == 1 else SharedLabel.of(head, own), metric)
        for head, found in heads.items()
        for own, metric in found
    )


class Evaluator:
    """Collects batches on each rank, and gives every rank the score over all of them.

    >>> evaluator = Evaluator(["accuracy", "f1(average=binary)"], size=4)
    >>> evaluator.add([1, 0], [1, 1])
    >>> evaluator.add([1, 0], [1, 0])
    >>> evaluator.compute()
    Result(accuracy=0.75, f1=0.8, count=4)

    If the prediction is a mapping, each metric reads the entry that has its key:

    >>> evaluator = Evaluator({"kind": ["accuracy", "mcc"], "age": "mae"})
    >>> evaluator.add({"kind": [1, 0], "age": [30.0, 41.0]}, {"kind": [1, 0], "age": [32.0, 40.0]})
    >>> evaluator.compute()
    Result(kind_accuracy=1, kind_mcc=1, age=1.5, count=2)

    Args:
        metrics: Metrics or their specs; or a mapping of keys to such. A key renames a single score, and goes
            before the names of several.
        size: How many samples there are in all. `compute` checks it.
        padding: "interleaved" drops the padding of PyTorch's `DistributedSampler`. It needs `size`, and rows
            added in the sampler's order. Any other padding needs `ids` or `mask`.
        keep_samples: Whether to keep each sample's statistics. By default they are kept if `ids` are given, so
            that a repeated id counts once. False keeps one bit for each id in `range(size)`, and refuses a repeat.
        comm: Who gets the result. By default the initialised torch group, else what `init` started, else this
            process. Also a torch group, an mpi4py communicator, "jax", "paddle", "local" or a `Communicator`.
        shard: `(index, count)` of the part of the data that this rank holds; by default its rank and the size.
            Of the ranks that hold one shard, the lowest that added anything counts.
        deadline: How many seconds `compute` waits for the other ranks.
    """

    def __init__(
        self,
        metrics: Metrics,
        *,
        size: int | None = None,
        padding: Literal["interleaved"] | None = None,
        keep_samples: bool | None = None,
        comm: Any = None,
        shard: tuple[int, int] | None = None,
        deadline: float = DEADLINE,
    ) -> None:
        if size is not None and not is_count(size):
            raise InputError(f"size is {size!r}, but it must be the number of samples, such as len(dataset).")
        if padding not in (None, "interleaved"):
            raise InputError(
                f'padding is {padding!r}, but only "interleaved" is known. Else pass ids= or mask=.'
            )
        if padding is not None and size is None:
            raise InputError('padding="interleaved" needs size=, the length of the dataset before padding.')
        if not (isinstance(deadline, int | float) and deadline > 0):
            raise InputError(f"deadline is {deadline!r}, but it must be a positive number of seconds.")
        if comm is not None:
            resolve_comm(comm)  # A bad one is better refused before the evaluation than after it.
        self._metric_set = metric_set_of(metrics)
        self._size = None if size is None else int(size)
        self._padded = padding is not None
        self._keep_samples = keep_samples
        self._comm = comm
        self._shard = checked_shard(shard)
        self._deadline = deadline
        self._kind = (comm if isinstance(comm, str | None) else id(comm), *self._metric_set.titles)
        _made[self._kind] += 1
        self._serial = _made[self._kind]
        self.reset()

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
        """Measure a batch. Each argument has one entry per sample, and may be overwritten afterwards.

        A bad batch raises `InputError` and changes no score. On an accelerator `add` does not wait for the
        device, so the next `compute` raises in its place, once.

        Args:
            prediction: A list, or an array of any library. Work happens on its device. Or a mapping of the metrics'
                keys to such, in which a single number, such as a batch's mean loss, counts once for each sample.
            target: The same, on any device; or None, for metrics that need none. Beside a mapping of
                predictions, a target that is no mapping serves them all.
            ids: Integers or strings that tell samples apart.
            mask: True for the samples to keep. The others may hold anything.
            weight: Finite and not negative.
            slices: Columns of integers or strings, for `Result.by`.
            inputs: Further columns that a metric reads.
        """
        room = self._room() if self._padded else None
        self._accumulator.add(prediction, target, ids, mask, weight, slices, inputs, room=room)

    def compute(self, *, local: bool = False, samples: Literal["first", "all"] = "first") -> Result:
        """The scores over all ranks, each of which must call this. It changes nothing, so it can be repeated.

        Args:
            local: Score this rank's samples alone. It talks to no one, and does not check `size`.
            samples: Whether kept samples go to the first rank only, or to all.
        """
        if samples not in ("first", "all"):
            raise InputError(f'samples is {samples!r}, but it must be "first" or "all".')
        if local:
            return result_of(self._metric_set, self._accumulator.checked_state().settle())
        comm = resolve_comm(self._comm)
        terms, serial = {"samples argument": samples}, (self._serial, _made[self._kind])
        parts: Parts = {None: Part(self._accumulator, self._size, self._padded, terms, serial=serial)}
        shard = shard_or_rank(self._shard, comm)
        return gather(comm, shard, parts, deadline=self._deadline, samples_to_all=samples == "all")

    def reset(self) -> None:
        """Forget all samples."""
        self._accumulator = Accumulator(self._metric_set, keep_samples=self._keep_samples, size=self._size)
        self._real_rows: int | None = None

    def state(self) -> State:
        """A snapshot of what this rank has added and merged."""
        return State(self._accumulator.eval_state().copy())

    def merge(self, state: State) -> None:
        """Take in the samples of a state, as if this rank had added them."""
        self._accumulator.merge(eval_state_of(state))

    def _room(self) -> int:
        """How many rows remain before the padding. Row k of shard i of n is number i + k n of the sampler's list."""
        if self._real_rows is None:
            shard = self._shard or shard_or_rank(None, resolve_comm(self._comm))
            self._real_rows = len(range(shard.number, self._size or 0, shard.of))
        return self._real_rows - self._accumulator.position
