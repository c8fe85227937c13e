"""Starting the supervisor inside bubblewrap: no network, no files but Python's, and one small scratch folder."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from samescore._errors import SameScoreError
from samescore.scorers._code.extraction import Program

_SCRATCH_BYTES = 64 * 2**20
# Not all of /usr, since containers often keep the work in /usr/src.
_SYSTEM = [
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/etc/ld.so.cache",
]
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "MALLOC_ARENA_MAX": "1",  # Each arena would count 64 MB against the limit on memory.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class SandboxError(SameScoreError):
    """The sandbox did not start, or was ended from outside. No grade follows from that."""


def run_program(program: Program, tests: str, *, cpu_seconds: float, memory: int, sandboxed: bool) -> str:
    """The outcome: "right", "wrong", "exited", "timed_out" or "over_limit"."""
    packages = ["/packages" if sandboxed else sysconfig.get_path("purelib")]
    limits = {"cpu_seconds": cpu_seconds, "memory": memory, "sandboxed": sandboxed}
    job = json.dumps({**program._asdict(), "tests": tests, "packages": packages, **limits})
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    with contextlib.ExitStack() as stack:
        scratch = (
            "/tmp"
            if sandboxed
            else stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        )
        done = subprocess.run(
            [*(_bubblewrap(python) if sandboxed else ()), python, "-S", "-P", "-B", "-c", _supervisor()],
            input=job,
            capture_output=True,
            text=True,
            cwd="/" if sandboxed else scratch,
            env=_ENVIRONMENT | {"HOME": scratch, "TMPDIR": scratch},
            start_new_session=True,
        )
    if done.returncode or not done.stdout:
        reason = done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"
        raise SandboxError(f"The sandbox failed: {reason.rstrip('.')}.")
    return done.stdout.strip()


@functools.cache
def _supervisor() -> str:
    return Path(__file__).with_name("supervisor.py").read_text(encoding="utf-8")


def _bubblewrap(python: str) -> list[str]:
    if (bwrap := shutil.which("bwrap")) is None:
        raise SandboxError("bubblewrap (bwrap) is not installed.")
    libraries = [
        str(Path(sys.base_prefix, name).resolve()) for name in dict.fromkeys(["lib", sys.platlibdir])
    ]
    paths = [*_SYSTEM, *libraries, python]
    # bubblewrap would make the empty folders above these private, which locks out the user "nobody".
    above = sorted({str(folder) for path in paths for folder in Path(path).parents} - {"/", "/tmp"})
    visible = [word for folder in above for word in ("--dir", folder)]
    visible += [word for path in paths for word in ("--ro-bind-try", path, path)]
    # Root keeps its real user ids, and the two capabilities with which the supervisor makes the program nobody's.
    as_root = ["--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    return [
        bwrap,
        *(as_root if os.getuid() == 0 else ["--unshare-user"]),
        *(f"--unshare-{kind}" for kind in ("net", "pid", "ipc", "uts", "cgroup-try")),
        *("--die-with-parent", "--new-session", "--as-pid-1"),
        *("--perms", "1777", "--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *visible,
        *("--ro-bind-try", sysconfig.get_path("purelib"), "/packages"),
        *("--proc", "/proc", "--dev", "/dev"),
        *(word for path in ("/proc", "/dev", "/") for word in ("--remount-ro", path)),
    ]
