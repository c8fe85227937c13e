"""`samescore.run`."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import samescore as ss
from tests.models import tiny
from tests.ranks import run_ranks
from tests.suite.waiting import until

ROWS = [{"q": f"{a}+{a}=", "options": [str(2 * a), "x", "yy"], "right": a % 3} for a in range(24)]


def exam(folder):
    path = Path(folder, "exam.jsonl")
    path.write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    entry = {"task": "multiple_choice", "data": str(path), "prompt": "{q}", "choices": "options"}
    entry |= {"target": "right", "target_is": "index", "metrics": ["accuracy", "log_loss"], "batch_size": 2}
    return {"datasets": {"exam": entry}}


def test_a_suite_gives_what_the_command_prints_and_results_that_can_be_compared(project):
    printed = project.run("--json", "--out", "out")
    project.forget()
    found = ss.run("suite.yaml", out="out")
    assert project.calls() == []
    assert {(model, name): dict(result) for model in found for name, result in found[model].items()} == {
        (each["model"], each["dataset"]): each["scores"] for each in printed.results
    }
    assert (
        json.loads(found.to_json())["groups"][0]["pooled"] == json.loads(printed.out)["groups"][0]["pooled"]
    )
    echo, shifted = found["echo"]["first"], found["shifted"]["first"]
    assert ss.compare(echo, shifted, "wer").difference == pytest.approx(echo["wer"] - shifted["wer"])


def test_bad_arguments_and_failed_jobs_raise(project):
    with pytest.raises(ss.InputError, match="Benchmarks need models"):
        ss.run(["mmlu"])
    with pytest.raises(ss.InputError, match=r"Give \(model, tokenizer\)"):
        ss.run(["mmlu"], models={"net": torch.nn.Linear(1, 1)})
    with pytest.raises(ss.InputError, match="must map names to models"):
        ss.run(project.suite, models={500: "code.py:Echo"})
    with pytest.raises(ss.InputError, match=r"as a list: \['mmlu:anatomy', 'gsm8k'\]"):
        ss.run("mmlu:anatomy,gsm8k", models={"echo": "code.py:Echo"})
    Path("raise").touch()
    with pytest.raises(ss.SameScoreError, match="shifted on first: ValueError: five is too many"):
        ss.run(project.suite, models={"shifted": "shifted"}, out="out")


def test_a_model_in_memory_scores_as_its_folder_and_is_left_as_it_was(samescore):
    model, tokenizer = tiny.build("model", "gpt2", resid_pdrop=0.5)
    suite = exam(".")
    Path("suite.yaml").write_text(json.dumps(suite))
    flags = ["--model", "model", "--executor", "inline", "--device", "cpu", "--json"]
    expected = samescore("run", "suite.yaml", *flags).result["scores"]

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    model.train()
    before = states()
    assert dict(ss.run(suite, models={"live": (model, tokenizer)}, out="out")["live"]["exam"]) == expected
    assert (states(), model.training) == (before, True)

    with torch.no_grad():
        model.transformer.ln_f.weight.mul_(2)
    trained = ss.run(suite, models={"live": (model, tokenizer)}, out="out")["live"]["exam"]
    assert trained["log_loss"] != expected["log_loss"]


def in_training(folder):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(f"{folder}/model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{folder}/model")

    def await_the_other_rank(*_):
        Path(folder, f"{torch.distributed.get_rank()}.ran").touch()
        until(lambda: len(list(Path(folder).glob("*.ran"))) == 2, 100)

    model.transformer.register_forward_hook(await_the_other_rank)
    models = {"live": (torch.nn.parallel.DistributedDataParallel(model), tokenizer)}
    suite = json.loads(Path(folder, "suite.json").read_text())
    shared = dict(ss.run(suite, models=models)["live"]["exam"])
    alone = dict(ss.run(suite, models=models, comm="local")["live"]["exam"])
    with pytest.raises(ss.SameScoreError, match="Did you mean 'mmlu'"):
        ss.run(["mmul"], models=models)
    total = torch.ones(1)
    torch.distributed.all_reduce(total)
    return [shared, alone, total.item()]


@pytest.mark.slow
def test_the_ranks_of_a_training_job_share_the_batches_and_all_get_the_scores(tmp_path):
    tiny.build(tmp_path / "model", "gpt2")
    (tmp_path / "suite.json").write_text(json.dumps(exam(tmp_path)))
    first, second = run_ranks(in_training, 2, folder=str(tmp_path), limit=300).values
    assert first == second == [first[1], first[1], 2]
