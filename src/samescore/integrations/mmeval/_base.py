"""MMEval's `BaseMetric`: ranks keep one entry for each sample, and rank 0 scores them without the padding."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from samescore._cluster.notices import log
from samescore._comm import exchange
from samescore._errors import InputError
from samescore._loop.evaluator import DEADLINE
from samescore._loop.shard import is_count
from samescore.integrations.mmeval._backends import get_dist_backend
from samescore.integrations.mmeval._wire import decode, encode


def origins(counts: Sequence[int], mode: str, size: int | None) -> np.ndarray:
    """For each sample in the dataset's order, the rank that holds it. What comes after `size` is padding.

    "cat" puts the ranks one after another. "unzip" takes one sample from each in turn, as long as any has one.

    >>> origins([3, 1, 2], "unzip", None).tolist(), origins([2, 2, 2], "cat", 5).tolist()
    ([0, 1, 2, 0, 2, 0], [0, 0, 1, 1, 2])
    """
    ranks = np.repeat(np.arange(len(counts)), counts)
    if mode == "unzip":
        ranks = ranks[np.argsort(np.concatenate([np.arange(count) for count in counts]), kind="stable")]
    return ranks[:size]


class Copied:
    """An attribute that holds None or a mapping, which is copied on the way in and on the way out."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._slot = f"_{name}"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = getattr(instance, self._slot, None)
        return None if value is None else dict(value)

    def __set__(self, instance: Any, value: Any) -> None:
        setattr(instance, self._slot, None if value is None else dict(value))


class BaseMetric(ABC):
    """The base for a metric in MMEval's manner: `add` appends to `_results`, and `compute_metric` scores them.

    >>> class Longest(BaseMetric):
    ...     def add(self, texts):
    ...         self._results.extend(map(len, texts))
    ...     def compute_metric(self, results):
    ...         return {"longest": max(results)}
    >>> Longest()(["a", "abc"])
    {'longest': 3}

    Args:
        dataset_meta: Facts about the dataset, such as its `classes`.
        dist_collect_mode: How the sampler dealt out the samples: in turn ("unzip") or in blocks ("cat").
        dist_backend: One of `list_all_backends()`.
        logger: Where warnings and printed results go; by default the logger "samescore".
    """

    dataset_meta: Any = Copied()

    def __init__(
        self,
        dataset_meta: dict[str, Any] | None = None,
        dist_collect_mode: str = "unzip",
        dist_backend: str | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        if dist_collect_mode not in ("unzip", "cat"):
            raise InputError(f'dist_collect_mode is {dist_collect_mode!r}, but it must be "unzip" or "cat".')
        self.dataset_meta = dataset_meta
        self.dist_collect_mode = dist_collect_mode
        self.dist_comm = get_dist_backend(dist_backend)
        self.logger = logger or log
        self._results: list[Any] = []

    @abstractmethod
    def add(self, *args: Any, **kwargs: Any) -> None:
        """Append one entry for each sample to `self._results`."""

    @abstractmethod
    def compute_metric(self, results: list[Any]) -> dict[Any, Any]:
        """The scores, from the entries of all ranks in the dataset's order. It runs on rank 0."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def reset(self) -> None:
        """Forget all samples."""
        self._results.clear()

    def __call__(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        """Score these arguments of `add` alone, on this rank, and leave the metric as it was."""
        kept, self._results = self._results, []
        try:
            self.add(*args, **kwargs)
            return self.compute_metric(self._results)
        finally:
            self._results = kept

    def compute(self, size: int | None = None) -> dict[Any, Any]:
        """The scores over all ranks, each of which must call this. `size` is the length of the dataset."""
        if size is not None and not is_count(size):
            raise InputError(f"size is {size!r}, but it must be the number of samples, such as len(dataset).")
        comm = self.dist_comm.communicator
        if comm.size == 1:
            self._check_count([self._count()], size)
            return self.compute_metric(self._results)
        terms = {"metric": self.name, "size": size, "dist_collect_mode": self.dist_collect_mode}
        own: list[dict[Any, Any]] = []

        def combine(messages: list[bytes]) -> bytes:
            shares = [decode(message) for message in messages]
            _check_agreement([share["terms"] for share in shares])
            counts = [share["count"] for share in shares]
            self._check_count(counts, size)
            ranks = origins(counts, self.dist_collect_mode, size)
            own.append(self.compute_metric(self._collected([share["_results"] for share in shares], ranks)))
            return encode(result=own[0])

        reply = exchange(
            comm,
            lambda: encode(terms=terms, count=self._count(), _results=self._share()),
            combine,
            deadline=DEADLINE,
        )
        return own[0] if own else decode(reply)["result"]

    def _count(self) -> int:
        return len(self._results)

    def _share(self) -> Any:
        """What this rank sends."""
        return self._results

    def _collected(self, shares: list[Any], ranks: np.ndarray) -> list[Any]:
        """The argument of `compute_metric`, from each rank's share and the `origins` of the samples."""
        entries = [iter(share) for share in shares]
        return [next(entries[rank]) for rank in ranks.tolist()]

    def _check_count(self, counts: list[int], size: int | None) -> None:
        if size is None:
            return
        found = f"{self.name}: size is {size:,}, but {sum(counts):,} samples were added."
        if sum(counts) < size:
            alone = "" if counts[1:] else f" dist_backend={self.dist_comm.name!r} sees no other rank."
            self._fall_short(f"{found}{alone} Does the loader use drop_last=True?")
        elif sum(counts) > size and not counts[1:]:
            self.logger.warning(f"{found} One process has no padding, so all are scored. Is reset() missing?")

    def _fall_short(self, message: str) -> None:
        """Only a warning, since a user's metric may keep one entry for a whole batch, or none for some samples."""
        self.logger.warning(f"{message} To drop padding, _results needs one entry for each sample.")


def _check_agreement(ranks: list[dict[str, Any]]) -> None:
    for rank, terms in enumerate(ranks):
        for term, first in ranks[0].items():
            if terms[term] != first:
                raise InputError(
                    f"The {term} is {first} on rank 0, but {terms[term]} on rank {rank}. All ranks need the same."
                )
