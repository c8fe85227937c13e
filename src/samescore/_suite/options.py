"""A run's options, and the workers that they ask for."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from samescore._comm import choose_device
from samescore._errors import InputError
from samescore._report.uncertainty import Uncertainty
from samescore._suite.folder import WorkFolder
from samescore._suite.work import Work

if TYPE_CHECKING:
    from samescore._suite.executors.executor import Executor
    from samescore._suite.workers.coordinator import Coordinator
    from samescore._suite.workers.ranks import Ranks

ExecutorName = Literal["local", "inline", "slurm"]
StageName = Literal["predict", "score", "report"]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where and how the work is done. Only `uncertainty` changes the results."""

    executor: ExecutorName | None = None
    workers: int | None = None
    device: str = "auto"
    threads: int = 1
    batch_timeout: float | None = None
    out: Path | None = None
    #: The one stage to run. Those before it must have been run.
    stage: StageName | None = None
    #: Whether to compute the saved batches again.
    fresh: bool = False
    #: Whether metrics may run the predictions as programs.
    allow_code: bool = False
    #: Whether the folder's results may be returned as they are. They have no `Outcome.entries`.
    reuses_results: bool = True
    #: Whether the results must hold each sample's statistics.
    keeps_samples: bool = False
    #: How many of each job's prompts to print.
    show_prompts: int = 0
    #: The command line, if the run came from one.
    command: Sequence[str] = ()
    uncertainty: Uncertainty = field(default_factory=Uncertainty)


class Workers:
    """An executor's workers, or else the `ranks` that exist already. Nothing is started until there is a job."""

    def __init__(self, work: Work, options: RunOptions, ranks: "Ranks | None", launcher: str) -> None:
        self.work, self.options, self.launcher = work, options, launcher
        self.is_parallel = (ranks.workers if ranks else options.workers or 1) > 1
        #: Ends the executor's workers.
        self.cleanup = contextlib.ExitStack()
        self._runner: Ranks | Coordinator | None = ranks
        self._is_here = ranks is not None
        self._is_checked = False

    def check_devices(self) -> None:
        device, needs = self.options.device, self.work.needs(self.options.stage)
        if self._is_checked or (not needs and device in ("auto", "cpu") and self.options.executor != "slurm"):
            return None
        self._is_checked = True
        if not self._is_here:
            return self._executor(self.options.out or Path()).check(needs)
        # Processes that exist already cannot be given GPUs: each has those that it sees.
        if device.startswith(("cuda", "mps")):
            choose_device(device)
        for who, gpus in needs.items():
            if gpus > 1 and self.is_parallel and device != "cpu":
                raise InputError(
                    f"Cannot give {who} {gpus} GPUs: under a launcher each rank has one. Start the command by "
                    "itself, with --executor local or slurm."
                )
        return None

    def describe(self, gpus: int) -> str:
        """Where a worker with so many GPUs would run."""
        if self._is_here:
            return choose_device(self.options.device) if gpus else "cpu"
        return self._executor(self.options.out or Path()).describe(gpus)

    def runner(self, folder: WorkFolder) -> "Ranks | Coordinator":
        if self._runner is None:
            from samescore._suite.workers.coordinator import Coordinator

            options = self.options
            executor = self.cleanup.enter_context(self._executor(folder.scratch / "slurm"))
            self._runner = Coordinator(executor, options.device, options.threads, options.batch_timeout)
        return self._runner

    def _executor(self, folder: Path) -> "Executor":
        options = self.options
        common: dict[str, Any] = {
            "workers": options.workers,
            "device": options.device,
            "threads": options.threads,
        }
        if options.executor == "slurm":
            from samescore._suite.executors.settings import SlurmSettings
            from samescore._suite.executors.slurm import SlurmExecutor

            return SlurmExecutor(self.work.slurm or SlurmSettings(), folder=folder, **common)
        from samescore._suite.executors.local import LocalExecutor

        return LocalExecutor(**common)
