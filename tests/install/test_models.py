"""The main job, from an installation with the `models` extra."""

import subprocess

import pytest

pytestmark = pytest.mark.install

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DEMO = [
    *("run", "--model", MODEL, "--data", "examples/reviews.tsv", "--task", "classification"),
    *("--input", "review", "--target", "label", "--batch-size", "8"),
    *("--metrics", "accuracy,f1(average=binary),mcc,auroc(scores=logits)"),
]
PIPELINE = f"""
import csv, transformers
rows = list(csv.DictReader(open("examples/reviews.tsv"), delimiter="\\t", quoting=csv.QUOTE_NONE))
guesses = transformers.pipeline("text-classification", {MODEL!r})([row["review"] for row in rows])
print(sum(guess["label"].lower() == row["label"] for guess, row in zip(guesses, rows)) / len(rows))
"""


def test_a_hub_model_gets_the_same_scores_on_two_workers_from_a_read_only_cache(with_models):
    hub = with_models.writable("hub")
    (alone,) = with_models.results(*DEMO, online=True, HF_HOME=hub)
    subprocess.run(["chmod", "-R", "a-w", hub], check=True)
    offline = {"HF_HOME": hub, "HF_HUB_OFFLINE": "1"}
    (shared,) = with_models.results(*DEMO, "--workers", "2", **offline)
    assert (shared["count"], shared["scores"]) == (40, alone["scores"])
    assert shared["scores"]["accuracy"] == float(with_models.run("python", "-c", PIPELINE, **offline))


def test_a_model_with_nowhere_to_go_is_refused_naming_the_folder(with_models):
    error = with_models.run("samescore", *DEMO, online=True, status=2)
    assert f"{with_models.root}/home/.cache" in error.partition("error: ")[2]
    assert "Traceback" not in error
