"""Which device a rank computes on, and how such ranks talk. All pure: `hardware` looks at the machine."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samescore._errors import DeviceError, InputError

MASK = "CUDA_VISIBLE_DEVICES"
#: How the warning begins that one goes unused.
GPU_UNUSED = "A GPU was allotted"
_ALLOTMENTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """What this process can compute on."""

    gpus: int = 0
    mps: bool = False
    torch: str | None = None
    """The version of torch, if it is installed."""
    cuda_build: bool = False
    driver: bool = False


@dataclass(frozen=True)
class Choice:
    device: str
    reason: str
    warning: str | None = None


def visible_devices(env: Mapping[str, str]) -> list[str] | None:
    """The entries of CUDA_VISIBLE_DEVICES, or None where it is unset and every GPU is visible.

    Entries are opaque: numbers, UUIDs or MIG names. As in CUDA, an invalid one hides all that follow it.

    >>> [visible_devices({MASK: mask}) for mask in ("5,2", "MIG-cccc", "", "0,-1,2")]
    [['5', '2'], ['MIG-cccc'], [], ['0']]
    """
    if MASK not in env:
        return None
    entries = (entry.strip() for entry in env[MASK].split(","))
    return list(itertools.takewhile(re.compile(r"[0-9]+$|GPU-|MIG-").match, entries))


def checked_request(request: object) -> str:
    """`request` as text, so that a `torch.device` serves too."""
    text = str(request)
    if not re.fullmatch(r"auto|cpu|(cuda|mps)(:[0-9]+)?", text):
        raise InputError(f"The device {text!r} is unknown. Use auto, cpu, cuda, cuda:N or mps.")
    return text


def allotment(env: Mapping[str, str]) -> str | None:
    """The setting, as NAME=value, which shows that somebody meant this process to have a GPU."""
    if MASK in env:
        return f"{MASK}={env[MASK]}" if visible_devices(env) else None
    for name in _ALLOTMENTS:
        if env.get(name) and (name, env[name]) != ("SLURM_GPUS_ON_NODE", "0"):
            return f"{name}={env[name]}"
    return None


def decide(request: str, local_rank: int, hardware: Hardware, env: Mapping[str, str]) -> Choice:
    """The device for a request.

    Local ranks take the visible GPUs in turn, so a task that sees a single GPU is on cuda:0.

    >>> decide("auto", 1, Hardware(gpus=2), {MASK: "5,2"}).device
    'cuda:1'
    >>> decide("cuda", 3, Hardware(gpus=1), {MASK: "3"}).device
    'cuda:0'
    """
    kind, _, index = request.partition(":")
    if kind == "cpu":
        return Choice("cpu", "it was asked for")
    if kind == "mps":
        if not hardware.mps:
            why = "torch is not installed" if hardware.torch is None else "it needs a Mac with a Metal GPU"
            raise DeviceError(f"The device {request} cannot be used: {why}. Ask for cpu or auto instead.")
        return Choice("mps", "it was asked for")
    if hardware.gpus:
        visible = f"{hardware.gpus} GPUs are visible" if hardware.gpus > 1 else "one GPU is visible"
        if index and int(index) >= hardware.gpus:
            raise DeviceError(
                f"The device {request} does not exist: {visible}, numbered from cuda:0 "
                f"whatever {MASK} calls them."
            )
        if index:
            return Choice(f"cuda:{int(index)}", "it was asked for")
        return Choice(f"cuda:{local_rank % hardware.gpus}", f"{visible} to local rank {local_rank}")
    why, remedy = why_no_gpu(hardware, env)
    if kind == "cuda":
        raise DeviceError(f"The device {request} cannot be used: {why}. {remedy}")
    device = "mps" if hardware.mps else "cpu"
    if allotted := allotment(env):
        warning = f"{GPU_UNUSED} ({allotted}), but the work runs on {device}: {why}. {remedy}"
        return Choice(device, why, warning)
    return Choice(device, "it is this machine's GPU" if hardware.mps else "no GPU can be used")


def why_no_gpu(hardware: Hardware, env: Mapping[str, str]) -> tuple[str, str]:
    """Everything that stands between this process and a GPU, and what to do about it."""
    obstacles = []
    if visible_devices(env) == []:
        obstacles.append(
            (
                f"{MASK} is {env[MASK]!r}, which hides every GPU",
                f"Unset {MASK}, or ask the scheduler for a GPU.",
            )
        )
    if hardware.torch is None:
        obstacles.append(("torch is not installed", "Install samescore's `models` extra."))
    elif not hardware.cuda_build:
        obstacles.append((f"torch {hardware.torch} is a CPU build", "Install a CUDA build of torch."))
    elif not hardware.driver:
        obstacles.append(
            ("no GPU driver was found", "Check that nvidia-smi works here; a container needs --gpus or --nv.")
        )
    if not obstacles:
        mask = f" under {MASK}={env[MASK]}" if MASK in env else ""
        return (
            f"the driver offers torch {hardware.torch} no GPU{mask}",
            "Check with nvidia-smi that the GPU exists and that the driver is new enough for this torch.",
        )
    return ", and ".join(why for why, _ in obstacles), " ".join(remedy for _, remedy in obstacles)


def choose_backend(gpus: Sequence[str | None]) -> tuple[str, str]:
    """The torch.distributed backend and the reason, given the identity of each rank's GPU (None without one).

    >>> choose_backend(["GPU-a", "GPU-b"])[0], choose_backend(["GPU-a", "GPU-b", "GPU-a"])
    ('nccl', ('gloo', 'rank 0 and rank 2 share a GPU, which NCCL refuses'))
    """
    owners: dict[str, int] = {}
    for rank, gpu in enumerate(gpus):
        if gpu is None:
            return "gloo", f"rank {rank} is not on a CUDA device" if any(
                gpus
            ) else "no rank is on a CUDA device"
        if gpu.startswith("MIG-"):
            return "gloo", f"rank {rank} is on a MIG slice, which NCCL does not support"
        if owners.setdefault(gpu, rank) != rank:
            return "gloo", f"rank {owners[gpu]} and rank {rank} share a GPU, which NCCL refuses"
    return "nccl", "every rank has a GPU of its own"
