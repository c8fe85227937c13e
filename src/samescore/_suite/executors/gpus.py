"""This machine's GPUs, found without loading torch or CUDA into the coordinator."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from samescore._cluster import visible_devices
from samescore._cluster.devices import MASK, Hardware, why_no_gpu
from samescore._errors import DeviceError

_PROBE = (
    "import json; from samescore._cluster.hardware import probe; print(); print(json.dumps(vars(probe())))"
)
_PROBE_SECONDS = 300


def find_gpus() -> list[str]:
    """The entries that a mask may name: those of this process's mask, or else all that the driver has."""
    masked = visible_devices(os.environ)
    return _listed_by_nvml() if masked is None else masked


def _listed_by_nvml() -> list[str]:
    """By UUID, since NVML and CUDA number the GPUs in different orders."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    handles = []
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # It belongs to another job, or has been lost.
                handles += _instances(pynvml, pynvml.nvmlDeviceGetHandleByIndex(index))
        return [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
    except pynvml.NVMLError as error:
        raise DeviceError(
            f"NVML cannot list the GPUs: {error}. Name them in {MASK}, or use --device cpu."
        ) from None
    finally:
        pynvml.nvmlShutdown()


def _instances(nvml: Any, gpu: object) -> list[object]:
    """The GPU itself, or its MIG instances, as it cannot be used whole while MIG is on."""
    try:
        mode, _ = nvml.nvmlDeviceGetMigMode(gpu)
    except nvml.NVMLError:
        return [gpu]
    if mode != nvml.NVML_DEVICE_MIG_ENABLE:
        return [gpu]
    instances = []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with contextlib.suppress(nvml.NVMLError):  # The place is empty.
            instances.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index))
    return instances


def usable(pool: Sequence[str]) -> list[str]:
    """The pool, once torch has confirmed it. For an empty one, what torch finds without NVML, as on AMD's GPUs."""
    # CUDA refuses a mask with repeats, and shows a process only one MIG instance.
    entries = list(pool[:1] if any(entry.startswith("MIG-") for entry in pool) else dict.fromkeys(pool))
    env = dict(os.environ) | ({MASK: ",".join(entries)} if entries else {})
    hardware = _seen_by_torch(env)
    if not hardware.gpus:
        raise DeviceError("No GPU can be used: {}. {}".format(*why_no_gpu(hardware, env)))
    if hardware.gpus < len(entries):
        raise DeviceError(
            f"torch can use only {hardware.gpus} of the GPUs {','.join(entries)}. "
            f"Check with nvidia-smi which exist, and name only those in {MASK}."
        )
    return list(pool) or [str(index) for index in range(hardware.gpus)]


def _seen_by_torch(env: dict[str, str]) -> Hardware:
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        cause = f"it gave no answer in {_PROBE_SECONDS} s"
    else:
        if probe.returncode == 0:
            return Hardware(**json.loads(probe.stdout.splitlines()[-1]))
        cause = probe.stderr.strip().rpartition("\n")[2] or f"it ended with status {probe.returncode}"
    raise DeviceError(f"torch could not look for GPUs: {cause}. Check that nvidia-smi works here.")
