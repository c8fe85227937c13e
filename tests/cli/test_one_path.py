"""A score depends on its own metric and data: not on the other metrics, nor on the command that computed it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import samescore as ss
from tests.ranks import clean_environment

CODE = """
import os
import numpy as np
import samescore as ss

def labels(batch):
    return [int(each) for each in batch["guess"]]

def values(batch):
    return [float(each) for each in batch["estimate"]]

def texts(batch):
    return batch["output"]

def flaky(batch):
    fails = os.environ.get("OUTAGE")
    return [None if fails and row == 1 else each for row, each in enumerate(labels(batch))]

def many_classes(batch):
    scores = np.zeros((len(batch["label"]), 1000), np.float32)
    scores[np.arange(len(scores)), batch["label"]] = 1
    return scores

class Same(ss.Scorer):
    gpus = 0
    def load(self, device): ...
    def score(self, prediction, target, inputs):
        with open("scored.log", "a") as log:
            log.write(f"{len(prediction)}\\n")
        return [a == b for a, b in zip(prediction, target)]

class AnyReference(ss.Metric):
    takes = "text"
    def measure(self, prediction, target, inputs):
        return {"found": ss.Sum([ours in theirs for ours, theirs in zip(prediction, target)])}
    def value(self, totals):
        return {"found": totals["found"].mean}
"""
LABELS = ["--prediction", "guess", "--target", "label"]
INLINE = ["--executor", "inline", "--json"]


@pytest.fixture(autouse=True)
def files(samescore):
    Path("own.py").write_text(CODE)
    Path("t.csv").write_text("guess,label\n1,1\n0,0\n1,0\n0,0\n")


def peak_megabytes(*arguments):
    """Through a small process, since a child's peak starts at the size of its parent."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-m", "samescore", *arguments, "--json"]
    out, peak = subprocess.check_output(command, env=clean_environment(), text=True).splitlines()
    return json.loads(out)["results"][0], int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


@pytest.mark.parametrize("metrics", ["accuracy", "accuracy,exact_match", "exact_match,mae,accuracy"])
def test_accuracy_is_the_same_beside_a_text_metric(samescore, metrics):
    Path("t.csv").write_text("guess,label\n1,1.0\n0,0.0\n1,0.0\n0,0.0\n")
    assert (
        samescore("score", "t.csv", *LABELS, "--metrics", metrics, "--json").result["scores"]["accuracy"]
        == 0.75
    )


@pytest.mark.parametrize(
    ("task", "metric", "score"), [("classification", "accuracy", 0.75), ("regression", "mse", 0.25)]
)
def test_a_users_scorer_gets_integers_and_changes_no_other_score(samescore, task, metric, score):
    command = ["run", "--model", "own.py:labels", "--data", "t.csv", "--target", "label", "--task", task]
    result = samescore(*command, "--metrics", f"{metric},own.py:Same", *INLINE).result
    assert result["scores"] == {metric: score, "same": 0.75}


def test_a_users_text_metric_takes_several_references(samescore):
    for name, text in {"out": "a, b\nc\nd\n", "one": "a, b\nx\nx\n", "two": "y\nc\ny\n"}.items():
        Path(f"{name}.txt").write_text(text)
    references = ["--references", "one.txt", "--references", "two.txt"]
    result = samescore("score", "out.txt", *references, "--metrics", "own.py:AnyReference", "--json").result
    assert result["scores"] == {"found": 2 / 3}


def test_score_resumes_a_scorer_unless_it_is_told_to_start_afresh(samescore):
    def scored(*more):
        Path("scored.log").write_text("")
        flags = ["--batch-size", 2, "--out", "out", *INLINE, *more]
        result = samescore("score", "t.csv", *LABELS, "--metrics", "own.py:Same", *flags).result
        return result["scores"]["same"], Path("scored.log").read_text().split()

    assert scored() == (0.75, ["2", "2"])
    assert scored() == scored("--metrics", "accuracy") == (0.75, [])
    assert scored("--fresh") == (0.75, ["2", "2"])
    Path("t.csv").write_text("guess,label\n1,1\n0,0\n0,0\n0,0\n")
    assert scored() == (1, ["2"])


def test_a_missing_prediction_is_never_saved(samescore, monkeypatch):
    command = [
        "run",
        "--model",
        "own.py:flaky",
        "--data",
        "t.csv",
        "--target",
        "label",
        "--out",
        "out",
        *INLINE,
    ]
    monkeypatch.setenv("OUTAGE", "1")
    assert samescore(*command).is_refused_with("t.csv, line 3: prediction is None")
    assert not [each for each in Path("out").glob("batches/**/*") if each.is_file()]
    monkeypatch.delenv("OUTAGE")
    assert samescore(*command).result["scores"] == {"accuracy": 0.75}


def test_damaged_or_edited_results_are_written_again(samescore):
    command = [
        "run",
        "--model",
        "own.py:labels",
        "--data",
        "t.csv",
        "--target",
        "label",
        "--out",
        "out",
        *INLINE,
    ]
    samescore(*command)
    whole = {path: path.read_bytes() for path in (Path("out/summary.md"), Path("out/report.html"))}
    for path, content in whole.items():
        path.write_bytes(content[: len(content) // 2])
    assert "Nothing has changed" in samescore(*command).err
    assert {path: path.read_bytes() for path in whole} == whole

    stored = Path("out/results.json")
    stored.write_text(stored.read_text().replace('"accuracy": 0.75', '"accuracy": 0.99'))
    assert samescore(*command).result["scores"] == {"accuracy": 0.75}
    assert json.loads(stored.read_text())["results"][0]["scores"] == {"accuracy": 0.75}


KINDS = {
    "labels": ("classification", "guess", "label", "accuracy,f1,mcc,kappa,precision,recall"),
    "values": ("regression", "estimate", "price", "mse,mae,r2,pearson,spearman,kendall"),
    "texts": ("generation", "output", "reference", "bleu,chrf,ter,wer,exact_match,token_f1"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", KINDS)
def test_evaluate_run_and_score_agree_on_one_table(samescore, model, seed):
    task, prediction, target, every = KINDS[model]
    rng = np.random.default_rng(seed)
    size = int(rng.integers(5, 700))
    metrics = ",".join(rng.permutation(every.split(","))[:3])

    def sentences():
        return [" ".join(rng.choice(list("abcd"), rng.integers(1, 9))) for _ in range(size)]

    table = {
        **{name: rng.integers(0, 4, size).tolist() for name in ("guess", "label")},
        **{name: rng.normal(size=size).tolist() for name in ("estimate", "price")},
        **{name: sentences() for name in ("output", "reference", "question")},
    }
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    Path("t.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    evaluated = ss.evaluate(
        None,
        rows,
        metrics,
        step=lambda _, batch: ([row[prediction] for row in batch], [row[target] for row in batch]),
        collate=list,
        batch_size=int(rng.integers(1, 50)),
        device="cpu",
        progress=False,
    )
    flags = ["--target", target, "--metrics", metrics, "--resamples", 20, *INLINE]
    scored = samescore("score", "t.jsonl", "--prediction", prediction, *flags).result
    flags += [
        "--task",
        task,
        "--batch-size",
        rng.integers(20, 90),
        *["--prompt", "{question}"] * (model == "texts"),
    ]
    ran = samescore("run", "--model", f"own.py:{model}", "--data", "t.jsonl", *flags).result
    assert ran["scores"] == scored["scores"] == {key: evaluated[key] for key in evaluated}
    assert ran["intervals"] == scored["intervals"]


@pytest.mark.slow
def test_class_scores_are_scored_batch_by_batch():
    Path("big.csv").write_text("label\n" + "".join(f"{row % 1000}\n" for row in range(50_000)))
    command = ["run", "--model", "own.py:many_classes", "--data", "big.csv", "--target", "label"]
    result, peak = peak_megabytes(*command, "--batch-size", "256", "--out", "out", "--executor", "inline")
    assert (result["count"], result["scores"]) == (50_000, {"accuracy": 1})
    assert peak < 400  # The libraries take 200 MB, and so would one copy of the scores.


@pytest.mark.slow
def test_one_long_id_costs_only_its_own_length():
    ids = ["x" * 5000, *(f"q{row}" for row in range(1, 50_000))]
    Path("big.csv").write_text("id,guess,label\n" + "".join(f"{each},1,1\n" for each in ids))
    result, peak = peak_megabytes(
        "score", "big.csv", *LABELS, "--id", "id", "--metrics", "accuracy", "--out", "out"
    )
    assert (result["count"], peak < 400) == (50_000, True)
