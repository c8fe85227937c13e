"""How many CPUs a rank may really use, which is seldom `os.cpu_count()`."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from pathlib import Path, PurePosixPath

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
# Beyond this, loader workers mostly cost memory.
_MOST_LOADER_WORKERS = 8


def thread_environment(threads: int) -> dict[str, str]:
    """The variables that fix a new process's thread count, on which a model's last bits depend."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {
        "OMP_DYNAMIC": "FALSE",
        "MKL_DYNAMIC": "FALSE",
        "TOKENIZERS_PARALLELISM": "true" if threads > 1 else "false",
    }


def fix_threads(threads: int) -> None:
    """Set this process's thread count: by variables for libraries not yet loaded, and directly for BLAS."""
    from threadpoolctl import threadpool_limits

    os.environ.update(thread_environment(threads))
    threadpool_limits(threads)


def affinity() -> list[int]:
    """The CPUs that this process may be scheduled on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def quota(root: Path = Path("/")) -> float | None:
    """The tightest limit, in CPUs, of this control group and those above it: a container's --cpus."""
    limits = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_text(folder / file) for file in files).split():
                case [time, period] if time.isdecimal():
                    limits.append(int(time) / int(period))
    return min(limits, default=None)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def share(
    mine: Collection[int], on_host: Sequence[Collection[int]], limit: float | None, env: Mapping[str, str]
) -> int:
    """A rank's CPUs, given its affinity, that of every rank on its host (its own too), and the host's quota.

    A CPU that several ranks may run on counts as a fraction for each.

    >>> share(range(16), [range(16)] * 4, None, {}), share(range(8), [range(8), range(8, 16)], None, {})
    (4, 8)
    """
    users = Counter(cpu for cpus in on_host for cpu in cpus)
    bounds = [float(sum(Fraction(1, users[cpu]) for cpu in mine))]
    if limit is not None:
        bounds.append(limit / len(on_host))
    per_task, per_node = env.get("SLURM_CPUS_PER_TASK", ""), env.get("SLURM_CPUS_ON_NODE", "")
    if per_task.isdecimal():
        bounds.append(int(per_task))
    if per_node.isdecimal():
        bounds.append(int(per_node) / len(on_host))
    return max(1, int(min(bounds)))


def usable_cpus() -> int:
    """The CPUs of a process that has its allocation to itself."""
    mine = affinity()
    return share(mine, [mine], quota(), os.environ)


def loader_workers(cpus: int) -> int:
    """One worker for each CPU but the one that runs the model."""
    return min(cpus - 1, _MOST_LOADER_WORKERS)
