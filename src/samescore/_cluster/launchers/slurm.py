"""A step that srun started. A batch script or an salloc shell has many of its variables, but is alone."""

from collections.abc import Callable
from typing import TypeVar

from samescore._cluster.hostlist import expand_counts, expand_hosts
from samescore._cluster.launch import Launch, Variables, derived_port
from samescore._errors import InputError

_T = TypeVar("_T")

_SIZE = "SLURM_STEP_NUM_TASKS"
_LAYOUT = "SLURM_STEP_TASKS_PER_NODE"
_NODES = "SLURM_STEP_NODELIST"
# Slurm numbers its batch, extern and interactive steps down from 2^32. None of them is a set of ranks.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


def read(variables: Variables) -> Launch | None:
    if _SIZE not in variables:
        return None
    step = variables.number("SLURM_STEP_ID") or variables.number("SLURM_STEPID") or 0
    if step >= _FIRST_SPECIAL_STEP:
        return None
    rank, size = variables.place("SLURM_PROCID", _SIZE)
    if _holds_mpi_daemons(variables, rank, size):
        return None
    hosts = _parsed(variables, _NODES, expand_hosts)
    if hosts is None and size > 1 and "MASTER_ADDR" not in variables:
        variables.require(_NODES, because=_SIZE)
    tasks_before, local_size = _this_node(variables, size, hosts)
    local_rank = variables.index("SLURM_LOCALID", local_size or size, _LAYOUT if local_size else _SIZE)
    arbitrary = variables.get("SLURM_DISTRIBUTION") == "arbitrary" and "MASTER_ADDR" not in variables
    # Each element of a job array has a job id of its own.
    job = variables.get("SLURM_JOB_ID", "SLURM_JOBID")
    if job is None and size > 1 and "MASTER_PORT" not in variables:
        variables.require("SLURM_JOB_ID", because=_SIZE)
    return Launch(
        launcher="slurm",
        reason=f"{_SIZE} is set, so srun started this process",
        rank=rank,
        size=size,
        local_rank=local_rank,
        local_size=local_size,
        address=hosts[0] if hosts else None,
        port=derived_port(job, step) if job else None,
        node_order=tasks_before + (local_rank or 0) if arbitrary else None,
        job=f"slurm-{job}.{step}" if job else None,
    )


def unused_allocation(variables: Variables) -> str | None:
    """The notice for a process that runs alone inside a job."""
    if variables.get("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_NTASKS") is None:
        return None
    tasks = variables.get("SLURM_NTASKS")
    job = f"a Slurm job of {tasks} tasks" if tasks not in (None, "1") else "a Slurm job"
    return f"Running as one process inside {job}. To get one rank for each task, start the command with srun."


def _holds_mpi_daemons(variables: Variables, rank: int, size: int) -> bool:
    """mpirun reaches other nodes through a step of its own, whose variables its ranks then inherit."""
    for prefix in ("OMPI_COMM_WORLD_", "PMI_"):
        place = variables.number(f"{prefix}RANK"), variables.number(f"{prefix}SIZE")
        if None not in place and place != (rank, size):
            return True
    return False


def _this_node(variables: Variables, size: int, hosts: list[str] | None) -> tuple[int, int | None]:
    """The number of tasks on the nodes before this one, and on this one."""
    counts = _parsed(variables, _LAYOUT, expand_counts)
    if counts is None:
        return 0, None
    layout = f"{_LAYOUT} is {variables.get(_LAYOUT)!r}"
    if sum(counts) != size:
        raise InputError(f"{layout}, which makes {sum(counts)} tasks, but {_SIZE} is {size}.")
    if hosts and len(set(hosts)) > len(counts):
        raise InputError(f"{layout}, which makes {len(counts)} nodes, but {_NODES} names {len(set(hosts))}.")
    node = variables.index("SLURM_NODEID", len(counts), _LAYOUT)
    if node is None:
        return 0, counts[0] if len(set(counts)) == 1 else None
    return sum(counts[:node]), counts[node]


def _parsed(variables: Variables, name: str, parse: Callable[[str], _T]) -> _T | None:
    text = variables.get(name)
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise InputError(f"{name} is {text!r}, which cannot be read: {error}.") from None
