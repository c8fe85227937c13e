"""`--log-to`, against the real libraries: offline or on local files, and with their telemetry off."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from samescore._errors import InputError
from samescore._report.reading import parse_document
from samescore._report.trackers import check_trackers, log_results
from tests.report.folders import document, write_csv
from tests.report.test_summary import result

QUIET = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
}
TREE = {
    "format": 1,
    "results": [
        *(result(f"../step-{step}", "wmt:de", **{"pass@1": step / 10}) for step in (300, 20, 100)),
        result("base", "wmt:de", bleu=5.0, ter=None) | {"settings": {"few_shot": 5}},
    ],
}


def logged(tmp_path, tracker, reading):
    """Log in a process of its own, as these libraries keep global state, and return what `reading` prints there."""
    code = f"""
import json, pathlib
from samescore._report.reading import parse_document
from samescore._report.trackers import log_results
log_results(parse_document({TREE!r}), [{tracker!r}], pathlib.Path("out"))
{reading}
"""
    own = {name: value for name, value in os.environ.items() if not name.startswith(("WANDB_", "MLFLOW_"))}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=own | QUIET | {"HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, "did not reach" in done.stderr) == (0, False), done.stderr
    return json.loads(done.stdout)


def test_tensorboard_gets_a_curve_for_a_sweep(tmp_path):
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    log_results(parse_document(TREE), ["tensorboard"], tmp_path)
    found = {
        (path.parent.name, value.tag, event.step): make_ndarray(value.tensor).item()
        for path in (tmp_path / "tensorboard").glob("*/events*")
        for event in EventFileLoader(str(path)).Load()
        for value in event.summary.value
    }
    assert [found["step-N", "wmt:de/pass@1", step] for step in (20, 100, 300)] == [2, 10, 30]
    assert [found["base", f"wmt:de/bleu{end}", 0] for end in ("_low", "", "_high")] == [4, 5, 6]
    assert not any(map(math.isnan, found.values()))


@pytest.mark.slow
def test_mlflow_gets_scores_and_settings(tmp_path):
    reading = """
import mlflow
runs = {run.info.run_name: run for run in mlflow.search_runs(output_format="list")}
curve = mlflow.MlflowClient().get_metric_history(runs["../step-N"].info.run_id, "wmt_de/pass_at_1")
base = runs["base"]
print(json.dumps([[(each.step, each.value) for each in curve], base.data.metrics, base.data.params, base.info.status]))
"""
    curve, metrics, params, status = logged(tmp_path, "mlflow", reading)
    assert sorted(curve) == [[20, 2], [100, 10], [300, 30]]
    assert metrics == {"wmt_de/bleu": 5, "wmt_de/bleu_low": 4, "wmt_de/bleu_high": 6}
    assert (params["wmt_de/few_shot"], status) == ("5", "FINISHED")


@pytest.mark.slow
def test_weights_and_biases_gets_scores_and_settings(tmp_path):
    reading = """
logs = pathlib.Path("wandb").glob("offline-*/*.wandb")
print(json.dumps([each.read_text("latin-1") for each in logs]))
"""
    base, sweep = sorted(logged(tmp_path, "wandb", reading), key=lambda log: "step-N" in log)
    # An item of the log is a name, two bytes of tag and one of length, and a value in JSON.
    assert "wmt:de/bleu_low\x82\x01\x014" in base
    assert "wmt:de/few_shot\x82\x01\x015" in base
    assert "wmt:de/pass@1\x82\x01\x0230" in sweep


def test_a_tracker_that_fails_is_a_warning(tmp_path, caplog):
    Path(tmp_path, "tensorboard").write_text("in the way")
    log_results(parse_document(TREE), ["tensorboard"], tmp_path)
    assert "The results did not reach tensorboard" in caplog.text


def test_a_missing_library_is_named_before_the_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="the extra `wandb`"):
        check_trackers(["tensorboard", "wandb"])


def test_the_command_keeps_its_results_when_a_tracker_fails(samescore):
    write_csv("a.csv", p=[1, 0], t=[1, 1])
    command = [
        "score",
        "a.csv",
        "--prediction",
        "p",
        "--target",
        "t",
        "--metrics",
        "accuracy",
        "--out",
        "out",
    ]
    samescore(*command)
    Path("out/tensorboard").write_text("in the way")
    ran = samescore(*command, "--log-to", "tensorboard", "--json")
    assert "did not reach tensorboard" in ran.err
    assert ran.result["scores"] == document()["results"][0]["scores"] == {"accuracy": 0.5}
