"""Where a run's work is done: on an executor's workers, in this process, or on the ranks of a launcher."""

import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from samescore._cluster import detect, log
from samescore._cluster.devices import checked_request
from samescore._comm import choose_device, init, resolve
from samescore._errors import InputError, RankError
from samescore._report.folder import RESULTS, check_folder
from samescore._report.uncertainty import Uncertainty
from samescore._suite.executors.executor import Executor
from samescore._suite.folder import work_folder
from samescore._suite.jobs import Failure
from samescore._suite.plan import Work
from samescore._suite.preview import preview
from samescore._suite.scoring import made
from samescore._suite.stages import Runner, StageName, Stages
from samescore._suite.workers.coordinator import Coordinator
from samescore._suite.workers.ranks import Ranks

ExecutorName = Literal["local", "inline", "slurm"]


@dataclass(frozen=True, kw_only=True)
class Request:
    executor: ExecutorName | None
    workers: int | None
    device: str
    threads: int
    out: Path | None
    stage: StageName | None
    is_dry: bool
    uncertainty: Uncertainty


@dataclass(frozen=True)
class Outcome:
    #: That of results.json; of a dry run, one with `jobs`.
    document: dict[str, Any]
    failures: list[Failure]


def launch(prepare: Callable[[], Work], request: Request) -> Outcome | None:
    """Every rank calls it. Rank 0 alone calls `prepare`, and gets an outcome."""
    checked_request(request.device)
    if request.stage and not request.out:
        raise InputError(
            f"--stage {request.stage} needs --out, the folder through which stages pass their work."
        )
    place = detect()
    if place.size == 1:
        if request.executor != "inline":
            return _lead(prepare, request, None, request.executor or "local")
        if (request.workers or 1) > 1:
            raise InputError("--executor inline runs in this one process. Leave out --workers.")
        return _lead(prepare, request, Ranks(resolve("local"), request.device, request.threads), "inline")

    world = init(device=request.device)
    ranks = Ranks(resolve(None), request.device, request.threads)
    if world.rank:
        # They end with status 0 whatever happens, or the launcher would kill rank 0 before it has said why.
        ranks.follow()
        return None
    try:
        for flag, is_given in (
            ("--workers", (request.workers or 1) > 1),
            ("--executor", request.executor == "slurm"),
        ):
            if is_given:
                raise InputError(
                    f"{place.launcher} has started {place.size} ranks already. Leave out {flag}."
                )
        return _lead(prepare, request, ranks, world.launcher)
    finally:
        if isinstance(sys.exception(), Exception | None):
            with contextlib.suppress(RankError):
                ranks.dismiss()


def _lead(prepare: Callable[[], Work], request: Request, ranks: Ranks | None, launcher: str) -> Outcome:
    if request.out is not None:
        check_folder(request.out)
    work = prepare()
    devices = _Here(request.device) if ranks else _executor(work, request, request.out or Path())
    check_devices = functools.cache(lambda: devices.check(work.needs(request.stage)))
    # Asking torch for its GPUs takes seconds, which a finished suite need not spend.
    if request.is_dry or not (request.out and (request.out / RESULTS).exists()):
        check_devices()
    work.find_models()
    if request.is_dry:
        return Outcome(
            {"format": 1, "jobs": preview(work, request.out, devices.describe, request.uncertainty)}, []
        )

    with contextlib.ExitStack() as stack:
        stack.enter_context(_ending_in_order())
        folder = stack.enter_context(work_folder(request.out, is_shared=request.executor == "slurm"))
        runner: Runner
        if ranks:
            runner = ranks
        else:
            executor = stack.enter_context(_executor(work, request, folder.scratch / "slurm"))
            runner = Coordinator(executor, request.device, request.threads)
        stages = Stages(
            work, folder, runner, request.uncertainty, launcher, launcher != "inline", check_devices
        )
        document = stages.run(request.stage)
        _point_out_other_devices(work, request.device)
        failures = [failure for _, failure in stages.failed]
        # Bad input needs no log, but what was predicted before it showed is worth keeping.
        folder.is_kept |= any(folder.has_batches or not each.is_bad_input for each in failures)
        return Outcome(document, failures)


def _executor(work: Work, request: Request, folder: Path) -> Executor:
    options: dict[str, Any] = {
        "workers": request.workers,
        "device": request.device,
        "threads": request.threads,
    }
    if request.executor == "slurm":
        from samescore._suite.executors.slurm import SlurmExecutor

        return SlurmExecutor(work.suite.slurm, folder=folder, **options)
    from samescore._suite.executors.local import LocalExecutor

    return LocalExecutor(**options)


@dataclass(frozen=True)
class _Here:
    """Processes that exist already cannot be given GPUs: each has those that it sees."""

    request: str

    def check(self, needs: Mapping[str, int]) -> None:
        if self.request.startswith(("cuda", "mps")):
            choose_device(self.request)
        for who, gpus in needs.items():
            if gpus > 1 and detect().size > 1 and self.request != "cpu":
                raise InputError(
                    f"Cannot give {who} {gpus} GPUs: under a launcher each rank has one. Start the command by "
                    "itself, with --executor local or slurm."
                )

    def describe(self, gpus: int) -> str:
        return choose_device(self.request) if gpus else "cpu"


def _point_out_other_devices(work: Work, request: str) -> None:
    """Saved batches serve on any hardware, so they may be from another device than the one that is asked for now."""
    kind = request.partition(":")[0]
    jobs = [job for workload in (*work.predicting, *work.scoring) if workload.gpus for job in workload.jobs]
    if kind != "auto" and (others := {each for each in made(jobs, "device") if not each.startswith(kind)}):
        log.warning(
            f"Saved batches that were made on {', '.join(sorted(others))} were used. To make all on {kind}, give "
            "a new --out."
        )


@contextlib.contextmanager
def _ending_in_order() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the stack, as Ctrl-C does, so that workers are ended and the folder is tidied."""

    def end(number: int, _frame: object) -> None:
        raise _Signalled(number)

    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for name in ("SIGTERM", "SIGHUP"):
                    if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
                        stack.callback(signal.signal, number, signal.signal(number, end))
                # A script's background job starts with it ignored, but `kill -INT` should end that too.
                if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
                    stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, end))
            yield
    except _Signalled as signalled:
        sys.exit(128 + signalled.args[0])


class _Signalled(BaseException):
    """Not a `SystemExit`, which would count as the failure of a user's model."""
