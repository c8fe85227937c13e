"""The processes of `jax.distributed`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samescore._comm.transports.arrays import Bytes, EvenTransport
from samescore._errors import InputError


class JaxTransport(EvenTransport):
    name = "jax"

    def __init__(self) -> None:
        try:
            import jax
        except ImportError:
            raise InputError('comm="jax" needs JAX, which is not installed.') from None
        if not hasattr(jax, "shard_map"):
            raise InputError(f'comm="jax" needs JAX 0.7 or newer, but this is {jax.__version__}.')
        self.rank, self.size = jax.process_index(), jax.process_count()

    @property
    def identity(self) -> object:
        return JaxTransport

    def all_gather(self, piece: Bytes) -> Sequence[Bytes]:
        from jax.experimental.multihost_utils import process_allgather

        return list(np.asarray(process_allgather(_padded(piece)))[:, : len(piece)])

    def gather_even(self, piece: Bytes) -> Sequence[Bytes]:
        blocks = _gatherer()(_padded(piece))
        return [] if self.rank else list(np.asarray(blocks.addressable_data(0))[: self.size, : len(piece)])

    def broadcast_piece(self, piece: Bytes) -> Bytes:
        from jax.experimental.multihost_utils import broadcast_one_to_all

        return np.asarray(broadcast_one_to_all(_padded(piece)), np.uint8)[: len(piece)]


@functools.cache
def _gatherer() -> Callable[[Bytes], Any]:
    """JAX gathers only to all. Here the pieces are passed down a binomial tree, whose root is process 0."""
    import jax
    from jax.experimental.multihost_utils import host_local_array_to_global_array

    size = jax.process_count()
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    mesh = jax.sharding.Mesh(np.reshape(devices, (size, -1)), ("processes", "local"))
    by_process = jax.sharding.PartitionSpec("processes")

    def gather(block: Any) -> Any:
        while (step := len(block)) < size:
            hops = [(rank + step, rank) for rank in range(0, size - step, 2 * step)]
            block = jax.numpy.concatenate([block, jax.lax.ppermute(block, "processes", hops)])
        return block

    compiled = jax.jit(jax.shard_map(gather, mesh=mesh, in_specs=by_process, out_specs=by_process))
    return lambda piece: compiled(
        host_local_array_to_global_array(piece[None], mesh, by_process)
    ).block_until_ready()


def _padded(piece: Bytes) -> Bytes:
    """JAX compiles a collective anew for each shape, so only powers of two are sent."""
    return np.pad(piece, (0, max(1 << (len(piece) - 1).bit_length(), 4096) - len(piece)))
