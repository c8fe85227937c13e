"""From environment variables to a `Launch`. Each launcher's module has one `read`, which returns None
unless that launcher started this process."""

import os
from collections.abc import Mapping
from dataclasses import replace

from samescore._cluster.launch import LOOPBACK, Launch, Variables, derived_port
from samescore._cluster.launchers import lsf, openmpi, plain, pmi, slurm, torchrun
from samescore._errors import InputError

# Variables are inherited, so the launcher that usually runs inside another comes first.
_PRECEDENCE = (torchrun, slurm, openmpi, pmi, lsf, plain)


def detect(env: Mapping[str, str] | None = None) -> Launch:
    """Which launcher started this process, and as which rank. Reads `env` (by default `os.environ`) only.

    The first that applies wins: torchrun, a Slurm step, Open MPI, PMI (MPICH, Intel
    MPI), LSF's jsrun, plain RANK and WORLD_SIZE, one process. MASTER_ADDR and MASTER_PORT are kept where set.
    An incomplete or contradictory environment is an `InputError` that names the variable.

    >>> launch = detect({"SLURM_PROCID": "1", "RANK": "6", "WORLD_SIZE": "8", "LOCAL_RANK": "2"})
    >>> launch.launcher, launch.rank, launch.size, launch.local_rank
    ('torchrun', 6, 8, 2)
    """
    variables = Variables(os.environ if env is None else env)
    for launcher in _PRECEDENCE:
        if launch := launcher.read(variables):
            return _completed(launch, variables)
    notice = slurm.unused_allocation(variables) or lsf.unused_allocation(variables) or _stray_rank(variables)
    return Launch(launcher="local", reason="no launcher's variables are set", notice=notice)


def detect_ranks(env: Mapping[str, str] | None = None) -> tuple[int, int]:
    """The rank and the local rank, for a process that needs a device but does not have to meet the others.

    Lightning starts its own processes with LOCAL_RANK but without RANK, which is enough for that.

    >>> detect_ranks({"LOCAL_RANK": "1", "WORLD_SIZE": "2"})
    (1, 1)
    """
    variables = Variables(os.environ if env is None else env)
    if "RANK" not in variables and (local_rank := variables.number("LOCAL_RANK")) is not None:
        return local_rank, local_rank
    launch = detect(env)
    return launch.rank, launch.rank if launch.local_rank is None else launch.local_rank


def _stray_rank(variables: Variables) -> str | None:
    """A notice about a rank without a size, as an unknown launcher sets: each process would do all the work."""
    name = next(
        (name for name in ("PMIX_RANK", "LOCAL_RANK") if variables.get(name) not in (None, "0")), None
    )
    return name and (
        f"{name} is set, but no variable gives the number of ranks, so this process runs alone. "
        "Set RANK and WORLD_SIZE, or pass rank= and size= to init."
    )


def _completed(launch: Launch, variables: Variables) -> Launch:
    port = variables.number("MASTER_PORT")
    if port is not None and port > 65535:
        raise InputError(f"MASTER_PORT is {port}, but ports end at 65535.")
    address = variables.get("MASTER_ADDR") or launch.address
    port = port or launch.port or (derived_port(launch.job) if launch.job else None)
    launch = replace(launch, address=address, port=port)
    if launch.local_size == launch.size or launch.size == 1:
        launch = replace(launch, address=address or LOOPBACK, local_size=launch.size)
    if launch.local_rank is None and (launch.local_size == launch.size or address in (LOOPBACK, "localhost")):
        launch = replace(launch, local_rank=launch.rank)
    return launch
