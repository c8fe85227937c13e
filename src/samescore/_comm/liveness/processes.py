"""Child processes that lead process groups of their own, and that do not outlive this process."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

Process = subprocess.Popen[bytes]

_PR_SET_PDEATHSIG = 1


def start_leader(argv: Sequence[str], **options: Any) -> Process:
    """A group of its own lets a process be ended with all that it has started."""
    return subprocess.Popen(argv, start_new_session=True, preexec_fn=_die_with_parent(), **options)


def _die_with_parent() -> Callable[[], object] | None:
    """This covers the moment before `kill_on_exit` is armed. It ends the leader alone, and only on Linux."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def signal_groups(leaders: Iterable[Process], number: int) -> None:
    for leader in leaders:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, number)


def kill_groups(leaders: Sequence[Process]) -> None:
    signal_groups(leaders, signal.SIGKILL)
    for leader in leaders:
        exit_status(leader, wait=True)


def exit_status(process: Process, *, wait: bool = False) -> int | None:
    """As `Popen.poll` and `wait`, without their lock. A signal handler that raises inside them leaves it taken."""
    if process.returncode is None:
        try:
            pid, status = os.waitpid(process.pid, 0 if wait else os.WNOHANG)
        except ChildProcessError:  # An interrupted call has reaped it already.
            pid, status = process.pid, 0
        process.returncode = os.waitstatus_to_exitcode(status) if pid else None
    return process.returncode


def killed_by(number: int) -> str:
    """The text continues "The worker ..."."""
    hint = " Was it out of memory?" if number == signal.SIGKILL else ""
    return f"was killed by signal {number} ({signal.strsignal(number)}).{hint}"


@contextlib.contextmanager
def suspended_together(leaders: Callable[[], Sequence[Process]]) -> Iterator[None]:
    """Pass on Ctrl-Z, as no terminal reaches the groups."""

    def suspend(_number: int, _frame: object) -> None:
        signal_groups(leaders(), signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        signal_groups(leaders(), signal.SIGCONT)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, suspend))
        yield


class CleanupOnExit:
    """A command that runs when this process is gone, however it goes, unless it has been revoked.

    A shell waits for the end of a pipe that only this process holds.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'trap "" HUP INT TERM USR1 USR2; read -r _; "$@"', "samescore-cleanup", *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            start_new_session=True,
        )

    def revoke(self) -> None:
        if exit_status(self._shell) is None:
            kill_groups([self._shell])
        if self._shell.stdin:
            self._shell.stdin.close()


def kill_on_exit(leaders: Iterable[Process]) -> CleanupOnExit:
    return CleanupOnExit(["kill", "-s", "KILL", "--", *(f"-{leader.pid}" for leader in leaders)])
