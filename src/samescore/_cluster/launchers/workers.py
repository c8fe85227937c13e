"""The local ranks that `samescore --workers N` starts."""

from samescore._cluster.launch import Launch, Variables

RANK = "SAMESCORE_WORKER"
SIZE = "SAMESCORE_WORKERS"


def read(variables: Variables) -> Launch | None:
    if RANK not in variables:
        return None
    rank, size = variables.place(RANK, SIZE)
    return Launch(
        launcher="workers", reason=f"{RANK} is set", rank=rank, size=size, local_rank=rank, local_size=size
    )
