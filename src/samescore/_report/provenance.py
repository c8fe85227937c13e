"""How a run was made."""

import contextlib
import platform
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import samescore
from samescore._comm import World

#: Those that can change a score or a model's outputs. Only the ones that the run imported are listed.
_LIBRARIES = ("numpy", "numba", "pyarrow", "torch", "transformers", "jax", "tensorflow", "paddle")


@contextlib.contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the block's wall time to a stage."""
    start = time.perf_counter()
    yield
    seconds[stage] = round(seconds.get(stage, 0.0) + time.perf_counter() - start, 3)


def run_facts(world: World) -> dict[str, Any]:
    """The `run` of results.json. It names no host and no user, since reports get passed around."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    torch = sys.modules.get("torch")
    gpu = torch.cuda.get_device_name(world.device) if torch and world.device.startswith("cuda") else None
    return {
        "command": ["samescore", *sys.argv[1:]],
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "workers": world.size,
        "launcher": world.launcher,
        "platform": f"{platform.system()} {platform.machine()}",
        "gpu": gpu,
        "versions": {
            "samescore": samescore.__version__,
            "python": platform.python_version(),
            **{name: str(version) for name, version in loaded.items() if version},
        },
    }
