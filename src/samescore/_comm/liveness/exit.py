"""Lets a process exit although its peers are gone or out of step. Transports would wait for them for ever."""

import atexit
import contextlib
import os
import signal
import sys
import time

_SECONDS_TO_EXIT = 20

_owner: int | None = None
_stuck = False


def prepare_exit(*, stuck: bool) -> None:
    """Note that the ranks are out of step, and whether a thread was left behind in a collective."""
    global _owner, _stuck
    if _owner is None:
        atexit.register(_force_exit)
    _owner, _stuck = os.getpid(), _stuck or stuck


def out_of_step() -> bool:
    return _owner is not None


def _force_exit() -> None:
    if _owner != os.getpid():
        return
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        from mpi4py.run import set_abort_status

        # MPI_Finalize waits for every rank. MPI_Abort ends them all, so they get a moment to report first.
        set_abort_status(1)
        time.sleep(1)
    if _stuck and hasattr(signal, "alarm"):
        # The kernel's timer still runs when a destructor blocks and no Python thread does.
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_EXIT)
