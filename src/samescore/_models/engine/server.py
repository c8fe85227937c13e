"""A running engine: started on a worker's own GPUs, asked as an endpoint, and ended with the model."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from dataclasses import replace
from pathlib import Path
from typing import IO

import httpx

from samescore._cluster.devices import MASK, visible_devices
from samescore._cluster.notices import log
from samescore._errors import InputError, SameScoreError
from samescore._models.endpoint.model import Endpoint
from samescore._models.engine import supervisor
from samescore._models.engine.commands import HOST, command_of, engine_of
from samescore._models.requests import ModelInput, ModelOutput
from samescore._models.spec import ModelSpec

#: Loading a large model and compiling its kernels takes many minutes.
START_SECONDS = 3600.0
_LOG_BYTES, _LOG_LINES = 2**13, 30


class Server:
    def __init__(self, spec: ModelSpec, model: str, device: str, answers: Path | None, opening: str) -> None:
        """`model` is the folder or file to serve, and `opening` is as for `Endpoint`."""
        self._engine, _ = engine_of(str(spec.engine))
        first = int(device.partition(":")[2] or 0)
        gpus = list(range(first, first + spec.gpus)) if device.startswith("cuda") else []
        self.device = ",".join(f"cuda:{each}" for each in gpus) or device
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        command = command_of(spec, model, len(gpus) or int(device == "mps"), port)
        command[0] = _program(command[0])
        log.info("Starting %s", shlex.join(command))
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (`_end` closes it)
        self._process = subprocess.Popen(
            [sys.executable, "-I", supervisor.__file__, *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env={**self._engine.environment, **os.environ, MASK: _mask(gpus)},
            start_new_session=True,  # A signal to the worker's group must not end the supervisor first.
        )
        self.close = weakref.finalize(self, _end, self._process, self._log)
        try:
            self._wait_until_ready(f"http://{HOST}:{port}/health")
        except BaseException:
            self.close()
            raise
        self._endpoint = Endpoint(replace(spec, path=model, url=f"http://{HOST}:{port}/v1"), answers, opening)

    def __call__(self, model_input: ModelInput) -> ModelOutput:
        try:
            output = self._endpoint(model_input)
        except SameScoreError as error:
            if isinstance(error, InputError) and self._process.poll() is None:
                raise
            raise self._failure(f"failed: {error}") from None
        remark = f"were answered by {self._engine.name}, whose own batching can change outputs between runs"
        return replace(output, remarks={**output.remarks, remark: [self._engine.batches] * model_input.size})

    def _wait_until_ready(self, url: str) -> None:
        """A server that is still loading answers 503. One without this page is ready once it answers at all."""
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as client:
            while self._process.poll() is None:
                with contextlib.suppress(httpx.TransportError):
                    if client.get(url).status_code != 503:
                        return
                if time.monotonic() > deadline:
                    raise self._failure(f"was not ready after {START_SECONDS:,g} s.")
                time.sleep(0.1)
        raise self._failure(f"ended with the status {self._process.returncode} before it was ready.")

    def _failure(self, problem: str) -> SameScoreError:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), _LOG_BYTES, max(0, size - _LOG_BYTES)).decode(errors="replace")
        lines = ["".join(filter(str.isprintable, line)) for line in tail.splitlines()[-_LOG_LINES:]]
        shown = "Its log ends:\n" + "\n".join(f"  {line}" for line in lines) if lines else "Its log is empty."
        return SameScoreError(f"The engine {self._engine.name} {problem} {shown}")


def _end(process: "subprocess.Popen[bytes]", log_file: IO[bytes]) -> None:
    with process, log_file:  # This closes the pipe that the supervisor watches, and waits for it.
        pass


def _program(name: str) -> str:
    """On the PATH, or else beside this Python, whose environment need not be activated."""
    if found := shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent):
        return found
    raise InputError(
        f"The engine's program {name} is not found. Put it on the PATH, or give its whole path as `engine`: it may "
        "be in another environment."
    )


def _mask(gpus: list[int]) -> str:
    """The worker's own GPUs, by the names that they have on this machine."""
    visible = visible_devices(os.environ)
    if visible is not None and gpus and gpus[-1] >= len(visible):
        raise InputError(
            f"The model asks for {len(gpus)} GPUs from cuda:{gpus[0]}, but {len(visible)} are visible."
        )
    return ",".join(str(each) if visible is None else visible[each] for each in gpus)
