"""The launchers that speak PMI: mpiexec of MPICH, Intel MPI and MVAPICH."""

from samescore._cluster.launch import Launch, Variables


def read(variables: Variables) -> Launch | None:
    if "PMI_RANK" not in variables and "PMI_SIZE" not in variables:
        return None
    rank, size = variables.place("PMI_RANK", "PMI_SIZE")
    local_rank, local_size = variables.local_place("MPI_LOCALRANKID", "MPI_LOCALNRANKS", size)
    name = variables.get("PMI_KVSNAME", "PMI_JOBID", "I_MPI_HYDRA_UUID")
    job = f"pmi-{name}" if name else None
    return Launch(
        launcher="pmi",
        reason="PMI_RANK is set",
        rank=rank,
        size=size,
        local_rank=local_rank,
        local_size=local_size,
        job=job,
    )
