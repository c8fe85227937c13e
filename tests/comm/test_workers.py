import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.ranks import clean_environment

PARENT = """
import sys
from samescore._comm import run_workers
sys.exit(run_workers([sys.executable, "-c", sys.argv[1]], 3, threads=2, device="cpu"))
"""
WORKER = """
import json, math, os, signal, subprocess, sys, time
from samescore._comm import check_peers, exchange, init, resolve
from samescore._errors import InputError, RankError
world, comm = init(timeout=2), resolve(None)

def together(work):
    return exchange(comm, lambda: json.dumps(work()).encode(), b",".join, deadline=math.inf).decode()

def for_ever():
    while True:
        check_peers(comm)
        time.sleep(0.01)
"""


def start(code, prelude=WORKER):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, "-c", PARENT, prelude + code], env=clean_environment(), text=True, **pipes
    )


def finish(parent, stdin=""):
    try:
        stdout, stderr = parent.communicate(stdin, timeout=40)
    finally:
        parent.kill()
    return parent.returncode, stdout, stderr


def assert_all_end(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    end = time.monotonic() + 10
    while any(map(alive, processes)):
        assert time.monotonic() < end
        time.sleep(0.02)


def test_workers_join_without_torch_or_a_port_and_only_rank_0_reads_stdin():
    code = """
import psutil
child = "from samescore._cluster import detect; print(detect().size)"
told = together(lambda: [
    world.rank, world.local_rank, world.size, world.launcher, world.device, init() is world,
    os.environ["OMP_NUM_THREADS"], "torch" in sys.modules, len(psutil.Process().net_connections("inet")),
    sys.stdin.read(), int(subprocess.check_output([sys.executable, "-c", child])),
])
if world.rank == 0:
    print(f"[{told}]")
"""
    status, stdout, stderr = finish(start(code), "text")
    assert (status, stderr) == (0, "")
    assert json.loads(stdout) == [
        [rank, rank, 3, "workers", "cpu", True, "2", False, 0, "" if rank else "text", 1] for rank in range(3)
    ]


def test_bad_input_on_one_worker_is_reported_by_a_late_rank_0_and_gives_status_2():
    code = """
def work():
    if world.rank == 2:
        raise InputError("line 7")
    for_ever()
time.sleep(world.rank == 0)
try:
    together(work)
except (InputError, RankError) as error:
    if world.rank == 0:
        print(repr(error.__cause__))
    sys.exit(2 if world.rank == 2 else 1)
"""
    assert finish(start(code)) == (2, "InputError('line 7')\n", "")


@pytest.mark.parametrize(
    ("victim", "name", "words"),
    [(1, "SIGKILL", "rank 1 was killed by signal 9"), (0, "SIGSTOP", "rank 0 is frozen")],
)
def test_a_killed_or_frozen_worker_is_named(victim, name, words):
    code = f"together(lambda: os.kill(os.getpid(), signal.{name}) if world.rank == {victim} else for_ever())"
    status, _, stderr = finish(start(code))
    assert status == 1
    assert words in stderr
    assert f"RankError: rank {victim} " in stderr


@pytest.mark.parametrize(
    ("number", "expected"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_process_outlives_the_parent(number, expected):
    parent = start(
        "together(lambda: subprocess.Popen(['sleep', '60']).pid); print(flush=True); together(for_ever)"
    )
    parent.stdout.readline()
    family = psutil.Process(parent.pid).children(recursive=True)
    assert len(family) == 10  # each worker, its watchdog and its child; and the will
    os.kill(parent.pid, number)
    assert finish(parent)[0] == expected
    assert_all_end(family)


def test_workers_that_have_not_reached_init_end_with_a_killed_parent():
    parent = start("import time; print(flush=True); time.sleep(60)", prelude="")
    for _ in range(3):
        parent.stdout.readline()
    family = psutil.Process(parent.pid).children()
    parent.kill()
    finish(parent)
    assert_all_end(family)
