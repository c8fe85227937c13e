import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from tests.ranks import ROOT, clean_environment, run_ranks

pytestmark = pytest.mark.slow

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS = """
import os, pathlib, time

def mates(batch):
    print("noise on stdout")
    return [x + 1e-9 * sum(batch["x"]) for x in batch["x"]]

class Threads:
    def __init__(self, device):
        assert device == "cpu"
    def __call__(self, batch):
        return [float(os.environ["OMP_NUM_THREADS"])] * len(batch["x"])

def nan_at_30(batch):
    return [float("nan") if x == 30 else x for x in batch["x"]]

def crashes(batch):
    return [1 / (x - 30) for x in batch["x"]]

def one_short(batch):
    return batch["x"][1:]

def sleeps(batch):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(600)
"""
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
TEXTS = ["good film", "bad", "film " * 30, "bad bad film", "good"]


@pytest.fixture
def own(samescore):
    Path("models.py").write_text(MODELS)
    Path("data.csv").write_text("x,y\n" + "".join(f"{x},{x * x % 17}\n" for x in range(50)))
    flags = [
        "--data",
        "data.csv",
        "--task",
        "regression",
        "--target",
        "y",
        "--batch-size",
        8,
        "--device",
        "cpu",
    ]
    return lambda name, *more: samescore("run", "--model", f"models.py:{name}", *flags, *more)


def test_a_users_function_gives_the_same_bits_on_any_number_of_workers(own):
    alone = own("mates", "--json").result
    assert list(alone["scores"]) == ["mse", "pearson", "spearman"]
    assert own("mates", "--json", "--workers", 3).result == alone


def test_a_users_class_gets_the_device_and_a_fixed_thread_count(own):
    for workers in (1, 2):
        result = own("Threads", "--metrics", "mean", "--threads", 3, "--json", "--workers", workers).result
        assert (result["scores"], result["threads"]) == ({"mean": 3}, 3)


def test_a_limit_is_noted(own):
    result = own("mates", "--limit", 10, "--json").result
    assert result["count"] == 10
    assert "first 10 of 50 rows" in result["notes"][0]


def test_a_bad_prediction_is_named_by_its_line_from_any_worker(own):
    assert own("nan_at_30", "--workers", 2).is_refused_with("data.csv, line 32: prediction is NaN")
    assert own("one_short").is_refused_with("returned 7 predictions for 8 rows")
    assert own("mate").is_refused_with("Did you mean 'mates'")


def test_a_model_that_crashes_fails_the_work_and_shows_where(own):
    ran = own("crashes", "--workers", 2)
    assert (ran.status, ran.out) == (1, "")
    assert all(part in ran.err for part in ["worker ", "ZeroDivisionError", "models.py", "samples 24, 25"]), (
        ran.err
    )


def test_ctrl_c_leaves_no_worker_and_none_listens(own):
    flags = [
        "--model",
        "models.py:sleeps",
        "--data",
        "data.csv",
        "--target",
        "y",
        "--batch-size",
        "8",
        "--device",
        "cpu",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "samescore", "run", *flags, "--workers", "2"], env=clean_environment()
    ) as parent:
        try:
            end = time.monotonic() + 200
            while len(list(Path().glob("*.pid"))) < 2 and time.monotonic() < end and parent.poll() is None:
                time.sleep(0.05)
            family = psutil.Process(parent.pid).children(recursive=True)
            assert len(family) >= 2
            assert not [
                link
                for each in family
                for link in each.net_connections()
                if link.status == psutil.CONN_LISTEN
            ]
            parent.send_signal(signal.SIGINT)
            assert parent.wait(60) == 130
        finally:
            parent.kill()
    assert not [each for each in psutil.wait_procs(family, 10)[1] if each.status() != psutil.STATUS_ZOMBIE]


def tiny(folder, labels, head=True):
    """A small BERT with random weights, saved in a folder, and a function that gives its logits for one row."""
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = BertConfig(
        vocab_size=len(WORDS),
        max_position_embeddings=16,
        initializer_range=1.0,
        id2label=dict(enumerate(labels)),
        **sizes,
    )
    model, tokenizer = (
        BertForSequenceClassification(config).eval(),
        BertTokenizer({word: place for place, word in enumerate(WORDS)}),
    )
    (model if head else model.bert).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return lambda *texts: (
        model(**tokenizer(*texts, truncation=True, max_length=16, return_tensors="pt")).logits[0].detach()
    )


def table(labels):
    Path("data.tsv").write_text(
        "a\tb\tlabel\n"
        + "".join(f"{a}\t{b}\t{label}\n" for a, b, label in zip(TEXTS, TEXTS[::-1], labels, strict=True))
    )
    return [
        "run",
        "--model",
        "model",
        "--data",
        "data.tsv",
        "--target",
        "label",
        "--input",
        "a",
        "--batch-size",
        2,
        "--executor",
        "inline",
        "--json",
    ]


def test_labels_may_be_numbers_or_the_models_names(samescore):
    logits, target = tiny("model", ["BAD", "GOOD"]), [1, 0, 1, 1, 0]
    loss = torch.nn.functional.cross_entropy(
        torch.stack([logits(text) for text in TEXTS]), torch.tensor(target)
    )
    numbers = samescore(*table(target), "--metrics", "log_loss,recall(average=binary,positive=0)").result
    names = samescore(
        *table([["bad", "Good"][label] for label in target]),
        "--metrics",
        "log_loss,recall(average=binary,positive=bad)",
    ).result
    assert numbers["scores"]["log_loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert names["scores"] == numbers["scores"]
    assert numbers["notes"] == ["1 of 5 samples were cut to the model's limit of 16 tokens."]
    assert samescore(*table(["bad", "good", "meh", "bad", "bad"])).is_refused_with(
        "data.tsv, line 4: target is 'meh'", "1 (GOOD)"
    )
    assert samescore(*table([0, 0, 0, 0, -1])).is_refused_with("data.tsv, line 6: target is -1")


def test_a_regression_head_on_pairs(samescore):
    logits, target = tiny("model", ["score"]), [0.5, 1, 2, 3.5, 4]
    errors = [abs(logits(a, b).item() - each) for a, b, each in zip(TEXTS, TEXTS[::-1], target, strict=True)]
    result = samescore(*table(target), "--input", "b", "--task", "regression", "--metrics", "mae").result
    assert result["scores"]["mae"] == pytest.approx(sum(errors) / 5, rel=1e-5)


def test_a_model_without_a_head_or_without_files_is_refused(samescore):
    tiny("model", ["BAD", "GOOD"], head=False)
    assert samescore(*table([0] * 5)).is_refused_with("no weights for a head")
    tiny("model", ["BAD", "GOOD"])
    Path("model/model.safetensors").write_bytes(b"damaged")
    assert samescore(*table([0] * 5)).is_refused_with("Cannot load the model")


def test_the_example_of_a_users_model_and_metric(samescore, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = (ROOT / "examples/word_list.py").read_text().split('"""')[1].partition("samescore ")[2]
    scores = samescore(*shlex.split(text.replace("\\\\", "")), "--json").result["scores"]
    # Nine positive reviews and one negative one hold a word of praise.
    assert scores == {"accuracy": (9 + 19) / 40, "optimism": (10 - 20) / 40}


def test_the_example_of_a_users_loop_gives_one_result_on_one_rank_and_three():
    alone, shared = (run_ranks(ROOT / "examples/own_loop.py", size, limit=300)[0].stdout for size in (1, 3))
    assert alone == shared
    assert json.loads(alone)["count"] == 1043


def test_sst2_gives_the_model_cards_figure_with_the_same_bits_on_1_2_and_3_workers(samescore, data):
    command = [
        "run",
        "--model",
        SST2,
        "--data",
        data / "glue/SST-2/dev.tsv",
        "--task",
        "classification",
        "--input",
        "sentence",
    ]
    command += [
        "--target",
        "label",
        "--metrics",
        "accuracy,f1(average=binary),mcc,auroc(scores=logits),log_loss",
        "--json",
    ]
    first, *others = (samescore(*command, "--workers", workers).result for workers in (1, 2, 3))
    assert others == [first, first]
    assert first["details"]["accuracy"] == {"correct": 794, "total": 872}
    figures = json.loads((data / "reference-figures.json").read_text())["sst2"]
    expected = [figures[key] for key in ("accuracy", "f1", "mcc", "auroc_softmax", "loss")]
    assert list(first["scores"].values()) == pytest.approx(expected, abs=1e-6)
