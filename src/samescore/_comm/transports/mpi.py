"""An mpi4py communicator."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from samescore._cluster import Launch, detect
from samescore._comm.transports.arrays import ArrayTransport, Bytes, split
from samescore._errors import InputError


class MpiTransport(ArrayTransport):
    name = "mpi"

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        if comm == MPI.COMM_NULL:
            raise InputError(
                'comm is MPI.COMM_NULL, so this rank is not in it. Pass comm="local" on such ranks.'
            )
        if MPI.COMM_WORLD.size == 1 and comm != MPI.COMM_SELF:
            _refuse_lone_worlds(MPI.get_vendor()[0])
        self._comm = comm
        self.rank, self.size = comm.rank, comm.size
        self.allows_threads = MPI.Query_thread() >= MPI.THREAD_SERIALIZED
        group, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
        self.members = group.Translate_ranks(list(range(self.size)), world)
        group.Free()
        world.Free()

    @property
    def identity(self) -> object:
        return self._comm

    def all_gather(self, piece: Bytes) -> Sequence[Bytes]:
        rows = np.empty((self.size, len(piece)), np.uint8)
        self._comm.Allgather(piece, rows)
        return list(rows)

    def gather_pieces(self, piece: Bytes, lengths: list[int]) -> Sequence[Bytes]:
        whole = np.empty(sum(lengths) if self.rank == 0 else 0, np.uint8)
        self._comm.Gatherv(piece, (whole, lengths) if self.rank == 0 else None, root=0)
        return split(whole, lengths)

    def broadcast_piece(self, piece: Bytes) -> Bytes:
        self._comm.Bcast(piece, root=0)
        return piece


def _refuse_lone_worlds(vendor: str) -> None:
    """Raise if MPI did not understand its launcher, and so made each rank a world of size 1."""
    launch: Launch | None = None
    with contextlib.suppress(InputError):
        launch = detect()
    if launch is None or launch.size == 1:
        return
    if launch.launcher == "slurm":
        remedy = "Pass --mpi=pmi2 or --mpi=pmix to srun; `srun --mpi=list` shows what the cluster has."
    else:
        remedy = (
            f"Start the job with the mpiexec that belongs to {vendor}, the library that mpi4py has loaded."
        )
    raise InputError(
        f"The launcher ({launch.launcher}) started {launch.size} ranks, but MPI says that its world has 1, "
        f"so each rank would score alone. {remedy}"
    )
