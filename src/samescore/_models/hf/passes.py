"""How large a forward pass is, and how padded sequences are grouped into passes."""

from collections.abc import Sequence
from typing import NamedTuple


class Sizes(NamedTuple):
    #: Tokens in one forward pass.
    tokens: int
    #: Queries in one call of the fast path's attention.
    block: int
    #: Logits that exist at once.
    logits: int
    #: Padding that costs about as much as one more pass, which a CPU starts far more cheaply than a GPU.
    padding: int


CPU_SIZES = Sizes(tokens=512, block=64, logits=2**23, padding=64)
GPU_SIZES = Sizes(tokens=16384, block=1024, logits=2**28, padding=4096)


def sizes_for(device: str) -> Sizes:
    return CPU_SIZES if device == "cpu" else GPU_SIZES


def by_length(lengths: Sequence[int], size: int, spare: int, tokens: int | None = None) -> list[list[int]]:
    """Positions in batches, longest first, each with at most `size` members and `spare` tokens of padding, and
    unless it has one member, at most `tokens` in all.

    >>> by_length([3, 90, 4, 2, 88], size=2, spare=64), by_length([3, 90, 4], size=8, spare=64)
    ([[1, 4], [2, 0], [3]], [[1], [2, 0]])
    >>> by_length([50, 50, 50, 200], size=8, spare=1000, tokens=100)
    [[3], [0, 1], [2]]
    """
    batches: list[list[int]] = []
    padding = width = 0
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        padding += width - lengths[row]
        count = len(batches[-1]) if batches else size
        if count == size or padding > spare or (tokens and (count + 1) * width > tokens):
            batches.append([])
            padding, width = 0, lengths[row]
        batches[-1].append(row)
    return batches


def spare_tokens(device: str) -> int:
    return sizes_for(device).padding
