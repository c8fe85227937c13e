"""Lost ranks are named, and living ones are not. Most of this is independent of the transport, and so runs on
sockets, which start ten times faster. tests/comm/launch repeats the main cases on gloo and MPI."""

import ctypes
import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from samescore._comm import check_peers, exchange, resolve
from samescore._comm.world import current_session
from tests.ranks import run_ranks

pytestmark = pytest.mark.slow

TIMEOUT = 2


def lose(victim, how, when="contribute"):
    comm = resolve(None)

    def end():
        if how == "fork, then kill" and os.fork() == 0:
            time.sleep(60)  # as a DataLoader's worker would, holding every socket open
            os._exit(0)
        if how == "stop the host":
            os.killpg(0, signal.SIGSTOP)
        if how == "raise":
            raise ValueError("no such file")
        os.kill(os.getpid(), signal.SIGSTOP if how == "stop" else signal.SIGKILL)

    def work():
        if when == "contribute" and comm.rank == victim:
            end()
        if when == "stuck":
            time.sleep(0.5 if comm.rank == victim else 600)
            end()
        # One survivor still works, while the other waits.
        while when == "contribute" and comm.rank == (victim + 1) % 3:
            check_peers(comm)
            time.sleep(0.01)
        return b""

    if when == "before" and comm.rank == victim:
        end()
    exchange(comm, work, lambda _: end(), deadline=math.inf)


LOSSES = [
    *[(victim, "kill", "contribute", "died") for victim in range(3)],
    *[(victim, "stop", "contribute", "is frozen") for victim in range(3)],
    *[(victim, "stop the host", "contribute", "is frozen or cut off") for victim in (0, 2)],
    *[(victim, "fork, then kill", "contribute", "died") for victim in (0, 1)],
    *[(victim, "raise", "before", "has exited with ValueError: no such file") for victim in (0, 1)],
    (0, "kill", "combine", "died"),
    (0, "stop", "combine", "is frozen"),
]


def hold_the_gil(busy):
    comm = resolve(None)

    def work():
        if comm.rank == busy:
            ctypes.PyDLL(None).sleep(3 * TIMEOUT)
        return b"."

    return exchange(comm, work, b"".join, deadline=math.inf).decode()


def suspend_the_job(folder):
    """As `scontrol suspend` or a laptop's lid would."""
    comm = resolve(None)
    groups = exchange(comm, lambda: b"%d" % os.getpgid(0), b" ".join, deadline=60).split()
    if comm.rank == 0 and os.fork() == 0:
        os.setsid()
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for group in groups:
                os.killpg(int(group), number)
            time.sleep(2 * TIMEOUT * (number == signal.SIGSTOP))
        Path(folder, "resumed").touch()
        os._exit(0)
    while not Path(folder, "resumed").exists():
        time.sleep(0.05)
    time.sleep(TIMEOUT / 2)
    return exchange(comm, lambda: b".", b"".join, deadline=60).decode()


def leave_early(early):
    comm = resolve(None)
    if comm.rank != early:
        broadcast = comm.broadcast
        comm.broadcast = lambda data: (broadcast(data), time.sleep(1.5 * TIMEOUT))[0]
    reply = exchange(comm, lambda: b".", b"".join, deadline=60).decode()
    if comm.rank == early == 1:
        os._exit(0)  # as a forked multiprocessing child does, without a word
    return reply


def never_come():
    comm = resolve(None)
    time.sleep(3 * (comm.rank == 2))
    exchange(comm, bytes, b"".join, deadline=1)


def watchdog_of_this_rank():
    return current_session().heartbeat._watchdog.pid


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """All the jobs at once, as they mostly sleep. The load must raise no false alarm either."""
    jobs = {
        "stuck": (lose, {"victim": 1, "how": "kill", "when": "stuck"}),
        **{("gil", rank): (hold_the_gil, {"busy": rank}) for rank in (0, 2)},
        "suspended": (suspend_the_job, {"folder": str(tmp_path_factory.mktemp("suspended"))}),
        **{("early", rank): (leave_early, {"early": rank}) for rank in (0, 1)},
        "absent": (never_come, {}),
        "watchdog": (watchdog_of_this_rank, {}),
    }
    for victim, how, when, _ in LOSSES:
        jobs[victim, how, when] = lose, {"victim": victim, "how": how, "when": when, "ignore": [victim]}
    with ThreadPoolExecutor(10) as pool:
        yield {
            name: pool.submit(
                run_ranks, function, 3, transport="sockets", init={"timeout": TIMEOUT}, limit=60, **options
            )
            for name, (function, options) in jobs.items()
        }


@pytest.mark.parametrize(("victim", "how", "when", "words"), LOSSES)
def test_a_lost_rank_ends_the_others_with_its_number(runs, victim, how, when, words):
    for rank, outcome in enumerate(runs[victim, how, when].result()):
        if rank != victim:
            assert outcome.error.startswith(f"RankError: rank {victim} {words}")
            assert outcome.status == 1


def test_a_rank_that_never_returns_from_its_batch_is_ended_too(runs):
    for outcome in runs["stuck"].result()[::2]:
        assert "RankError: rank 1 died" in outcome.stderr
        assert outcome.status == 1


@pytest.mark.parametrize(("busy", "spokesman"), [(0, 1), (2, 0)])
def test_a_rank_that_holds_the_gil_for_three_timeouts_is_waited_for_with_notices(runs, busy, spokesman):
    outcomes = runs["gil", busy].result()
    assert outcomes.values == ["..."] * 3
    assert outcomes[spokesman].stderr.count(f" s for rank {busy}.") >= 2


def test_a_job_that_is_suspended_as_a_whole_goes_on(runs):
    assert runs["suspended"].result().values == ["..."] * 3


@pytest.mark.parametrize("early", [0, 1])
def test_a_rank_that_has_finished_may_exit_before_the_others(runs, early):
    outcomes = runs["early", early].result()
    assert outcomes.values[2] == "..."
    assert not any(word in outcome.stderr for outcome in outcomes for word in ("died", "exited"))


def test_a_living_rank_that_never_comes_is_named_at_the_deadline(runs):
    for error in runs["absent"].result().errors:
        assert error.startswith("RankError: Gave up after 1 s of waiting for rank 2. ")


def test_no_watchdog_outlives_its_rank(runs):
    assert not any(Path(f"/proc/{pid}").exists() for pid in runs["watchdog"].result().values)
