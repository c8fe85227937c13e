"""`samescore run` against lm-evaluation-harness, as whole commands, with the model already downloaded."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.race import Race

_ROOT = Path(__file__).resolve().parents[1]
_PIQA = _ROOT.parent / "shared" / "data" / "piqa"
_MODEL, _QUESTIONS = "distilbert/distilgpt2", 200
_PEER_BATCH_SIZE = 8


def races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as name:
        folder = _prepared(Path(name))
        yield Race(
            f"the command on {_QUESTIONS} PIQA questions with distilgpt2",
            lambda: _ours(folder, Path(tempfile.mkdtemp(dir=folder))),
            {"lm-eval": lambda: _theirs(folder, Path(tempfile.mkdtemp(dir=folder)))},
            target=1.3,
        )


def report() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder, times = _prepared(Path(name)), []
        for _ in range(4):
            start = time.perf_counter()
            _ours(folder, folder / "out")
            times.append(time.perf_counter() - start)
    yield f"\nThe finished PIQA suite, run again (target: under 2 s): {min(times[1:]):.2f} s."


def _prepared(folder: Path) -> Path:
    """Both read the same file, with lm-eval's own prompt for PIQA. JSON is YAML too."""
    from samescore._models.backends import find_model
    from samescore._models.spec import ModelSpec

    find_model(ModelSpec(path=_MODEL), download=True)
    lines, labels = ((_PIQA / name).read_text().splitlines() for name in ("valid.jsonl", "valid-labels.lst"))
    rows = [json.loads(line) | {"label": int(label)} for line, label in zip(lines, labels, strict=True)]
    (data := folder / "piqa.jsonl").write_text("\n".join(map(json.dumps, rows[:_QUESTIONS])))
    dataset = {
        "task": "multiple_choice",
        "data": str(data),
        "prompt": "Question: {goal}\nAnswer:",
        "choices": ["sol1", "sol2"],
        "target": "label",
    }
    (folder / "suite.yaml").write_text(json.dumps({"models": {"gpt": _MODEL}, "datasets": {"piqa": dataset}}))
    task = {
        "task": "piqa_file",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{goal}}\nAnswer:",
        "doc_to_choice": "{{[sol1, sol2]}}",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    (folder / "task.yaml").write_text(json.dumps(task))
    return folder


def _ours(folder: Path, out: Path) -> list[float]:
    flags = ["--device", "cpu", "--threads", "1", "--out", out, "--json"]
    printed = _run([sys.executable, "-m", "samescore", "run", folder / "suite.yaml", *flags], folder)
    scores = json.loads(printed)["results"][0]["scores"]
    return [scores["accuracy"], scores["accuracy_norm"]]


def _theirs(folder: Path, out: Path) -> list[float]:
    model = ["--model", "hf", "--model_args", f"pretrained={_MODEL},dtype=float32", "--device", "cpu"]
    flags = ["--tasks", folder / "task.yaml", "--batch_size", _PEER_BATCH_SIZE, "--output_path", out]
    _run([sys.executable, "-m", "lm_eval", *model, *flags], folder)
    scores = json.loads(next(out.rglob("results*.json")).read_text())["results"]["piqa_file"]
    return [scores["acc,none"], scores["acc_norm,none"]]


def _run(command: Sequence[object], folder: Path) -> str:
    variables = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(list(map(str, command)), env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout
