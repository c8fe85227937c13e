"""Progress on stderr: bars in a terminal or a notebook, and an occasional line in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from samescore._results.display import printable

_SECONDS_BETWEEN_LINES = 30
_MAX_BARS = 12


class Count(NamedTuple):
    done: int
    total: int | None
    unit: str


class Activity(Protocol):
    """Work whose progress is shown."""

    @property
    def title(self) -> str: ...
    @property
    def is_open(self) -> bool: ...
    def count(self) -> Count: ...
    def facts(self) -> list[str]:
        """What its line says after the count."""


@contextlib.contextmanager
def show_progress(activities: Sequence[Activity], *, bars: bool = True) -> Iterator[Callable[[], None]]:
    """Yields the function to call whenever one may have advanced. Each gets one line when it ends.

    More may be appended to `activities` meanwhile.
    """
    running = list(activities)
    at_start = {each: each.count().done for each in running}
    start = last_line = time.monotonic()
    has_bars = bars and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    with _bars() if has_bars else contextlib.nullcontext(None) as draw:

        def tick() -> None:
            nonlocal running, last_line
            now = time.monotonic()
            for each in activities[len(at_start) :]:
                at_start[each] = each.count().done
                running.append(each)
            is_due = draw is None and now - last_line > _SECONDS_BETWEEN_LINES
            last_line = now if is_due else last_line
            for each in running:
                if not each.is_open or (is_due and each.count().done > at_start[each]):
                    print(_line(each, at_start[each], now - start), file=sys.stderr, flush=True)
            running = [each for each in running if each.is_open]
            if draw:
                draw(sorted(running, key=lambda each: each.count().done == at_start[each])[:_MAX_BARS])

        tick()
        yield tick
        tick()


@contextlib.contextmanager
def progress_of(title: str, total: int | None, *, shown: bool) -> Iterator[Callable[[], None]]:
    """For one loop. Yields the function to call after each of `total` batches."""
    if not shown or sys.stderr is None:
        yield lambda: None
        return
    loop = _Loop(title, total)
    with show_progress([loop]) as tick:

        def advance() -> None:
            loop.done += 1
            tick()

        yield advance
        loop.is_open = False


@dataclass(eq=False)
class _Loop:
    title: str
    total: int | None
    done: int = 0
    is_open: bool = True

    def count(self) -> Count:
        return Count(self.done, self.total, "batches")

    def facts(self) -> list[str]:
        return []


def _line(activity: Activity, at_start: int, seconds: float) -> str:
    done, total, unit = activity.count()
    share = f"{done:,}" if total is None else f"{done:,}/{total:,}"
    earlier = [f"{at_start:,} from an earlier run"] if at_start else []
    parts = [f"{share} {unit}", *earlier, *activity.facts(), f"{seconds:.0f} s"]
    return printable(f"{activity.title}: {', '.join(parts)}")


@contextlib.contextmanager
def _bars() -> Iterator[Callable[[Sequence[Activity]], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[unit]}"),
        progress.TimeRemainingColumn(),
    )
    tasks: dict[Activity, progress.TaskID] = {}
    console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:

        def draw(activities: Sequence[Activity]) -> None:
            for each in tasks.keys() - set(activities):
                bars.remove_task(tasks.pop(each))
            for each in activities:
                done, total, unit = each.count()
                if each not in tasks:
                    tasks[each] = bars.add_task(printable(each.title), total=total, completed=done, unit=unit)
                bars.update(tasks[each], completed=done)

        yield draw
