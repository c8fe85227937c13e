"""A torch.distributed group."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from samescore._cluster import detect_ranks
from samescore._comm.transports.arrays import ArrayTransport, Bytes, split
from samescore._comm.world import current_world
from samescore._errors import InputError


def default_group() -> Any:
    """torch's default group, or None. Never imports torch."""
    dist = sys.modules.get("torch.distributed")
    return dist.group.WORLD if dist and dist.is_available() and dist.is_initialized() else None


class TorchTransport(ArrayTransport):
    """Bytes stay on the CPU where the group allows it. For NCCL alone they pass through this rank's GPU."""

    def __init__(self, group: Any) -> None:
        import torch.distributed as dist

        self._group = group
        try:
            self.name = str(dist.get_backend(group))
        except (ValueError, RuntimeError):
            raise InputError("comm is a torch group that has been destroyed.") from None
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.members = dist.get_process_group_ranks(group)
        self._device = _staging_device(str(dist.get_backend_config(group)), group)

    @property
    def identity(self) -> object:
        return self._group

    def store(self) -> Any:
        import torch.distributed as dist

        # These two backends come with a store that does not work.
        if self.name in ("mpi", "fake"):
            return None
        return dist.distributed_c10d._get_process_group_store(self._group)

    def all_gather(self, piece: Bytes) -> Sequence[Bytes]:
        import torch.distributed as dist

        sent = self._staged(piece)
        rows = sent.new_empty((self.size, len(piece)))
        dist.all_gather(list(rows), sent, group=self._group)
        return list(rows.cpu().numpy())

    def gather_pieces(self, piece: Bytes, lengths: list[int]) -> Sequence[Bytes]:
        import torch.distributed as dist

        # torch's gather wants equal lengths. An all-to-all in which only rank 0 receives does not.
        sent = self._staged(piece)
        coming = lengths if self.rank == 0 else [0] * self.size
        whole = sent.new_empty(sum(coming))
        dist.all_to_all_single(whole, sent, coming, [len(piece)] + [0] * (self.size - 1), group=self._group)
        return split(whole.cpu().numpy(), coming)

    def broadcast_piece(self, piece: Bytes) -> Bytes:
        import torch.distributed as dist

        tensor = self._staged(piece)
        dist.broadcast(tensor, dist.get_global_rank(self._group, 0), group=self._group)
        return np.asarray(tensor.cpu())

    def _staged(self, piece: Bytes) -> Any:
        import torch

        if self._device.startswith("cuda"):
            torch.cuda.set_device(self._device)  # Each thread has its own current device, at first GPU 0.
        return torch.from_numpy(piece).to(self._device)


def _staging_device(backends: str, group: Any) -> str:
    """`backends` is such as "cuda:nccl" or "cpu:gloo,cuda:gloo"."""
    import torch

    kinds = [entry.partition(":")[0] for entry in backends.split(",")]
    if "cpu" in kinds:
        return "cpu"
    if bound := getattr(group, "bound_device_id", None):
        return str(bound)
    world = current_world()
    if world and world.device.startswith(kinds[0]):
        return world.device
    accelerator = getattr(torch, kinds[0])
    # Device 0 is also what a script gets that never set one, and NCCL refuses two ranks on one GPU.
    index = accelerator.current_device() or detect_ranks()[1] % accelerator.device_count()
    return f"{kinds[0]}:{index}"
