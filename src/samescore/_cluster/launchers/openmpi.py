"""Open MPI's mpirun."""

from samescore._cluster.launch import Launch, Variables

_RANK = "OMPI_COMM_WORLD_RANK"
_SIZE = "OMPI_COMM_WORLD_SIZE"


def read(variables: Variables) -> Launch | None:
    if _RANK not in variables and _SIZE not in variables:
        return None
    rank, size = variables.place(_RANK, _SIZE)
    local = variables.local_place("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", size)
    namespace = variables.get("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
    job = f"openmpi-{namespace}" if namespace else None
    return Launch(
        launcher="openmpi",
        reason=f"{_RANK} is set",
        rank=rank,
        size=size,
        local_rank=local[0],
        local_size=local[1],
        job=job,
    )
