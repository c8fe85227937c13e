"""The one loop: from a model and its data to a result."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._comm import Communicator, check_peers, has_heartbeat
from samescore._comm import resolve as resolve_comm
from samescore._core.collector import Collector
from samescore._core.panel import Panel
from samescore._core.plan import Plan
from samescore._core.result import Result
from samescore._errors import CoverageError, InputError, suggestion
from samescore._loop.collation import move, stack
from samescore._loop.evaluator import DEADLINE
from samescore._loop.feed import Collate, feed
from samescore._loop.placement import Placed, placed
from samescore._loop.progress import progress_of
from samescore._loop.reunion import Part, in_dataset, reunite
from samescore._loop.shard import Shard, checked_shard, is_count, shard_or_rank
from samescore._specs import Metrics, resolve

Step = Callable[[Any, Any], Any]

_ARGUMENTS = ("prediction", "target", "ids", "mask", "weight", "slices", "inputs")


def evaluate(
    model: Any,
    dataset: Any,
    metrics: Metrics | Mapping[str, Metrics],
    *,
    batch_size: int = 64,
    device: str = "auto",
    step: Step | Mapping[str, Step] | None = None,
    collate: Collate | Mapping[str, Collate] | None = None,
    lengths: Any = None,
    loader_workers: int = 0,
    keep_samples: bool | None = None,
    comm: Any = None,
    shard: tuple[int, int] | None = None,
    progress: bool = True,
) -> Result:
    """Run a model over a dataset on all ranks, each of which must call this with the whole dataset.

    Batches are fixed first and then dealt out, without padding. So the model sees the same batches, and the
    score has the same bits, on any number of ranks.

    >>> evaluate(lambda x: x > 0, [(-1.0, 0), (2.0, 1), (3.0, 0)], "accuracy", progress=False)
    Result(accuracy=0.666667, count=3)

    Args:
        model: Any callable. A torch module is moved to the device, and is in evaluation mode for the while.
        dataset: Anything with a length and items by index, or a mapping of names to such. Then each has its result
            under `result.by("dataset")`, and the metrics that all share are pooled. `metrics`, `step`, `collate`
            and `lengths` may then map the same names to what each dataset needs.
        metrics: As for `Evaluator`.
        batch_size: The number of samples in a batch, whatever the number of ranks.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". The tensors of each batch are moved there.
        step: `step(model, batch)` returns `(prediction, target)`, a mapping of `Evaluator.add`'s arguments, or None
            on a rank without outputs. By default items are `(input, target)`; an input that is a mapping gives the
            keyword arguments of a torch module, and of an output with `.logits` those are scored.
        collate: Makes a batch from a list of items.
        lengths: Each sample's length, or a function from an item to it. Samples of like length then share a batch.
        loader_workers: How many processes load batches for this rank.
        keep_samples: As for `Evaluator`. If true, a sample's index is its id, unless `step` gives others.
        comm: As for `Evaluator`.
        shard: As for `Evaluator`.
        progress: Whether rank 0 shows its progress on stderr.
    """
    communicator = resolve_comm(comm)
    own = shard_or_rank(checked_shard(shard), communicator)
    parts: dict[str | None, Part] = {}

    # Even the preparations run inside the exchange, so that one rank's error reaches the others.
    def work() -> None:
        if own.of > communicator.size:
            raise CoverageError(
                f"shard= names {own.of} shards, but comm= spans only {communicator.size} ranks."
            )
        if not is_count(loader_workers):
            raise InputError(f"loader_workers is {loader_workers!r}, but it must be 0 or more.")
        jobs = _jobs(dataset, metrics, step, collate, lengths, batch_size, keep_samples)
        parts.update({job.name: job.part for job in jobs})
        with placed(model, device) as ready:
            for job in jobs:
                job.run(ready, communicator, own, loader_workers, progress and communicator.rank == 0)

    deadline = math.inf if has_heartbeat(communicator) else DEADLINE
    return reunite(communicator, own, parts, deadline=deadline, work=work)


@dataclass(frozen=True)
class _Job:
    """One dataset, and how to get through it."""

    name: str | None
    dataset: Any
    plan: Plan
    step: Step | None
    collate: Collate
    collector: Collector
    numbered: bool

    @property
    def part(self) -> Part:
        order = self.plan.order
        terms = {
            "length of the dataset": len(order),
            "batch size": self.plan.batch_size,
            "checksum of the order by length": zlib.crc32(order.data)
            if isinstance(order, np.ndarray)
            else None,
        }
        return Part(self.collector, terms=terms)

    def run(self, ready: Placed, comm: Communicator, shard: Shard, workers: int, shown: bool) -> None:
        plan = self.plan.shard(*shard)
        title = f"{self.name or 'evaluating'} on {ready.device}" + (
            f" (rank 0 of {comm.size})" if comm.size > 1 else ""
        )
        with progress_of(title, len(plan), shown=shown) as advance:
            for indices, batch in feed(
                self.dataset, plan, self.collate, workers=workers, device=ready.device
            ):
                check_peers(comm)
                try:
                    batch = move(batch, ready.device, to_tensors=ready.is_module)
                    output = self.step(ready.model, batch) if self.step else _default_step(ready, batch)
                except Exception as error:
                    error.add_note(f"This came from the batch with the samples {_listing(indices)}.")
                    raise
                if output is not None:
                    self._add(_arguments(output), indices)
                advance()

    def _add(self, arguments: dict[str, Any], indices: Sequence[int]) -> None:
        # A step may give other rows than the batch has items, such as the nodes of its graphs.
        prediction = arguments["prediction"]
        aligned = (
            getattr(prediction, "ndim", 1)
            and hasattr(prediction, "__len__")
            and len(prediction) == len(indices)
        )
        if self.numbered and arguments["ids"] is None:
            if not aligned:
                raise InputError(
                    "The step's rows are not the batch's items, so keep_samples=True needs its ids."
                )
            arguments["ids"] = np.array(indices)
        try:
            self.collector.add(**arguments, origins=indices if aligned else None)
        except (CoverageError, InputError) as error:
            raise in_dataset(self.name, error) from None


def _jobs(
    dataset: Any,
    metrics: Any,
    step: Any,
    collate: Any,
    lengths: Any,
    batch_size: int,
    keep_samples: bool | None,
) -> list[_Job]:
    datasets: Mapping[Any, Any] = dataset if isinstance(dataset, Mapping) else {None: dataset}
    if isinstance(dataset, Mapping) and not (dataset and all(isinstance(name, str) for name in dataset)):
        raise InputError("A mapping of datasets needs at least one, and strings as names.")
    # A mapping of metrics renames them, unless its keys are those of the datasets.
    apart = isinstance(metrics, Mapping) and not datasets.keys().isdisjoint(metrics)
    shared = None if apart else resolve(metrics)

    def own(option: Any, name: str | None, argument: str) -> Any:
        if name is None or not isinstance(option, Mapping):
            return option
        if option.keys() != datasets.keys():
            raise InputError(
                f"The datasets are {list(datasets)}, but {argument} is given for {list(option)}."
            )
        return option[name]

    return [
        _Job(
            name,
            data,
            _plan(data, own(lengths, name, "lengths"), batch_size),
            own(step, name, "step"),
            own(collate, name, "collate") or stack,
            Collector(Panel(shared or resolve(own(metrics, name, "metrics"))), keep_samples=keep_samples),
            numbered=keep_samples is True,
        )
        for name, data in datasets.items()
    ]


def _plan(dataset: Any, lengths: Any, batch_size: int) -> Plan:
    if hasattr(dataset, "batch_sampler") and hasattr(dataset, "dataset"):
        raise InputError(
            "evaluate makes its own batches. Pass the loader's .dataset, or use an Evaluator in your loop."
        )
    if isinstance(dataset, str) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(
            f"A dataset needs a length and items by index, which {type(dataset).__name__} lacks."
        )
    if callable(lengths):
        lengths = [lengths(dataset[index]) for index in range(len(dataset))]
    return Plan.of(len(dataset), batch_size=batch_size, lengths=lengths)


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


def _listing(indices: Sequence[int]) -> str:
    return ", ".join(map(str, indices[:8])) + (f" and {len(indices) - 8} more" if len(indices) > 8 else "")
