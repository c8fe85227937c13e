"""The one loop: from a model and its data to a result."""

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from samescore._comm import Communicator, has_heartbeat
from samescore._comm import resolve as resolve_comm
from samescore._engine.accumulator import Accumulator
from samescore._engine.metric_set import MetricSet
from samescore._errors import CoverageError, InputError
from samescore._loop.checkpoint import checkpoint_of
from samescore._loop.collation import collated, stack, stack_pairs
from samescore._loop.evaluator import DEADLINE, metric_set_of
from samescore._loop.gather import Part, gather
from samescore._loop.job import Job, Step
from samescore._loop.loader import Collate, Loading, feed_of
from samescore._loop.placement import is_tensor_parallel, placed, scorers_on
from samescore._loop.shard import checked_shard, is_count, shard_or_rank
from samescore._results.result import Result
from samescore._specs import Metrics
from samescore._store.writing import check_table_path, write_table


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
    lockstep: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_key: str | None = None,
    predictions: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Result:
    """Run a model over a dataset on all ranks, each of which must call this with the whole dataset.

    Batches are fixed first and then dealt out, without padding. So the model sees the same batches, and the
    score has the same bits, on any number of ranks.

    >>> evaluate(lambda x: x > 0, [(-1.0, 0), (2.0, 1), (3.0, 0)], "accuracy", progress=False)
    Result(accuracy=0.666667, count=3)

    Args:
        model: Any callable. A torch module is moved to the device, and is in evaluation mode for the while.
        dataset: Anything with a length and items by index; or an iterable, which must give the same items in the
            same order on every rank; or a mapping of names to such. Then each has its result under
            `result.by("dataset")`, and the metrics that all share are pooled. `metrics`, `step`, `collate` and
            `lengths` may then map the same names to what each dataset needs.
        metrics: As for `Evaluator`.
        batch_size: The number of samples in a batch, whatever the number of ranks.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". Each batch's tensors and any scorers go there too.
        step: `step(model, batch)` returns `(prediction, target)`, a mapping of `Evaluator.add`'s arguments, or None
            on a rank without outputs. By default items are `(input, target)`; an input that is a mapping gives the
            keyword arguments of a torch module, and of an output with `.logits` those are scored.
        collate: Makes a batch from a list of items.
        lengths: Each sample's length, or a function from an item to it. Samples of like length then share a batch.
        loader_workers: How many processes load batches for this rank.
        keep_samples: As for `Evaluator`. If true, a sample's index is its id, unless `step` gives others.
        comm: As for `Evaluator`.
        shard: As for `Evaluator`.
        lockstep: For a model whose forward pass communicates. Every rank then takes the same number of steps,
            some with a filler batch that is not scored.
        checkpoint: A folder in which each batch's outputs are saved. A later call, on any number of ranks and with
            any metrics, runs the model only on the batches that are not there.
        checkpoint_key: Text that changes whenever the outputs would. A torch module needs none, since it is known
            by its weights and settings and by the code of `step`; any other callable does.
        predictions: A .jsonl, .parquet, .csv or .tsv file in which rank 0 saves each sample's id, prediction and
            target, in the order of the dataset.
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
        if shard is None and communicator.size > 1 and is_tensor_parallel(model):
            raise InputError(
                "The model is tensor-parallel (it has DTensor parameters), so the ranks that hold its parts need "
                "the same batches. Pass shard=(data-parallel rank, data-parallel size) and lockstep=True."
            )
        if not is_count(loader_workers):
            raise InputError(f"loader_workers is {loader_workers!r}, but it must be 0 or more.")
        if predictions is not None and communicator.rank == 0:
            check_table_path(predictions)
        datasets = _named(dataset)
        metric_sets = _metric_sets(metrics, datasets)
        with placed(model, device, lockstep=lockstep) as ready, scorers_on(device):
            alone = not lockstep and own.of == communicator.size
            saved = checkpoint_of(checkpoint, checkpoint_key, ready, alone=alone)
            jobs = []
            for name, data in datasets.items():
                own_step, own_collate, own_lengths = (
                    _for_dataset(option, argument, name, datasets)
                    for argument, option in {"step": step, "collate": collate, "lengths": lengths}.items()
                )
                make_batch = partial(
                    collated, own_collate or (stack if own_step else stack_pairs), ready.is_module
                )
                how = Loading(
                    batch_size, make_batch, own, lockstep, loader_workers, ready.device.startswith("cuda")
                )
                accumulator = Accumulator(metric_sets[name], keep_samples=keep_samples)
                records: list[Any] | None = None if predictions is None else []
                jobs.append(
                    Job(
                        name,
                        feed_of(data, own_lengths, how),
                        own_step,
                        accumulator,
                        keep_samples is True,
                        records,
                        saved and saved.of_dataset(name, own_step),
                    )
                )
            for job in jobs:
                job.run(ready, communicator, shown=progress and communicator.rank == 0)
                parts[job.name] = job.part(batch_size)

    save = None if predictions is None else partial(write_table, predictions)
    return gather(communicator, own, parts, deadline=patience(communicator), work=work, save=save)


def patience(comm: Communicator) -> float:
    """The deadline for waiting on a busy rank. There is none while a heartbeat shows that it is alive."""
    return math.inf if has_heartbeat(comm) else DEADLINE


def _named(dataset: Any) -> Mapping[str | None, Any]:
    if not isinstance(dataset, Mapping):
        return {None: dataset}
    if not dataset or not all(isinstance(name, str) for name in dataset):
        raise InputError("A mapping of datasets needs at least one, and strings as names.")
    return dataset


def _metric_sets(metrics: Any, datasets: Mapping[str | None, Any]) -> dict[str | None, MetricSet]:
    """A mapping of metrics renames them, unless its keys are those of the datasets."""
    if isinstance(metrics, Mapping) and not datasets.keys().isdisjoint(metrics):
        return {name: metric_set_of(_for_dataset(metrics, "metrics", name, datasets)) for name in datasets}
    return dict.fromkeys(datasets, metric_set_of(metrics))


def _for_dataset(option: Any, argument: str, name: str | None, datasets: Mapping[str | None, Any]) -> Any:
    if name is None or not isinstance(option, Mapping):
        return option
    if option.keys() != datasets.keys():
        raise InputError(f"The datasets are {list(datasets)}, but {argument} is given for {list(option)}.")
    return option[name]
