"""How long the fuzzers run, and what one input may cost.

Without FUZZ, each tries the same few inputs every time. FUZZ=50 tries fifty times as many, at random.
"""

import contextlib
import faulthandler
import os
import re
import resource
import signal
import sys
from pathlib import Path

from hypothesis import HealthCheck, given, settings

_TIMES = int(os.environ.get("FUZZ") or 0)
# Neither is a target: they turn a hang, or an input that would fill the machine, into a failure that shows it.
_CPU_SECONDS = 120
_MORE_BYTES = 2 << 30


class Hang(BaseException):
    """Not an `Exception`, so that no reader can take it for a fault in its file."""


def fuzz(examples, *strategies, **named):
    """`hypothesis.given`, for so many examples in a short run."""
    chosen = settings(
        max_examples=examples * (_TIMES or 1),
        derandomize=not _TIMES,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(*strategies, **named)(_bounded()(test)))


@contextlib.contextmanager
def _bounded():
    def give_up(*_):
        raise Hang

    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGVTALRM, give_up)
    with contextlib.suppress(
        OSError, ValueError
    ):  # Only Linux has this file, and a lower limit may be in force.
        used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + _MORE_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    # No signal reaches a compiled loop, so for one that hangs, the process has to end.
    faulthandler.dump_traceback_later(5 * _CPU_SECONDS, exit=True, file=sys.__stderr__)
    try:
        yield
    except Hang:
        raise AssertionError("This input hangs.") from None
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
