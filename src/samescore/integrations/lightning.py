"""A Lightning callback that scores training, validation and test, without the padding of the distributed sampler."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from samescore._comm import resolve as resolve_comm
from samescore._errors import InputError
from samescore._loop.evaluator import Evaluator, metric_set_of
from samescore._loop.sampler import ShardSampler
from samescore._results.result import Result
from samescore._specs import Metrics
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
        train: Whether to score what `training_step` returns too, and log `train_accuracy` after each epoch.
        on_step: Whether to log each training batch's own scores on this rank too, as `train_accuracy_step`.
        prefix: What goes before each key. `{stage}` stands for "train", "val" or "test".
        prog_bar: Whether the progress bar shows the scores, apart from those of slices and classes.
        slices: Whether to log each slice's scores too, as `val_accuracy_language_de`.
        per_class: Whether to log the per-class values of the scores that have them, as `val_f1_class_cat`.
        undefined: What to log in place of NaN, at which `EarlyStopping` ends a run: a number, or a mapping of
            result keys to numbers. The results keep the NaN and its note.
    """

    def __init__(
        self,
        metrics: Metrics | Mapping[int, Metrics],
        *,
        keep_samples: bool | None = None,
        train: bool = False,
        on_step: bool = False,
        prefix: str = "{stage}_",
        prog_bar: bool = False,
        slices: bool = False,
        per_class: bool = False,
        undefined: float | Mapping[str, float] = math.nan,
    ) -> None:
        given: Any = metrics
        self._metrics = given
        self._is_by_loader = isinstance(metrics, Mapping) and {type(key) for key in metrics} == {int}
        for own in given.values() if self._is_by_loader else [given]:
            metric_set_of(own)  # A mistake is better found now than after the first epoch.
        if on_step and not train:
            raise InputError("on_step=True logs the scores of training batches, so it needs train=True.")
        if train and self._is_by_loader:
            raise InputError("train=True needs one set of metrics for all dataloaders, not a set for each.")
        if not isinstance(prefix, str) or (train and "{stage}" not in prefix):
            raise InputError(
                f"prefix is {prefix!r}, but it must be a string that tells training from validation, "
                "such as '{stage}/'."
            )
        stand_ins = undefined.values() if isinstance(undefined, Mapping) else [undefined]
        if not all(isinstance(each, Real) for each in stand_ins):
            raise InputError(
                f"undefined is {undefined!r}, but it must be a number, or map result keys to numbers."
            )
        self._train, self._prefix, self._prog_bar = train, prefix, prog_bar
        self._slices, self._per_class, self._undefined = slices, per_class, undefined
        self._of_step = Evaluator(given, keep_samples=False, comm="local") if on_step else None
        self._training: _Pass | None = None
        self._keep_samples = keep_samples
        self._passes: dict[int, _Pass] = {}
        self._is_numbered = False
        #: The results of the latest validation or test, by the number of the dataloader.
        self.results: dict[int, Result] = {}
        #: The result of the latest training epoch.
        self.train_result: Result | None = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Lightning skips the start of an epoch that it resumes from a checkpoint.
        self.on_train_epoch_start(trainer, pl_module)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._train:
            loader, steps = trainer.train_dataloader, trainer.num_training_batches
            self._training = _Pass(self._metrics, loader, steps, self._keep_samples, training=True)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._training is None:
            return
        if outputs:  # A step that returned None comes as an empty mapping.
            arguments = arguments_of(outputs, "training_step")
            self._training.add(**arguments)
            if self._of_step is not None:
                self._log_step(pl_module, self._of_step, arguments | {"ids": None})
        self._training.step += 1  # After resuming, the dataloader starts again although batch_idx does not.

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        training, self._training = self._training, None
        if training is not None and training.step:  # A run can resume with no batch left in its epoch.
            self.train_result = training.result()
            self._check_stand_ins([self.train_result])
            self._log_epoch(pl_module, "train", self.train_result)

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
        if not self._is_by_loader:  # Otherwise a key may belong to a dataloader of the other stage.
            self._check_stand_ins(self.results.values())
        for number, result in self.results.items():
            self._log_epoch(module, stage, result, f"/dataloader_idx_{number}" if self._is_numbered else "")

    def _check_stand_ins(self, results: Iterable[Result]) -> None:
        keys = sorted({key for result in results for key in result})
        for key in self._undefined if isinstance(self._undefined, Mapping) else ():
            if key not in keys:
                raise InputError(
                    f"undefined has {key!r}, but the result keys, without any prefix, are {keys}."
                )

    def _log_epoch(self, module: Any, stage: str, result: Result, suffix: str = "") -> None:
        # Lightning warns unless it may reduce over the ranks. They agree, and a maximum does not round.
        options = {"reduce_fx": "max", "sync_dist": True}
        for key, part, score in self._numbers(result):
            name = f"{self._prefix.replace('{stage}', stage)}{key}{part}{suffix}"
            self._log(module, name, key, score, prog_bar=self._prog_bar and not part, **options)

    def _log_step(self, module: Any, evaluator: Evaluator, arguments: dict[str, Any]) -> None:
        evaluator.reset()
        evaluator.add(**arguments)
        if not evaluator.state().count:  # A mask may have removed every row.
            return
        for key, score in evaluator.compute(local=True).items():
            if isinstance(score, float):
                name = f"{self._prefix.replace('{stage}', 'train')}{key}_step"
                self._log(module, name, key, score, prog_bar=self._prog_bar, on_step=True, on_epoch=False)

    def _log(self, module: Any, name: str, key: str, score: float, **options: Any) -> None:
        if math.isnan(score):
            stand_in = self._undefined
            score = stand_in.get(key, score) if isinstance(stand_in, Mapping) else stand_in
        dtype = _torch.float32 if module.device.type == "mps" else _torch.float64
        value = _torch.tensor(score, dtype=dtype, device=module.device)
        module.log(name, value, add_dataloader_idx=False, **options)

    def _numbers(self, result: Result) -> Iterator[tuple[str, str, float]]:
        """Each number to log: its result key, what follows that key in its name, and its value."""
        parts = {"": result}
        for column in result._slices if self._slices else ():
            parts |= {f"_{column}_{value}": part for value, part in result.by(column).items()}
        for name, part in parts.items():
            yield from ((key, name, score) for key, score in part.items() if isinstance(score, float))
        for key, details in result.details.items() if self._per_class else ():
            scores = details.get("per_class", ())
            for label, score in zip(details.get("classes", range(len(scores))), scores, strict=False):
                yield key, f"_class_{label}", score


class _Pass(Unpadded):
    """One pass over one dataloader, of which Lightning will take `steps` batches.

    Training may drop and repeat samples on purpose, so there no dataloader is refused.
    """

    def __init__(
        self,
        metrics: Metrics,
        loader: Any,
        steps: float,
        keep_samples: bool | None,
        *,
        training: bool = False,
    ) -> None:
        self._is_strict = not training
        #: The number of the batch that is being added.
        self.step = 0
        self._batches: Any = None
        self._limit = steps if steps < _length(loader) else None
        batches: Any = getattr(loader, "batch_sampler", None)
        data, shard = _torch.utils.data, None
        is_plain = type(batches) is data.BatchSampler and not isinstance(loader.dataset, data.IterableDataset)
        if not training:
            _refuse_losses(batches, is_plain)
        if is_plain and isinstance(sampler := batches.sampler, data.DistributedSampler):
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


def _refuse_losses(batches: Any, is_plain: bool) -> None:
    """Raise if a batch sampler, or the sampler within it, leaves out samples."""
    if getattr(batches, "drop_last", False):
        refuse_dropping(len(batches.sampler) % batches.batch_size if is_plain else None)
    if isinstance(batches, ShardSampler):
        refuse_dropping(batches.dropped)
    if is_plain and isinstance(sampler := batches.sampler, _torch.utils.data.DistributedSampler):
        refuse_dropping(len(sampler.dataset) % sampler.num_replicas if sampler.drop_last else 0)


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
