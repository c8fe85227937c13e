"""Saved work is used again where it would come out the same, and nowhere else."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import samescore as ss
from tests.ranks import clean_environment
from tests.suite.project import BATCHES
from tests.suite.waiting import are_gone, until

pytestmark = pytest.mark.slow


@pytest.fixture
def finished(project):
    """What a run that has filled the folder printed."""
    printed = project.run("--out", "out", "--json").out
    project.forget()
    return printed


def predicted(project):
    return Counter(tuple(call["what"]) for call in project.calls("predict"))


def test_a_finished_suite_loads_no_model_and_no_heavy_library(project, finished):
    watch = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    script = f"{watch}; from samescore._cli import main; main()"
    argv = [sys.executable, "-c", script, *project.arguments("--out", "out", "--json")]
    again = subprocess.run(argv, env=clean_environment(), capture_output=True, text=True, timeout=120)
    assert (again.stdout, project.calls()) == (finished, [])
    assert not {"torch", "transformers", "numba", "jinja2"} & set(again.stderr.split())


def test_a_further_metric_needs_no_model_call_and_a_further_scorer_only_itself(project, finished):
    project.suite["datasets"]["first"]["metrics"] = ["wer", "code.py:Overlap", "cer"]
    assert "cer" in project.run("--out", "out", "--json").results[0]["scores"]
    assert project.calls() == []
    project.suite["datasets"]["first"]["metrics"].append("double=code.py:Overlap(weight=2)")
    scores = project.run("--out", "out", "--json").results[0]["scores"]
    assert scores["double"] == pytest.approx(2 * scores["overlap"])
    assert (len(project.calls("score")), project.calls("predict")) == (2 * 7, [])


@pytest.mark.parametrize("change", ["model", "code", "prompt", "temperature", "data", "target"])
def test_what_has_changed_is_computed_afresh(project, finished, change):
    first, data = project.suite["datasets"]["first"], Path("first.jsonl")
    match change:
        case "model":
            project.suite["models"]["echo"]["path"] = "code.py:Shifted"
        case "code":
            Path("code.py").write_text(Path("code.py").read_text().replace("shift = 0", "shift = 2"))
        case "prompt":
            first["prompt"] = "tell {text}"
        case "temperature":
            first["temperature"] = 0.7
        case "data":
            data.write_text(data.read_text().replace('"line 5 on"', '"line 5 up"'))
        case "target":
            data.write_text(data.read_text().replace("line 5 mate1 luck0", "line 5"))
    resumed = project.run("--out", "out", "--json").out
    calls = len(project.calls("predict"))
    assert resumed == project.unbroken() != finished
    # The other model's batches serve the same model under another name.
    assert calls == {"model": 0, "code": 2 * BATCHES, "prompt": 14, "temperature": 14}.get(change, 2)


def test_a_changed_metric_of_a_users_is_computed_afresh(project):
    code = (
        "import samescore as ss\n"
        "class Size(ss.Metric):\n"
        "    def measure(self, prediction, target, inputs): return {'n': ss.Sum([1] * len(prediction))}\n"
        "    def value(self, totals): return {'size': totals['n'].sum * FACTOR}\n"
    )
    project.suite["datasets"]["first"]["metrics"] = ["size.py:Size"]
    for factor in (1, 3):
        Path("size.py").write_text(code.replace("FACTOR", str(factor)))
        assert project.run("--out", "out", "--json").results[0]["scores"] == {"size": 14 * factor}


def test_a_damaged_record_is_redone_and_so_is_any_lost_file(project, finished):
    pack = next(path for path in Path("out/batches").iterdir() if b'"remarks"' in path.read_bytes())
    pack.write_bytes(pack.read_bytes().replace(b'"remarks"', b'"damaged"', 1))
    assert project.run("--out", "out", "--json").out == finished
    assert [call["kind"] for call in project.calls() if call["kind"] != "load"] == ["predict"]

    project.forget()
    for path in (next(Path("out/samples").glob("*.parquet")), Path("out/results.json")):
        path.write_bytes(path.read_bytes()[:50])
        assert project.run("--out", "out", "--json").out == finished
        assert path.stat().st_size > 50
    for path in (
        Path("out/summary.csv"),
        Path("out/report.html"),
        Path("out/predictions/echo_first.parquet"),
    ):
        path.unlink()
        project.run("--out", "out")
        assert path.exists()
    assert project.calls() == []


def test_a_run_that_was_resumed_with_other_threads_says_so(project):
    Path("raise").touch()
    project.run("--out", "out", "--threads", 2)
    Path("raise").unlink()
    notes = {
        (each["model"], each["dataset"]): each["notes"]
        for each in project.run("--out", "out", "--json").results
    }
    assert "several thread counts (1, 2)" in notes["shifted", "first"][0]
    assert notes["echo", "first"] == []


def test_a_finished_job_is_one_file_and_fresh_computes_only_what_was_asked_again(project, finished):
    assert len(list(Path("out/batches").rglob("*"))) == 2 * 2 * 2  # Models, datasets and stages.
    shifted = project.suite["models"].pop("shifted")
    assert project.run("--out", "out", "--fresh").status == 0
    assert set(predicted(project).values()) == {1}
    assert predicted(project).total() == BATCHES
    project.forget()
    project.suite["models"]["shifted"] = shifted
    assert (project.run("--out", "out", "--json").out, project.calls()) == (finished, [])
    assert len(list(Path("out/batches").rglob("*"))) == 2 * 2 * 2


def test_where_flock_does_not_work_a_second_run_leaves_the_first_ones_queue(project, monkeypatch):
    unbroken = project.unbroken()
    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # As between two hosts with Lustre's localflock.
    Path("be-slow").touch()
    with project.start("--out", "out", "--json", "--executor", "inline") as first:
        try:
            until(lambda: project.calls("predict"))
            (queue,) = Path("out/.queues").iterdir()
            project.suite["datasets"]["first"]["prompt"] = project.suite["datasets"]["second"]["prompt"] = (
                "{text}"
            )
            assert project.run("--out", "out").status == 0
            assert queue.exists()
        finally:
            Path("go-on").touch()
        assert first.communicate(timeout=120)[0] == unbroken


def test_a_second_run_on_a_folder_in_use_is_refused(project):
    unbroken = project.unbroken()
    Path("be-slow").touch()
    with project.start("--out", "out", "--json", "--executor", "inline") as first:
        try:
            until(lambda: project.calls("predict"))
            assert project.run("--out", "out").is_refused_with("Another run is using out")
        finally:
            Path("go-on").touch()
        assert first.communicate(timeout=120)[0] == unbroken


def test_killed_at_random_moments_and_resumed_it_redoes_only_the_batches_in_flight(project):
    unbroken, chance, in_flight = project.unbroken(), random.Random(0), 0
    for workers in (4, 3, 1, 2, 3, 1, 2):
        before = len(project.calls())
        with project.start("--out", "out", "--workers", workers, NAP="0.05") as run:
            more = chance.randint(1, 5) + workers
            until(lambda: len(project.calls()) >= before + more or run.poll() is not None)  # noqa: B023
            time.sleep(chance.uniform(0, 0.06))
            run.kill()
        until(lambda: are_gone({call["pid"] for call in project.calls()}))
        in_flight += workers
    assert project.run("--out", "out", "--json", "--workers", 3).out == unbroken
    counts = predicted(project)
    assert len(counts) == 2 * BATCHES <= counts.total() <= 2 * BATCHES + in_flight

    project.forget()
    assert (project.run("--out", "out", "--json", "--workers", 2).out, project.calls()) == (unbroken, [])


@pytest.mark.parametrize("executor", ["local", "inline"])
def test_out_of_disk_it_fails_plainly_and_goes_on_once_there_is_room(project, executor):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a small disk of its own needs root")
    unbroken = project.unbroken()
    Path("disk").mkdir()
    script = """
        mount -t tmpfs -o size=4k tmpfs disk
        for size in 4 40 110 130 160 200 240 280 330 9000; do
            mount -o remount,size=${size}k disk
            status=0; "$@" >printed 2>>errors || status=$?
            echo $status
        done
    """
    argv = project.argv("--out", "disk/out", "--json", "--executor", executor)
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-ec", script, "sh", *argv],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=500,
    )
    statuses, errors = done.stdout.split(), Path("errors").read_text()
    assert (statuses[:5], statuses[-1], set(statuses)) == (["1"] * 5, "0", {"0", "1"}), errors
    assert (
        errors.count("error:") == errors.count("No space left on device. Make room") == statuses.count("1")
    ), errors
    assert Path("printed").read_text() == unbroken
    counts = predicted(project)
    assert len(counts) == 2 * BATCHES <= counts.total() <= 2 * BATCHES + statuses.count("1")


def test_a_work_folder_of_format_1_resumes_without_a_model_call(samescore):
    """The fixture was written by the first release, and must never be written again."""
    shutil.copytree(Path(__file__).with_name("format-1"), ".", dirs_exist_ok=True)
    stored = json.loads(Path("out/results.json").read_text())["results"]
    batches = {path.parent.name + path.name: path.read_bytes() for path in Path("out/batches").rglob("*.*")}
    assert samescore("report", "out").status == 0
    for _ in range(2):
        ran = samescore("run", "suite.yaml", "--out", "out", "--json", "--executor", "inline")
        # Another machine's log may differ in the last bit.
        assert [each["scores"] for each in ran.results] == [
            pytest.approx(each["scores"], 1e-14) for each in stored
        ]
        Path("out/results.json").unlink()
    packs = [zipfile.Path(path) for path in Path("out/batches").iterdir()]
    assert {each.name: each.read_bytes() for pack in packs for each in pack.iterdir()} == batches


def test_a_checkpoint_of_format_1_resumes_without_a_model_call(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1") / "checkpoint", tmp_path, dirs_exist_ok=True)
    options = {"checkpoint": tmp_path, "checkpoint_key": "doubles", "batch_size": 2, "progress": False}
    result = ss.evaluate(pytest.fail, [(1.0, 1.0), (2.0, 2.0), (3.0, 3.0)], "mae", **options)
    assert result["mae"] == (1 + 2 + 3) / 3


@pytest.mark.parametrize(
    "model",
    [
        "W = np.load('w.npy')\ndef model(batch): return [float(W[0])] * 2",
        "@functools.cache\ndef W(): return np.load('w.npy')\ndef model(batch): return [float(W()[0])] * 2",
        "class model:\n    def __init__(self, device): self.w = safetensors.numpy.load_file('w.st')['w']\n"
        "    def __call__(self, batch): return [float(self.w[0])] * 2",
    ],
)
def test_new_weights_at_the_path_that_a_users_model_reads_are_noticed(samescore, model):
    Path("own.py").write_text(f"import functools, numpy as np, safetensors.numpy\n{model}\n")
    Path("data.csv").write_text("y\n" + "".join(f"{row}\n" for row in range(4)))
    flags = [
        "--data",
        "data.csv",
        "--target",
        "y",
        "--task",
        "regression",
        "--metrics",
        "mean",
        "--batch-size",
        2,
    ]
    for weight, is_new in ((1.0, True), (1.0, False), (3.0, True)):
        np.save("w.npy", [weight])
        safetensors.numpy.save_file({"w": np.array([weight])}, "w.st")
        ran = samescore("run", "--model", "own.py:model", *flags, "--out", "out", "--json", "--device", "cpu")
        assert (ran.result["scores"], "Nothing has changed" not in ran.err) == ({"mean": weight}, is_new)
