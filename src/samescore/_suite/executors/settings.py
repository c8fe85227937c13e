"""The `slurm:` section of a suite file."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from samescore._errors import InputError

# The sbatch options that have a setting here, or that the executor needs for itself.
_SETTING_FOR = {
    "partition": "partition",
    "time": "time",
    "account": "account",
    "qos": "qos",
    "mem": "memory",
    "cpus-per-task": "cpus",
    "constraint": "constraint",
}
_GPU_OPTIONS = {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"}
_RESERVED = {
    *("array", "job-name", "output", "error", "open-mode", "signal", "wrap", "wait", "test-only"),
    *("nodes", "ntasks", "ntasks-per-node", "clusters"),
}


@dataclass(frozen=True, kw_only=True)
class SlurmSettings:
    """What each worker's job asks for. Whatever is left out is the cluster's default."""

    partition: str | None = None
    #: Such as "90m", "4h" or Slurm's "1:30:00". By default 4 hours, or the partition's limit if that is less.
    #: A number gets as far as `__post_init__`, which explains why it will not do.
    time: str | int | float | None = None
    account: str | None = None
    qos: str | None = None
    #: Such as "32G".
    memory: str | None = None
    #: By default, one for each of the worker's threads.
    cpus: int | None = None
    constraint: str | None = None
    #: Such as "a100". The number of GPUs comes from the model or the scorer.
    gpu_type: str | None = None
    #: Lines of shell that run before the worker, such as "module load cuda".
    setup: Sequence[str] = ()
    #: Further sbatch options by their long names. True stands for a flag without a value.
    options: Mapping[str, bool | int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.time is not None and not self.minutes:
            raise InputError(
                f'time is {self.time!r}. Give it with units, as 90m, 4h or 1d12h, or in quotes, as "1:30:00" '
                "(which YAML would otherwise read as a number)."
            )
        if self.memory is not None and not re.fullmatch("[0-9]+[KMGT]B?", self.memory, re.IGNORECASE):
            raise InputError(f"memory is {self.memory!r}. Give a whole number and a unit, as 32G or 500M.")
        if self.cpus is not None and self.cpus < 1:
            raise InputError(f"cpus is {self.cpus}, but must be at least 1.")
        for name, value in (*vars(self).items(), *self.options.items()):
            if isinstance(value, str) and not (value.strip() and value.isprintable()):
                raise InputError(f"{name} is {value!r}, but must be one line of text.")
        for name in self.options:
            _check_option(name)

    @property
    def minutes(self) -> int | None:
        return minutes_of(self.time) if isinstance(self.time, str) else None

    @property
    def megabytes(self) -> int:
        """0 where no memory is asked for."""
        amount = (self.memory or "0M").upper().removesuffix("B")
        return math.ceil(int(amount[:-1]) * 1024.0 ** ("KMGT".index(amount[-1]) - 1))


def minutes_of(time: str) -> int | None:
    """A duration, rounded up as Slurm does. None if it is not one, and a bare number is not.

    >>> [minutes_of(time) for time in ("1h30m", "1:30:00", "1:30", "2-12", "0-0:05", "90", "infinite")]
    [90, 90, 2, 3600, 5, None, None]
    """
    for form in (
        r"(?=.)(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?",
        r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?",
        r"()(?:(\d+):)?(\d+):(\d+)",
    ):
        if found := re.fullmatch(form, time.replace(" ", "")):
            days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
            return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)
    return None


def _check_option(name: str) -> None:
    if not re.fullmatch("[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or len(name) == 1:
        raise InputError(
            f"options has {name!r}. Use sbatch's long names without the dashes in front, such as mail-user."
        )
    if name in _SETTING_FOR:
        raise InputError(f"options has {name!r}. Use the setting `{_SETTING_FOR[name]}` instead.")
    if name in _GPU_OPTIONS:
        raise InputError(f"options has {name!r}. Give each model its `gpus`, and set `gpu_type` here.")
    if name in _RESERVED:
        raise InputError(f"options has {name!r}, which samescore needs to decide itself. Leave it out.")
