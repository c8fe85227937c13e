"""Run a command, and end it with all its children once standard input closes.

The worker holds the other end of that pipe, so the server ends even if the worker is killed. This file is run as a
script, and imports only the standard library.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

_GRACE_SECONDS = 3.0


def supervise(command: list[str]) -> int:
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)

    def end(number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, number)

    def watch() -> None:
        os.read(0, 1)
        end(signal.SIGTERM)
        threading.Event().wait(_GRACE_SECONDS)
        end(signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda *_: end(signal.SIGTERM))
    threading.Thread(target=watch, daemon=True).start()
    status = server.wait()
    end(signal.SIGKILL)  # Its children would keep the GPUs' memory.
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1:]))
