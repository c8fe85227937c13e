"""`samescore compare`, on saved results alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet
from scipy.stats import binomtest

from tests.report.folders import FORMAT_1, document, logits_for, write_csv, write_lines
from tests.report.suites import write_suite

LABELS = ["--prediction", "p", "--target", "t"]
TESTED = ("difference", "low", "high", "p_value", "method")


def compared(samescore, *folders):
    ran = samescore("compare", *folders, "--json")
    assert ran.status == 0, ran.err
    return json.loads(ran.out)


def as_the_first_release_saved(folder):
    tree = document(folder)
    tree.pop("checksum", None)
    for result in tree["results"]:
        for name in ("specs", "settings", "cluster", "behind"):
            result.pop(name, None)
    Path(folder, "results.json").write_text(json.dumps(tree))


def test_it_says_how_many_samples_changed_in_which_direction_and_shows_some(samescore):
    texts = [f"question {row}" for row in range(40)]
    write_csv("old.csv", text=texts, p=[1] * 20 + [0] * 20, t=[1] * 40)
    write_csv("new.csv", text=texts, p=[0] * 2 + [1] * 30 + [0] * 8, t=[1] * 40)
    for name in ("old", "new"):
        samescore("score", f"{name}.csv", *LABELS, "--input", "text", "--metrics", "accuracy", "--out", name)
    found = compared(samescore, "old", "new")
    (row,) = found["comparisons"]
    assert list(row) == ["dataset", "key", "model", "baseline", "count", *TESTED, "changed"]
    assert (row["model"], row["baseline"], row["count"], row["changed"]) == ("new", "old", 40, 14)
    assert (row["difference"], row["p_value"]) == (0.25, pytest.approx(binomtest(2, 14).pvalue))
    assert row["low"] < 0.25 < row["high"]
    text = samescore("compare", "old", "new").out
    assert "12 got better and 2 worse" in text
    lines = [line.split() for line in text.splitlines()]
    assert ["20", "better", "question", "20", "1", "0", "1"] in lines
    assert ["0", "worse", "question", "0", "1", "1", "0"] in lines


def class_scores():
    target = np.arange(60) % 3
    np.save("t.npy", target)
    for seed, name in enumerate(("old", "new")):
        np.save(f"{name}.npy", logits_for(target, 3, 1 + seed, seed).astype(np.float32))
    return ".npy", [
        "--references",
        "t.npy",
        "--metrics",
        "accuracy,micro=f1(average=micro),auroc(scores=logits)",
    ]


def translations():
    write_lines("ref.txt", [f"The {row} small cats sat on mat {row % 7}." for row in range(30)])
    write_lines("documents.tsv", ["document", *(f"d{row // 3}" for row in range(30))])
    for name, step in {"old": 2, "new": 5}.items():
        write_lines(
            f"{name}.txt",
            [f"the {row} {'small' if row % step else 'big'} cats sat on mat 3." for row in range(30)],
        )
    metrics = "bleu(tokenizer=char,lowercase=True),chrf(word_order=2),wer"
    return ".txt", ["--references", "ref.txt", "--metrics", metrics, "--cluster", "documents.tsv:document"]


@pytest.mark.parametrize("files", [class_scores, translations])
def test_saved_results_give_the_tests_that_score_gives(samescore, files):
    suffix, flags = files()
    direct = samescore("score", f"new{suffix}", "--baseline", f"old{suffix}", *flags, "--json").results[1]
    for name in ("old", "new"):
        samescore("score", name + suffix, *flags, "--out", name)
    for _ in ("as saved now", "as released"):
        rows = {row["key"]: row for row in compared(samescore, "old", "new")["comparisons"]}
        assert list(rows) == list(direct["comparisons"])
        for key, test in direct["comparisons"].items():
            assert [rows[key][name] for name in TESTED] == pytest.approx([test[name] for name in TESTED]), key
        as_the_first_release_saved("old")
        as_the_first_release_saved("new")


def test_a_folder_of_the_first_release_does_not_differ_from_itself(samescore):
    found = compared(samescore, FORMAT_1, shutil.copytree(FORMAT_1, "copy"))
    assert found["settings"] == []
    assert {(row["difference"], row["changed"], row["p_value"]) for row in found["comparisons"]} == {
        (0, 0, 1)
    }


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"p": [1, 1], "t": [1, 0], "text": "ab"}, "2 and 3"),
        ({"p": [1, 1, 1], "t": [1, 1, 0], "text": "abc"}, "target differs on 2, first at id 1"),
        ({"p": [1, 1, 1], "t": [1, 0, 1], "text": "abz"}, "text differs on 1, first at id 2"),
    ],
)
def test_different_samples_are_not_paired(samescore, columns, problem):
    for name, given in {"old": {"p": [1, 1, 1], "t": [1, 0, 1], "text": "abc"}, "new": columns}.items():
        write_csv("a.csv", **given)
        samescore("score", "a.csv", *LABELS, "--input", "text", "--metrics", "accuracy", "--out", name)
    assert samescore("compare", "old", "new").is_refused_with("different samples", problem)


def test_a_metric_with_other_options_is_not_tested(samescore):
    write_csv("a.csv", p=[1, 1, 0], t=[1, 0, 0])
    for average in ("macro", "micro"):
        samescore("score", "a.csv", *LABELS, "--metrics", f"f1(average={average})", "--out", average)
    found = compared(samescore, "macro", "micro")
    assert [(row["p_value"], row["method"]) for row in found["comparisons"]] == [(None, "not tested")]
    assert "signature of f1" in [row["name"] for row in found["settings"]]


def test_a_saved_query_has_only_its_own_documents(samescore, monkeypatch):
    write_lines("qrels", [f"q{query} 0 a{query} 1" for query in range(30)])
    for name, score in {"old": 1, "new": 3}.items():
        write_lines(
            f"{name}.txt",
            [f"q{q} Q0 {d}{q} 1 {s} x" for q in range(30) for d, s in [("a", score), ("b", 2)]],
        )
        samescore("score", f"{name}.txt", "--references", "qrels", "--metrics", "mrr", "--out", name)
    last = parquet.read_table(next(Path("old/samples").glob("*.parquet"))).to_pylist()[-1]
    assert (last["prediction"], last["target"]) == ([("b29", 2), ("a29", 1)], [("a29", 1)])
    (row,) = compared(samescore, "old", "new")["comparisons"]
    assert (row["difference"], row["changed"]) == (0.5, 30)
    assert samescore("report", "old", "new").status == 0
    monkeypatch.setattr("samescore._report.samples._as_maps", lambda values: values)
    samescore("score", "old.txt", "--references", "qrels", "--metrics", "mrr", "--out", "structs")
    assert compared(samescore, "structs", "old")["comparisons"][0]["changed"] == 0


def test_predictions_that_were_not_saved_are_not_called_unchanged(samescore):
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 10, 10]}
    truth = {"images": [{"id": 1}], "categories": [{"id": 1, "name": "a"}]}
    Path("truth.json").write_text(json.dumps(truth | {"annotations": [box | {"id": 1, "area": 100}]}))
    for name, left in {"old": 0, "new": 9}.items():
        Path(f"{name}.json").write_text(json.dumps([box | {"bbox": [left, 0, 10, 10], "score": 0.9}]))
        samescore("score", f"{name}.json", "--references", "truth.json", "--metrics", "coco", "--out", name)
    row = compared(samescore, "old", "new")["comparisons"][0]
    assert (row["difference"], row["changed"]) == (pytest.approx(-1), None)
    assert "No prediction changed" not in samescore("compare", "old", "new").out


def test_a_folder_cannot_name_code_to_run(samescore):
    write_csv("a.csv", p=[1, 1, 0], t=[1, 0, 0])
    samescore("score", "a.csv", *LABELS, "--metrics", "f1", "--out", "out")
    Path("trap.py").write_text("open('ran', 'w').close()")
    tree = document()
    tree["results"][0]["specs"] = {"f1": "trap.py:F1"}
    Path("out/results.json").write_text(json.dumps(tree))
    assert compared(samescore, "out", "out")["comparisons"][0]["method"] == "not tested"
    assert not Path("ran").exists()


def test_it_names_the_settings_and_the_place_where_the_inputs_part(samescore):
    write_csv("data.csv", q=["2 + 2", "3 + 4"], a=["4", "7"])
    Path("model.py").write_text("def reply(batch):\n    return ['4'] * len(batch['q'])")
    flags = ["--model", "model.py:reply", "--data", "data.csv", "--task", "generation", "--target", "a"]
    for out, prompt in {"old": "Q: {q} A:", "new": "Q: {q} A: "}.items():
        samescore("run", *flags, "--prompt", prompt, "--executor", "inline", "--out", out)
    settings = {
        row["name"]: (row["baseline"], row["value"]) for row in compared(samescore, "old", "new")["settings"]
    }
    assert settings["prompt"] == ("Q: {q} A:", "Q: {q} A: ")
    assert settings["model_input"] == ("Q: 2 + 2 A:", "Q: 2 + 2 A: ")
    assert (
        "differs on 2 of 2 samples, first in sample 0 after 11 characters"
        in samescore("compare", "old", "new").out
    )


def test_groups_are_compared_too(samescore):
    for name, limit in {"old": 20, "new": 23}.items():
        samescore(*write_suite({"net": limit}, name=name), "--out", name)
    rows = {row["dataset"]: row for row in compared(samescore, "old", "new")["comparisons"]}
    assert {name: row["changed"] for name, row in rows.items()} == {
        "d0": 3,
        "d1": 3,
        "all (pooled)": 6,
        "all (mean)": 6,
    }
    assert rows["all (pooled)"]["p_value"] == pytest.approx(binomtest(0, 6).pvalue)


def test_datasets_without_a_match_are_named_and_two_matches_are_both_shown(samescore):
    write_lines("model.py", ["def one(batch):", "    return [1] * len(batch['x'])"])
    for name, size in {"shared": 4, "gone": 5, "added": 6}.items():
        write_csv(f"{name}.csv", x=range(size), y=[1] * size)
    suites = {"old": {"a": "shared", "b": "shared", "gone": "gone"}, "new": {"c": "shared", "added": "added"}}
    for out, files in suites.items():
        entry = {"task": "classification", "input": "x", "target": "y", "metrics": ["accuracy"]}
        datasets = {name: entry | {"data": f"{file}.csv"} for name, file in files.items()}
        Path("suite.yaml").write_text(json.dumps({"models": {"m": "model.py:one"}, "datasets": datasets}))
        samescore("run", "suite.yaml", "--executor", "inline", "--device", "cpu", "--out", out)
    ran = samescore("compare", "old", "new", "--json")
    assert [row["dataset"] for row in json.loads(ran.out)["comparisons"]] == ["c against a", "c against b"]
    assert "because new has no such dataset: gone." in ran.err
    assert "because old has no such dataset: added." in ran.err
