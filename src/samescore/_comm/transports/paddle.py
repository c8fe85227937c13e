"""The ranks of `paddle.distributed`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samescore._comm.transports.arrays import Bytes, EvenTransport
from samescore._errors import InputError


class PaddleTransport(EvenTransport):
    name = "paddle"

    def __init__(self) -> None:
        try:
            import paddle
        except ImportError:
            raise InputError('comm="paddle" needs PaddlePaddle, which is not installed.') from None
        self._paddle = paddle
        self._device = paddle.get_device()
        self.rank, self.size = paddle.distributed.get_rank(), paddle.distributed.get_world_size()
        if self.size > 1 and not paddle.distributed.is_initialized():
            raise InputError('comm="paddle" needs paddle.distributed.init_parallel_env() to be called first.')

    @property
    def identity(self) -> object:
        return PaddleTransport

    def all_gather(self, piece: Bytes) -> Sequence[Bytes]:
        rows: list[Any] = []
        self._paddle.distributed.all_gather(rows, self._staged(piece))
        return [row.numpy() for row in rows]

    def gather_even(self, piece: Bytes) -> Sequence[Bytes]:
        rows: list[Any] = []
        self._paddle.distributed.gather(self._staged(piece), None if self.rank else rows, dst=0)
        return [] if self.rank else [row.numpy() for row in rows]

    def broadcast_piece(self, piece: Bytes) -> Bytes:
        tensor = self._staged(piece)
        self._paddle.distributed.broadcast(tensor, src=0)
        return np.asarray(tensor.numpy())

    def _staged(self, piece: Bytes) -> Any:
        return self._paddle.to_tensor(piece, place=self._device)
