"""A real model on our benchmarks and on lm-eval's tasks, beside lm-eval's own run."""

import contextlib
import json
import subprocess
import sys

import pytest
from pyarrow import parquet

from samescore._benchmarks.lm_eval import index
from tests.ranks import clean_environment

MODEL = "EleutherAI/pythia-70m"
#: Each of our scores, and the task and key of lm-eval that it must equal.
EQUAL = {
    ("arc_easy", "accuracy"): ("arc_easy", "acc,none"),
    ("arc_easy", "accuracy_norm"): ("arc_easy", "acc_norm,none"),
    ("winogrande", "accuracy"): ("winogrande", "acc,none"),
    ("lambada", "accuracy"): ("lambada_openai", "acc,none"),
    ("lambada", "perplexity"): ("lambada_openai", "perplexity,none"),
    ("truthfulqa_mc2", "acc"): ("truthfulqa_mc2", "acc,none"),
}


def ours(data, benchmarks, *flags):
    command = [sys.executable, "-m", "samescore", "run", "--model", MODEL, "--data-dir", data / "hub"]
    command += ["--json", "--benchmarks", benchmarks, *map(str, flags)]
    environment = clean_environment(NLTK_DATA=str(data / "nltk_data"))
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)["results"]


def theirs(data, tasks, **options):
    import lm_eval
    from lm_eval.tasks import TaskManager

    folders = [index.definitions()[task].folder for task in tasks]
    with contextlib.chdir(data / "hub"):
        return lm_eval.simple_evaluate(
            "hf",
            {"pretrained": MODEL, "dtype": "float32"},
            tasks,
            device="cpu",
            task_manager=TaskManager(include_path=folders, include_defaults=False),
            bootstrap_iters=0,
            **options,
        )


@pytest.mark.slow
def test_the_benchmarks_have_lm_evals_scores_and_the_same_bits_on_any_workers(data):
    benchmarks = "mmlu:anatomy,arc_easy,winogrande,lambada,lm-eval:truthfulqa_mc2"
    results, on_two = (
        ours(data, benchmarks, "--limit", 6, "--batch-size", 2, "--workers", each) for each in (1, 2)
    )
    assert on_two == results
    expected = theirs(data, sorted({task for task, _ in EQUAL.values()}), limit=6)["results"]
    scores = {each["dataset"]: each["scores"] for each in results}
    for (dataset, key), (task, their_key) in EQUAL.items():
        assert scores[dataset][key] == pytest.approx(expected[task][their_key], rel=5e-3), (dataset, key)


@pytest.mark.upstream
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("task", "limit"), [("gsm8k", 20), ("ifeval", 19)])
def test_the_model_writes_lm_evals_texts_and_gets_its_scores(data, task, limit, tmp_path, monkeypatch):
    """lm-eval's checker of IFEval's 20th prompt draws a letter at random."""
    monkeypatch.setattr("nltk.data.path", [str(data / "nltk_data")])
    [result] = ours(data, f"lm-eval:{task}", "--limit", limit, "--out", tmp_path)
    expected = theirs(data, [task], limit=limit, batch_size=limit)
    [saved] = json.loads((tmp_path / "results.json").read_text())["results"]
    texts = parquet.read_table(tmp_path / saved["samples"]["file"])["prediction"].to_pylist()
    assert texts == [each["resps"][0][0] for each in expected["samples"][task][:limit]]
    for key, score in result["scores"].items():
        assert score == pytest.approx(expected["results"][task][key if "," in key else f"{key},none"]), key


@pytest.mark.upstream
def test_an_mmlu_subject_has_lm_evals_accuracy(data):
    [result] = ours(data, "mmlu:anatomy", "--limit", 20)
    expected = theirs(data, ["mmlu_anatomy"], limit=20, num_fewshot=5)["results"]["mmlu_anatomy"]
    assert result["scores"]["accuracy"] == expected["acc,none"]
