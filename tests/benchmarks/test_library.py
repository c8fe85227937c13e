"""Benchmarks by name: their entries, parts, overrides, and their data."""

import json
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from samescore import InputError
from samescore._benchmarks.catalogue import definition, names
from samescore._benchmarks.entries import entries_of, read_datasets
from samescore._cli import application
from samescore._data.dataset import Predicted
from samescore._models.backends import find_model
from samescore._models.prompts import as_chat, as_text
from samescore._models.spec import ModelSpec
from samescore._suite.config.file import load_suite, parse_suite, resolved_yaml
from tests.ranks import ROOT
from tests.tasks.datasets import asked, graded, rows, scored


def suite(datasets, **more):
    return parse_suite({"models": {"m": "org/model"}, "datasets": datasets, **more}, Path())


def test_every_benchmark_is_a_valid_entry_that_survives_resolving(tmp_path):
    found = [definition(name) for name in names() if "hub" in definition(name).dataset]
    wanted = [f"{each.name}:{part}".rstrip(":") for each in found for part in each.parts or [""]]
    parsed = suite(entries_of([*wanted, "lm-eval:arc_easy"]))
    assert [name for name in wanted if parsed.datasets[name].benchmark.changed] == []
    (tmp_path / "suite.yaml").write_text(resolved_yaml(parsed))
    assert load_suite(tmp_path / "suite.yaml") == parsed


def test_the_manual_and_the_command_list_every_benchmark():
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert [name for name in names() if f"`{name}`" not in page] == []

    def printed(*words):
        return CliRunner().invoke(application(["benchmarks"]), ["benchmarks", *words]).stdout

    assert [each["name"] for each in json.loads(printed("--json"))["benchmarks"]] == names()
    assert [each["name"] for each in json.loads(printed("python", "--json"))["benchmarks"]] == [
        "humaneval",
        "mbpp",
    ]
    assert "cais/mmlu" in printed("mmlu")


def test_an_override_goes_where_it_means_something_and_is_recorded():
    overrides = {"few_shot": 2, "max_new_tokens": 512, "by": ["x"]}
    datasets = suite(entries_of(["gsm8k", "lambada", "wikitext2"], overrides)).datasets
    assert [each.benchmark.changed for each in datasets.values()] == [("few_shot",), ("few_shot",), ()]
    assert (datasets["gsm8k"].few_shot.count, datasets["gsm8k"].few_shot.split) == (2, "train")
    assert suite({"d": {"benchmark": "piqa", "hub": {"split": "train"}}}).datasets["d"].benchmark.changed == (
        "hub",
    )
    with pytest.raises(InputError, match="--temperature means nothing for piqa"):
        entries_of(["piqa"], {"temperature": 1})


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"seed": 1}, {"gsm8k": ("seed",)}),
        ({"few_shot": 0}, {"gsm8k": ("few_shot",), "mmlu": ("few_shot",)}),
        ({"max_new_tokens": 9}, {"gsm8k": ("max_new_tokens",), "aime24": ("max_new_tokens",)}),
    ],
)
def test_an_override_without_effect_does_not_leave_the_protocol(overrides, expected):
    datasets = suite(entries_of(["gsm8k", "mmlu", "piqa", "aime24", "truthfulqa"], overrides)).datasets
    changed = {name: each.benchmark.changed for name, each in datasets.items()}
    assert {name: keys for name, keys in changed.items() if keys} == expected


def test_a_benchmarks_system_text_is_filled_in_beside_another_prompt(tmp_path):
    rows(file := tmp_path / "rows.jsonl", subject=["world_history"], question=["When?"], answer=[0])
    keys = {"data": str(file), "prompt": "{question}", "few_shot": 0}
    entry = suite({"d": {"benchmark": "mmlu", **keys}}).datasets["d"]
    [found] = read_datasets("d", entry, limit=None, own_models=False)
    assert as_text(asked(found), 0).endswith("about world history.\n\nWhen?")


def test_a_benchmark_in_parts_becomes_several_datasets_also_in_a_group():
    parsed = suite({"truth": {"benchmark": "truthfulqa"}}, groups={"all": ["truth"]})
    assert list(parsed.datasets) == parsed.groups["all"] == ["truth:mc1", "truth:mc2"]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"benchmark": "gsm8"}, "^datasets.d.benchmark: There is no benchmark 'gsm8'. Did you mean 'gsm8k'"),
        ({"benchmark": "glue"}, "glue needs a part"),
        ({"benchmark": "glue:sst"}, "Did you mean 'sst2'"),
        ({"benchmark": "piqa:easy"}, "piqa has no parts"),
        ({"benchmark": "wmt24:cs-uk"}, "not on the hub. Give its files with --data-dir"),
        ({"benchmark": "piqa", "stop": "x"}, "`stop` is only for generation"),
        ({"benchmark": "lm-eval:piqa", "stop": "x"}, "cannot be changed for a task of lm-eval"),
    ],
)
def test_a_bad_entry_is_refused(entry, expected):
    with pytest.raises(InputError, match=expected):
        suite({"d": entry})


def test_a_dataset_that_the_folder_lacks_is_named(read, tmp_path):
    with pytest.raises(InputError, match=r"--data-dir has no folder .*baber/piqa"):
        read("piqa", data_dir=tmp_path)


def test_wmt24_is_sacrebleus_score_without_the_canary(read, data):
    import sacrebleu

    found = read("wmt24:cs-uk", data_dir=data, limit=200, metrics="bleu")
    outputs, references = (
        (data / "wmt24/cs-uk" / name).read_text().split("\n")[1:201]
        for name in ("systems/GPT-4.txt", "refA.txt")
    )
    assert scored(found, outputs)["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [references]).score)
    assert (found.by, found.cluster, found.settings(None)["follows_protocol"]) == (
        ["domain"],
        "document",
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["en-de", "en-ja", "en-zh"])
def test_wmt24s_references_score_perfectly(read, data, pair):
    references = (data / "wmt24" / pair / "refA.txt").read_text().split("\n")[1:21]
    result = scored(read(f"wmt24:{pair}", data_dir=data, limit=20), references)
    assert dict(result) == pytest.approx({"bleu": 100, "chrf": 100, "ter": 0})


@pytest.mark.slow
def test_mmlus_subjects_are_slices_and_each_gets_the_limit(read):
    whole, part = read("mmlu", limit=2), read("mmlu:anatomy", limit=2, few_shot=1)
    subjects = graded(whole, [[0, 0, 0, 0]] * whole.size).slices["subject"]
    assert (set(Counter(subjects).values()), whole.size, whole.macro, part.macro) == (
        {2},
        114,
        "subject",
        None,
    )
    assert asked(part).prompts == [
        each for each, name in zip(asked(whole).prompts, subjects, strict=True) if name == "anatomy"
    ]
    assert "It does not follow the protocol of mmlu:anatomy, because of --few-shot." in part.notes
    with pytest.raises(InputError, match="Did you mean 'anatomy'"):
        read("mmlu:anatomi")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mmlu:anatomy", "arc_easy", "winogrande"])
def test_a_model_without_likelihoods_answers_in_writing(read, name):
    found = read(name, limit=8)
    endpoint = find_model(ModelSpec(path="api", url="http://127.0.0.1:9/v1"), download=False)
    questions = found.model_input(endpoint)
    assert (questions.request, as_chat(questions, 0)[-1]["content"].count("\nB. ")) == ("generation", 1)
    right = graded(found, [[0] * len(each) for each in asked(found).choices]).target
    [batch] = found.graded(
        "api", endpoint, [Predicted(range(8), [f"So: Answer: {'ABCD'[each]}" for each in right])]
    )
    [(_, metric)] = found.metrics_for("api", endpoint)
    assert metric(batch.prediction, batch.target)["choice_match"] == 1
    assert ("gives no likelihoods" in str(batch.remarks), found.settings(endpoint)["follows_protocol"]) == (
        True,
        False,
    )


def own_answers(data, name, column):
    from pyarrow import parquet

    [file] = (data / "hub" / definition(name).dataset["hub"]["name"]).glob(
        "*/[tv][ea][sl]*.parquet" if name == "squad" else "*/test.parquet"
    )
    return parquet.read_table(file)[column].to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "column", "limit", "reply"),
    [
        ("gsm8k", "answer", None, " {}\n\n".format),
        ("math500", "solution", 20, " {}".format),
        ("mmlu_pro", "answer", None, "A is wrong, so the answer is ({}).".format),
        ("squad", "answers", 300, lambda answers: f" {answers['text'][-1]}."),
        ("humaneval", "canonical_solution", 4, "{}\ndef unfinished(".format),
        ("mbpp", "code", 4, "{}\n".format),
        ("mbpp", "code", 2, "Here it is:\n```python\n{}\n```".format),
    ],
)
def test_the_datas_own_solutions_are_right(read, data, name, column, limit, reply):
    found = read(name, limit=limit)
    result = scored(found, [reply(each) for each in own_answers(data, name, column)[:limit]])
    assert set(result.values()) == {1}


@pytest.mark.slow
def test_humaneval_takes_a_chat_models_whole_function(read, data):
    heads, bodies = (
        own_answers(data, "humaneval", column)[:2] for column in ("prompt", "canonical_solution")
    )
    replies = [f"Sure.\n```python\n{head}{body}```\nDone." for head, body in zip(heads, bodies, strict=True)]
    assert scored(read("humaneval", limit=2), replies)["code_tests"] == 1


@pytest.mark.slow
def test_humanevals_own_solutions_reach_the_grader_whole(read, data):
    bodies = own_answers(data, "humaneval", "canonical_solution")
    assert graded(read("humaneval"), bodies).prediction == bodies


@pytest.mark.slow
def test_glue_reads_each_tasks_columns(read):
    sizes = {part: read(f"glue:{part}").size for part in ("cola", "sst2", "mrpc", "stsb")}
    assert sizes == {"cola": 1043, "sst2": 872, "mrpc": 408, "stsb": 1500}


@pytest.mark.slow
def test_gpqa_and_aime_on_rows_in_their_format(read, tmp_path):
    def save(name, config, split, records):
        (folder := tmp_path / definition(name).dataset["hub"]["name"]).mkdir(parents=True)
        (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
        configs = [{"config_name": config, "data_files": [{"split": split, "path": "rows.jsonl"}]}]
        (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
        return read(name, data_dir=tmp_path)

    wrong = {f"Incorrect Answer {number}": f"wrong {number}" for number in (1, 2, 3)}
    found = save(
        "gpqa",
        "gpqa_diamond",
        "train",
        [{"Question": f"Q{n}?", "Correct Answer": "right\n", **wrong} for n in range(40)],
    )
    letters = [as_text(asked(found), row).partition(") right")[0][-1] for row in range(40)]
    assert (set(letters), scored(found, letters)["choice_match"]) == (set("ABCD"), 1)
    for found in (
        save("aime24", "default", "train", [{"Problem": "6 times 7?", "Answer": 42}]),
        save("aime25", "default", "test", [{"problem": "6 times 7?", "answer": "42"}]),
    ):
        assert scored(found, [r"So it is $\boxed{042}$."])["math_match"] == 1


def test_a_benchmarks_list_that_was_emptied_stays_empty_in_the_saved_suite(tmp_path):
    parsed = suite({"d": {"benchmark": "math500", "stop": [], "by": []}})
    (tmp_path / "suite.yaml").write_text(resolved_yaml(parsed))
    entry = load_suite(tmp_path / "suite.yaml").datasets["d"]
    assert (entry.stop, entry.by, entry.benchmark.changed) == ([], [], ("stop",))


def test_the_command_prints_a_parts_own_entry_and_refuses_an_unknown_part():
    def invoked(*words):
        return CliRunner().invoke(application(["benchmarks"]), ["benchmarks", *words])

    printed = invoked("wmt24:en-de").stdout
    assert 'prompt: "Translate into German. Give only the translation.\\nEnglish: {source}' in printed
    assert 'stop:\n- "\\n"\n' in printed
    [entry] = json.loads(invoked("glue:stsb", "--json").stdout)["benchmarks"]
    assert (entry["task"], entry["dataset"]["hub"]["config"]) == ("regression", "stsb")
    assert "has no part 'colaa'. Did you mean 'cola'?" in str(invoked("glue:colaa").exception)
