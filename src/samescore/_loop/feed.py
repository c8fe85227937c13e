"""The batches of a plan, loaded here or by torch's loader processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from samescore._core.plan import Plan
from samescore._errors import InputError

Collate = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class _Batches:
    """A dataset whose items are whole batches, so that a loader cannot regroup them."""

    dataset: Any
    plan: Plan
    collate: Collate

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, position: int) -> Any:
        indices = self.plan[position]
        several = getattr(self.dataset, "__getitems__", None)
        return self.collate(several(indices) if several else [self.dataset[index] for index in indices])


def feed(
    dataset: Any, plan: Plan, collate: Collate, *, workers: int, device: str
) -> Iterator[tuple[Sequence[int], Any]]:
    """Each batch of the plan, with the indices of its samples."""
    batches: Any = _Batches(dataset, plan, collate)
    if not workers or not plan:
        return zip(plan, map(batches.__getitem__, range(len(plan))), strict=True)
    try:
        from torch.utils.data import DataLoader
    except ImportError:
        raise InputError("loader_workers needs torch: install the extra `models`, or pass 0.") from None
    loader: Any = DataLoader(
        batches,
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=device.startswith("cuda"),
    )
    return zip(plan, loader, strict=True)


def _unchanged(batch: Any) -> Any:
    return batch
