"""lm-eval's tasks against its own `simple_evaluate`.

Both get the same scripted model, whose reply is a hash of the request. So equal scores need equal prompts.
"""

import contextlib
import json
import random
import subprocess
import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import samescore as ss
from samescore._benchmarks.lm_eval import index, load, search
from samescore._cli import application
from samescore._data.dataset import Predicted
from samescore._models.requests import Request

pytestmark = pytest.mark.slow

TASKS = """
    mmlu mmlu_pro gsm8k gsm8k_cot minerva_math500 hendrycks_math500 arc_easy arc_challenge hellaswag winogrande piqa
    boolq lambada_openai truthfulqa_mc1 truthfulqa_mc2 ifeval bbh_cot_fewshot_date_understanding wikitext sst2 mrpc cola
"""
REPLIES = [
    "#### 18",
    "The answer is 3.",
    "the answer is (A)",
    "So the answer is (B).",
    "we think that the final answer should be $\\boxed{9}$",
    "there are no commas in this little sentence",
]


def likelihood(*texts):
    number = zlib.crc32("|".join(texts).encode())
    return -(number % 4096) / 256, number % 3 == 0


def generation(prompt, stop, limit):
    return REPLIES[zlib.crc32(f"{prompt}|{stop}|{limit}".encode()) % len(REPLIES)]


def chat_text(messages, add_generation_prompt=True):
    return (
        "".join(f"<{each['role']}>{each['content']}" for each in messages) + "<reply>" * add_generation_prompt
    )


def theirs(name, *, folder=None, chat=False, **options):
    import lm_eval
    from lm_eval.api.model import LM
    from lm_eval.models.utils import normalize_gen_kwargs
    from lm_eval.tasks import TaskManager

    class Scripted(LM):
        tokenizer_name, apply_chat_template = "scripted", staticmethod(chat_text)

        def loglikelihood(self, requests):
            return [likelihood(*each.args) for each in requests]

        def loglikelihood_rolling(self, requests):
            return [likelihood(*each.args)[0] for each in requests]

        def generate_until(self, requests):
            asked = [(each.args[0], normalize_gen_kwargs(each.args[1])) for each in requests]
            return [generation(prompt, how["until"], how["max_gen_toks"]) for prompt, how in asked]

    folders = folder or sorted(
        {each.folder for each in index.reachable([name], index.definitions()).values()} - {None}
    )
    results = lm_eval.simple_evaluate(
        Scripted(),
        tasks=[name],
        task_manager=TaskManager(include_path=folders, include_defaults=False),
        apply_chat_template=chat,
        bootstrap_iters=0,
        log_samples=False,
        torch_random_seed=None,
        **options,
    )["results"]
    scores = {
        task: {
            key.removesuffix(",none"): value
            for key, value in own.items()
            if "," in key and "_stderr" not in key
        }
        for task, own in results.items()
    }
    return {task: own for task, own in scores.items() if own}


def answered(asked):
    rows, details = range(asked.size), {}
    if asked.request == Request.GENERATION:
        prediction = [
            generation(*each) for each in zip(asked.prompts, asked.stops, asked.token_limits, strict=True)
        ]
    elif asked.request == Request.WHOLE_TEXT:
        prediction = [np.float32([-likelihood(*texts)[0]]) for texts in asked.texts]
    else:
        contexts = asked.contexts or [[asked.prompts[row]] * len(asked.choices[row]) for row in rows]
        pairs = [list(map(likelihood, contexts[row], asked.choices[row])) for row in rows]
        prediction = [[value for value, _ in each] for each in pairs]
        details = {"greedy": [[flag for _, flag in each] for each in pairs]}
    return [Predicted(rows, prediction, details)]


def ours(name, *, chat=False, limit=None, data_dir=None, **options):
    model, results = SimpleNamespace(spec=SimpleNamespace(chat=chat), chat_text=chat_text), {}
    for dataset in load(name, limit=limit, data_dir=data_dir, **options):
        asked = dataset.model_input(model)
        (batch,) = dataset.graded("scripted", model, answered(asked) if asked else [])
        evaluator = ss.Evaluator([metric for _, metric in dataset.metrics])
        evaluator.add(batch.prediction, batch.target, ids=list(batch.rows), inputs=batch.inputs)
        results[dataset.name] = evaluator.compute()
    return results


def assert_equal(found, expected):
    assert found.keys() == expected.keys()
    for name, scores in expected.items():
        assert dict(found[name]) == pytest.approx(scores, rel=1e-12), name


@pytest.fixture
def hub(data, monkeypatch):
    monkeypatch.setattr("nltk.data.path", [str(data / "nltk_data")])
    return data / "hub"


@pytest.mark.parametrize("name", TASKS.split())
def test_a_task_or_group_scores_as_in_lm_eval(name, hub):
    limit = 2 if name.startswith("mmlu") else 12
    with contextlib.chdir(hub):
        expected = theirs(name, limit=limit)
    assert_equal(ours(name, limit=limit, data_dir=hub), expected)


@pytest.mark.parametrize("name", ["arc_easy", "gsm8k"])
def test_a_chat_with_examples_scores_as_in_lm_eval(name, hub):
    with contextlib.chdir(hub):
        expected = theirs(name, limit=30, chat=True, num_fewshot=2)
    assert_equal(ours(name, limit=30, data_dir=hub, chat=True, few_shot=2), expected)


def test_a_seed_draws_the_examples_that_it_draws_in_lm_eval(hub):
    with contextlib.chdir(hub):
        expected = theirs("arc_easy", limit=30, num_fewshot=2, fewshot_random_seed=7)
    assert_equal(ours("arc_easy", limit=30, data_dir=hub, few_shot=2, seed=7), expected)


def test_a_model_without_a_template_of_its_own_gets_the_chat_as_messages(hub):
    (dataset,) = load("gsm8k", limit=1, data_dir=hub, few_shot=2)
    asked = dataset.model_input(SimpleNamespace(spec=SimpleNamespace(chat=True)))
    assert not asked.raw
    assert asked.prompts[0].startswith("Question: Janet’s ducks")
    assert [(question[:9], "####" in answer) for question, answer in asked.shots[0]] == [
        ("Question:", True)
    ] * 2
    assert "With few_shot 2, this no longer follows the task's protocol." in dataset.notes


@pytest.fixture
def own_group(tmp_path):
    """A user's group of two tasks of unequal size, with an aggregation of each kind."""
    for name, size in [("small", 9), ("large", 40)]:
        rows = (f'{{"q": "{name} {row}?", "a": "The answer is {row % 4}."}}\n' for row in range(size))
        (tmp_path / f"{name}.jsonl").write_text("".join(rows))
        (tmp_path / f"{name}.yaml").write_text(f"""
            task: {name}
            dataset_path: json
            dataset_kwargs: {{data_files: {{test: {tmp_path / name}.jsonl}}}}
            test_split: test
            output_type: generate_until
            doc_to_text: q
            doc_to_target: a
            process_results: !function grades.grade
            metric_list:
              - {{metric: length, aggregation: median, higher_is_better: false}}
              - {{metric: same, aggregation: mean, higher_is_better: true}}
              - {{metric: short, aggregation: mean, higher_is_better: true}}
              - {{metric: bleu, aggregation: bleu, higher_is_better: true}}
              - {{metric: chrf, aggregation: chrf, higher_is_better: true}}
              - {{metric: ter, aggregation: ter, higher_is_better: false}}
        """)
    (tmp_path / "grades.py").write_text(
        "def grade(doc, results):\n"
        "    (output,) = results\n"
        "    grades = dict.fromkeys(['bleu', 'chrf', 'ter'], (doc['a'], output))\n"
        "    grades |= {'length': len(output), 'same': output == doc['a']}\n"
        "    return grades | ({'short': len(output) < 12} if '1' in doc['q'] else {})\n"
    )
    (tmp_path / "both.yaml").write_text("""
        group: both
        task: [small, large]
        aggregate_metric_list:
          - {metric: same, weight_by_size: false}
          - {metric: short, weight_by_size: true}
          - {metric: bleu, weight_by_size: true}
    """)
    return tmp_path


def test_a_users_own_group_scores_as_in_lm_eval_and_every_score_has_an_interval(own_group):
    results = ours(str(own_group / "both.yaml"))
    assert_equal(results, theirs("both", folder=own_group))
    assert results["large"].higher_is_better["length"] is False
    for name, key in [("large", "length"), ("large", "chrf"), ("both", "same")]:
        interval = results[name].interval(key, resamples=200)
        assert interval.low <= results[name][key] <= interval.high
        assert interval.low < interval.high


def test_results_keep_distinct_names_and_a_suites_group_counts_each_document_once(own_group, monkeypatch):
    monkeypatch.chdir(own_group)
    (own_group / "own.py").write_text(
        "def same(batch):\n    return ['The answer is 0.'] * len(batch['prompt'])\n"
    )
    small = {
        "task": "generation",
        "data": "small.jsonl",
        "input": "q",
        "target": "a",
        "metrics": "exact_match",
    }
    datasets = {
        "small": small,
        "theirs": {"benchmark": "lm-eval:both.yaml"},
        "few": {"benchmark": "lm-eval:small.yaml", "limit": 2},
    }
    suite = {"models": {"m": {"path": "own.py:same"}}, "datasets": datasets, "groups": {"all": ["theirs"]}}
    (own_group / "suite.yaml").write_text(json.dumps(suite))
    command = ["run", "suite.yaml", "--executor", "inline", "--device", "cpu", "--no-intervals", "--json"]
    printed = json.loads(CliRunner().invoke(application(command), command, catch_exceptions=False).stdout)
    counts = {each["dataset"]: each["count"] for each in printed["results"]}
    assert counts == {"small": 9, "theirs:small": 9, "large": 40, "both": 49, "few": 2}
    [group] = printed["groups"]
    assert (group["count"], group["mean"]["same"]) == (49, pytest.approx((3 / 9 + 10 / 40) / 2))
    assert (group["pooled"]["same"], "length" in group["pooled"]) == (13 / 49, False)


def test_a_work_folder_resumes_and_is_reported_and_compared(own_group, monkeypatch):
    def printed(*command):
        return CliRunner().invoke(application(list(command)), command, catch_exceptions=False).stdout

    def run(out, *models):
        flags = ["--benchmarks", "lm-eval:both.yaml", "--executor", "inline", "--device", "cpu", "--json"]
        return json.loads(
            printed("run", *(f"--model=own.py:{each}" for each in models), *flags, "--out", out)
        )

    monkeypatch.chdir(own_group)
    (own_group / "own.py").write_text(
        "def say(batch, digit):\n"
        "    print(len(batch['prompt']), file=open('calls', 'a'))\n"
        "    return [f'The answer is {digit}.'] * len(batch['prompt'])\n"
        "def zero(batch): return say(batch, 0)\n"
        "def one(batch): return say(batch, 1)\n"
        "def two(batch): return say(batch, 2)\n"
    )
    first = run("a", "zero", "one")
    calls = (own_group / "calls").read_text()
    assert (run("a", "zero", "one"), (own_group / "calls").read_text()) == (first, calls)
    assert [each["scores"]["same"] for each in first["results"][:2]] == [3 / 9, 10 / 40]
    run("b", "zero")
    run("c", "two")
    compared = json.loads(printed("compare", "b", "c", "--json"))["comparisons"]
    assert {each["dataset"]: each["changed"] for each in compared} == {"small": 9, "large": 40, "both": 49}
    printed("report", "a", "c", "--out", "all")
    assert "The answer is 2." in (own_group / "all/report.html").read_text()


def test_a_task_that_draws_as_it_loads_is_the_same_the_first_time_in_a_process(own_group):
    (own_group / "draws.py").write_text(
        "import random, rich.progress\n"
        "def shuffled(docs):\n"
        "    return docs.select(sorted(range(len(docs)), key=lambda _: random.random()))\n"
    )
    task = own_group / "large.yaml"
    task.write_text(task.read_text().rstrip() + "\n            process_docs: !function draws.shuffled\n")
    script = (
        "from samescore._benchmarks.lm_eval import load\n"
        f"for _ in range(2): print(load({str(task)!r}, limit=None, data_dir=None)[0].digest)"
    )
    first, second = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True
    ).stdout.split()
    assert first == second


def test_the_callers_generators_are_left_as_they_were(own_group):
    random.seed(5)
    np.random.seed(5)
    ours(str(own_group / "small.yaml"))
    assert (random.random(), np.random.random()) == (
        random.Random(5).random(),
        np.random.RandomState(5).random(),
    )


def test_gpt_4s_responses_get_ifevals_published_scores_on_every_run(hub, data):
    import gzip

    with gzip.open(data / "graded/ifeval_gpt4_responses.jsonl.gz") as file:
        responses = [json.loads(line)["response"] for line in file]
    (dataset,) = load("ifeval", limit=None, data_dir=hub)

    def scores():
        (batch,) = dataset.graded("gpt-4", None, [Predicted(range(541), responses)])
        evaluator = ss.Evaluator([metric for _, metric in dataset.metrics])
        evaluator.add(batch.prediction, batch.target, inputs=batch.inputs)
        return dict(evaluator.compute())

    first = scores()
    assert first["prompt_level_strict_acc"] == pytest.approx(0.7689, abs=2.01 / 541)
    assert first["prompt_level_loose_acc"] == pytest.approx(0.7930, abs=2.01 / 541)
    assert first["inst_level_strict_acc"] == pytest.approx(0.8357, abs=2.01 / 834)
    assert first["inst_level_loose_acc"] == pytest.approx(0.8537, abs=2.05 / 834)
    assert scores() == first


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("arc_esy", "no task, group or tag 'arc_esy'. Did you mean 'arc_easy'"),
        ("humaneval", "task humaneval runs model-written code outside our sandbox"),
        ("mmmu_val", r"task mmmu_val_\w+ needs images or audio"),
        ("sciq", "task sciq reads the dataset allenai/sciq, but there is no folder"),
        ("absent.yaml", "Cannot read the lm-eval task absent.yaml"),
    ],
)
def test_what_cannot_run_is_refused_by_name(name, complaint, hub):
    with pytest.raises(ss.InputError, match=complaint):
        load(name, limit=1, data_dir=hub)


def test_a_generation_setting_that_we_lack_is_refused_and_not_dropped(own_group):
    task = own_group / "small.yaml"
    task.write_text(
        task.read_text().rstrip() + "\n            generation_kwargs: {until: [x], num_beams: 4}\n"
    )
    with pytest.raises(ss.InputError, match="task small generates with num_beams: 4"):
        load(str(task), limit=1, data_dir=None)


def test_a_model_without_greedy_flags_fails_only_where_a_score_needs_them(hub):
    def graded(name):
        (dataset,) = load(name, limit=3, data_dir=hub)
        (output,) = answered(dataset.model_input(None))
        return list(dataset.graded("plain", None, [Predicted(output.rows, output.prediction)]))

    assert len(graded("arc_easy")[0].prediction) == len(graded("truthfulqa_mc2")[0].prediction) == 3
    with pytest.raises(ss.InputError, match="lambada_openai needs to know what greedy decoding gives"):
        graded("lambada_openai")


def test_names_can_be_searched():
    assert {"gsm8k", "gsm8k_cot"} <= set(search("GSM8K"))


def test_a_seed_is_among_the_settings(own_group):
    [dataset] = load(str(own_group / "small.yaml"), limit=None, data_dir=None, few_shot=2, seed=3)
    assert dataset.settings(None)["seed"] == 3
