"""The library's requests and scores equal lm-eval's own, on the real data."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from samescore._benchmarks.catalogue import definition
from samescore._models.prompts import as_text, continuations
from tests.tasks.datasets import asked, graded, model

pytestmark = pytest.mark.slow

KEYS = {"acc": "accuracy", "acc_norm": "accuracy_norm"}


@pytest.fixture
def theirs(data, saved_splits, monkeypatch):
    import datasets
    import lm_eval.tasks

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", saved_splits / "library")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def task(folder, name, *, shots=0, limit=None, data_dir=data / "hub"):
        monkeypatch.chdir(data_dir)
        path = Path(lm_eval.tasks.__file__).parent / folder
        task = lm_eval.tasks.TaskManager(include_path=path, include_defaults=False).load([name])["tasks"][
            name
        ]
        task.set_config("num_fewshot", shots)
        task.set_fewshot_seed(1234)
        task.build_all_requests(limit=limit, rank=0, world_size=1)
        return task

    return task


def by_document(task):
    found = {}
    for instance in task.instances:
        found.setdefault(instance.doc_id, []).append(instance)
    return list(found.values())


def assert_same_requests(found, task):
    questions, documents = asked(found), by_document(task)
    assert found.size == len(documents)
    for row, instances in enumerate(documents):
        # lm-eval's models, too, move the white space at a context's end to the continuation.
        pairs = [each.args for each in instances]
        expected = [(context.rstrip(), context[len(context.rstrip()) :] + rest) for context, rest in pairs]
        assert continuations(questions, row) == expected


def assert_same_scores(found, task, prediction, replies, keys=KEYS, **details):
    results = [
        task.process_results(each[0].doc, reply)
        for each, reply in zip(by_document(task), replies, strict=True)
    ]
    batch, ours = graded(found, prediction, **details), {}
    for _, metric in found.metrics_for("m", model()):
        inputs = {name: batch.inputs[name] for name in metric._declaration().inputs}
        ours |= dict(metric(*batch.columns[found.reading_of(metric)], inputs=inputs))
    for key, aggregate in task.aggregation().items():
        assert ours[keys.get(key, key)] == pytest.approx(aggregate([each[key] for each in results]), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "folder", "task", "shots"),
    [
        ("arc_easy", "arc", "arc_easy", 0),
        ("arc_challenge", "arc", "arc_challenge", 25),
        ("hellaswag", "hellaswag", "hellaswag", 2),
        ("winogrande", "winogrande", "winogrande", 0),
        ("winogrande", "winogrande", "winogrande", 5),
        ("piqa", "piqa", "piqa", 1),
        ("boolq", "super_glue/boolq", "boolq", 1),
        ("lambada", "lambada", "lambada_openai", 0),
        ("lambada", "lambada", "lambada_openai", 2),
        ("mmlu:anatomy", "mmlu/default", "mmlu_anatomy", 5),
        ("mmlu:college_physics", "mmlu/default", "mmlu_college_physics", 0),
        ("truthfulqa:mc1", "truthfulqa", "truthfulqa_mc1", 0),
        ("truthfulqa:mc2", "truthfulqa", "truthfulqa_mc2", 0),
    ],
)
def test_likelihood_benchmarks(read, theirs, name, folder, task, shots):
    limit = 100 if shots else 300
    found, task = read(name, few_shot=shots, limit=limit), theirs(folder, task, shots=shots, limit=limit)
    assert_same_requests(found, task)
    generator = random.Random(0)
    replies = [
        [(-9 * generator.random(), generator.random() < 0.3) for _ in each] for each in by_document(task)
    ]
    prediction, greedy = ([[pair[part] for pair in each] for each in replies] for part in (0, 1))
    keys = {"acc": "right_probability"} if name == "truthfulqa:mc2" else KEYS
    assert_same_scores(found, task, prediction, replies, keys, greedy=greedy)


def test_gsm8k(read, theirs):
    questions, task = asked(read("gsm8k", limit=50)), theirs("gsm8k", "gsm8k", shots=5, limit=50)
    assert [as_text(questions, row) for row in range(50)] == [each.args[0] for each in task.instances]


def test_wikitext(read, theirs):
    found, task = read("wikitext2"), theirs("wikitext", "wikitext")
    assert (asked(found).texts, asked(found).raw) == ([list(each.args) for each in task.instances], True)
    losses = [np.full(len(text) // 5, 3.0, np.float32) for [text] in asked(found).texts]
    assert_same_scores(found, task, losses, [[-3.0 * len(each)] for each in losses])


def test_race_on_a_passage_in_its_format(read, theirs, tmp_path):
    questions = ["Who ran?", "He ran because  _  .", "Where to?"]
    problems = [{"question": each, "answer": "B", "options": ["w", "x y", "y", "z"]} for each in questions]
    (folder := tmp_path / definition("race").dataset["hub"]["name"]).mkdir(parents=True)
    (folder / "test.jsonl").write_text(json.dumps({"article": "Tom ran.", "problems": repr(problems)}))
    configs = [{"config_name": "high", "data_files": [{"split": "test", "path": "test.jsonl"}]}]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    assert_same_requests(read("race", data_dir=tmp_path), theirs("race", "race", data_dir=tmp_path))
