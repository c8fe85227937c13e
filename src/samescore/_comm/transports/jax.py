"""The processes of `jax.distributed`."""

from collections.abc import Sequence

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
        self.rank, self.size = jax.process_index(), jax.process_count()

    @property
    def identity(self) -> object:
        return JaxTransport

    def all_gather(self, piece: Bytes) -> Sequence[Bytes]:
        from jax.experimental.multihost_utils import process_allgather

        return list(np.asarray(process_allgather(_padded(piece)))[:, : len(piece)])

    def broadcast_piece(self, piece: Bytes) -> Bytes:
        from jax.experimental.multihost_utils import broadcast_one_to_all

        return np.asarray(broadcast_one_to_all(_padded(piece)), np.uint8)[: len(piece)]


def _padded(piece: Bytes) -> Bytes:
    """JAX compiles a collective anew for each shape, so only powers of two are sent."""
    return np.pad(piece, (0, max(1 << (len(piece) - 1).bit_length(), 4096) - len(piece)))
