"""A failure of one of three ranks, in the middle of a real evaluation, ends the others with its number."""

import os
import re
import signal
import time

import pytest

import samescore as ss
from tests.comm.launch import job
from tests.ranks import command, read_outcomes, run_ranks

TIMEOUT = 3


def evaluate_and_lose(victim, name, communicating=False):
    world = ss.init(timeout=TIMEOUT)

    def model(batch):
        if world.rank == victim:
            os.kill(os.getpid(), getattr(signal, name))
        if communicating:
            import torch.distributed as dist

            dist.barrier()
        # One survivor waits, while the other still works.
        time.sleep(world.rank == (victim + 1) % 3)
        return batch

    job.evaluated(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("victim", range(3))
def test_killing_or_stopping_any_rank_of_a_gloo_group(victim, name):
    outcomes = run_ranks(
        evaluate_and_lose, 3, init=False, victim=victim, name=name, ignore=[victim], limit=100
    )
    for outcome in outcomes[:victim] + outcomes[victim + 1 :]:
        assert outcome.error.startswith(
            f"RankError: rank {victim} {'died' if name == 'SIGKILL' else 'is frozen'}"
        )
        assert outcome.status == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
def test_ranks_inside_the_models_own_collective_are_ended_too(name):
    outcomes = run_ranks(
        evaluate_and_lose, 3, init=False, victim=1, name=name, communicating=True, ignore=[1]
    )
    for outcome in outcomes[::2]:
        assert "RankError: rank 1 " in outcome.stderr
        assert outcome.status == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "name"),
    [
        ("srun -N2 -n3", "SIGKILL"),
        ("srun -N2 -n3 --kill-on-bad-exit", "SIGSTOP"),
        ("mpiexec -n 3", "SIGSTOP"),
    ],
)
def test_the_launcher_ends_and_its_log_names_the_lost_rank(launch, tmp_path, launcher, name):
    argv = command(evaluate_and_lose, tmp_path, init=False, transport="sockets", victim=0, name=name)
    done = launch(launcher, argv, limit=100)
    assert done.returncode != 0
    assert "RankError: rank 0 " in done.stderr
    assert read_outcomes(tmp_path, 3)[2].error.startswith("RankError: rank 0 ")


@pytest.mark.slow
def test_under_torchrun_a_frozen_rank_is_named_and_the_job_ends(launch, tmp_path):
    argv = command(evaluate_and_lose, tmp_path, init=False, victim=0, name="SIGSTOP")
    done = launch("torchrun --nproc-per-node 3", argv)
    assert done.returncode != 0
    assert "RankError: rank 0 is frozen" in done.stderr


def stop_in_a_collective():
    import torch.distributed as dist

    if dist.get_rank() == 0:
        dist.all_to_all_single = lambda *_, **__: os.kill(os.getpid(), signal.SIGSTOP)
    job.evaluated()


@pytest.mark.slow
def test_a_rank_that_freezes_inside_the_exchange_leaves_the_others_free_to_exit():
    outcomes = run_ranks(stop_in_a_collective, 3, init={"timeout": TIMEOUT}, ignore=[0])
    for outcome in outcomes[1:]:
        assert outcome.error.startswith("RankError: rank 0 is frozen")
        assert outcome.status == 1


def one_trouble_after_another():
    world = ss.init(timeout=1)
    seen = {}

    def note(name, call):
        try:
            seen[name] = call()
        except Exception as error:
            seen[name] = f"{type(error).__name__}: {error}"

    def crashing(batch):
        if world.rank == 1:
            raise MemoryError("out of memory")
        return batch

    def slow_at_first(batch):
        if world.rank == 2:
            time.sleep(delays.pop() if delays else 0)
        return batch

    delays = [3]
    note("exception", lambda: job.evaluated(crashing))
    note("slow", lambda: job.evaluated(slow_at_first))
    evaluator = ss.Evaluator(["mse"], deadline=1)
    evaluator.add([1.0], [2.0])
    if world.rank == 1:
        time.sleep(4)
    else:
        note("absent", evaluator.compute)
    return seen


@pytest.fixture(scope="module")
def troubles():
    outcomes = run_ranks(one_trouble_after_another, 3, init=False, transport="sockets")
    return outcomes.values, outcomes


def test_an_exception_in_one_ranks_model_reaches_every_rank(troubles):
    first, culprit, last = (seen["exception"] for seen in troubles[0])
    assert culprit.startswith("MemoryError: out of memory")
    assert first == last
    assert first.startswith("RankError: rank 1 failed with MemoryError: out of memory")


def test_a_rank_three_times_slower_than_the_timeout_is_waited_for(troubles):
    assert [seen["slow"] for seen in troubles[0]] == [job.alone()] * 3
    assert re.search(r"has been waiting \d+ s for .*rank 2", "".join(rank.stderr for rank in troubles[1]))


def test_the_deadline_ends_the_wait_for_a_rank_that_never_calls_compute(troubles):
    for seen in troubles[0][::2]:
        assert seen["absent"].startswith("RankError: Gave up after 1 s of waiting for rank 1. ")
