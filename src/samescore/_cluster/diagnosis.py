"""What `samescore doctor` learns of each rank, and the problems that it reads from that."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

_K = TypeVar("_K", bound=Hashable)


@dataclass(frozen=True, kw_only=True)
class RankFacts:
    rank: int
    local_rank: int
    host: str
    device: str
    visible_devices: str | None
    """CUDA_VISIBLE_DEVICES as it stands, or None where it is unset."""
    gpu: str | None
    """A name for the GPU in use that all ranks agree on."""
    visible_gpus: int
    unusable_gpu: tuple[str, str] | None
    """Why a GPU that was allotted, or that the host has, cannot be used, and the remedy."""
    cpus: int
    threads: int | None
    """torch's thread count, where it is installed."""
    versions: dict[str, str | None]


@dataclass(frozen=True)
class Problem:
    ranks: list[int]
    problem: str
    remedy: str


def diagnose(facts: Sequence[RankFacts]) -> list[Problem]:
    """Whatever wastes hardware, or could make a model's outputs differ between ranks."""
    return [*_gpu_problems(facts), *_thread_problems(facts), *_differences(facts)]


def _gpu_problems(facts: Sequence[RankFacts]) -> Iterator[Problem]:
    for trouble, ranks in _grouped(facts, lambda rank: rank.unusable_gpu).items():
        if trouble:
            yield Problem(ranks, *trouble)
    sharing = [
        ranks for gpu, ranks in _grouped(facts, lambda rank: rank.gpu).items() if gpu and len(ranks) > 1
    ]
    if sharing:
        yield Problem(
            sorted(rank for ranks in sharing for rank in ranks),
            "Several ranks share one GPU, and so its memory and its time.",
            "Start one rank for each GPU: srun --gpus-per-task=1, or torchrun --nproc-per-node=gpu.",
        )
    for (host, _mask, visible), ranks in _grouped(
        facts, lambda r: (r.host, r.visible_devices, r.visible_gpus)
    ).items():
        used = len({facts[rank].gpu for rank in ranks} - {None})
        if 0 < used < visible:
            yield Problem(
                ranks,
                f"Only {used} of the {visible} visible GPUs on {host} would work.",
                "Unless the model spans several GPUs, start one rank for each.",
            )


def _thread_problems(facts: Sequence[RankFacts]) -> Iterator[Problem]:
    # A rank on a GPU hardly uses its threads.
    crowded = [rank for rank in facts if rank.device == "cpu" and (rank.threads or 0) > rank.cpus]
    if crowded:
        yield Problem(
            [rank.rank for rank in crowded],
            f"torch would run {crowded[0].threads} threads on a rank's share of {crowded[0].cpus} CPU(s).",
            f"Set OMP_NUM_THREADS={min(rank.cpus for rank in crowded)}, or give each rank more CPUs.",
        )
    on_cpu = [rank for rank in facts if rank.device == "cpu"]
    if unequal := _unequal(on_cpu, lambda rank: rank.threads):
        yield Problem(
            unequal[0],
            f"The ranks differ in their threads ({unequal[1]}), which can change a model's last bits.",
            "Set OMP_NUM_THREADS to one value on every rank.",
        )


def _differences(facts: Sequence[RankFacts]) -> Iterator[Problem]:
    if unequal := _unequal(facts, lambda rank: rank.device.partition(":")[0]):
        yield Problem(
            unequal[0],
            f"The ranks compute on different kinds of device ({unequal[1]}), so scores depend on the split.",
            "Ask for device cuda, which fails where there is none, or for cpu.",
        )
    for package in facts[0].versions:
        if unequal := _unequal(facts, lambda rank: rank.versions.get(package)):  # noqa: B023 (used at once)
            yield Problem(
                unequal[0],
                f"The ranks have different versions of {package} ({unequal[1]}).",
                "Use one environment or container image on every host.",
            )


def _unequal(
    facts: Sequence[RankFacts], key: Callable[[RankFacts], Hashable]
) -> tuple[list[int], str] | None:
    """If the ranks disagree: those outside the largest group, and the values in words."""
    groups = _grouped(facts, key)
    if len(groups) < 2:
        return None
    largest = max(groups.values(), key=len)
    usual = set(largest)
    values = ", ".join("none" if value is None else str(value) for value in groups)
    return [rank.rank for rank in facts if rank.rank not in usual], values


def _grouped(facts: Sequence[RankFacts], key: Callable[[RankFacts], _K]) -> dict[_K, list[int]]:
    groups = defaultdict(list)
    for rank in facts:
        groups[key(rank)].append(rank.rank)
    return groups
