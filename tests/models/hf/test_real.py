"""Published models: against a plain loop, against lm-eval, and behind `transformers serve`."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from samescore._errors import InputError
from samescore._models.requests import ModelInput
from tests.models import tiny

GPT2, SMOL, T5 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"


def piqa(data, count):
    rows = [json.loads(line) for line in (data / "piqa/valid.jsonl").read_text().splitlines()[:count]]
    return ModelInput(
        task="multiple_choice",
        size=count,
        prompts=[f"Question: {row['goal']}\nAnswer:" for row in rows],
        choices=[[row["sol1"], row["sol2"]] for row in rows],
    )


def pairs_of(model_input):
    rows = zip(model_input.prompts, model_input.choices, strict=True)
    return [(prompt, f" {option}") for prompt, options in rows for option in options]


def likelihoods(name, model_input):
    return [each for options in tiny.opened(name)(model_input).prediction for each in options]


def lm_eval(name, kind, rows, **options):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(name, device="cpu", dtype="float32", batch_size=4, **options)
    return getattr(model, kind)([Instance(kind, {}, tuple(row), 0) for row in rows])


@pytest.mark.slow
def test_piqa_has_the_likelihoods_of_a_plain_loop(data):
    import transformers

    module = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    encode, model_input = transformers.AutoTokenizer.from_pretrained(GPT2).encode, piqa(data, 12)
    expected = [
        sum(tiny.plain_scores(module, encode(prompt), encode(prompt + option)[len(encode(prompt)) :]))
        for prompt, option in pairs_of(model_input)
    ]
    assert likelihoods(GPT2, model_input) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_a_token_that_spans_the_boundary_is_noted():
    model_input = ModelInput(
        task="multiple_choice",
        size=2,
        prompts=["It is now un", "It is now"],
        choices=[["likely today", "employed today"], [" unlikely", " over"]],
        answer_separator="",
    )
    ((remark, flags),) = tiny.opened(GPT2)(model_input).remarks.items()
    assert ("token that spans" in remark, flags) == (True, [True, False])


@pytest.mark.upstream
@pytest.mark.parametrize(("name", "count"), [(GPT2, 200), (SMOL, 12), (T5, 12)])
def test_piqa_has_lm_evals_likelihoods(data, name, count):
    model_input = piqa(data, count)
    model_input.prompts[0] += " \n"
    model_input.prompts[1] = ""
    ours = likelihoods(name, model_input)
    theirs = [each for each, _ in lm_eval(name, "loglikelihood", pairs_of(model_input))]
    print("largest difference:", max(abs(a - b) for a, b in zip(ours, theirs, strict=True)))
    assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.upstream
def test_windows_that_do_not_overlap_give_lm_evals_perplexity(data):
    texts = [[line] for line in (data / "wmt24/en-de/source.txt").read_text().splitlines()[1:7]]
    model_input = ModelInput(task="perplexity", size=len(texts), texts=texts, window=32, stride=32)
    ours = [-losses.sum(dtype=float) for losses in tiny.opened(GPT2)(model_input).prediction]
    assert ours == pytest.approx(lm_eval(GPT2, "loglikelihood_rolling", texts, max_length=32), abs=1e-3)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("serve") / "log"
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        SMOL,
        "--device",
        "cpu",
        "--dtype",
        "float32",
    ]
    with log.open("wb") as file:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            stdout=file,
            stderr=file,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        )
    try:
        while True:
            assert server.poll() is None, log.read_text()
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
@pytest.mark.parametrize("chat", [None, False])
def test_a_served_model_writes_what_its_weights_write(served, chat, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    model_input = ModelInput(
        task="generation",
        size=3,
        prompts=["What is the capital of France?", "Count from one to twenty: one, two,", "2 + 2 ="],
        max_new_tokens=10,
        stop=["."],
    )
    remote = tiny.opened(SMOL, url=served, chat=chat, concurrency=2)
    answers = remote(model_input)
    local = tiny.opened(SMOL, chat=chat)(model_input)
    assert (answers.prediction, answers.remarks) == (local.prediction, local.remarks)
    assert chat is False or answers.prediction[0].endswith("Paris")
    with pytest.raises(InputError, match="echo and logprobs"):
        remote(ModelInput(task="multiple_choice", size=1, prompts=["2 + 2 ="], choices=[["4", "5"]]))
