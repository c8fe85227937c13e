"""What every worker does, wherever it runs: load a model or a scorer once, and turn orders into records."""

import contextlib
import random
import sys
import time
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

from samescore._engine.tracebacks import user_frames
from samescore._errors import InputError, RowError, SameScoreError
from samescore._report.provenance import gpu_name, library_versions
from samescore._suite.code_dependencies.origin import origin_in
from samescore._suite.code_dependencies.reads import Reads
from samescore._suite.subjects import open_subject


class BatchRunner:
    def __init__(self, subject: dict[str, Any], request: str, threads: int) -> None:
        """`request` is a device such as "auto"."""
        self._threads = threads
        self._origin = origin_in(subject)
        self._reads = self._origin and Reads.of(self._origin.file)
        self._watched = self._reads.watched if self._reads else contextlib.nullcontext
        with self._watched(), _seeded(0):  # A model may draw its weights.
            self.device, self._work = open_subject(subject, request)
        self._is_first = True

    def perform(self, work_item: dict[str, Any]) -> dict[str, Any]:
        """The data of the order's record."""
        if (torch := sys.modules.get("torch")) and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        start = time.perf_counter()
        with self._watched(), _seeded(int(work_item["key"][:8], 16)):
            outputs = self._work(work_item)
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
                "reads": self._reads.digests(is_first=self._is_first),
            }
        self._is_first = False
        return outputs | {"made": made}


@contextlib.contextmanager
def caught(found: list[dict[str, Any]]) -> Iterator[None]:
    """An exception of the user's code, even its `sys.exit`, is put in `found` as plain data."""
    try:
        yield
    except (Exception, SystemExit) as error:
        described: dict[str, Any]
        if isinstance(error, SameScoreError):
            described = {"message": str(error), "is_bad_input": isinstance(error, InputError)}
            if isinstance(error, RowError):
                described["row"] = [error.argument, int(error.row), error.problem]
        else:
            message = "".join(traceback.format_exception_only(error)).strip()
            described = {"message": message, "frames": user_frames(error)}
        found.append(described | {"traceback": "".join(traceback.format_exception(error))})


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A user's code that draws from the global generators then draws the same on any worker."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    with contextlib.nullcontext() if torch else _TorchSeeder(seed):
        yield


class _TorchSeeder:
    """Seeds torch as soon as it is imported. Doing that beforehand would cost seconds, often for nothing."""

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
