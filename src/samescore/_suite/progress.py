"""Each job's progress on stderr: bars in a terminal, and an occasional line in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from samescore._results.display import printable
from samescore._suite.jobs import Job

_SECONDS_BETWEEN_LINES = 30
_MOST_BARS = 12


@contextlib.contextmanager
def progress_of(jobs: Sequence[Job], *, live: bool) -> Iterator[Callable[[], None]]:
    """Yields the function to call whenever a job may have advanced. Each job gets one line when it ends."""
    going, start = [job for job in jobs if job.is_open], time.monotonic()
    saved = {job: len(job.done) for job in going}
    last = start

    with _bars() if live and going and sys.stderr.isatty() else contextlib.nullcontext(None) as draw:

        def tick() -> None:
            nonlocal going, last
            now = time.monotonic()
            is_due = draw is None and now - last > _SECONDS_BETWEEN_LINES
            last = now if is_due else last
            for job in going:
                if not job.is_open or (is_due and len(job.done) > saved[job]):
                    print(_line(job, saved[job], now - start), file=sys.stderr, flush=True)
            going = [job for job in going if job.is_open]
            if draw:
                draw(sorted(going, key=lambda job: len(job.done) == saved[job])[:_MOST_BARS])

        tick()
        yield tick
        tick()


def _line(job: Job, saved: int, seconds: float) -> str:
    devices = ",".join(sorted({record.data["made"]["device"] for record in job.done.values()}))
    facts = [
        f"{len(job.done):,}/{len(job.batches):,} batches" + (f" on {devices}" if devices else ""),
        *([f"{saved:,} from an earlier run"] if saved else []),
        f"{seconds:.0f} s",
        *(["failed"] if job.failure else []),
    ]
    return printable(f"{job.title}: {', '.join(facts)}")


@contextlib.contextmanager
def _bars() -> Iterator[Callable[[Sequence[Job]], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("batches"),
        progress.TimeRemainingColumn(),
    )
    tasks: dict[Job, progress.TaskID] = {}
    console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:

        def draw(jobs: Sequence[Job]) -> None:
            for job in tasks.keys() - set(jobs):
                bars.remove_task(tasks.pop(job))
            for job in jobs:
                if job not in tasks:
                    tasks[job] = bars.add_task(
                        printable(job.title), total=len(job.batches), completed=len(job.done)
                    )
                bars.update(tasks[job], completed=len(job.done))

        yield draw
