"""Workers as Slurm jobs, submitted through submitit."""

import contextlib
import importlib.util
import logging
import os
import re
import shlex
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from samescore._cluster.devices import MASK, checked_request
from samescore._cluster.notices import say_once
from samescore._comm.liveness.processes import CleanupOnExit
from samescore._errors import DeviceError, InputError, install, suggestion
from samescore._store.writing import writing_to
from samescore._suite.executors import slurm_commands
from samescore._suite.executors.executor import Command, Executor, Status, Worker
from samescore._suite.executors.process import status_after
from samescore._suite.executors.settings import SlurmSettings
from samescore._suite.executors.slurm_commands import Job, Node, SlurmError

_WORKERS = 4
_MINUTES = 240
_MOST_REQUEUES = 20
# In seconds. Work is saved as it goes, so the warning before the time limit has to leave time only to requeue.
_WARNING = 20
_FIRST_POLL, _LONGEST_POLL = 1.0, 15.0
_WIND_DOWN = 15.0

# The variables that say which cluster is meant, and those that stand in for a setting that is left out.
_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_DEFAULTS = ("partition", "account", "qos", "constraint", "reservation")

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
    r"BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)|(Account|QOS)NotAllowed|PartitionTimeLimit"
    r"|(QOS|Assoc)(Max\w+Per(Job|Node)|Min)\w*|JobHoldMaxRequeue|.*requeued.held"
)


class SlurmExecutor(Executor):
    def __init__(
        self, settings: SlurmSettings, *, workers: int | None, device: str, threads: int, folder: Path
    ) -> None:
        self._device = checked_request(device)
        if self._device not in ("auto", "cpu", "cuda"):
            raise InputError(
                f"Slurm chooses each job's GPUs, so --device cannot be {device}. Use cuda or auto."
            )
        if importlib.util.find_spec("submitit") is None:
            raise InputError(f"The slurm executor needs submitit. {install('slurm')}")
        self._settings, self._most, self._threads = settings, workers or _WORKERS, threads
        self._cpus = settings.cpus or threads
        self._folder = folder.absolute()
        self._workers: list[_SlurmWorker] = []
        self._cleanups: list[CleanupOnExit] = []
        self._watch: threading.Thread | None = None
        self._closing = threading.Event()
        self._changed = time.monotonic()

    @cached_property
    def _nodes(self) -> list[Node]:
        """Those of the partition."""
        if missing := [name for name in ("sbatch", "srun", "squeue", "sinfo") if not shutil.which(name)]:
            raise InputError(
                f"Slurm's {missing[0]} is not on the PATH. Run this on a login node, or use --executor local."
            )
        nodes = slurm_commands.nodes()
        known = list(dict.fromkeys(node.partition for node in nodes))
        given = self._settings.partition or os.environ.get("SBATCH_PARTITION")
        names = given.split(",") if given else [node.partition for node in nodes if node.is_default]
        listed = f"Its partitions are {', '.join(known)}."
        if not names:
            raise InputError(
                f"This cluster has no default partition. Set `partition` under `slurm:`. {listed}"
            )
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"Slurm has no partition {unknown[0]!r}.{suggestion(unknown[0], known)} {listed}"
            )
        if not (found := [node for node in nodes if node.partition in names and node.is_open]):
            raise InputError(f"The Slurm partition {names[0]} takes no jobs at present. {listed}")
        return found

    @property
    def _partition(self) -> str:
        return ",".join(dict.fromkeys(node.partition for node in self._nodes))

    @property
    def _has_gpus(self) -> bool:
        return self._device != "cpu" and any(node.gpus for node in self._nodes)

    @property
    def _longest(self) -> float:
        return max(node.minutes or float("inf") for node in self._nodes)

    def check(self, needs: Mapping[str, int]) -> None:
        settings, where = self._settings, f"the Slurm partition {self._partition}"
        # Slurm and submitit read these as patterns in the name of a job's output.
        if re.search(r"[%\\]", str(self._folder)) or not str(self._folder).isprintable():
            raise InputError(
                f"Slurm cannot write to {str(self._folder)!r}. "
                "Give --out a path without %, backslashes or control characters."
            )
        if (settings.minutes or 0) > self._longest:
            raise InputError(
                f"`time` is {settings.time}, but {where} allows {self._longest:,} minutes. "
                "Lower it: a job that runs out of time is requeued, and goes on."
            )
        nodes = self._nodes
        if self._cpus > (most := max(node.cpus for node in nodes)):
            setting = "`cpus`" if settings.cpus else "--threads"
            raise InputError(f"{setting} is {self._cpus}, but no node of {where} has more than {most} CPUs.")
        nodes = [node for node in nodes if node.cpus >= self._cpus]
        if settings.megabytes > (most := max(node.megabytes for node in nodes)):
            raise InputError(
                f"`memory` is {settings.memory}, but no node of {where} can give more than {most}M."
            )
        if self._device == "cuda" and not self._has_gpus:
            raise DeviceError(
                f"The device cuda cannot be used: {where} has no GPUs. Set another `partition` under `slurm:`."
            )
        if self._has_gpus:
            self._check_gpus(needs, [node for node in nodes if node.megabytes >= settings.megabytes], where)
        elif self._device == "auto" and any(needs.values()):
            say_once(f"There is no GPU in {where}, so the work runs on the CPU.")

    def _check_gpus(self, needs: Mapping[str, int], nodes: Sequence[Node], where: str) -> None:
        kind = self._settings.gpu_type
        known = list(dict.fromkeys(name for node in self._nodes for name in node.gpus if name))
        if kind and kind not in known:
            listed = (
                f"It has {', '.join(known)}." if known else "Its GPUs have no type: leave `gpu_type` out."
            )
            raise InputError(
                f"There is no GPU of the type {kind!r} in {where}.{suggestion(kind, known)} {listed}"
            )
        most = max(node.gpus.get(kind, 0) if kind else sum(node.gpus.values()) for node in nodes)
        for who, gpus in needs.items():
            if gpus > most:
                raise InputError(
                    f"Cannot give {who} {_gpus(gpus, kind)}: no node of {where} that meets the other settings "
                    f"has more than {most}. Lower its `gpus`, or set another `partition` under `slurm:`."
                )

    def describe(self, gpus: int) -> str:
        what = _gpus(gpus, self._settings.gpu_type) if gpus and self._has_gpus else "cpu"
        return f"{what} in the Slurm partition {self._partition}"

    def room(self, gpus: int) -> int:
        return self._most - len(self._unfinished())

    def start(self, title: str, commands: Sequence[Command], gpus: int) -> list[Worker]:
        import submitit
        from submitit.core.utils import FailedJobError

        from samescore._suite.executors.slurm_task import Task

        if not commands:
            return []
        gpus = gpus if self._has_gpus else 0
        commands = [replace(command, log=command.log.absolute()) for command in commands]
        with writing_to(self._folder), self._outside_any_job():
            for command in commands:
                command.log.parent.mkdir(parents=True, exist_ok=True)
            # -P keeps a user's own submitit.py or samescore.py in the current folder from being imported.
            python = f"{shlex.quote(sys.executable)} -P"
            slurm = submitit.SlurmExecutor(self._folder, max_num_timeout=_MOST_REQUEUES, python=python)
            slurm.update_parameters(**self._parameters(title, gpus), array_parallelism=len(commands))
            earlier = set(self._folder.glob("*.pkl"))
            try:
                jobs = slurm.submit_array([Task(command, self._threads, gpus > 0) for command in commands])
            except FailedJobError as error:
                for unsent in set(self._folder.glob("*.pkl")) - earlier:
                    unsent.unlink(missing_ok=True)
                cause = " ".join(str(error).replace("sbatch: error:", "").split()).rstrip(".")
                raise InputError(
                    f"Slurm refused the job: {cause}. Check the settings under `slurm:`."
                ) from None
        workers = [
            _SlurmWorker(job.job_id, job.paths, each.log) for job, each in zip(jobs, commands, strict=True)
        ]
        self._workers += workers
        cancellation = ["scancel", "--quiet", *(worker.id for worker in workers)]
        self._cleanups.append(CleanupOnExit(cancellation, slurm_commands.unfiltered_environment()))
        self._changed = time.monotonic()
        if self._watch is None:
            self._watch = threading.Thread(target=self._poll, name="samescore-slurm", daemon=True)
            self._watch.start()
        return list(workers)

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        for worker in self._unfinished():
            worker.set_status(Status("died", "was stopped."))
        # Whatever goes wrong here, the cleanup commands stay armed and try again.
        with contextlib.suppress(SlurmError):
            if ids := [worker.id for worker in self._workers if worker.may_run]:
                slurm_commands.cancel(ids)
                end = time.monotonic() + _WIND_DOWN
                while time.monotonic() < end and _any_running(ids):
                    time.sleep(_FIRST_POLL / 2)
            while self._cleanups:
                self._cleanups.pop().revoke()
        for worker in self._workers:
            worker.tidy_up()

    def _unfinished(self) -> list["_SlurmWorker"]:
        return [worker for worker in self._workers if not worker.is_over]

    def _parameters(self, title: str, gpus: int) -> dict[str, Any]:
        settings = self._settings
        options: dict[str, Any] = {} if "no-requeue" in settings.options else {"requeue": True}
        options |= settings.options
        gres = [":".join(filter(None, ("gpu", settings.gpu_type, str(gpus))))] if gpus else []
        gres += [str(options.pop("gres"))] if "gres" in options else []
        return {
            "job_name": "samescore-" + re.sub(r"[^\w.]+", "-", title, flags=re.ASCII).strip("-")[:60],
            "partition": settings.partition,
            "time": settings.minutes or int(min(_MINUTES, self._longest)),
            "account": settings.account,
            "qos": settings.qos,
            "mem": settings.memory,
            "constraint": settings.constraint,
            "gres": ",".join(gres) or None,
            "ntasks_per_node": 1,
            "cpus_per_task": self._cpus,
            # Not every release of srun takes these over from the job.
            "srun_args": [f"--cpus-per-task={self._cpus}", "--export=ALL"],
            "setup": list(settings.setup),
            "signal_delay_s": _WARNING,
            "stderr_to_stdout": True,
            "wckey": None,
            "additional_parameters": {name: value for name, value in options.items() if value is not False},
        }

    @contextlib.contextmanager
    def _outside_any_job(self) -> Iterator[None]:
        """Hide the allocation that this process may be in, whose variables would bind the new jobs."""
        from submitit.helpers import clean_env

        given = vars(self._settings) | dict(self._settings.options)
        names = [*_CLUSTER, *(f"SBATCH_{name.upper()}" for name in _DEFAULTS if given.get(name) is None)]
        kept = {name: os.environ[name] for name in names if name in os.environ}
        with clean_env([MASK]):
            os.environ.update(kept)
            yield

    def _poll(self) -> None:
        """One squeue call covers all jobs. The calls get rarer while nothing changes."""
        asked = time.monotonic()
        while not self._closing.wait(_FIRST_POLL / 4):
            pause = min(max((asked - self._changed) / 4, _FIRST_POLL), _LONGEST_POLL)
            # A job that is submitted after the call would be missing from its output.
            workers = self._unfinished()
            if not workers or time.monotonic() - asked < pause:
                continue
            try:
                jobs = slurm_commands.jobs()
            except SlurmError as error:
                say_once(f"Slurm does not answer, and will be asked again. {error}", logging.WARNING)
            else:
                for worker in workers:
                    before = worker.status()
                    worker.update(jobs.get(worker.id))
                    if worker.status() != before:
                        self._changed = time.monotonic()
            asked = time.monotonic()


class _SlurmWorker(Worker):
    def __init__(self, job_id: str, paths: Any, log: Path) -> None:
        self.id = job_id
        #: Until Slurm itself has said that the job is over.
        self.may_run = True
        self._paths, self._log = paths, log
        self._status = Status("queued")
        self._requeues = 0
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
        elif job.state == "PENDING" and _HOPELESS.fullmatch(job.reason):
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
        if self.is_over or self._requeues > _MOST_REQUEUES:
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


def _any_running(ids: Sequence[str]) -> bool:
    jobs = slurm_commands.jobs()
    return any(jobs[each].state in ("RUNNING", "COMPLETING") for each in ids if each in jobs)


def _gpus(count: int, kind: str | None) -> str:
    return f"{count} {f'{kind} ' if kind else ''}GPU{'s' * (count > 1)}"
