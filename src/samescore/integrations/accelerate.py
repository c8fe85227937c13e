"""Evaluation in a loop over a loader that Accelerate has prepared, without `gather_for_metrics`."""

from typing import Any, Literal

from samescore._comm import resolve
from samescore._errors import CoverageError, InputError
from samescore._loop.evaluator import DEADLINE
from samescore._loop.sampler import ShardSampler
from samescore._results.result import Result
from samescore._specs import Metrics
from samescore.integrations._libraries import library
from samescore.integrations._padding import Fill, Unpadded, refuse_dropping

_loaders = library("accelerate.data_loader", extra="accelerate")
_data = library("torch.utils.data", extra="accelerate")

__all__ = ["LoaderEvaluator"]


class LoaderEvaluator(Unpadded):
    """An `Evaluator` that leaves out the repeats with which a prepared loader fills its last batches.

    Call `add` once for each batch, inside the loop. Nothing is gathered until `compute`.

    >>> from accelerate import Accelerator
    >>> from torch.utils.data import DataLoader
    >>> loader = Accelerator(cpu=True).prepare(DataLoader([(1, 1), (0, 1), (0, 0)], batch_size=2))
    >>> evaluator = LoaderEvaluator("accuracy", loader)
    >>> for prediction, target in loader:
    ...     evaluator.add(prediction, target)
    >>> evaluator.compute()
    Result(accuracy=0.666667, count=3)

    Args:
        metrics: As for `Evaluator`, like `keep_samples` and `deadline`.
        loader: What `accelerator.prepare` returned.
    """

    def __init__(
        self, metrics: Metrics, loader: Any, *, keep_samples: bool | None = None, deadline: float = DEADLINE
    ) -> None:
        if not isinstance(loader, _loaders.DataLoaderStateMixin):
            raise InputError(
                f"The loader is a plain {type(loader).__name__}. Pass what accelerator.prepare(loader) returns."
            )
        self._loader = loader
        split = _split_of(loader)
        if split is not None and _is_sharded(split.batch_sampler):
            raise CoverageError(
                "The loader's own sampler shares out the data, and accelerator.prepare shared it out again, so "
                "samples would be missed. Prepare a loader without that sampler."
            )
        if loader._drop_last or getattr(split, "drop_last", False):
            refuse_dropping(_remainder(loader))
        if resolve(None).size > 1:
            self._obstacle = _obstacle(loader)
        # Under tensor parallelism Accelerate gives several ranks one shard, or does not split the data at all.
        whole = None if _is_dispatched(loader) or self._obstacle else (0, 1)
        shard = whole if split is None else (split.process_index, split.num_processes)
        super().__init__(metrics, keep_samples=keep_samples, shard=shard, deadline=deadline)

    def add(self, prediction: Any, target: Any = None, **columns: Any) -> None:
        """As `Evaluator.add`, with the rows of the loader's current batch in their order."""
        if self._is_complete:
            raise CoverageError("The loader's last batch was already added. Is reset() missing?")
        super().add(prediction, target, **columns)
        self._is_complete: bool = self._loader.end_of_dataloader

    def compute(self, *, local: bool = False, samples: Literal["first", "all"] = "first") -> Result:
        """As `Evaluator.compute`. A note tells of a loop that was left early."""
        result = super().compute(local=local, samples=samples)
        if self._accumulator.position and not self._is_complete:
            result.notes.append("The loader's last batch was not added, so this is the score of a part.")
        return result

    def reset(self) -> None:
        """Forget all samples."""
        super().reset()
        self._is_complete = False

    def _fill(self) -> Fill | None:
        """The ranks' last batches are equal slices of one list, which has the real samples at its front."""
        loader, split = self._loader, _split_of(self._loader)
        if not loader.end_of_dataloader:
            return None
        if _is_dispatched(loader):
            real, rank, ranks = loader.remainder, loader.state.process_index, loader.state.num_processes
            items = -(-real // ranks)
        elif split is not None and split.even_batches:
            real, rank, ranks = _remainder(loader), split.process_index, split.num_processes
            items = loader.total_batch_size // ranks
        else:
            return None
        return None if real in (0, items * ranks) else Fill.of(items, real - rank * items)


def _is_dispatched(loader: Any) -> bool:
    """Whether rank 0 loads all batches and sends them out."""
    return isinstance(loader, _loaders.DataLoaderDispatcher)


def _split_of(loader: Any) -> Any:
    """The batch sampler that picks this rank's batches, or None."""
    samplers = (loader.sampler, loader.batch_sampler)
    return next((each for each in samplers if isinstance(each, _loaders.BatchSamplerShard)), None)


def _is_sharded(batches: Any) -> bool:
    return isinstance(batches, ShardSampler) or isinstance(
        getattr(batches, "sampler", None), _data.DistributedSampler
    )


def _remainder(loader: Any) -> int | None:
    """How many samples are left after the last step that all ranks can fill; None if that is unknown.

    Accelerate's own figure counts the dataset, of which a sampler may give only a part.
    """
    if _is_dispatched(loader) or isinstance(loader.dataset, _data.IterableDataset):
        return None
    split = _split_of(loader)
    batches = loader.batch_sampler if split is None else split.batch_sampler
    if type(batches) is not _data.BatchSampler:
        return None
    return int(len(batches.sampler) % loader.total_batch_size)


def _obstacle(loader: Any) -> str | None:
    split = _split_of(loader)
    if _is_dispatched(loader):
        return (
            "Tensor-parallel ranks are sent the same batch" if getattr(loader, "submesh_tp", None) else None
        )
    if isinstance(loader.dataset, _data.IterableDataset):
        return "With dispatch_batches=False a stream is padded at a place that nothing records"
    if split is None or not split.even_batches:
        return None
    if not getattr(loader, "in_order", True):
        return "With in_order=False the padded batch need not come last"
    if _remainder(loader) is None:
        return (
            f"Without even_batches=False a {type(split.batch_sampler).__name__} is padded at an unknown place"
        )
    return None
