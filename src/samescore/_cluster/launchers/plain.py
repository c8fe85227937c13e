"""RANK and WORLD_SIZE, set by hand or by an operator such as Kubeflow's."""

from samescore._cluster.launch import Launch, Variables


def read(variables: Variables) -> Launch | None:
    if "RANK" not in variables and variables.get("WORLD_SIZE") in (None, "1"):
        return None
    rank, size = variables.place("RANK", "WORLD_SIZE")
    return Launch(
        launcher="env",
        reason="RANK and WORLD_SIZE are set",
        rank=rank,
        size=size,
        local_rank=None,
        local_size=None,
    )
