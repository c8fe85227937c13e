"""How a run was made."""

import contextlib
import platform
import sys
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import samescore
from samescore._report.document import Run

#: Those that can change a score or a model's outputs. Only the ones that the run imported are listed.
_LIBRARIES = ("numpy", "numba", "pyarrow", "torch", "transformers", "jax", "tensorflow", "paddle")


@contextlib.contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the block's wall time to a stage."""
    start = time.perf_counter()
    yield
    seconds[stage] = round(seconds.get(stage, 0.0) + time.perf_counter() - start, 3)


def run_facts(workers: int, launcher: str | None, gpu: str | None, versions: Mapping[str, str]) -> Run:
    return Run(
        command=["samescore", *sys.argv[1:]],
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        workers=workers,
        launcher=launcher,
        platform=f"{platform.system()} {platform.machine()}",
        gpu=gpu,
        versions={"samescore": samescore.__version__, "python": platform.python_version(), **versions},
    )


def library_versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {name: str(version) for name, version in loaded.items() if version}


def gpu_name(device: str) -> str | None:
    torch = sys.modules.get("torch")
    return torch.cuda.get_device_name(device) if torch and device.startswith("cuda") else None
