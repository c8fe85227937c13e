"""A suite from the command line: its results, stages, dry run and failures."""

import csv
import json
import statistics
from pathlib import Path

import jiwer
import pytest
from pyarrow import parquet

from tests.suite.project import BATCHES, SIZES

pytestmark = pytest.mark.slow


def samples(result):
    return parquet.read_table(Path("out", result["samples"]["file"])).to_pydict()


def test_the_scores_are_those_of_the_saved_predictions_and_groups_pool_them(project):
    assert project.run("--out", "out").status == 0
    document = json.loads(Path("out/results.json").read_text())
    first, second = (samples(each) for each in document["results"][:2])
    assert [text.split()[2] for text in first["prediction"]] == [str(row) for row in range(SIZES["first"])]
    assert (
        parquet.read_table("out/predictions/echo_first.parquet")["prediction"].to_pylist()
        == first["prediction"]
    )

    errors = [jiwer.wer(each["target"], each["prediction"]) for each in (first, second)]
    assert [each["scores"]["wer"] for each in document["results"][:2]] == pytest.approx(errors)
    shared = [
        len(set(a.split()) & set(b.split())) / 7
        for a, b in zip(first["prediction"], first["target"], strict=True)
    ]
    assert first["overlap"] == pytest.approx(shared, abs=1e-6)
    assert document["results"][0]["scores"]["overlap"] == pytest.approx(statistics.fmean(first["overlap"]))

    group = document["groups"][0]
    assert (group["model"], group["group"], group["count"]) == ("echo", "both", 21)
    together = jiwer.wer(first["target"] + second["target"], first["prediction"] + second["prediction"])
    assert (group["pooled"]["wer"], group["mean"]["wer"]) == pytest.approx(
        (together, statistics.fmean(errors))
    )
    assert group["pooled"]["overlap"] == pytest.approx(statistics.fmean(first["overlap"] + second["overlap"]))


def test_the_folder_has_the_suite_logs_summaries_and_page(project, samescore):
    ran = project.run("--out", "out")
    assert ran.out.split()[:6] == ["dataset", "version", "metric", "mode", "echo", "shifted"]
    header, *_ = csv.reader(Path("out/summary.csv").read_text("utf-8-sig").splitlines())
    assert header[-2:] == ["echo", "shifted"]
    assert all(Path("out", name).stat().st_size for name in ("summary.json", "summary.md", "report.html"))
    assert "finished batch 7" in Path("out/logs/predict_echo_first.log").read_text()
    assert "finished batch 4" in Path("out/logs/score_shifted_second_overlap.log").read_text()

    project.forget()
    again = samescore("run", "out/suite.yaml", "--out", "out", "--no-intervals")
    assert (again.out, project.calls()) == (ran.out, [])


def test_a_model_is_loaded_once_for_all_its_datasets_and_a_scorer_once_for_all(project):
    project.run()
    assert [call["what"] for call in project.calls("load")] == ["Echo", "Shifted", "Overlap"]
    assert len(project.calls("predict")) == 2 * BATCHES


def test_stages_run_alone_give_what_one_run_gives(project):
    unbroken = project.unbroken()
    assert project.run("--stage", "predict").is_refused_with("needs --out")
    assert project.run("--stage", "score", "--out", "out").is_refused_with(
        "0 of the 7", "--stage predict first"
    )

    assert project.run("--stage", "predict", "--out", "out").status == 0
    assert len(list(Path("out/predictions").iterdir())) == 4
    assert (project.calls("score"), Path("out/results.json").exists()) == ([], False)
    assert project.run("--stage", "report", "--out", "out").is_refused_with("--stage score first")

    project.forget()
    assert project.run("--stage", "score", "--out", "out", "--json").out == unbroken
    assert {call["kind"] for call in project.calls()} <= {"load", "score"}
    assert not Path("out/summary.csv").exists()

    project.forget()
    assert project.run("--stage", "report", "--out", "out", "--json").out == unbroken
    assert (project.calls(), Path("out/summary.csv").exists()) == ([], True)

    Path("code.py").write_text(Path("code.py").read_text() + "# Another model.\n")
    assert project.run("--stage", "report", "--out", "out").is_refused_with("--stage predict first")


@pytest.mark.filterwarnings("ignore:A GPU was allotted")
def test_a_dry_run_lists_jobs_devices_and_what_is_done_and_does_nothing(project, monkeypatch):
    def jobs(*more):
        ran = project.run("--dry-run", "--json", "--out", "out", "--executor", "local", *more)
        found = json.loads(ran.out)["jobs"]
        return [
            (job["stage"], job["metrics"], job["device"], job["done"], job["batches"])
            for job in found
            if (job["model"], job["dataset"]) == ("echo", "first")
        ]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    gpu = "1 of the GPUs 5,7"
    assert jobs() == [
        ("predict", [], gpu, 0, 7),
        ("score", ["overlap"], gpu, 0, 7),
        ("score", ["wer"], "cpu", 0, 1),
    ]
    assert (project.calls(), Path("out").exists()) == ([], False)
    project.run("--out", "out", "--stage", "predict")
    assert [job[3] for job in jobs()] == [7, 0, 0]
    project.run("--out", "out")
    assert [job[2:4] for job in jobs("--device", "cpu")] == [("cpu", 7), ("cpu", 7), ("cpu", 1)]
    assert "0 of 7 done" in project.run("--dry-run").out


def test_what_cannot_work_is_refused_before_any_model_is_loaded(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    project.suite["models"]["shifted"]["gpus"] = 3
    assert project.run("--executor", "local").is_refused_with("the model shifted 3 GPUs", "5,7")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for executor in ("inline", "local"):
        assert project.run("--device", "cuda", "--executor", executor).is_refused_with("hides every GPU")
    assert project.run("--metrics", "bleu").is_refused_with("--metrics cannot be given beside a suite")
    project.suite["datasets"]["second"]["prompt"] = "{txet}"
    assert project.run("--out", "out").is_refused_with("txet", "text")
    assert (project.calls(), Path("out").exists()) == ([], False)


def test_a_failed_job_shows_its_cause_and_log_and_the_others_finish(project):
    unbroken = project.unbroken()
    Path("raise").touch()
    ran = project.run("--out", "out", "--json")
    document = json.loads(ran.out)
    (failure,) = document["failures"]
    assert (ran.status, len(document["results"]), len(document["groups"])) == (1, 3, 1)
    assert [failure[key] for key in ("model", "dataset", "stage")] == ["shifted", "first", "predict"]
    assert "ValueError: five is too many" in failure["error"]
    assert 'raise ValueError("five is too many")' in Path(failure["log"]).read_text()
    shown = project.run("--out", "out")
    assert (shown.status, "five is too many" in shown.out, failure["log"] in shown.out) == (1, True, True)
    assert project.run("--out", "out", "--stage", "report").status == 1

    Path("raise").unlink()
    assert project.run("--out", "out", "--json").out == unbroken


def test_failures_leave_the_summarys_columns_in_order_and_its_groups_in_sight(project):
    project.suite["models"] = {"lost": {"path": "code.py:Absent"}, "echo": {"path": "code.py:Echo"}}
    Path("exit").touch()
    header, *rows = (line.split() for line in project.run("--out", "out").out.split("\n\n")[0].splitlines())
    assert (header[-2:], rows[-1]) == (["lost", "echo"], ["both", "failed", "failed"])


def test_a_model_that_exits_with_status_0_has_failed(project):
    Path("exit").touch()
    ran = project.run("--json", "--out", "out")
    assert (ran.status, "SystemExit" in json.loads(ran.out)["failures"][0]["error"]) == (1, True)


def test_a_metric_that_crashes_fails_its_dataset_alone(project):
    Path("broken.py").write_text(
        "import samescore as ss\n"
        "class Broken(ss.Metric):\n"
        "    def measure(self, prediction, target, inputs): raise KeyError('oops')\n"
        "    def value(self, totals): return {}\n"
    )
    project.suite["datasets"]["second"]["metrics"] = ["broken.py:Broken"]
    document = json.loads(project.run("--json", "--out", "out").out)
    assert [each["dataset"] for each in document["results"]] == ["first", "first"]
    assert {(each["stage"], each["error"]) for each in document["failures"]} == {
        ("score", "KeyError: 'oops'")
    }


def test_without_a_folder_nothing_is_left_unless_the_run_fails(project, tmp_path):
    unbroken = project.unbroken()
    assert not list(tmp_path.glob("samescore-*"))
    Path("raise").touch()
    ran = project.run()
    (kept,) = tmp_path.glob("samescore-*")
    assert f"--out {kept}" in ran.err
    Path("raise").unlink()
    project.forget()
    assert project.run("--out", kept, "--json").out == unbroken
    assert {call["what"][0] for call in project.calls("predict")} == {"Shifted"}


def test_the_whole_output_is_saved_beside_the_extracted_answer(project):
    project.suite["datasets"]["first"]["extract"] = r"mate\d"
    project.run("--out", "out")
    table = samples(json.loads(Path("out/results.json").read_text())["results"][0])
    assert table["prediction"] == [output.split()[-2] for output in table["output"]]
