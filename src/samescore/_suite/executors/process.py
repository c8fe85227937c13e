"""How a worker's process starts and ends, wherever it runs."""

from collections.abc import Mapping, Sequence

from samescore._cluster import thread_environment
from samescore._cluster.devices import MASK
from samescore._comm.liveness.processes import killed_by
from samescore._suite.executors.executor import Status

_LAUNCHER_NAMES = {
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    *("NODE_RANK", "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE"),
    *(
        "SLURM_PROCID",
        "SLURM_LOCALID",
        "SLURM_GTIDS",
        "SLURM_NTASKS",
        "SLURM_NPROCS",
        "SLURM_NTASKS_PER_NODE",
    ),
    *("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}
_LAUNCHER_PREFIXES = ("TORCHELASTIC_", "SLURM_STEP", "OMPI_COMM_WORLD_", "PMI_", "PMIX_", "JSM_NAMESPACE_")


def worker_environment(env: Mapping[str, str], threads: int, mask: Sequence[str] | None) -> dict[str, str]:
    """`env` for a process that is no launcher's rank, and sees the GPUs in `mask`. None leaves them alone."""
    kept = {
        name: value
        for name, value in env.items()
        if name not in _LAUNCHER_NAMES and not name.startswith(_LAUNCHER_PREFIXES)
    }
    # Without a buffer, the log has all that a killed worker printed.
    kept |= thread_environment(threads) | {"PYTHONUNBUFFERED": "1"}
    return kept if mask is None else kept | {MASK: ",".join(mask)}


def status_after(status: int) -> Status:
    """`status` is negative for a signal."""
    if status == 0:
        return Status("ended")
    return Status("died", killed_by(-status) if status < 0 else f"exited with status {status}.")
