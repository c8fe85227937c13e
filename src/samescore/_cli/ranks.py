"""Running a command on this process, on local workers, or on the ranks of a launcher."""

import contextlib
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import typer

from samescore._cluster import detect
from samescore._cluster.cpus import fix_threads
from samescore._cluster.devices import checked_request
from samescore._comm import World, exchange, init, resolve, run_workers
from samescore._errors import InputError
from samescore._loop.evaluate import patience
from samescore._report.entry import Entry, to_json
from samescore._report.folder import check_folder, claimed, write_folder
from samescore._report.provenance import gpu_name, library_versions, run_facts
from samescore._report.terminal import show
from samescore._results.display import printable

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    workers: int
    threads: int
    device: str

    @property
    def must_spawn(self) -> bool:
        """Whether this process only starts the workers, each of which runs the same command again."""
        launch = detect()
        if self.workers > 1 and launch.size > 1 and launch.launcher != "workers":
            raise InputError(
                f"{launch.launcher} has started {launch.size} ranks already. Leave out --workers."
            )
        return self.workers > 1 and launch.size == 1

    @contextlib.contextmanager
    def shared_pipes(self, paths: Sequence[str]) -> Iterator[tuple[dict[str, str], list[str]]]:
        """What to read for each path, and the command's arguments to match. A pipe has one reader, so the
        workers get a copy."""
        if paths.count("-") > 1:
            raise InputError("Standard input can be read only once, but - is given twice.")
        renamed = {path: path for path in paths}
        with contextlib.ExitStack() as stack:
            for path in paths if self.must_spawn else ():
                if path == "-" or (
                    Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir()
                ):
                    folder = stack.enter_context(tempfile.TemporaryDirectory())
                    copy = Path(folder, "stdin" if path == "-" else Path(path).name)
                    copy.write_bytes(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
                    renamed[path] = str(copy)
            yield renamed, [_respelled(argument, renamed) for argument in sys.argv[1:]]

    def run(
        self,
        prepare: Callable[[], Value],
        work: Callable[[Value, World], list[Entry]],
        *,
        arguments: Sequence[str],
        as_json: bool,
        out: Path | None = None,
        needs_device: Callable[[Value], bool] = lambda _: True,
    ) -> None:
        """Check the input with `prepare`, `work` on every rank, and print rank 0's entries and save them."""
        checked_request(self.device)

        def checked() -> Value:
            if out is not None and detect().rank == 0:
                check_folder(out)
            return prepare()

        # Whatever a user's model or metric prints must not end up among the results.
        with contextlib.redirect_stdout(sys.stderr):
            fix_threads(self.threads)
            if detect().size > 1:
                world = init(device=self.device)
                prepared = together(checked)
            else:
                prepared = checked()  # Before any slow start, so that bad input is refused at once.
                device = self.device if needs_device(prepared) or self.device != "auto" else "cpu"
                if self.must_spawn:
                    command = [sys.executable, "-P", "-m", "samescore", *arguments]
                    raise typer.Exit(run_workers(command, self.workers, threads=self.threads, device=device))
                world = init(device=device)
            entries = work(prepared, world)
        if world.rank:
            return
        # Saving comes first, as a closed pipe ends the printing. A full disk must not cost the scores either.
        try:
            if out is not None:
                facts = run_facts(world.size, world.launcher, gpu_name(world.device), library_versions())
                with claimed(out):
                    write_folder(out, entries, facts)
        finally:
            if as_json:
                print(to_json(entries))
            else:
                show([entry.fields() for entry in entries], world.size)
        if out is not None:
            advice = f"Saved. For a page, run: samescore report {shlex.quote(str(out))}"
            print(printable(advice), file=sys.stderr)


def _respelled(argument: str, renamed: Mapping[str, str]) -> str:
    flag, equals, value = argument.partition("=")
    return (
        f"{flag}={renamed.get(value, value)}"
        if equals and flag.startswith("--")
        else renamed.get(argument, argument)
    )


def together(task: Callable[[], Value]) -> Value:
    """Each rank's own result of `task`. If it fails on one rank, it fails on all."""
    done: list[Value] = []

    def contribute() -> bytes:
        done.append(task())
        return b""

    comm = resolve(None)
    exchange(comm, contribute, lambda _: b"", deadline=patience(comm))
    return done[0]
