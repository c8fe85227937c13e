"""A real model on our benchmarks and on lm-eval's tasks, beside lm-eval's own run."""

import contextlib
import json
import subprocess
import sys

import pytest

from samescore._benchmarks.lm_eval import index
from tests.ranks import clean_environment

pytestmark = pytest.mark.slow

MODEL, LIMIT = "EleutherAI/pythia-70m", 6
#: Each of our scores, and the task and key of lm-eval that it must equal.
EQUAL = {
    ("arc_easy", "accuracy"): ("arc_easy", "acc,none"),
    ("arc_easy", "accuracy_norm"): ("arc_easy", "acc_norm,none"),
    ("winogrande", "accuracy"): ("winogrande", "acc,none"),
    ("lambada", "accuracy"): ("lambada_openai", "acc,none"),
    ("lambada", "perplexity"): ("lambada_openai", "perplexity,none"),
    ("truthfulqa_mc2", "acc"): ("truthfulqa_mc2", "acc,none"),
}


def test_the_benchmarks_have_lm_evals_scores_and_the_same_bits_on_any_workers(data):
    import lm_eval
    from lm_eval.tasks import TaskManager

    def printed(workers):
        command = [
            sys.executable,
            "-m",
            "samescore",
            "run",
            "--model",
            MODEL,
            "--data-dir",
            data / "hub",
            "--json",
        ]
        command += ["--benchmarks", "mmlu:anatomy,arc_easy,winogrande,lambada,lm-eval:truthfulqa_mc2"]
        command += ["--limit", str(LIMIT), "--batch-size", "2", "--workers", str(workers)]
        ran = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=280)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)["results"]

    results = printed(1)
    assert printed(2) == results
    tasks = sorted({task for task, _ in EQUAL.values()})
    manager = TaskManager(
        include_path=[index.definitions()[task].folder for task in tasks], include_defaults=False
    )
    with contextlib.chdir(data / "hub"):
        theirs = lm_eval.simple_evaluate(
            "hf",
            {"pretrained": MODEL, "dtype": "float32"},
            tasks,
            limit=LIMIT,
            device="cpu",
            task_manager=manager,
            bootstrap_iters=0,
        )["results"]
    ours = {each["dataset"]: each["scores"] for each in results}
    for (dataset, key), (task, their_key) in EQUAL.items():
        assert ours[dataset][key] == pytest.approx(theirs[task][their_key], rel=5e-3), (dataset, key)
