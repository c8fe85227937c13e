"""torchrun, and the launchers that set its variables: Accelerate and DeepSpeed."""

from dataclasses import replace

from samescore._cluster.launch import Launch, Variables
from samescore._cluster.launchers import slurm


def read(variables: Variables) -> Launch | None:
    if "TORCHELASTIC_RUN_ID" in variables:
        reason = "TORCHELASTIC_RUN_ID is set"
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            variables.require(name, because="TORCHELASTIC_RUN_ID")
    elif all(name in variables for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")):
        reason = "RANK, WORLD_SIZE and LOCAL_RANK are set"
    else:
        return None
    rank, size = variables.place("RANK", "WORLD_SIZE")
    local_rank, local_size = variables.local_place("LOCAL_RANK", "LOCAL_WORLD_SIZE", size)
    launch = Launch(
        launcher="torchrun", reason=reason, rank=rank, size=size, local_rank=local_rank, local_size=local_size
    )
    # A wrapper script may have copied a step's ranks into these variables, and left out where to meet.
    if not ("MASTER_ADDR" in variables and "MASTER_PORT" in variables) and (step := slurm.read(variables)):
        return replace(launch, address=step.address, port=step.port, job=step.job)
    return launch
