"""Run a function on several real ranks, on loopback and within a time limit.

    def mean_of_ranks(scale):                     # at module level; it runs after samescore.init()
        return compute_something(scale)           # anything that JSON can hold

    def test_it():
        assert run_ranks(mean_of_ranks, 3, scale=2).values == [2.0, 2.0, 2.0]

Each rank imports the function's file afresh, and torch takes seconds to load: put many cases into one run,
and use `transport="sockets"` where gloo itself is not the subject.
"""

import contextlib
import importlib.util
import inspect
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_PORTS = iter(range(random.SystemRandom().randrange(20000, 30000), 32768))
_LAUNCHER_PREFIXES = ("SLURM_", "OMPI_", "PMI_", "PMIX_", "TORCHELASTIC_", "MASTER_", "JSM_", "LSB_")


@dataclass
class Outcome:
    """How one rank ended. `error` is such as "RankError: rank 1 failed ..."."""

    value: object = None
    error: str | None = None
    status: int | None = None
    stdout: str = ""
    stderr: str = ""


class Outcomes(list):
    @property
    def values(self):
        """Each rank's return value. Fails the test if any rank did."""
        for rank, outcome in enumerate(self):
            assert outcome.status == 0, f"rank {rank} exited with {outcome.status}:\n{outcome.stderr}"
        return [outcome.value for outcome in self]

    @property
    def errors(self):
        return [outcome.error for outcome in self]


def free_port():
    """A port that is not handed out twice, from below those that the kernel gives to new connections."""
    while True:
        port = next(_PORTS)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def clean_environment(**extra):
    """This environment without any launcher's variables, on one thread and on loopback."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_LAUNCHER_PREFIXES) and name not in ("RANK", "WORLD_SIZE", "LOCAL_RANK")
    }
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or every rank would compile the package anew
    path = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
    return env | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": path} | extra


def command(function, folder, /, *, init=True, transport="gloo", **arguments):
    """The command that calls `function(**arguments)` as one rank, for any launcher. See `read_outcomes`."""
    call = [inspect.getfile(function), function.__name__, arguments, init, transport, str(folder)]
    return [sys.executable, __file__, json.dumps(call)]


def read_outcomes(folder, size):
    files = [Path(folder, f"{rank}.json") for rank in range(size)]
    return Outcomes(Outcome(**json.loads(file.read_text())) if file.exists() else Outcome() for file in files)


def run_ranks(target, size, *, init=True, transport="gloo", limit=120, env=None, ignore=(), **arguments):
    """Run `target`, a module-level function or a script's path, on `size` ranks, and return the `Outcomes`.

    `init` is True for `samescore.init()`, a dict of its arguments, "torch" for a gloo group that samescore
    did not start, or False. `transport="sockets"` hides torch. Ranks in `ignore` are killed, not waited for.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if callable(target):
            argv = command(target, folder, init=init, transport=transport, **arguments)
        else:
            argv = [sys.executable, str(target)]
        place = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        processes = []
        for rank in range(size):
            with Path(folder, f"{rank}.out").open("w") as out, Path(folder, f"{rank}.err").open("w") as err:
                variables = clean_environment(RANK=str(rank), **place) | (env or {})
                processes.append(
                    subprocess.Popen(argv, env=variables, stdout=out, stderr=err, start_new_session=True)
                )
            stack.callback(kill_group, processes[-1])
        awaited = [process for rank, process in enumerate(processes) if rank not in ignore]
        end = time.monotonic() + limit
        while time.monotonic() < end and any(process.poll() is None for process in awaited):
            time.sleep(0.02)
        outcomes = read_outcomes(folder, size)
        for rank, (outcome, process) in enumerate(zip(outcomes, processes, strict=True)):
            outcome.status = process.poll()
            outcome.stdout, outcome.stderr = (
                Path(folder, f"{rank}.{kind}").read_text() for kind in ("out", "err")
            )
        assert all(process.returncode is not None for process in awaited), (
            f"still running after {limit} s: {outcomes}"
        )
        return outcomes


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class _WithoutTorch(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "torch" else super().find_spec(name, path, target)


def _be_a_rank(path, name, arguments, init, transport, folder):
    if transport == "sockets":
        sys.meta_path[sys.meta_path.index(PathFinder)] = _WithoutTorch
    from samescore import _comm
    from samescore._cluster import detect

    file = Path(folder, f"{detect().rank}.json")
    try:
        spec = importlib.util.spec_from_file_location(Path(path).stem, path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        if init == "torch":
            import torch.distributed as dist

            dist.init_process_group("gloo")
        elif init is not False:
            _comm.init(**({} if init is True else init))
        file.write_text(json.dumps({"value": getattr(module, name)(**arguments)}))
    except Exception as error:
        file.write_text(json.dumps({"error": f"{type(error).__name__}: {error}"}))
        raise


if __name__ == "__main__":
    # A script's own folder comes first on the path, where the tests' folders would hide real packages.
    sys.path[0] = str(ROOT)
    _be_a_rank(*json.loads(sys.argv[1]))
