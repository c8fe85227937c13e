"""Large inputs on every core that the rank owns.

Kernels and NumPy release the GIL, so plain threads will do. How work is cut depends on their number. Cut it only
where that cannot show: between samples, or between the terms of an exact sum.
"""

import contextlib
import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from samescore._cluster import cpus, detect
from samescore._comm.world import current_session
from samescore._errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

#: How many values are worth waking a thread for, if each takes about as long as reading it from memory.
LEAST_SHARE = 2**19
_VARIABLES = [name for name in cpus.thread_environment(1) if name.endswith("_THREADS")]


def thread_count() -> int:
    """This rank's share of the CPUs, and no more than any variable such as OMP_NUM_THREADS allows."""
    session = current_session()
    owned = session.cpus if session else _presumed_share(tuple(cpus.affinity()))
    return min(owned, _limit() or owned)


def each(work: Callable[[Item], Outcome], items: Sequence[Item], values: int) -> list[Outcome]:
    """`[work(item) for item in items]`, with the same error if one fails. `values` is the size of all the work.

    The caller takes items too, and waits only for those that have started. So calls may be nested.
    """
    threads = threads_for(values, len(items))
    if threads == 1:
        return [work(item) for item in items]
    from concurrent.futures import Future

    outcomes: list[Future[Outcome]] = [Future() for _ in items]
    waiting = deque(zip(items, outcomes, strict=True))
    try:
        with contextlib.suppress(RuntimeError):  # Python is exiting, or the system has no thread left.
            pool = _pool(thread_count() - 1)
            for _ in range(threads - 1):
                pool.submit(contextvars.copy_context().run, _drain, work, waiting)  # It holds np.errstate.
        _drain(work, waiting)
    finally:
        waiting.clear()
    return [outcome.result() for outcome in outcomes]


def in_parts(work: Callable[..., Outcome], *columns: np.ndarray, cost: int = 1) -> list[Outcome]:
    """`work(*columns)`, once for each run of their rows. A value of the first counts `cost` times."""
    rows, values = len(columns[0]), columns[0].size * cost
    if values < 2 * LEAST_SHARE:
        return [work(*columns)]
    threads = threads_for(values, rows)
    runs = [slice(*ends) for ends in pairwise(rows * part // threads for part in range(threads + 1))]
    return each(lambda run: work(*(column[run] for column in columns)), runs, values)


def threads_for(values: int, items: int) -> int:
    """How many threads are worth using on work of this size that can be cut into so many items."""
    most = min(items, values // LEAST_SHARE)
    return min(most, thread_count()) if most > 1 else 1


def _drain(work: Callable[[Item], Outcome], waiting: "deque[tuple[Item, Future[Outcome]]]") -> None:
    while True:
        try:
            item, outcome = waiting.popleft()
        except IndexError:
            return
        try:
            outcome.set_result(work(item))
        except BaseException as error:
            waiting.clear()
            outcome.set_exception(error)


def _limit() -> int | None:
    """OpenMP's variable may list a number for each level of nesting."""
    given = (os.environ.get(name, "").partition(",")[0].strip() for name in _VARIABLES)
    return min((int(text) for text in given if text.isdecimal() and int(text)), default=None)


@functools.cache
def _presumed_share(mine: tuple[int, ...]) -> int:
    """Without `init` the ranks have not compared their CPUs, so take it that those on a host have the same."""
    try:
        launch = detect()
    except InputError:
        return 1
    return cpus.share(mine, [mine] * (launch.local_size or launch.size), cpus.quota(), os.environ)


@functools.lru_cache(maxsize=1)
def _pool(threads: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, "samescore")


if hasattr(os, "register_at_fork"):  # A child has the pool, but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_presumed_share.cache_clear)
