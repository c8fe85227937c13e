"""Timing contenders in turns, on the same input, after checking that they agree."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

#: Does the whole work once, and returns its scores.
Contender = Callable[[], Sequence[float]]

_ROUNDS = 15
_SECONDS_EACH = 3.0


@dataclass(frozen=True)
class Race:
    title: str
    ours: Contender
    peers: Mapping[str, Contender]
    #: How many times faster than the fastest peer we mean to be.
    target: float
    #: How far a peer's scores may lie from ours, relatively. Peers that count in float32 need room.
    tolerance: float = 1e-9


@dataclass(frozen=True)
class Timing:
    race: Race
    ours: float
    peers: Mapping[str, float]

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours

    def __str__(self) -> str:
        peers = ", ".join(f"{name} {_milliseconds(seconds)}" for name, seconds in self.peers.items())
        verdict = "" if self.ratio >= self.race.target else " (missed)"
        ratio, target = f"{self.ratio:.1f}", f"{self.race.target:g}{verdict}"
        return f"| {self.race.title} | {_milliseconds(self.ours)} | {peers} | {ratio} | {target} |"


HEADER = "| workload | samescore | peers | times faster | target |\n|---|---|---|---|---|"


def run(race: Race) -> Timing:
    """Each contender's best time. The first call warms it up, and a slow one gets fewer turns."""
    scores = race.ours()
    for name, peer in race.peers.items():
        theirs = peer()
        if not all(math.isclose(a, b, rel_tol=race.tolerance) for a, b in zip(scores, theirs, strict=True)):
            raise AssertionError(f"{race.title}: samescore gives {scores}, but {name} gives {theirs}")
    contenders = [race.ours, *race.peers.values()]
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(_ROUNDS):
        for contender, taken in zip(contenders, times, strict=True):
            if sum(taken) < _SECONDS_EACH:
                start = time.perf_counter()
                contender()
                taken.append(time.perf_counter() - start)
    ours, *peers = map(min, times)
    return Timing(race, ours, dict(zip(race.peers, peers, strict=True)))


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"
