"""LSF's jsrun. A script that bsub runs is alone until it calls jsrun or mpirun."""

from collections import Counter

from samescore._cluster.launch import Launch, Variables

_RANK = "JSM_NAMESPACE_RANK"
_SIZE = "JSM_NAMESPACE_SIZE"


def read(variables: Variables) -> Launch | None:
    if _RANK not in variables and _SIZE not in variables:
        return None
    rank, size = variables.place(_RANK, _SIZE)
    local_rank, local_size = variables.local_place(
        "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE", size
    )
    # The elements of a job array share LSB_JOBID, and each jsrun of a job has a namespace of its own.
    parts = [variables.get(name) or "0" for name in ("LSB_JOBID", "LSB_JOBINDEX", "PMIX_NAMESPACE")]
    job = "lsf-" + ".".join(parts) if "LSB_JOBID" in variables else None
    return Launch(
        launcher="lsf",
        reason=f"{_RANK} is set",
        rank=rank,
        size=size,
        local_rank=local_rank,
        local_size=local_size,
        address=_first_compute_host(variables),
        job=job,
    )


def unused_allocation(variables: Variables) -> str | None:
    """The notice for a process that runs alone inside a job."""
    if "LSB_JOBID" not in variables:
        return None
    return "Running as one process inside an LSF job. To get several ranks, use jsrun or mpirun."


def _first_compute_host(variables: Variables) -> str | None:
    """Where jsrun is in use, a job's first host may be a launch node, with one slot and no rank."""
    if "LSB_MCPU_HOSTS" in variables:
        words = (variables.get("LSB_MCPU_HOSTS") or "").split()
        slots = dict(zip(words[::2], words[1::2], strict=False))
    else:
        counts = Counter((variables.get("LSB_HOSTS") or "").split())
        slots = {host: str(count) for host, count in counts.items()}
    hosts = list(slots)
    if len(hosts) > 1 and slots[hosts[0]] == "1" and slots[hosts[1]] != "1":
        return hosts[1]
    return hosts[0] if hosts else None
