"""Load a model or a scorer once, and compute its batches: seeded, timed, and with the files that it opens noted."""

import contextlib
import random
import sys
import time
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

from samescore._report.provenance import gpu_name, library_versions
from samescore._suite.code_dependencies.origin import origin_in
from samescore._suite.code_dependencies.reads import Reads
from samescore._suite.subjects import open_subject
from samescore._suite.workers.errors import is_out_of_memory

#: A GPU is busy when more than this share of it, and this many bytes, are in use outside torch's allocator. Our own
#: CUDA context counts too, and stays below that.
_BUSY_SHARE, _BUSY_BYTES = 0.1, 2 * 2**30


class BatchRunner:
    def __init__(self, subject: dict[str, Any], request: str, threads: int) -> None:
        """`request` is a device such as "auto"."""
        self._threads = threads
        #: More than one means that `run` is called from several threads.
        self.batches_at_once: int = subject.get("batches_at_once", 1)
        self._origin = origin_in(subject)
        self._reads = self._origin and Reads.of(self._origin.file)
        self._watched = self._reads.watched if self._reads else contextlib.nullcontext
        with self._watched(), _seeded(0):  # A model may initialise its weights at random.
            self.device, self._compute = open_subject(subject, request)

    def run(self, item: dict[str, Any]) -> dict[str, Any]:
        """The data to save for a work item."""
        if (torch := sys.modules.get("torch")) and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        start = time.perf_counter()
        is_alone = self.batches_at_once == 1  # Threads would share the global generators.
        try:
            with self._watched(), _seeded(int(item["key"][:8], 16)) if is_alone else contextlib.nullcontext():
                outputs = self._compute(item)
        except RuntimeError as error:  # From a user's code. Our models and scorers name their own settings.
            if is_out_of_memory(error):
                error.add_note("Lower batch_size (--batch-size). Finished batches are saved.")
            raise
        made = {
            "device": self.device,
            "gpu": gpu_name(self.device.partition(",")[0]),
            "threads": self._threads,
            "versions": library_versions(),
            "seconds": time.perf_counter() - start,
        }
        if self._origin and self._reads:
            outputs |= {
                "origin": self._origin.fields(),
                "reads": self._reads.digests(),
            }
        return outputs | {"made": made}

    def cancel(self) -> None:
        """Send no further request for the batches that other threads are running."""
        if self.batches_at_once > 1:
            from samescore._models.endpoint.pool import cancel_requests

            cancel_requests()


def has_broken_cuda() -> bool:
    """After an error such as a device-side assert, every CUDA call of the process fails until it ends."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return True
    return False


def memory_of_others() -> str | None:
    """Say how much memory other programs hold, if one of the visible GPUs is busy."""
    cuda = sys.modules["torch"].cuda
    with contextlib.suppress(RuntimeError):
        for index in range(cuda.device_count()):
            free, total = cuda.mem_get_info(index)
            if (taken := total - free - cuda.memory_reserved(index)) > max(_BUSY_SHARE * total, _BUSY_BYTES):
                return f"Other programs hold about {taken / 2**30:.0f} of its GPU's {total / 2**30:.0f} GiB."
    return None


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, so that a user's code draws the same numbers on any worker."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    with contextlib.nullcontext() if torch else _TorchSeeder(seed):
        yield


class _TorchSeeder:
    """An import hook that seeds torch once it is imported. Importing it up front would cost every model seconds."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "torch" else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_seed(module: ModuleType) -> None:
                run(module)
                module.manual_seed(self._seed)

            spec.loader.exec_module = run_and_seed  # type: ignore[method-assign]
        return spec
