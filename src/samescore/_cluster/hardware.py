"""Detects this machine's GPUs, for `devices` to choose from."""

import os
import socket
import sys
import warnings
from pathlib import Path

from samescore._cluster.devices import Choice, Hardware, allotment, checked_request, decide, visible_devices
from samescore._cluster.notices import say_once

# NVIDIA, AMD, WSL and Jetson.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")


def has_driver() -> bool:
    return sys.platform == "win32" or any(Path(name).exists() for name in _DRIVER_FILES)


def probe() -> Hardware:
    try:
        import torch
    except ImportError:
        return Hardware(driver=has_driver())
    return Hardware(
        gpus=torch.cuda.device_count() if torch.cuda.is_available() else 0,
        mps=torch.backends.mps.is_available(),
        torch=str(torch.__version__),
        cuda_build=bool(torch.version.cuda or torch.version.hip),
        driver=has_driver(),
    )


def pick_device(request: str, local_rank: int) -> Choice:
    """Choose a device on this machine, without the slow import of torch where that cannot matter."""
    request = checked_request(request)
    may_have_gpu = sys.platform != "linux" or "torch" in sys.modules or has_driver() or allotment(os.environ)
    needs_torch = request != "cpu" and (request != "auto" or may_have_gpu)
    return decide(request, local_rank, probe() if needs_torch else Hardware(), os.environ)


def announce(request: str, choice: Choice, rank: int) -> None:
    """Log the device that "auto" chose. Only rank 0 logs it, unless a GPU goes unused."""
    if choice.warning:
        warnings.warn(choice.warning, RuntimeWarning, stacklevel=3)
    elif request == "auto" and rank == 0:
        say_once(f"Using {choice.device}: {choice.reason}.")


def bind(device: str) -> str | None:
    """Make a CUDA device the current one, and return a name for it that every process agrees on.

    The mask cannot serve as that name: a scheduler that confines devices calls each task's GPU 0.
    """
    if not device.startswith("cuda:"):
        return None
    import torch

    index = int(device.removeprefix("cuda:"))
    torch.cuda.set_device(index)
    visible = visible_devices(os.environ) or []
    entry = visible[index] if index < len(visible) else str(index)
    if entry.startswith("MIG-"):
        return entry
    uuid = getattr(torch.cuda.get_device_properties(index), "uuid", None)
    return f"GPU-{uuid}" if uuid else f"{socket.gethostname()}/{entry}"
