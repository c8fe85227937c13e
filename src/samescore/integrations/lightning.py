"""A Lightning callback that scores validation and test, without the padding of the distributed sampler."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from samescore._comm import resolve as resolve_comm
from samescore._errors import InputError
from samescore._loop.sampler import ShardSampler
from samescore._results.result import Result
from samescore._specs import Metrics, resolve
from samescore.integrations._libraries import library
from samescore.integrations._padding import Fill, Unpadded, arguments_of, refuse_dropping

# Lightning comes under two names, and a trainer accepts only the callbacks of its own.
_IS_STANDALONE = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
_Callback: Any = library(
    "pytorch_lightning" if _IS_STANDALONE else "lightning.pytorch", extra="lightning"
).Callback
_torch = library("torch", extra="lightning")

__all__ = ["ScoringCallback"]


class ScoringCallback(_Callback):  # type: ignore[misc]
    """Scores what `validation_step` and `test_step` return, and logs `val_accuracy`, `test_accuracy` and so on.

    A step returns `(prediction, target)`; or a mapping of `Evaluator.add`'s arguments, in which other keys are
    ignored; or None, to skip a batch. With several dataloaders, keys end in `/dataloader_idx_0` and so on.

    Args:
        metrics: As for `Evaluator`; or a mapping from the numbers of the dataloaders to be scored to such.
        keep_samples: As for `Evaluator`.
    """

    def __init__(self, metrics: Metrics | Mapping[int, Metrics], *, keep_samples: bool | None = None) -> None:
        given: Any = metrics
        self._metrics = given
        self._is_by_loader = isinstance(metrics, Mapping) and {type(key) for key in metrics} == {int}
        for own in given.values() if self._is_by_loader else [given]:
            resolve(own)  # A mistake is better found now than after the first epoch.
        self._keep_samples = keep_samples
        self._passes: dict[int, _Pass] = {}
        self._is_numbered = False
        #: The results of the latest validation or test, by the number of the dataloader.
        self.results: dict[int, Result] = {}

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        steps = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        self._start(trainer.val_dataloaders, steps)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start(trainer.test_dataloaders, trainer.num_test_batches)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if outputs is not None and dataloader_idx in self._passes:
            own = self._passes[dataloader_idx]
            own.step = batch_idx
            own.add(**arguments_of(outputs, "test_step" if trainer.testing else "validation_step"))

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(pl_module, "val")

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._finish(pl_module, "test")

    def _start(self, loaders: Any, steps: list[float]) -> None:
        loaders = list(_flattened(loaders))
        chosen = self._metrics if self._is_by_loader else dict.fromkeys(range(len(loaders)), self._metrics)
        if not any(number in chosen for number in range(len(loaders))):
            raise InputError(
                f"Metrics are given for the dataloaders {list(chosen)}, but there are {len(loaders)}."
            )
        self._is_numbered = len(loaders) > 1
        self._passes = {
            number: _Pass(chosen[number], loader, steps[number], self._keep_samples)
            for number, loader in enumerate(loaders)
            if number in chosen
        }

    def _finish(self, module: Any, stage: str) -> None:
        passes, self._passes = self._passes, {}
        self.results = {number: each.result() for number, each in passes.items()}
        dtype = _torch.float32 if module.device.type == "mps" else _torch.float64
        for number, result in self.results.items():
            suffix = f"/dataloader_idx_{number}" if self._is_numbered else ""
            for key, score in result.items():
                if isinstance(score, float):
                    # Lightning warns unless it may reduce over the ranks. They agree, and a maximum does not round.
                    module.log(
                        f"{stage}_{key}{suffix}",
                        _torch.tensor(score, dtype=dtype, device=module.device),
                        reduce_fx="max",
                        sync_dist=True,
                        add_dataloader_idx=False,
                    )


class _Pass(Unpadded):
    """One pass over one dataloader, of which Lightning will take `steps` batches."""

    def __init__(self, metrics: Metrics, loader: Any, steps: float, keep_samples: bool | None) -> None:
        #: The number of the batch that is being added.
        self.step = 0
        self._batches: Any = None
        self._limit = steps if steps < _length(loader) else None
        batches: Any = getattr(loader, "batch_sampler", None)
        data, shard = _torch.utils.data, None
        is_plain = type(batches) is data.BatchSampler and not isinstance(loader.dataset, data.IterableDataset)
        if getattr(batches, "drop_last", False):
            refuse_dropping(len(batches.sampler) % batches.batch_size if is_plain else None)
        if isinstance(batches, ShardSampler):
            refuse_dropping(batches.dropped)
        if is_plain and isinstance(sampler := batches.sampler, data.DistributedSampler):
            refuse_dropping(len(sampler.dataset) % sampler.num_replicas if sampler.drop_last else 0)
            self._batches, shard = batches, (sampler.rank, sampler.num_replicas)
            if not getattr(loader, "in_order", True):
                self._obstacle = "With in_order=False the padded batch need not come last"
        elif isinstance(batches, ShardSampler) and not batches._pad:
            shard = batches._shard
        elif resolve_comm(None).size > 1:
            self._obstacle = "The dataloader does not take plain batches from a DistributedSampler"
        super().__init__(metrics, keep_samples=keep_samples, shard=shard)

    def result(self) -> Result:
        result = self.compute()
        if self._limit is not None:
            result.notes.append(
                f"Each rank was limited to {self._limit:,} batches, so which samples count depends on the ranks."
            )
        return result

    def _fill(self) -> Fill | None:
        """Row k of rank i of n is number i + k n of a list that has the real samples at its front."""
        if self._batches is None:
            return None
        sampler, batch_size = self._batches.sampler, self._batches.batch_size
        size, before = len(sampler.dataset), self.step * batch_size
        if size % sampler.num_replicas == 0:
            return None
        real = len(range(sampler.rank, size, sampler.num_replicas))
        return Fill.of(min(batch_size, len(sampler) - before), real - before)


def _flattened(loaders: Any) -> Iterator[Any]:
    """In the order in which Lightning numbers them."""
    parts = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
    if isinstance(parts, list | tuple) and not any(map(_torch.is_tensor, parts)):
        for part in parts:
            yield from _flattened(part)
    else:
        yield loaders


def _length(loader: Any) -> float:
    try:
        return len(loader)
    except (NotImplementedError, TypeError):
        return float("inf")
