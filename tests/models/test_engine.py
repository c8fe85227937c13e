"""Servers that a worker starts: a scripted one for the life cycle, and real ones against their weights."""

import gc
import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from samescore._errors import InputError, SameScoreError
from samescore._models.backends import find_model, open_model
from samescore._models.engine.commands import command_of
from samescore._models.requests import ModelInput, Request
from samescore._models.spec import ModelSpec
from tests.models import scripted_engine
from tests.models.test_backends import FILES, found, write
from tests.models.test_endpoint import asking

SCRIPTED = shlex.join([sys.executable, scripted_engine.__file__, "{model}", "{port}"])
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ModelInput(
    task="generation", size=2, prompts=["What is the capital of France?", "Count to ten."], max_new_tokens=10
)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "a model", FILES)


def all_have_ended(folder):
    """A process that has ended may stay a zombie, where the container's first process reaps none."""
    command = ["ps", "-o", "stat=", "-p", (folder / "pids").read_text().replace(" ", ",")]
    for _ in range(600):
        if all(
            each[0] == "Z" for each in subprocess.run(command, capture_output=True, text=True).stdout.split()
        ):
            return True
        time.sleep(0.05)
    return False


def test_an_engine_is_waited_for_gets_its_own_gpus_and_no_key_and_ends_with_its_model(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,GPU-b,3,5")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    model = open_model(ModelSpec(path=str(folder), engine=SCRIPTED, gpus=2), "cuda:1")
    output = model(asking("a"))
    assert (json.loads(output.prediction[0]), model.device) == ([True, "GPU-b,3", False], "cuda:1,cuda:2")
    assert "batching can change outputs" in next(iter(output.remarks))
    del model
    gc.collect()
    assert all_have_ended(folder)


def test_an_engine_ends_when_its_worker_is_killed(folder):
    worker = f"""
import os, signal
from samescore._models.backends import ModelSpec, open_model
model = open_model(ModelSpec(path={str(folder)!r}, engine={SCRIPTED!r}), "cpu")
os.killpg(0, signal.SIGKILL)
"""
    assert (
        subprocess.run([sys.executable, "-c", worker], start_new_session=True, timeout=120).returncode == -9
    )
    assert all_have_ended(folder)


def test_an_engine_that_does_not_start_or_that_dies_shows_the_end_of_its_log(folder):
    with pytest.raises(SameScoreError, match=r"(?s)status 1 before it was ready.*The weights do not fit\.$"):
        open_model(ModelSpec(path=str(folder), engine=f"{SCRIPTED} fail"), "cpu")
    assert all_have_ended(folder)
    with pytest.raises(SameScoreError, match=r"CUDA out of memory$"):
        open_model(ModelSpec(path=str(folder), engine=SCRIPTED, retries=0), "cpu")(asking("crash"))


@pytest.mark.parametrize("thinks", [True, False])
def test_a_draft_is_not_graded_where_the_engines_template_opens_the_reasoning(folder, thinks):
    template = (
        "{{ bos_token + messages[0].content }}{% generation %}{% endgeneration %}"
        "{% if add_generation_prompt %}<think>\n{% if not enable_thinking %}</think>{% endif %}{% endif %}"
    )
    write(folder, {"chat_template.jinja": template})
    replies = [
        ({"content": "maybe 3"}, "length"),
        ({"content": "maybe 3</think>so 7"}, "length"),
        ({"content": "so 7", "reasoning": "maybe 3"}, "length"),
        ({"content": "so 7"}, "stop"),
    ]
    choices = [json.dumps({"message": message, "finish_reason": reason}) for message, reason in replies]
    spec = ModelSpec(path=str(folder), engine=SCRIPTED, chat_template_kwargs={"enable_thinking": thinks})
    model = open_model(spec, "cpu")
    try:
        output = model(asking(*choices, stop=["never sent" if thinks else "\n"]))
    finally:
        model.close()
    assert output.prediction == ["" if thinks else "maybe 3", "so 7", "so 7", "so 7"]
    assert any("while reasoning" in remark for remark in output.remarks) == thinks


def test_the_weights_and_the_engine_count_in_the_fingerprint(folder):
    options = [
        {},
        {"engine": "vllm"},
        {"engine": "vllm --enforce-eager"},
        {"engine": "vllm", "extra_body": {"a": 1}},
    ]
    seen = {found(folder, **each).fingerprint for each in options}
    assert found(folder, engine="vllm", concurrency=99, gpus=4).fingerprint in seen
    seen.add(found(write(folder, {"model.safetensors": "new"}), engine="vllm").fingerprint)
    for second in "12":
        write(folder, {"q-00001-of-00002.gguf": "", "q-00002-of-00002.gguf": second})
        seen.add(found(folder / "q-00001-of-00002.gguf", engine="llama.cpp").fingerprint)
    assert len(seen) == 7


def test_a_users_arguments_follow_ours():
    spec = ModelSpec(path="a/b", engine="/envs/v/bin/vllm --seed 1", dtype="bfloat16", max_length=99)
    assert shlex.join(command_of(spec, "/w", 2, 8000)) == (
        "/envs/v/bin/vllm serve /w --tensor-parallel-size 2 --generation-config vllm --dtype bfloat16 "
        "--max-model-len 99 --host 127.0.0.1 --port 8000 --seed 1"
    )


@pytest.mark.parametrize(
    ("engine", "complaint"),
    [
        ("vlm", "Did you mean 'vllm'"),
        ("", "is empty"),
        ("llama.cpp", r"serves a \.gguf file"),
        ("transformers", "cannot do multiple choice"),
        ("/absent/vllm", "/absent/vllm is not found"),
    ],
)
def test_an_engine_that_cannot_serve_is_refused_before_it_starts(folder, engine, complaint):
    def start():
        backend = found(folder, engine=engine)
        backend.check(Request.CONTINUATION)
        backend.open("cpu")

    with pytest.raises(InputError, match=complaint):
        start()


def assert_writes_what_the_weights_write(spec):
    served = open_model(spec, "cpu")
    try:
        output, expected = served(QUESTIONS), open_model(ModelSpec(path=SMOL), "cpu")(QUESTIONS)
    finally:
        served.close()
    assert output.prediction == expected.prediction
    assert output.prediction[0] == "The capital of France is Paris."
    for name in ("finish_reason", "input_tokens"):
        assert output.details[name] == expected.details[name]


@pytest.mark.slow
def test_transformers_serve_writes_what_the_weights_write():
    assert_writes_what_the_weights_write(ModelSpec(path=SMOL, engine="transformers"))


@pytest.mark.upstream
@pytest.mark.skipif(not shutil.which("llama-server"), reason="`make test-llama-cpp` installs llama.cpp")
def test_llama_cpp_writes_what_the_weights_write(tmp_path):
    write_gguf(find_model(ModelSpec(path=SMOL), download=True), tmp_path / "smol.gguf")
    assert_writes_what_the_weights_write(ModelSpec(path=str(tmp_path / "smol.gguf"), engine="llama.cpp"))


def write_gguf(backend, path):
    """A Llama model with a byte-level tokenizer, in float32."""
    import gguf
    from safetensors.torch import load_file

    config, folder, writer = backend.config, Path(backend.files.folder), gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_context_length(512)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(backend.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and transformers halves.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
