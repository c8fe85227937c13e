"""Workers as Slurm jobs, submitted through submitit."""

import contextlib
import importlib.util
import logging
import os
import re
import shlex
import shutil
import sys
import threading
import time
import uuid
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
from samescore._suite.executors.executor import Command, Executor, Needs, Status, Worker
from samescore._suite.executors.settings import SlurmSettings
from samescore._suite.executors.slurm_commands import Node, SlurmError
from samescore._suite.executors.slurm_worker import MOST_REQUEUES, RefusedWorker, SlurmWorker

_WORKERS = 4
_MINUTES = 240
#: After the loading has failed on so many nodes, the fault is taken to lie elsewhere.
_MOST_AVOIDED = 3
#: What a worker asks for by default: twice its weights, for loading and for activations, and this much for Python.
_SPARE_MEGABYTES = 8192
_CPUS_FOR_A_GPU = 2
# In seconds. Work is saved as it goes, so the warning before the time limit has to leave time only to requeue.
_WARNING = 20
_FIRST_POLL, _LONGEST_POLL = 10.0, 60.0
#: The pauses before sbatch is tried again.
_PAUSES = (2.0, 5.0, 15.0, 30.0, 60.0)
#: The pauses before each look at whether cancelled jobs have ended.
_WIND_DOWN = (0.5, 2.0, 4.0)

# The variables that say which cluster is meant, and those that stand in for a setting that is left out.
_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_DEFAULTS = ("partition", "account", "qos", "constraint", "reservation")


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
        self._workers: list[SlurmWorker] = []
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

    @cached_property
    def _node_names(self) -> set[str]:
        try:
            return slurm_commands.node_names(self._partition)
        except SlurmError:  # No node is then avoided.
            return set()

    @cached_property
    def _largest_array(self) -> int:
        try:
            return slurm_commands.largest_array()
        except SlurmError:  # Some sites hide their configuration.
            return 1001

    def has_place(self, needs: Needs) -> bool:
        return not needs.avoid or (len(needs.avoid) < _MOST_AVOIDED and not self._node_names <= needs.avoid)

    def room(self, needs: Needs) -> int:
        return self._most - len(self._unfinished())

    def start(self, title: str, commands: Sequence[Command], needs: Needs) -> list[Worker]:
        needs = needs if self._has_gpus else needs._replace(gpus=0)
        commands = [replace(command, log=command.log.absolute()) for command in commands]
        started: list[Worker] = []
        for first in range(0, len(commands), self._largest_array):
            started += self._start_array(title, commands[first : first + self._largest_array], needs)
        if self._watch is None:
            self._watch = threading.Thread(target=self._poll, name="samescore-slurm", daemon=True)
            self._watch.start()
        return started

    def _start_array(self, title: str, commands: Sequence[Command], needs: Needs) -> Sequence[Worker]:
        try:
            jobs = self._submit(title, commands, needs)
        except SlurmError as error:
            if not self._workers:
                raise InputError(
                    f"Slurm refused the job: {error}. Check the settings under `slurm:`."
                ) from None
            return [RefusedWorker(f"was refused by Slurm: {error}.") for _ in commands]  # The others go on.
        has_one_partition = "," not in self._partition
        workers = [
            SlurmWorker(job.job_id, job.paths, each.log, has_one_partition)
            for job, each in zip(jobs, commands, strict=True)
        ]
        self._workers += workers
        cancellation = ["scancel", "--quiet", *(worker.id for worker in workers)]
        self._cleanups.append(CleanupOnExit(cancellation, slurm_commands.unfiltered_environment()))
        self._changed = time.monotonic()
        return workers

    def _submit(self, title: str, commands: Sequence[Command], needs: Needs) -> list[Any]:
        """An sbatch that timed out may have queued its jobs all the same, so they are cancelled by their name.

        A failure counts as a refusal when it repeats while Slurm answers other commands.
        """
        import submitit
        from submitit.core.utils import FailedJobError

        from samescore._suite.executors.slurm_task import Task

        tasks = [Task(command, self._threads, needs.gpus > 0) for command in commands]
        # -P keeps a user's own submitit.py or samescore.py in the current folder from being imported.
        python, refusals = f"{shlex.quote(sys.executable)} -P", 0
        parameters = self._parameters(title, needs)
        for pause in (*_PAUSES, None):
            with writing_to(self._folder), self._outside_any_job():
                for command in commands:
                    command.log.parent.mkdir(parents=True, exist_ok=True)
                slurm = submitit.SlurmExecutor(self._folder, max_num_timeout=MOST_REQUEUES, python=python)
                slurm.update_parameters(**parameters, array_parallelism=len(commands))
                earlier = set(self._folder.glob("*.pkl"))
                try:
                    return slurm.submit_array(tasks)
                except FailedJobError as error:
                    for unsent in set(self._folder.glob("*.pkl")) - earlier:
                        unsent.unlink(missing_ok=True)
                    cause = " ".join(str(error).replace("sbatch: error:", "").split()).rstrip(".")
            with contextlib.suppress(SlurmError):
                slurm_commands.cancel([f"--user={os.getuid()}", f"--name={parameters['job_name']}"])
                refusals += 1
            if pause is None or refusals == 2:
                break
            say_once(f"sbatch failed, and will be tried again: {cause}.")
            time.sleep(pause)
        raise SlurmError(cause)

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        for worker in self._unfinished():
            worker.set_status(Status("died", "was stopped."))
        # Whatever goes wrong here, the cleanup commands stay armed and try again.
        with contextlib.suppress(SlurmError):
            if ids := [worker.id for worker in self._workers if worker.may_run]:
                slurm_commands.cancel(ids)
                for pause in _WIND_DOWN:
                    time.sleep(pause)
                    if not _any_running(ids):
                        break
            while self._cleanups:
                self._cleanups.pop().revoke()
        for worker in self._workers:
            worker.tidy_up()

    def _unfinished(self) -> list[SlurmWorker]:
        return [worker for worker in self._workers if not worker.is_over]

    def _parameters(self, title: str, needs: Needs) -> dict[str, Any]:
        settings, gpus = self._settings, needs.gpus
        options: dict[str, Any] = {} if "no-requeue" in settings.options else {"requeue": True}
        options |= settings.options
        if needs.avoid:
            options["exclude"] = ",".join(
                filter(None, [str(options.get("exclude", "")), *sorted(needs.avoid)])
            )
        # The defaults must fit every node that has the GPUs, or they would narrow the choice.
        nodes = [node for node in self._nodes if sum(node.gpus.values()) >= gpus] or self._nodes
        cpus = settings.cpus or max(self._cpus, min(_CPUS_FOR_A_GPU * gpus, *(node.cpus for node in nodes)))
        memory = settings.memory
        if not memory and needs.weights and not any(name.startswith("mem-per") for name in options):
            megabytes = 2 * needs.weights // 2**20 + _SPARE_MEGABYTES
            memory = f"{megabytes}M" if megabytes <= min(node.megabytes for node in nodes) else None
        name = re.sub(r"[^\w.]+", "-", title, flags=re.ASCII).strip("-")[:60]
        gres = [":".join(filter(None, ("gpu", settings.gpu_type, str(gpus))))] if gpus else []
        gres += [str(options.pop("gres"))] if "gres" in options else []
        return {
            "job_name": f"samescore-{name}-{uuid.uuid4().hex[:6]}",
            "partition": settings.partition,
            "time": settings.minutes or min(_MINUTES, *(node.minutes or _MINUTES for node in self._nodes)),
            "account": settings.account,
            "qos": settings.qos,
            "mem": memory,
            "constraint": settings.constraint,
            "gres": ",".join(gres) or None,
            "ntasks_per_node": 1,
            "cpus_per_task": cpus,
            # Not every release of srun takes these over from the job.
            "srun_args": [f"--cpus-per-task={cpus}", "--export=ALL"],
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
        while not self._closing.wait(_FIRST_POLL / 10):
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


def _any_running(ids: Sequence[str]) -> bool:
    jobs = slurm_commands.jobs()
    return any(jobs[each].state in ("RUNNING", "COMPLETING") for each in ids if each in jobs)


def _gpus(count: int, kind: str | None) -> str:
    return f"{count} {f'{kind} ' if kind else ''}GPU{'s' * (count > 1)}"
