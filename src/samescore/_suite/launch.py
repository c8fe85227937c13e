"""Where a run's work is done: on an executor's workers, in this process, or on the ranks of a launcher."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from samescore._cluster import detect, log
from samescore._cluster.devices import checked_request
from samescore._comm import Communicator, current_world, init, resolve
from samescore._engine.metric import declaration_of, name_of
from samescore._errors import InputError, RankError
from samescore._report.folder import check_folder
from samescore._report.reading import RESULTS
from samescore._suite.folder import work_folder
from samescore._suite.jobs import made
from samescore._suite.options import RunOptions, Workers
from samescore._suite.plan import Planner
from samescore._suite.prompts import first_prompts, prompt_lines
from samescore._suite.stages import Outcome, Stages
from samescore._suite.work import Work

if TYPE_CHECKING:
    from samescore._suite.workers.ranks import Ranks

Value = TypeVar("Value")


def launch(
    prepare: Callable[[], Work],
    options: RunOptions,
    lead: Callable[[Workers], Value],
    comm: Communicator | None = None,
) -> Value | None:
    """Every rank calls it. Rank 0 alone calls `prepare` and `lead`, such as `run_stages`; the others work for it.

    Without `comm`, it connects the ranks that a launcher has started.
    """
    checked_request(options.device)

    def led(ranks: "Ranks | None", launcher: str) -> Value:
        if options.batch_timeout is not None and not options.batch_timeout > 0:
            raise InputError(
                f"--batch-timeout is {options.batch_timeout:g}, but it must be more than 0 seconds."
            )
        if options.batch_timeout and ranks:
            raise InputError(
                "--batch-timeout needs workers that can be replaced. Use --executor local or slurm."
            )
        if options.out is not None:
            check_folder(options.out)
        return lead(Workers(prepare(), options, ranks, launcher))

    if comm is None and detect().size > 1:
        init(device=options.device)
        comm = resolve(None)
    if comm is None or comm.size == 1:
        if options.executor != "inline":
            return led(None, options.executor or "local")
        if (options.workers or 1) > 1:
            raise InputError("--executor inline runs in this one process. Leave out --workers.")
        return led(_ranks(resolve("local"), options), "inline")

    ranks, launcher = _ranks(comm, options), world.launcher if (world := current_world()) else "torch"
    if comm.rank:
        # They end with status 0 whatever happens, or the launcher would kill rank 0 before it has said why.
        ranks.follow()
        return None
    try:
        given = {"--workers": (options.workers or 1) > 1, "--executor": options.executor == "slurm"}
        for flag in filter(given.get, given):
            raise InputError(f"{launcher} has started {comm.size} ranks already. Leave out {flag}.")
        return led(ranks, launcher)
    finally:
        if isinstance(sys.exception(), Exception | None):
            with contextlib.suppress(RankError):
                ranks.dismiss()


def run_stages(workers: Workers) -> Outcome:
    options = workers.options
    if not options.allow_code and options.stage in (None, "score"):
        _refuse_code(workers.work)
    # Asking torch for its GPUs takes seconds, which a finished suite need not spend.
    if not (options.out and (options.out / RESULTS).exists()):
        workers.check_devices()
    planner = Planner(workers.work, download=True)
    for pair in workers.work.pairs:
        for line in prompt_lines(pair.model, pair.dataset.name, first_prompts(pair, options.show_prompts)):
            print(line, file=sys.stderr)
    is_shared = options.executor == "slurm"
    with _ending_in_order(), work_folder(options.out, is_shared=is_shared) as folder, workers.cleanup:
        outcome = Stages(planner, folder, workers).run()
        _warn_of_other_devices(planner, options.device)
        if folder.is_kept:
            folder.pack([*planner.predicting, *planner.scoring])
        # Bad input needs no log, but what was predicted before it showed is worth keeping.
        folder.is_kept |= any(folder.has_batches or not each.is_bad_input for each in outcome.failures)
        return outcome


def _refuse_code(work: Work) -> None:
    for pair in work.pairs:
        for metric in (metric for _, metric in pair.metrics if declaration_of(metric).runs_code):
            raise InputError(
                f"{name_of(metric)} runs the programs that are predicted for {pair.dataset.name}. To allow that, pass "
                "--allow-code; in Python, allow_code=True."
            )


def _ranks(comm: Communicator, options: RunOptions) -> "Ranks":
    from samescore._suite.workers.ranks import Ranks

    return Ranks(comm, options.device, options.threads)


def _warn_of_other_devices(planner: Planner, request: str) -> None:
    """Saved batches serve on any hardware, so they may be from another device than the one that is asked for now."""
    kind = request.partition(":")[0]
    jobs = [job for each in (*planner.predicting, *planner.scoring) if each.gpus for job in each.jobs]
    if kind != "auto" and (others := {each for each in made(jobs, "device") if not each.startswith(kind)}):
        log.warning(
            f"Saved batches that were made on {', '.join(sorted(others))} were used. To make all on {kind}, pass "
            "--fresh."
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
