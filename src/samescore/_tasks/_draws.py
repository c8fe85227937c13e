"""Each sample's random draws. They come from a hash, so no release of Python or NumPy can change them."""

import hashlib
import random
from collections.abc import Iterator

#: lm-eval draws its examples with this, unless it is given a seed.
LM_EVAL_SEED = 1234


def sample_seed(seed: int, row: int, repeat: int = 0) -> int:
    """Below 2**31, which every server accepts."""
    return _number(f"sampling {seed} {row}" + (f" {repeat}" if repeat else "")) % 2**31


def shuffled(size: int, seed: int, row: int) -> Iterator[int]:
    """`range(size)` in this sample's own order: a Fisher-Yates shuffle that goes only as far as it is read.

    >>> sorted(shuffled(5, seed=0, row=3))
    [0, 1, 2, 3, 4]
    """
    moved: dict[int, int] = {}
    for step in range(size):
        place = step + _number(f"examples {seed} {row} {step}") % (size - step)
        yield moved.get(place, place)
        moved[place] = moved.get(step, step)


def as_lm_eval_draws(size: int, count: int, rows: int, seed: int) -> list[list[int]]:
    """What lm-eval draws from `range(size)` for the first rows, on one process."""
    generator = random.Random(seed or LM_EVAL_SEED)
    return [generator.sample(range(size), min(count, size)) for _ in range(rows)]


def _number(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")
