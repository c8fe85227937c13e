"""Choosing models and datasets by flags, and seeing what was evaluated."""

import json
from pathlib import Path

import pytest
from pyarrow import parquet

from samescore._suite.request import Request
from tests.models import tiny

pytestmark = pytest.mark.slow

INLINE = ["--executor", "inline", "--json"]
FIRST = (
    "def first(batch):\n    return [[-place for place, _ in enumerate(each)] for each in batch['choices']]\n"
)


def pairs(ran):
    return [(each["model"], each["dataset"]) for each in ran.results]


def test_every_model_flag_runs_and_one_that_fails_hides_no_other(project, samescore):
    models = ["--model", "code.py:Echo", "--model", "code.py:Shifted"]
    table = ["--data", "first.jsonl", "--task", "generation", "--prompt", "{text}", "--target", "reference"]
    both = samescore("run", *models, *table, "--metrics", "wer", *INLINE)
    assert pairs(both) == [("code.py:Echo", "first.jsonl"), ("code.py:Shifted", "first.jsonl")]
    ran = samescore("run", *models[:2], "--model", "code.py:Absent", *table, "--metrics", "wer", *INLINE)
    assert (ran.status, json.loads(ran.out)["results"]) == (1, both.results[:1])


def test_models_beside_a_suite_run_in_place_of_its_own(project, samescore, monkeypatch):
    whole = project.run("--json").results
    assert project.run("--json", "--model", "shifted").results == whole[2:]
    assert project.run("--model", "shifted", "--gpus", 0).is_refused_with("has a model shifted already")
    assert project.run("--gpus", 0).is_refused_with("--gpus needs --model")

    del project.suite["models"]
    project.arguments()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    ran = samescore("run", "../suite.yaml", "--model", "../code.py:Echo", *INLINE)
    assert [each["scores"] for each in ran.results] == [each["scores"] for each in whole[:2]]


def test_the_keys_of_a_model_beside_a_suite_are_never_dropped(project):
    project.suite["models"] = {"code.py:Echo": {"path": "code.py:Echo", "revision": "one"}}
    flags = ["--dry-run", "--model", "code.py:Echo", "--revision"]
    assert project.run(*flags, "one").status == 0
    assert project.run(*flags, "two").is_refused_with("has a model code.py:Echo already")


def test_every_path_of_a_model_beside_a_suite_starts_at_the_working_folder(project, monkeypatch):
    project.arguments()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("weights.bin").touch()
    models = {"mine": {"path": "../code.py:Echo", "files": "weights.bin"}}
    work = Request(suite=Path("../suite.yaml"), models=models).work()
    assert work.pairs[0].spec.files == [str(Path("weights.bin").resolve())]


def test_a_baseline_is_one_of_the_models_and_runs_beside_those_that_are_chosen(project):
    echo, shifted = project.run(
        "--json", "--only", "first", "--model", "shifted", "--baseline", "echo"
    ).results
    found = shifted["comparisons"]["wer"]
    assert (found["baseline"], found["difference"]) == (
        "echo",
        shifted["scores"]["wer"] - echo["scores"]["wer"],
    )
    assert project.run("--baseline", "eco").is_refused_with("Did you mean 'echo'")
    assert project.run("--baseline", "echo", "--model", "echo").is_refused_with("the only model")
    assert project.run("--format", "markdown").out.startswith("|")
    assert project.run("--format", "csv", "--json").is_refused_with("--json cannot go with --format csv")


def test_only_chooses_datasets_or_groups(project):
    ran = project.run("--json", "--only", "second")
    assert (pairs(ran), "groups" in json.loads(ran.out)) == (
        [("echo", "second"), ("shifted", "second")],
        False,
    )
    assert len(json.loads(project.run("--json", "--only", "both").out)["groups"]) == 2
    assert project.run("--only", "frist").is_refused_with("Did you mean 'first'")


def test_a_smaller_run_says_what_it_replaces_and_how_to_get_it_back(project):
    whole = project.run("--out", "out", "--json")
    assert "replaces" not in project.run("--out", "out").err
    small = project.run("--out", "out", "--limit", 8)
    assert "echo on 14 samples of first" in small.err
    assert "samescore run suite.yaml --no-intervals --out out --json" in small.err
    project.forget()
    assert (project.run("--out", "out", "--json").out, project.calls()) == (whole.out, [])


def test_benchmarks_run_by_name_from_a_folder_of_data(samescore, data):
    Path("own.py").write_text(FIRST)
    command = ["run", "--model", "own.py:first", "--data-dir", data / "hub", "--limit", 20, *INLINE]
    ran = samescore(*command, "--benchmarks", "arc_easy,mmlu:anatomy", "--few-shot", 1)
    assert pairs(ran) == [("own.py:first", "arc_easy"), ("own.py:first", "mmlu:anatomy")]
    (file,) = (data / "hub/cais/mmlu/anatomy").glob("test*.parquet")
    answers = parquet.read_table(file)["answer"].to_pylist()[:20]
    assert ran.results[1]["scores"]["accuracy"] == answers.count(0) / 20
    assert ran.results[1]["settings"]["follows_protocol"] is False
    assert samescore(*command, "--benchmarks", "mmul").is_refused_with("Did you mean 'mmlu'")
    assert samescore(*command).is_refused_with("--benchmarks or --data")


def test_options_are_shown_with_their_separator_and_their_own_context(samescore, data):
    Path("own.py").write_text(FIRST)
    flags = ["--benchmarks", "winogrande", "--data-dir", data / "hub", "--limit", 1, "--dry-run", "--json"]
    job, _ = json.loads(samescore("run", "--model", "own.py:first", *flags).out)["jobs"]
    assert [each["model_input"] + each["options"][0] for each in job["prompts"]] == [
        f"Sarah was a much better surgeon than Maria so {name} always got the easier cases."
        for name in ("Sarah", "Maria")
    ]


@pytest.fixture
def chat(samescore):
    tiny.scripted("model", {"s:Be brief.|u:1+1?|a:": "2"}, template=tiny.TEMPLATE)
    Path("sums.csv").write_text("question,answer\n1+1?,2\n1+2?,3\n")
    flags = ["--task", "generation", "--prompt", "{question}", "--system", "Be brief.", "--target", "answer"]
    flags += ["--max-new-tokens", 4, "--metrics", "exact_match", "--executor", "inline", "--device", "cpu"]
    return lambda *more: samescore("run", "--model", "model", "--data", "sums.csv", *flags, *more)


def test_the_exact_prompts_are_shown_and_saved_with_the_settings(chat):
    texts = ["s:Be brief.|u:1+1?|a:", "s:Be brief.|u:1+2?|a:"]
    dry = chat("--dry-run").out
    assert (f"{texts[0]}[end of prompt]" in dry, texts[1] in dry) == (True, False)
    (predict, _) = json.loads(chat("--dry-run", "--json", "--show-prompts", 5).out)["jobs"]
    assert [each["model_input"] for each in predict["prompts"]] == texts

    ran = chat("--show-prompts", 2, "--out", "out", "--json")
    assert all(text in ran.err for text in texts)
    # A token is a byte, and each output is one digit and the end token.
    assert f"2/2 samples, {2 * (len(texts[0]) + 2)} tokens, on cpu" in ran.err
    saved = parquet.read_table(next(Path("out/samples").glob("*.parquet"))).to_pydict()
    assert (saved["model_input"], saved["output"], saved["finish_reason"]) == (texts, ["2"] * 2, ["stop"] * 2)
    assert ran.result["tokens"] == {"input": 2 * len(texts[0]), "output": 2 * 2}
    expected = {
        "dtype": "float32",
        "system": "Be brief.",
        "max_new_tokens": 4,
        "temperature": 0,
        "batch_size": 32,
    }
    settings = ran.result["settings"]
    assert settings | expected == settings
    assert (settings["path"], bool(settings["chat_template"])) == (str(Path("model").absolute()), True)


def test_a_dry_run_refuses_what_the_run_would_refuse(chat, samescore):
    table = ["--data", "sums.csv", "--input", "question", "--target", "answer", "--dry-run"]
    assert samescore("run", "--model", "model", *table).is_refused_with("classification")
    Path("ckpt").mkdir()
    missing = samescore("run", "--model", "ckpt/step-100", *table)
    assert missing.is_refused_with("no such folder", "ckpt/step-100")
    assert "login" not in missing.err


def test_the_help_lists_the_flags_in_groups(samescore):
    lines = samescore("run", "--help").out.splitlines()
    assert lines[lines.index("Workers:") + 1].split()[0] == "--workers"
