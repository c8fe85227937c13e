"""Progress on stderr: a bar in a terminal, and an occasional line in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def progress_of(title: str, total: int | None, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each of `total` batches."""
    if not shown or sys.stderr is None:
        yield lambda: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        yield from _bar(title, total)
    else:
        yield from _lines(title, total)


def _bar(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("batches"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)


def _lines(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    done, start = 0, time.monotonic()
    last = start

    def report() -> None:
        share = f"{done:,}" if total is None else f"{done:,}/{total:,}"
        print(f"{title}: {share} batches, {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)

    def advance() -> None:
        nonlocal done, last
        done += 1
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES and done != total:
            last = time.monotonic()
            report()

    yield advance
    report()
