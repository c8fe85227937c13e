"""What runs on the node: one worker, under submitit's watch for the signal to requeue."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

from submitit.core.utils import UncompletedJobError
from submitit.helpers import Checkpointable

from samescore._suite.executors.executor import Command
from samescore._suite.executors.process import worker_environment

# In seconds. Slurm's signals reach the worker too, and may end it before the one to requeue has arrived here.
_LINGER = 2.0


@dataclass
class Task(Checkpointable):
    """submitit requeues only what is `Checkpointable`. The same command runs again, and finds its saved work."""

    command: Command
    threads: int
    has_gpus: bool

    def __call__(self) -> None:
        env = worker_environment(os.environ, self.threads, None if self.has_gpus else [])
        with self.command.log.open("ab") as output:
            try:
                status = subprocess.call(
                    self.command.argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )
                if -status in (signal.SIGTERM, signal.SIGUSR2):
                    time.sleep(_LINGER)
            except (OSError, subprocess.SubprocessError, UncompletedJobError) as error:
                output.write(f"{error}\n".encode(errors="backslashreplace"))
                status = 1
        if status:
            sys.exit(status if status > 0 else 128 - status)
