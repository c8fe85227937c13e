"""The judge in `run` and `score`."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from tests.cli.conftest import samescore  # noqa: F401
from tests.models import judges
from tests.models.server import serving
from tests.models.test_endpoint import prompt_of, said

MODELS = """
def short(batch):
    return ["ab" for _ in batch["prompt"]]

def growing(batch):
    return ["x" * int(each[-1]) for each in batch["prompt"]]
"""


def suite(models, metrics, only=None):
    """In a folder of its own, from which its paths count."""
    Path("lab").mkdir(exist_ok=True)
    shutil.copy(judges.__file__, "lab/judges.py")
    Path("lab/models.py").write_text(MODELS)
    Path("lab/data.csv").write_text("n,answer\n4,xxxx\n1,y\n3,xxx\n2,y\n")
    dataset = {
        "task": "generation",
        "data": "data.csv",
        "prompt": "Write {n}",
        "target": "answer",
        "batch_size": 3,
    }
    Path("lab/suite.yaml").write_text(
        json.dumps({"models": models, "datasets": {"d": dataset | {"metrics": metrics, "models": only}}})
    )
    return ["run", "lab/suite.yaml", "--executor", "inline", "--out", "out", "--json"]


def column(name):
    (file,) = [each for each in Path("out").rglob("*.parquet") if name in pq.read_schema(each).names]
    return pq.read_table(file)[name].to_pylist()


def test_a_suites_endpoint_judges_once_and_its_reasons_are_kept(samescore, monkeypatch):  # noqa: F811
    monkeypatch.setenv("no_proxy", "*")

    def answer(request):
        (count,) = re.findall(r"<question>\nWrite (\d)", prompt_of(request))
        return said("No idea." if count == "2" else f"It has {count}. [[{count}]]")

    with serving(answer) as (address, requests):
        models = {"m": "models.py:growing", "grader": {"path": "big", "url": address}}
        command = suite(models, ["exact_match", "judge(model=grader, rubric=rubric.md)"], only=["m"])
        Path("lab/rubric.md").write_text("Long.")
        result = samescore(*command).result
        assert result["scores"] == {"exact_match": 0.5, "judge": (4 + 1 + 3) / 3}
        assert column("judge_reason") == ["It has 4. [[4]]", "It has 1. [[1]]", "It has 3. [[3]]", "No idea."]
        assert (samescore(*command).result["scores"], len(requests)) == (result["scores"], 4)
        Path("lab/rubric.md").write_text("Very long.")
        assert (samescore(*command).status, len(requests)) == (0, 8)


def test_two_models_of_a_suite_are_compared(samescore):  # noqa: F811
    models = {"new": "models.py:growing", "old": "models.py:short"}
    results = samescore(*suite(models, ["judge(model=judges.py:longer, rubric=Long, against=old)"])).results
    assert [each["scores"]["judge"] for each in results] == [(1 + 0 + 1 + 0.5) / 4, 0.5]


def test_files_are_judged(samescore):  # noqa: F811
    Path("ours.txt").write_text("long\na\nlonger\nlongest\n")
    Path("theirs.txt").write_text("a\nlong\nb\nc\n")
    spec = f"judge(model={judges.__file__}:longer, rubric=Long, against=target)"
    ran = samescore("score", "ours.txt", "--references", "theirs.txt", "--metrics", spec, "--json")
    assert ran.result["scores"] == {"judge": 0.75}


def test_a_judge_that_fails_hides_no_other_metric(samescore):  # noqa: F811
    ran = samescore(
        *suite({"m": "models.py:growing"}, ["exact_match", "judge(model=judges.py:longer, rubric=Long)"])
    )
    document = json.loads(ran.out)
    assert (ran.status, len(document["failures"])) == (1, 1)
    assert document["results"][0]["scores"] == {"exact_match": 0.5}
