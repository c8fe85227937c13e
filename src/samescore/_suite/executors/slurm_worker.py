"""One Slurm job, and what its state in `squeue` means for its worker."""

import contextlib
import re
import signal
import threading
import time
from pathlib import Path
from typing import Any

from samescore._cluster.notices import say_once
from samescore._suite.executors import slurm_commands
from samescore._suite.executors.executor import Status, Worker
from samescore._suite.executors.process import status_after
from samescore._suite.executors.slurm_commands import Job, SlurmError

MOST_REQUEUES = 20
#: The seconds for which a job must keep a hopeless reason. Slurm shows some only until its next scheduling pass.
_GRACE = 120.0

_DEATHS = {
    "BOOT_FAIL": "lost its node, which did not boot.",
    "CANCELLED": "was cancelled.",
    "DEADLINE": "missed its deadline.",
    "NODE_FAIL": "lost its node.",
    "OUT_OF_MEMORY": "ran out of memory. Raise `memory` under `slurm:`.",
    "PREEMPTED": "was pre-empted, and could not be requeued.",
    "TIMEOUT": "ran into its time limit. Raise `time` under `slurm:`.",
}
# Reasons for waiting that need no notice, and those that waiting cannot fix.
_USUAL = {"", "None", "Priority", "Resources", "BeginTime", "Cleaning", "JobArrayTaskLimit"}
_HOPELESS = re.compile(
    r"BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)|JobHoldMaxRequeue|.*requeued.held"
)
# Slurm shows the reason of one partition only, so with several of them the job may yet start in another.
_HOPELESS_HERE = re.compile(
    r"(Account|QOS)NotAllowed|PartitionTimeLimit|(QOS|Assoc)(Max\w+Per(Job|Node)|Min)\w*"
)


class RefusedWorker(Worker):
    def __init__(self, reason: str) -> None:
        self._reason = reason

    def status(self) -> Status:
        return Status("died", self._reason)

    def stop(self) -> None:
        pass


class SlurmWorker(Worker):
    def __init__(self, job_id: str, paths: Any, log: Path, has_one_partition: bool) -> None:
        self.id = job_id
        #: Until Slurm itself has said that the job is over.
        self.may_run = True
        self._paths, self._log = paths, log
        self._status = Status("queued")
        self._requeues, self._has_one_partition = 0, has_one_partition
        self._hopeless_since: float | None = None
        self._lock = threading.Lock()

    @property
    def is_over(self) -> bool:
        return self._status.state in ("ended", "died")

    def status(self) -> Status:
        return self._status

    def stop(self) -> None:
        if not self.is_over:
            self.set_status(Status("died", "was stopped."))
            self._cancel()

    def set_status(self, status: Status) -> None:
        """An end is final, whichever thread finds it."""
        with self._lock:
            if not self.is_over:
                self._status = status

    def update(self, job: Job | None) -> None:
        is_hopeless = job is not None and self._has_stayed_hopeless(job)
        self.place = [job.node] if job and job.node else self.place
        if job is None:
            # Slurm forgets a job some minutes after its end. submitit leaves this file where the task returned.
            returned = self._paths.result_pickle.exists()
            self._end(Status("ended") if returned else Status("died", "has vanished from Slurm's queue."))
        elif job.state == "COMPLETED":
            self._end(Status("ended"))
        elif job.was_preempted and job.state in ("PREEMPTED", "FAILED") and self._requeue():
            self.set_status(Status("queued"))
        elif job.state == "FAILED" or job.state in _DEATHS:
            self._end(Status("died", _DEATHS.get(job.state) or _failure(job.status)), job.node)
        elif job.state == "RUNNING":
            self.set_status(Status("running"))
        elif is_hopeless:
            self.set_status(
                Status("died", f"can never start, as Slurm says: {job.reason}. Its job was {self.id}.")
            )
            self._cancel()
        elif job.state != "COMPLETING":  # That leads to an end, or back into the queue.
            self.set_status(Status("queued"))
            if job.state == "PENDING" and job.reason not in _USUAL:
                say_once(f"A job is waiting, and Slurm gives the reason: {job.reason}")

    def tidy_up(self) -> None:
        """submitit hands a task over as a pickle, which has no place among the results."""
        for path in (self._paths.submitted_pickle, self._paths.result_pickle):
            with contextlib.suppress(OSError):
                path.unlink()

    def _has_stayed_hopeless(self, job: Job) -> bool:
        is_hopeless = _HOPELESS.fullmatch(job.reason) or (
            self._has_one_partition and _HOPELESS_HERE.fullmatch(job.reason)
        )
        if job.state != "PENDING" or not is_hopeless:
            self._hopeless_since = None
            return False
        self._hopeless_since = self._hopeless_since or time.monotonic()
        return time.monotonic() - self._hopeless_since >= _GRACE

    def _end(self, end: Status, node: str = "") -> None:
        self.may_run = False
        if end.state == "died":
            end = Status("died", f"{end.reason} Its Slurm job was {self.id}{f', on {node}' if node else ''}.")
            self._copy_output()
        self.set_status(end)

    def _copy_output(self) -> None:
        """What the setup lines, Slurm and submitit printed explains a worker that never started."""
        with contextlib.suppress(OSError), self._log.open("ab") as log:
            if self._paths.stdout.exists():
                lines = self._paths.stdout.read_bytes().splitlines(keepends=True)
                log.writelines(line for line in lines[-40:] if not line.startswith(b"submitit INFO"))
            else:
                advice = f"The job wrote nothing to {self._paths.folder}. Can the nodes reach that folder?"
                log.write(f"{advice}\n".encode(errors="backslashreplace"))

    def _requeue(self) -> bool:
        """For clusters that pre-empt a job by ending it."""
        self._requeues += 1
        if self.is_over or self._requeues > MOST_REQUEUES:
            return False
        try:
            slurm_commands.ask("scontrol", "requeue", self.id)
        except SlurmError:
            return False
        return True

    def _cancel(self) -> None:
        with contextlib.suppress(SlurmError):  # The executor tries again when it closes.
            slurm_commands.cancel([self.id])


def _failure(status: int) -> str:
    """srun and the task report a signal as a shell does."""
    return status_after(128 - status if 128 < status < 128 + signal.NSIG else status or 1).reason
