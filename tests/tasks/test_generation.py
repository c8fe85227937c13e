"""Finding the answer in an output, and several outputs for each question."""

import gzip
import json
import re

import pytest
import yaml

import samescore as ss
from samescore._data import extract
from samescore._data.dataset import Predicted
from samescore._errors import InputError
from samescore.metrics._repeats import repeated
from tests.ranks import ROOT
from tests.tasks.datasets import asked, dataset, graded, model, rows, scored

KEYS = {"input": "q", "target": "a"}


def test_reasoning_is_kept_and_not_graded():
    rows(q=["p"], a=["7"])
    found = dataset("generation", extract=r"\d+", metrics=f"{ROOT}/examples/word_list.py:Optimism", **KEYS)
    output = "<think>maybe 3\n\nno</think>so 7"
    for batch in (graded(found, ["so 7"], output=[output]), graded(found, [output])):
        assert (batch.prediction, batch.inputs["output"], batch.texts["output"]) == (
            ["7"],
            [output],
            [output],
        )


def test_an_output_without_an_answer_is_counted_apart_from_an_empty_one():
    rows(q=list("pqrs"), a=["72"] * 4)
    found = dataset("generation", extract={"prediction": r"\d*", "match": "last"}, **KEYS)
    batch = graded(found, ["8 nines make 72.", "no idea", "", " "])
    assert (batch.prediction, list(batch.remarks.values())) == (["72", "", "", ""], [1, 2])


def test_a_pattern_that_backtracks_is_stopped(monkeypatch):
    monkeypatch.setattr(extract, "_TIME_LIMIT", 0.05)
    rows(q=["p", "q"], a=["x", "y"])
    with pytest.raises(InputError, match=r"line 2: prediction was searched for .* backtracks less"):
        graded(dataset("generation", extract=r"(a|aa)+$", **KEYS), ["a", "a" * 60 + "b"])


def test_code_keeps_its_indentation_and_gets_its_column():
    rows(q=["p"], a=["assert f() == 1"], head=["def f():\n"])
    found = dataset("generation", metrics="exact_match,code_tests(prefix=head)", **KEYS)
    batch = graded(found, ["    return 1\n"])
    predictions = [batch.columns[found.reading_of(metric)][0] for _, metric in found.metrics]
    assert (predictions, batch.inputs) == ([["return 1"], ["    return 1\n"]], {"head": ["def f():\n"]})


def test_a_column_that_hides_the_seeds_of_repeats_is_noted():
    rows(q=["p"], a=["x"], seed=[7])
    assert "a column `seed`" in dataset("generation", temperature=1, repeats=2, **KEYS).notes[-1]


def test_more_repeats_leave_the_earlier_requests_as_they_were():
    rows(q=["p", "q"], a=["x", "y"])
    one, three, five = (asked(dataset("generation", temperature=1, repeats=n, **KEYS)) for n in (None, 3, 5))
    assert (five.take(range(2)), five.take(range(6)), len(set(five.seeds))) == (one, three, 10)
    for greedy in ({}, {"temperature": "0.00"}):
        with pytest.raises(InputError, match="Greedy decoding gives the same output"):
            dataset("generation", repeats=3, **greedy, **KEYS)
    with pytest.raises(InputError, match="only 3 outputs"):
        dataset("generation", temperature=1, repeats={"count": 3, "k": [1, 4]}, **KEYS)


def test_a_questions_outputs_are_graded_together_in_whatever_order_they_come():
    rows(q=["p", "q"], a=["7", "9"])
    repeats = {"count": 5, "k": [2, 5]}
    found = dataset("generation", temperature=1, repeats=repeats, metrics="exact_match", **KEYS)
    outputs = ["7", "9", "1", "9", "7", "2", "2", "3", "3", "4"]
    saved = [Predicted(some, [outputs[row] for row in some]) for some in ([9, 0, 3], [7, 5, 1, 2], [8, 6, 4])]
    batches = list(found.graded("m", model(), saved))
    assert [(each.rows.tolist(), each.prediction, each.target) for each in batches] == [
        ([1], [outputs[1::2]], ["9"]),
        ([0], [outputs[::2]], ["7"]),
    ]
    evaluator = ss.Evaluator([metric for _, metric in repeated(found.metrics, found.repeats.k)])
    for each in batches:
        evaluator.add(each.prediction, each.target)
    result = evaluator.compute()
    # Two of five are right: a pair misses both in 3 of 10 draws.
    assert [result[f"exact_match{key}"] for key in ("", "_pass@2", "_pass@5")] == pytest.approx([0.4, 0.7, 1])


def test_the_manuals_recipes_are_right_on_all_of_gsm8k(data):
    with gzip.open(data / "graded/gsm8k_example_solutions.jsonl.gz", "rt") as file:
        records = list(map(json.loads, file))
    answers = [each["ground_truth"].replace("\nA: ", "\n#### ") for each in records]
    for name in ("test.jsonl", "train.jsonl"):
        rows(name, question=[each["question"] for each in records], answer=answers)
    blocks = re.findall(r"```yaml\n(sums:.*?)```", (ROOT / "docs/suite-file.md").read_text(), re.S)
    assert len(blocks) == 2
    for block in blocks:
        found = dataset(**yaml.safe_load(block)["sums"])
        assert scored(found, answers)["numeric_match"] == 1
        assert (
            scored(found, [each["175b_verification"]["solution"] for each in records])["numeric_match"]
            == 742 / 1319
        )
