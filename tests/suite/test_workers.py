"""Worker processes: the same bits on any number of them, their GPUs, and what happens when they die."""

import json
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.suite.project import BATCHES
from tests.suite.waiting import are_gone, until

pytestmark = pytest.mark.slow


@pytest.fixture
def one_job(project):
    del project.suite["models"]["shifted"], project.suite["datasets"]["second"], project.suite["groups"]
    project.suite["datasets"]["first"]["metrics"] = ["wer"]
    return project


def test_local_workers_give_the_bits_of_this_process(project):
    unbroken = project.unbroken()
    ran = project.run("--json", "--workers", 3, "--device", "cpu")
    assert ran.out == unbroken, ran.err
    assert len(project.calls("predict")) == 2 * BATCHES
    assert set(Counter(call["pid"] for call in project.calls("load")).values()) == {1}


def test_a_model_and_a_scorer_each_get_their_own_entries_of_the_mask(project):
    project.suite["models"]["shifted"]["gpus"] = 2
    with project.start("--json", CUDA_VISIBLE_DEVICES="5,7") as run:
        printed, errors = run.communicate(timeout=300)
    assert json.loads(printed)["results"][0]["devices"] == {"predict": "cpu", "score": "cpu"}
    assert "runs on" in errors
    masks = {
        name: {call["mask"] for call in project.calls("load") if call["what"] == name}
        for name in ("Echo", "Shifted", "Overlap")
    }
    assert masks["Shifted"] == {"5,7"}
    assert masks["Echo"] <= {"5", "7"} >= masks["Overlap"]


def test_one_slow_worker_leaves_the_rest_to_the_others(one_job):
    Path("be-slow").touch()
    with one_job.start("--workers", 2, "--device", "cpu") as run:
        try:
            until(lambda: len(one_job.calls("predict")) == 7)
        finally:
            Path("go-on").touch()
        assert run.wait(120) == 0
    assert sorted(Counter(call["pid"] for call in one_job.calls("predict")).values()) == [1, 6]


def test_a_crashed_workers_batch_is_tried_again(one_job):
    unbroken = one_job.unbroken()
    Path("die-once").touch()
    ran = one_job.run("--json", "--executor", "local", "--device", "cpu")
    assert (ran.out, len(one_job.calls("predict"))) == (unbroken, 7 + 1)
    assert "killed by signal 9" in ran.err


def test_the_tries_to_start_are_bounded(one_job):
    Path("die-loading").touch()
    ran = one_job.run("--json", "--executor", "local", "--device", "cpu", "--out", "out")
    (failure,) = json.loads(ran.out)["failures"]
    assert (ran.status, len(one_job.calls("load"))) == (1, 3)
    assert "No worker could start, in 3 tries. The last one was killed by signal 9" in failure["error"]


def test_sigterm_ends_the_workers_and_keeps_the_work(one_job):
    with one_job.start("--out", "out", "--device", "cpu", NAP="0.3") as run:
        until(lambda: len(one_job.calls("predict")) > 1)
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 128 + signal.SIGTERM
    assert are_gone({call["pid"] for call in one_job.calls()})
    assert list(Path("out/batches").rglob("*.safetensors"))
    assert not Path("out/.queues").exists()


def test_a_free_worker_scores_one_dataset_while_another_is_still_predicted(project):
    del project.suite["models"]["shifted"]
    unbroken = project.unbroken()
    Path("hold-100").touch()
    Path("hold-scorer").touch()
    with project.start("--json", "--workers", 2, "--device", "cpu", "--out", "out") as run:
        try:
            until(lambda: project.calls("score"))
            Path("hold-100").unlink()
            # One worker is held in its batch, so another takes the rest, to which the second dataset is added.
            until(lambda: len(project.calls("score")) == BATCHES)
        finally:
            Path("hold-100").unlink(missing_ok=True)
            Path("go-on").touch()
        printed, told = run.communicate(timeout=120)
    assert (printed, len(project.calls("score"))) == (unbroken, BATCHES), told
    assert "overlap of echo on first: 14/14" in told


def test_a_judge_waits_for_the_model_that_it_compares_with(project):
    Path("judge.py").write_text("def judge(batch):\n    return ['[[A]]'] * len(batch['prompt'])\n")
    del project.suite["datasets"]["second"], project.suite["groups"]
    judge = "judge(model=judge.py:judge, rubric=Good, against=shifted)"
    project.suite["datasets"]["first"]["metrics"] = [judge]
    assert project.run("--json", "--workers", 1, "--device", "cpu").out == project.unbroken()
