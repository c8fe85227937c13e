"""Generated answers in the commands: reasoning, extraction, repeats, programs, and scorers that fail."""

import json
import sys
from pathlib import Path

import pytest
from pyarrow import parquet

CODE = """
import samescore as ss

def draws(batch):
    with open("asked.log", "a") as log:
        log.writelines(f"{each}\\n" for each in zip(batch["question"], batch["seed"]))
    return [str(seed % 2) for seed in batch["seed"]]

class Same(ss.Scorer):
    gpus = 0
    def load(self, device): ...
    def score(self, prediction, target, inputs):
        return [ours == theirs for ours, theirs in zip(prediction, target)]

class Broken(Same):
    def load(self, device):
        raise OSError("no weights")
"""
COLUMNS = ["--prediction", "output", "--target", "answer", "--executor", "inline", "--json"]


@pytest.fixture
def score(samescore):
    Path("own.py").write_text(CODE)

    def run(rows, *flags):
        keys = ("output", "answer", "question")
        Path("t.jsonl").write_text(
            "".join(f"{json.dumps(dict(zip(keys, row, strict=False)))}\n" for row in rows)
        )
        return samescore("score", "t.jsonl", *COLUMNS, *flags)

    return run


def saved():
    return parquet.read_table(next(Path("out/samples").glob("*.parquet"))).to_pydict()


def test_saved_reasoning_is_kept_and_not_graded(score):
    rows = [("<think>maybe 3\n\nno</think>so 7", 7), ("<think>perhaps 7", 7), ("8", 8), ("none", 9)]
    result = score(rows, "--extract", r"\d+", "--metrics", "exact_match,accuracy", "--out", "out").result
    assert result["scores"] == {"exact_match": 0.5, "accuracy": 0.5}
    for start in (
        "1 of 4 samples had reasoning",
        "1 of 4 samples ended while",
        "2 of 4 samples had an output in",
    ):
        assert any(note.startswith(start) for note in result["notes"])
    table = saved()
    assert (table["prediction"], table["output"]) == (["7", "", "8", ""], [output for output, _ in rows])
    assert table["reasoning"] == ["maybe 3\n\nno", "perhaps 7", None, None]
    assert score([("<think>B</think>A", "A")], "--metrics", "accuracy").result["scores"] == {"accuracy": 1}


def test_extract_serves_labels_and_numbers_and_names_a_bad_line(score):
    letters = [("The answer is B.", "B"), ("The answer is C.", "A")]
    assert score(letters, "--extract", "is ([A-D])", "--metrics", "accuracy").result["scores"] == {
        "accuracy": 0.5
    }
    numbers = ["--extract", r"[\d.]+", "--metrics", "mae"]
    assert score([("about 2.5", 2), ("1 or so", 2)], *numbers).result["scores"] == {"mae": 0.75}
    assert score([("2", 2), ("unsure", 2)], *numbers).is_refused_with("t.jsonl, line 2", "a number is needed")
    assert score(letters, "--extract", "(", "--metrics", "accuracy").is_refused_with(
        "not a regular expression"
    )


def test_rows_of_one_question_are_its_repeats(score):
    rows = [(output, "7", "a") for output in "77123"] + [("1", "1", "b")] * 6
    flags = ["--repeats-by", "question", "--metrics", "exact_match,own.py:Same"]
    result = score(rows[::2] + rows[1::2], *flags, "--out", "out").result
    assert result["count"] == 2
    for key in ("exact_match", "same"):
        assert [result["scores"][key + kind] for kind in ("", "_pass@5", "_maj@5")] == [(0.4 + 1) / 2, 1, 1]
    assert saved()["id"] == ["a", "b"]
    assert score([*rows, ("1", "2", "b")], *flags).is_refused_with("t.jsonl, line 12", "share their target")


def test_more_repeats_reuse_the_outputs_that_exist(score, samescore):
    Path("q.csv").write_text("question,answer\n" + "".join(f"q{row},1\n" for row in range(5)))
    entry = {
        "task": "generation",
        "data": "q.csv",
        "prompt": "{question}",
        "target": "answer",
        "temperature": 1,
    }
    entry |= {"metrics": ["exact_match", "own.py:Same"], "batch_size": 2}
    Path("suite.yaml").write_text(json.dumps({"models": {"m": "own.py:draws"}, "datasets": {"q": entry}}))
    for count in (2, 3):
        result = samescore("run", "suite.yaml", "--repeats", count, "--out", "out", *COLUMNS[-3:]).result
    asked = Path("asked.log").read_text().splitlines()
    assert len(asked) == len(set(asked)) == 5 * 3
    right = [[int(line[-2]) % 2 for line in asked if f"'q{row}'" in line] for row in range(5)]
    assert saved()["prediction"] == [list(map(str, each)) for each in right]
    for key in ("exact_match", "same"):
        assert [result["scores"][key + kind] for kind in ("", "_pass@3", "_maj@3")] == pytest.approx(
            [sum(map(sum, right)) / 15, sum(map(any, right)) / 5, sum(sum(each) > 1 for each in right) / 5]
        )
    raw = parquet.read_table("out/predictions/m_q.parquet").to_pydict()
    assert (raw["id"][:4], raw["repeat"][:4]) == ([0, 0, 0, 1], [0, 1, 2, 0])


def test_programs_run_only_if_that_is_allowed(score):
    rows = [("def f():\n    return 1", "assert f() == 1"), ("def f():\n    return 2", "assert f() == 1")]
    assert score(rows, "--metrics", "code_tests").is_refused_with("--allow-code")
    assert score(rows, "--metrics", "code_tests", "--allow-code").result["scores"] == {"code_tests": 0.5}


def test_a_scorer_that_fails_hides_no_other_metric(score):
    ran = score(
        [("a", "a"), ("b", "c")], "--metrics", "own.py:Broken,exact_match,own.py:Same", "--out", "out"
    )
    document = json.loads(ran.out)
    (result,), (failure,) = document["results"], document["failures"]
    assert (ran.status, result["scores"]) == (1, {"exact_match": 0.5, "same": 0.5})
    assert (result["notes"], failure["error"]) == (
        ["broken failed, and has no score."],
        "broken: OSError: no weights",
    )


def test_extracted_code_keeps_its_indentation(score):
    rows = [("Here:\n    return 1\n", "assert f() == 1", "def f():\n")]
    flags = ["--input", "question", "--extract", r"(?s)\n(.+)", "--allow-code"]
    result = score(rows, *flags, "--metrics", "code_tests(prefix=question)").result
    assert result["scores"] == {"code_tests": 1}


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--by", "other is '5', but an earlier row of 'a' has '1'. Repeats must share their other."),
        ("--cluster", "Repeats must share their other."),
        ("--weight", "weight is 5.0, but an earlier row of 'a' has 1.0. Repeats must share their weight."),
    ],
)
def test_repeats_that_disagree_in_a_slice_or_a_weight_are_refused(samescore, flag, expected):
    Path("t.csv").write_text(
        "question,output,answer,same,other\na,7,7,2,1\nb,1,1,3,1\na,8,7,2,5\nb,1,1,3,1\n"
    )
    command = ["score", "t.csv", *COLUMNS, "--repeats-by", "question", "--metrics", "exact_match", flag]
    assert samescore(*command, "other").is_refused_with("t.csv, line 4", expected)
    assert samescore(*command, "same").result["count"] == 2


def test_a_judge_is_the_suites_model_even_where_a_folder_has_that_name(samescore):
    Path("grader").mkdir()
    Path("own.py").write_text("def seven(batch): return ['[[7]]'] * len(batch['prompt'])")
    Path("q.csv").write_text("question\nWhy?\n")
    entry = {"task": "generation", "data": "q.csv", "prompt": "{question}", "models": "m"}
    suite = {
        "models": {"m": "own.py:seven", "grader": "own.py:seven"},
        "datasets": {"q": entry | {"metrics": "judge(model=grader, rubric=Good)"}},
    }
    Path("suite.yaml").write_text(json.dumps(suite))
    assert samescore("run", "suite.yaml", "--device", "cpu", *COLUMNS[-3:]).result["scores"] == {"judge": 7}


def test_a_judge_stays_the_suites_model_when_other_models_are_chosen(samescore):
    Path("own.py").write_text(
        "def seven(batch): return ['[[7]]'] * len(batch['prompt'])\n"
        "def two(batch): return ['[[2]]'] * len(batch['prompt'])\n"
    )
    Path("q.csv").write_text("question\nWhy?\n")
    entry = {"task": "generation", "data": "q.csv", "prompt": "{question}"}
    entry["metrics"] = "judge(model=grader, rubric=Good)"
    suite = {
        "models": {"m": "own.py:two", "grader": "own.py:seven"},
        "datasets": {"q": entry, "other": entry | {"models": "grader"}},
    }
    Path("suite.yaml").write_text(json.dumps(suite))
    flags = ["--device", "cpu", *COLUMNS[-3:]]
    chosen = samescore("run", "suite.yaml", "--model", "m", "--out", "out", *flags)
    assert (chosen.result["model"], chosen.result["scores"]) == ("m", {"judge": 7})
    assert samescore("run", "out/suite.yaml", *flags).result["scores"] == {"judge": 7}


def test_an_input_that_is_given_twice_is_refused(samescore):
    Path("p.csv").write_text("p,t,a,b\n1,1,x,y\n")
    command = ["score", "p.csv", "--prediction", "p", "--target", "t", "--metrics", "accuracy"]
    assert samescore(*command, "--input", "x=a", "--input", "x=b").is_refused_with(
        "The input x is given twice"
    )
    assert samescore(*command, "--source", "p.csv", "--input", "source=a").is_refused_with(
        "source is given twice"
    )


def test_messages_about_benchmarks_name_only_flags_that_exist(samescore, monkeypatch):
    command = ["run", "--model", "org/model", "--benchmarks", "gsm8k"]
    assert samescore(*command, "--data-dir", ".").is_refused_with(
        "error: --data-dir has no folder openai/gsm8k"
    )
    monkeypatch.setitem(sys.modules, "datasets", None)
    assert samescore(*command).is_refused_with("error: Reading a hub dataset needs", "'.[datasets]'")
    assert samescore("run", "gsm8k", "--model", "org/model").is_refused_with("write --benchmarks gsm8k.")


def test_a_note_on_the_column_seed_does_not_call_it_a_flag(samescore):
    Path("own.py").write_text(CODE)
    Path("q.csv").write_text("question,answer,seed\nWhy?,1,3\n")
    flags = ["--task", "generation", "--target", "answer", "--repeats", 2, "--metrics", "exact_match"]
    ran = samescore("run", "--model", "own.py:draws", "--data", "q.csv", *flags, *COLUMNS[-3:])
    assert any("has a column `seed`," in note for note in ran.result["notes"])
