"""Send random signals to a run's coordinator, workers and ranks, and resume it on another number of them.

    python -m tests.suite.workers.kill [SIGNALS] [SEED]

Each finished run must print the bits of an unbroken one, no run may hang, and no process may be left. The seed fixes
the choices, though not the instant at which a signal lands.
"""

import contextlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil

from tests.ranks import clean_environment
from tests.suite.project import Project
from tests.suite.waiting import until

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
#: The seconds within which a run must end after a signal. On an idle machine it takes a fraction of one.
LIMIT = 30
MARK = uuid.uuid4().hex


def left_over():
    """The processes of these runs, known by a variable that they inherit."""
    processes = psutil.process_iter(["environ", "status"])
    return [each for each in processes if (each.info["environ"] or {}).get("KILL_TEST") == MARK]


def start(project, mode, count):
    """The command's processes: its ranks, or the one that is the coordinator."""
    flags = {"local": ["--workers", count], "inline": ["--executor", "inline"], "ranks": []}[mode]
    argv = project.argv("--out", "out", "--json", "--device", "cpu", *flags)
    places = [{}]
    if mode == "ranks":
        with socket.create_server(("127.0.0.1", 0)) as server:
            world = {
                "WORLD_SIZE": str(count + 1),
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(server.getsockname()[1]),
            }
        places = [world | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count + 1)]
    with Path("printed").open("w") as out, Path("errors").open("w") as errors:
        return [
            subprocess.Popen(
                argv,
                env=clean_environment(KILL_TEST=MARK, NAP="0.02", PYTHONFAULTHANDLER="1", **place),
                stdout=out,
                stderr=errors,
            )
            for place in places
        ]


def workers_of(coordinator):
    with contextlib.suppress(psutil.Error):
        return [each for each in psutil.Process(coordinator.pid).children() if "-m" in each.cmdline()]
    return []


def disturb(project, processes, mode, chance, sent):
    """Signal workers, and perhaps the command itself. Returns whether that was signalled."""

    def has_ended():
        return all(each.poll() is not None for each in processes)

    for _ in range(4):
        # Ranks that have not met yet wait for each other, as they must under a slow launcher.
        calls = len(project.calls()) + chance.randint(mode == "ranks", 6)
        until(lambda: len(project.calls()) >= calls or has_ended(), 120)  # noqa: B023
        time.sleep(chance.uniform(0, chance.choice([0.03, 0.03, 1.0])))
        if has_ended():
            break
        workers, number = workers_of(processes[0]), chance.choice(SIGNALS)
        is_worker = bool(workers) and chance.random() < 0.6
        with contextlib.suppress(psutil.NoSuchProcess):
            chance.choice(workers if is_worker else processes).send_signal(number)
            sent["worker" if is_worker else "coordinator" if mode == "local" else mode] += 1
        if not is_worker:
            return True
    return False


def main(signals=1000, seed=0):
    chance, sent, finished, slowest = random.Random(seed), Counter(), 0, Counter()
    project = Project(None)
    for dataset in project.suite["datasets"].values():
        dataset["metrics"] = ["code.py:Overlap"]  # Loading a compiled metric would take most of the time.
    argv = project.argv("--json", "--executor", "inline")
    unbroken = subprocess.run(
        argv, env=clean_environment(), capture_output=True, text=True, check=True
    ).stdout
    while sent.total() < signals or Path("out").exists():
        mode = chance.choice(["local", "local", "local", "inline", "ranks"])
        processes = start(project, mode, chance.randint(1, 3 if mode == "local" else 2))
        try:
            was_ended = sent.total() < signals and disturb(project, processes, mode, chance, sent)
            begun = time.monotonic()
            statuses = [each.wait(LIMIT if was_ended else 10 * LIMIT) for each in processes]
            slowest[mode] = max(slowest[mode], round((time.monotonic() - begun) * was_ended, 1))
            until(lambda: not left_over(), LIMIT)
            # Killing the workers of one batch three times fails its job, as it should.
            is_exhausted = re.search("ended 3 workers|No worker could start", Path("printed").read_text())
            assert was_ended or is_exhausted or not any(statuses)
            if not any(statuses):
                assert Path("printed").read_text() == unbroken
                finished += 1
                print(f"Run {finished} has the same bits, after {sent.total()} signals.", flush=True)
                shutil.rmtree("out")
                project.forget()
        except BaseException:
            for each in left_over():
                each.send_signal(signal.SIGABRT)  # It prints its stacks as it ends.
                psutil.wait_procs([each], 5)
            print(f"In a run of kind {mode}, after {sent.total()} signals:\n{Path('errors').read_text()}")
            raise
    print(
        f"{sent.total()} signals ({dict(sent)}); {finished} finished runs with the same bits, and no process left."
    )
    print(f"The most seconds from a signal to the end: {dict(slowest)}")


if __name__ == "__main__":
    # A background job starts with SIGINT ignored, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*map(int, sys.argv[1:]))
