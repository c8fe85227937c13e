"""`samescore.detect`: what a user's program may rely on, of all that a `Launch` holds."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from samescore._cluster import launchers


@dataclass(frozen=True, kw_only=True)
class Place:
    """This process's place in the job. None stands for what the environment does not tell."""

    launcher: str
    """torchrun, slurm, openmpi, pmi, lsf, env, or local for one process."""
    rank: int
    size: int
    local_rank: int | None
    address: str | None
    """The host of rank 0."""
    port: int | None


def detect(env: Mapping[str, str] | None = None) -> Place:
    """Which launcher started this process, and as which rank. Reads `env` (by default `os.environ`) only.

    An incomplete or contradictory environment is an `InputError` that names the variable.

    >>> detect({"RANK": "6", "WORLD_SIZE": "8", "LOCAL_RANK": "2", "MASTER_ADDR": "head", "MASTER_PORT": "29500"})
    Place(launcher='torchrun', rank=6, size=8, local_rank=2, address='head', port=29500)
    """
    launch = launchers.detect(env)
    return Place(**{field.name: getattr(launch, field.name) for field in fields(Place)})
