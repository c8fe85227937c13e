"""Timing contenders in turns, on the same input, after checking that they agree."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from samescore._cluster import cpus

#: Does the whole work once, and returns its scores.
Contender = Callable[[], Sequence[float]]

_ROUNDS = 15
_SECONDS_EACH = 3.0
_LARGE_BYTES = 2**14

ALL_CORES = cpus.affinity()


@dataclass(frozen=True)
class Race:
    title: str
    ours: Contender
    peers: Mapping[str, Contender]
    #: How many times faster than the fastest peer we mean to be. Without a target, the race is only shown.
    target: float | None = None
    #: How far a peer's scores may lie from ours, relatively. Peers that count in float32 need room.
    tolerance: float = 1e-9
    #: The arrays and strings that are scored, in any nesting of lists, tuples and mappings.
    inputs: Any = None
    #: Without a warm-up, the call that checks the scores is timed too.
    needs_warm_up: bool = True


@dataclass(frozen=True)
class Timing:
    race: Race
    ours: float
    peers: Mapping[str, float]
    reading: float | None

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours

    @property
    def missed(self) -> bool:
        return self.race.target is not None and self.ratio < self.race.target

    def __str__(self) -> str:
        peers = ", ".join(f"{name} {_milliseconds(seconds)}" for name, seconds in self.peers.items())
        target = "" if self.race.target is None else f"{self.race.target:g}{' (missed)' * self.missed}"
        ratio = f"{self.ratio:.{2 if self.ratio < 2 else 1}f}"
        reading = (
            [_milliseconds(self.reading), f"{self.ours / self.reading:,.1f}"] if self.reading else ["", ""]
        )
        return (
            f"| {' | '.join([self.race.title, _milliseconds(self.ours), peers, ratio, target, *reading])} |"
        )


HEADER = (
    "| workload | samescore | peers | times faster | target | reading the input once | times that |\n"
    "|---|---|---|---|---|---|---|"
)


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Ask libraries for so many threads. Where the system can, also hold new threads and processes to these cores."""
    pin = getattr(os, "sched_setaffinity", lambda *_: None)
    variables = cpus.thread_environment(len(cores))
    old_cores, old = cpus.affinity(), {name: os.environ.pop(name) for name in variables if name in os.environ}
    os.environ.update(variables)
    pin(0, cores)
    try:
        yield
    finally:
        pin(0, old_cores)
        for name in variables:
            del os.environ[name]
        os.environ.update(old)


@on_cores(ALL_CORES[-1:])
def run(race: Race) -> Timing:
    """Each contender's best time on one core. A slow one gets fewer turns."""
    contenders = [race.ours, *race.peers.values(), _reader(race.inputs)]
    first = [_timed(contender) for contender in contenders]
    scores = first[0][0]
    for name, (theirs, _) in zip(race.peers, first[1:], strict=False):
        if not all(math.isclose(a, b, rel_tol=race.tolerance) for a, b in zip(scores, theirs, strict=True)):
            raise AssertionError(f"{race.title}: samescore gives {scores}, but {name} gives {theirs}")
    times = [[] if race.needs_warm_up else [seconds] for _, seconds in first]
    for _ in range(_ROUNDS):
        for contender, taken in zip(contenders, times, strict=True):
            if sum(taken) < _SECONDS_EACH:
                taken.append(_timed(contender)[1])
    ours, *peers, reading = map(min, times)
    return Timing(
        race, ours, dict(zip(race.peers, peers, strict=True)), None if race.inputs is None else reading
    )


def _timed(contender: Contender) -> tuple[Sequence[float], float]:
    start = time.perf_counter()
    return contender(), time.perf_counter() - start


def _reader(inputs: Any) -> Contender:
    """Touches every byte once: in SIMD lanes for large arrays, and with one join for small ones and for strings."""
    import numpy as np

    leaves = list(_leaves(inputs))
    texts = [leaf for leaf in leaves if isinstance(leaf, str)]
    arrays = [np.ravel(np.asarray(leaf)).view(np.uint8) for leaf in leaves if not isinstance(leaf, str)]
    large = [array for array in arrays if array.size >= _LARGE_BYTES]
    small = [array.tobytes() for array in arrays if array.size < _LARGE_BYTES]
    return lambda: [len("".join(texts)), len(b"".join(small)), *(array.max() for array in large)]


def _leaves(inputs: Any) -> Iterator[Any]:
    if isinstance(inputs, Mapping | list | tuple):
        for item in inputs.values() if isinstance(inputs, Mapping) else inputs:
            yield from _leaves(item)
    elif inputs is not None:
        yield inputs


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"
