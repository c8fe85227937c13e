"""A stream as torch's loader wants it. This is apart because it cannot be defined without importing torch."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils import worker


class Share(IterableDataset[Any]):
    """Gives each loader worker what `read(worker, workers)` yields."""

    def __init__(self, read: Callable[[int, int], Iterator[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        if info is None:
            return self._read(0, 1)
        # Many datasets split themselves among workers if they see any. Split twice, they would lose samples.
        worker._worker_info = None
        return self._read(info.id, info.num_workers)
