"""One shard's batches of a dataset, loaded here or by torch's loader processes."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np

from samescore._arrays import adopt as adopt_array
from samescore._arrays import is_array, to_host
from samescore._errors import CoverageError, InputError, install
from samescore._loop.collation import pinned
from samescore._loop.plan import Plan, checked_batch_size
from samescore._loop.shard import Shard

Collate = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Loaded:
    indices: Sequence[int]
    batch: Any
    #: Another shard's batch, run only to keep step with the other ranks.
    is_filler: bool = False

    def pin_memory(self) -> "Loaded":
        """torch's loader calls this."""
        return replace(self, batch=pinned(self.batch))


@dataclass(frozen=True)
class Loading:
    """The batch size, collate function and shard of a loader."""

    batch_size: int
    collate: Collate
    shard: Shard
    lockstep: bool
    workers: int
    pin: bool


class Indexed:
    """A dataset with a length. To a loader its items are whole batches, so the loader cannot regroup them."""

    def __init__(self, dataset: Any, lengths: Any, how: Loading) -> None:
        if callable(lengths):
            lengths = [lengths(_items(dataset, [index])[0]) for index in range(len(dataset))]
        self._dataset, self._how = dataset, how
        self.length = len(dataset)
        self.checksum = self._fingerprint() if how.shard.of > 1 and self.length else None
        self._plan = Plan.of(len(dataset), batch_size=how.batch_size, lengths=lengths)
        self._own = self._plan.shard(*how.shard)
        self.steps: int | None = len(self._plan.shard(0, how.shard.of) if how.lockstep else self._own)
        order = self._plan.order
        #: What all ranks must have found alike.
        self.terms: dict[str, Any] = {
            "length of the dataset": len(order),
            "checksum of the order by length": zlib.crc32(order.data)
            if isinstance(order, np.ndarray)
            else None,
        }

    def batches(self) -> Iterable[Loaded]:
        direct = not (len(self) and (self._how.workers or self._how.pin))
        return map(self.__getitem__, range(len(self))) if direct else _loader(self, self._how)

    def __len__(self) -> int:
        return self.steps or 0

    def __getitem__(self, step: int) -> Loaded:
        is_filler = step >= len(self._own)
        indices = self._plan[-1] if is_filler else self._own[step]
        return Loaded(indices, self._how.collate(_items(self._dataset, indices)), is_filler)

    def _fingerprint(self) -> int | None:
        """A checksum of a few items, which detects a dataset that is already split by rank, or is in another order."""
        places = sorted({0, self.length // 2, self.length - 1})
        first, again = (_checksum(_items(self._dataset, places), 0) for _ in range(2))
        return first if first == again else None


def _items(dataset: Any, indices: list[int]) -> list[Any]:
    """The items by position. A data frame's items are its rows as mappings, not its columns."""
    items: list[Any]
    if hasattr(dataset, "iloc"):  # pandas
        items = (
            dataset.iloc[indices].to_dict("records") if dataset.ndim == 2 else dataset.iloc[indices].tolist()
        )
    elif hasattr(dataset, "to_dicts"):  # Polars
        items = dataset[indices].to_dicts()
    elif hasattr(dataset, "to_pylist"):  # Arrow
        items = dataset.take(indices).to_pylist()
    elif getattr(dataset, "__getitems__", None):
        items = dataset.__getitems__(indices)
    else:
        items = [dataset[index] for index in indices]
    return items


@dataclass(frozen=True)
class _End:
    """What a reader knows once it has been through the whole stream."""

    length: int
    checksum: int


class Streamed:
    """A dataset that can only be iterated. Every reader goes through all of it, and collates its own share.

    That is what fixes the batches for any number of ranks and loader workers. It needs the stream to be the same
    for all readers, so they compare its length, its first batch, and the first item of each later one.
    """

    def __init__(self, dataset: Iterable[Any], lengths: Any, how: Loading) -> None:
        if lengths is not None:
            raise InputError(
                "lengths= needs a dataset with a length and items by index, but this one is a stream."
            )
        checked_batch_size(how.batch_size)
        self._dataset, self._how = dataset, how
        self.steps: int | None = None
        #: These are known once the stream has been read.
        self.terms: dict[str, Any] = {}
        self.length = 0
        self.checksum: int | None = None

    def batches(self) -> Iterator[Loaded]:
        ends = set()
        for item in self._in_loader() if self._how.workers or self._how.pin else self.read(0, 1):
            if isinstance(item, _End):
                ends.add(item)
            else:
                yield item
        end, *others = ends
        if others:
            raise CoverageError(
                "The loader workers read different streams. The dataset must give the same items in the same order "
                "each time that it is iterated, in any process; else pass loader_workers=0."
            )
        self.length, self.checksum = end.length, end.checksum
        self.terms["length of the stream"] = end.length

    def read(self, reader: int, readers: int) -> Iterator[Loaded | _End]:
        """A round has one batch for each shard, and the readers of a shard take the rounds in turn."""
        size, (shard, shards) = self._how.batch_size, self._how.shard
        stream, length, checksum = iter(self._dataset), 0, 0
        last: tuple[range, list[Any]] = range(0), []
        for number in count():
            items = list(islice(stream, size))
            turn, owner = divmod(number, shards)
            if not items:
                if self._how.lockstep and 0 < owner <= shard and turn % readers == reader:
                    yield Loaded(last[0], self._how.collate(last[1]), is_filler=True)
                break
            checksum = _checksum(items[:1] if number else items, checksum)
            last, length = (range(length, length + len(items)), items), length + len(items)
            if owner == shard and turn % readers == reader:
                yield Loaded(last[0], self._how.collate(items))
        yield _End(length, checksum)

    def _in_loader(self) -> Any:
        try:
            from samescore._loop.torch_stream import Share
        except ImportError:
            raise InputError(_NEEDS_TORCH) from None
        return _loader(Share(self.read), self._how)


_NEEDS_TORCH = f"loader_workers needs torch. {install('models')} Or pass 0."


def feed_of(dataset: Any, lengths: Any, how: Loading) -> Indexed | Streamed:
    if hasattr(dataset, "batch_sampler") and hasattr(dataset, "dataset"):
        raise InputError(
            "evaluate makes its own batches. Pass the loader's .dataset, or use an Evaluator in your loop."
        )
    # An iterable dataset may know its length, and inherits a `__getitem__` that does not work.
    iterable_only = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
    if not isinstance(dataset, str):
        if hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not iterable_only:
            return Indexed(dataset, lengths, how)
        if isinstance(dataset, Iterable):
            return Streamed(dataset, lengths, how)
    raise InputError(
        f"A dataset has a length and items by index, or can be iterated. A {type(dataset).__name__} will not do."
    )


def _loader(source: Any, how: Loading) -> Any:
    try:
        import torch
    except ImportError:
        raise InputError(_NEEDS_TORCH) from None
    # A generator of its own leaves the caller's random numbers as they were.
    return torch.utils.data.DataLoader(
        source,
        None,
        collate_fn=_unchanged,
        num_workers=how.workers,
        pin_memory=how.pin,
        generator=torch.Generator(),
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _checksum(item: Any, running: int) -> int:
    """A checksum of the text and the numbers in an item. Other objects are ignored."""
    if isinstance(item, str | bytes | int | float | np.generic):
        return zlib.crc32(ascii(item).encode(), running)
    if is_array(item):
        item = adopt_array(item, "an item")
        if is_array(item):
            return zlib.crc32(to_host(item).tobytes(), running)
    for part in (
        item.values() if isinstance(item, Mapping) else item if isinstance(item, list | tuple) else ()
    ):
        running = _checksum(part, running)
    return running
