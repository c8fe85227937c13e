"""Adapters, another tokenizer, `model_kwargs`, devices and precision."""

import contextlib

import pytest

from samescore._errors import DeviceError, InputError
from samescore._models.backends import find_model
from samescore._models.requests import ModelInput, Request
from samescore._models.spec import ModelSpec
from tests.models import tiny
from tests.models.tiny import ids, writing

pytestmark = pytest.mark.slow

CHOOSING = ModelInput(task=Request.CONTINUATION, size=1, prompts=["Which?"], choices=[["this"]])


def found(folder, **options):
    return find_model(ModelSpec(path=str(folder), **options), download=False)


def likelihood(module, tokenizer):
    return pytest.approx(
        sum(tiny.plain_scores(module, ids(tokenizer, "Which?"), ids(tokenizer, " this"))), abs=1e-4
    )


def adapted(module, folder, **settings):
    import peft

    model = peft.get_peft_model(module, peft.LoraConfig(r=2, init_lora_weights=False, **settings)).eval()
    model.save_pretrained(folder)
    return model


def test_an_adapter_answers_as_pefts_model_does_and_has_its_own_fingerprint(tmp_path):
    module, tokenizer = tiny.build(base := tmp_path / "base", "llama")
    before = likelihood(module, tokenizer)
    tuned = adapted(module, adapter := tmp_path / "lora", task_type="CAUSAL_LM", lora_dropout=0.5)
    backend = found(base, adapter=str(adapter))
    model = backend.open("cpu")
    assert model(CHOOSING).prediction[0][0] == likelihood(tuned, tokenizer)
    assert model(CHOOSING).prediction[0][0] != before
    assert model(writing("Hi")).prediction == [tiny.plain_text(tuned, tokenizer, ids(tokenizer, "Hi"), 12)]
    assert backend.settings(CHOOSING)["adapter"] == str(adapter)

    next(each for name, each in tuned.named_parameters() if "lora" in name).data += 1
    tuned.save_pretrained(adapter)
    assert len({each.fingerprint for each in (backend, found(base), found(base, adapter=str(adapter)))}) == 3


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapter_that_is_misplaced_or_does_not_fit_is_refused(tmp_path):
    import peft

    module, _ = tiny.build(base := tmp_path / "base", "llama")
    prompting = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(module, prompting).save_pretrained(tmp_path / "prompt")
    adapted(tiny.build(tmp_path / "deeper", "llama", num_hidden_layers=3)[0], tmp_path / "lora")
    for adapter, complaint in [
        ("lora", r"does not fit .* only one of them has .*layers\.2"),
        ("prompt", "uses prompt learning"),
        ("deeper", "has no file adapter_config.json"),
    ]:
        with pytest.raises(InputError, match=complaint):
            tiny.opened(base, adapter=str(tmp_path / adapter))
    with pytest.raises(InputError, match=r"is an adapter.* give \{path: .*, adapter: .*lora\}"):
        found(tmp_path / "lora")


def test_another_tokenizer_brings_its_chat_template_and_must_fit(tmp_path):
    tiny.build(base := tmp_path / "base", "llama")
    tiny.build(other := tmp_path / "other", "llama", template=tiny.TEMPLATE)
    backend = found(base, tokenizer=str(other))
    assert backend.render(writing("Q")) == ["u:Q|a:"]
    assert backend.open("cpu")(writing("Q")) == tiny.opened(base)(writing("u:Q|a:"))
    tiny.build(other, "llama", special=[f"<{number}>" for number in range(9)])
    assert len({each.fingerprint for each in (backend, found(base), found(base, tokenizer=str(other)))}) == 3
    with pytest.raises(InputError, match=r"has 268 tokens, but .* only 267"):
        tiny.opened(base, tokenizer=str(other))


def test_model_kwargs_reach_the_model_and_a_chosen_attention_is_the_one_that_runs(tmp_path, monkeypatch):
    import transformers

    _, tokenizer = tiny.build(tmp_path, "llama")
    options = {"attn_implementation": "eager", "rms_norm_eps": 0.5}
    expected = likelihood(transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options), tokenizer)
    monkeypatch.delattr("torch.nn.functional.scaled_dot_product_attention")
    backend = found(tmp_path, model_kwargs=options)
    assert backend.open("cpu")(CHOOSING).prediction[0][0] == expected
    assert backend.fingerprint != found(tmp_path).fingerprint == found(tmp_path, model_kwargs={}).fingerprint
    with pytest.raises(InputError, match=r"model_kwargs cannot set device_map\. Use the model's gpus"):
        found(tmp_path, model_kwargs={"device_map": "auto"})
    with pytest.raises(InputError, match="unexpected keyword argument 'misspelt'"):
        tiny.opened(tmp_path, model_kwargs={"misspelt": 1})


def test_weights_for_another_device_are_never_whole_in_host_memory(tmp_path):
    import torch

    tiny.build(tmp_path, "llama")
    devices = set()
    with (
        torch.nn.modules.module.register_module_parameter_registration_hook(
            lambda _, __, parameter: devices.add(parameter.device.type)
        ),
        contextlib.suppress(InputError),
    ):  # Without a GPU, it fails at the first weight.
        found(tmp_path).open("cuda:0")
    assert devices - {"cuda"} == {"meta"}


def test_the_memory_that_weights_take_follows_the_dtype(tmp_path):
    module, _ = tiny.build(tmp_path, "llama")
    module.bfloat16().save_pretrained(tmp_path)
    sizes = [found(tmp_path, dtype=dtype).memory / module.num_parameters() for dtype in ("float32", "auto")]
    assert sizes == pytest.approx([4, 2], rel=0.1)


def test_mpts_limit_is_read(tmp_path):
    tiny.build(tmp_path, "mpt", max_seq_len=16)
    output = tiny.opened(tmp_path)(writing("A prompt that is too long"))
    assert output.details["input_tokens"] == [16 - 12]


def test_float32_is_not_rounded_to_tf32_and_the_callers_choice_is_restored(tmp_path):
    import torch

    def precisions():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    tiny.build(tmp_path, "llama")
    model, seen = tiny.opened(tmp_path), set()
    torch.set_float32_matmul_precision("high")
    try:
        with torch.nn.modules.module.register_module_forward_hook(lambda *_: seen.add(precisions())):
            model(CHOOSING)
        assert (precisions(), torch.get_float32_matmul_precision()) == (("tf32", "tf32"), "high")
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {("ieee", "ieee")}


@pytest.mark.parametrize(("dtype", "more"), [("float32", ", or use dtype: bfloat16"), ("bfloat16", "")])
def test_out_of_gpu_memory_names_the_settings_to_lower(tmp_path, dtype, more):
    import torch

    def run_out(*_):
        raise torch.cuda.OutOfMemoryError

    tiny.build(tmp_path, "llama")
    model = tiny.opened(tmp_path, dtype=dtype)
    before = model(CHOOSING)
    with (
        torch.nn.modules.module.register_module_forward_hook(run_out),
        pytest.raises(DeviceError, match=rf"Lower batch_size \(--batch-size\) or max_length{more}\.$"),
    ):
        model(CHOOSING)
    assert model(CHOOSING) == before


def test_a_tekken_file_does_not_choose_mistrals_own_tokenizer(tmp_path, monkeypatch):
    """transformers would, if mistral_common were installed."""
    from transformers.models.auto import tokenization_auto

    tiny.build(tmp_path, "mistral", template=tiny.TEMPLATE)
    (tmp_path / "tekken.json").write_text("{}")
    monkeypatch.setattr(
        "transformers.integrations.mistral.tokenizer.is_mistral_common_available", lambda: True
    )
    monkeypatch.setitem(tokenization_auto.TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    assert found(tmp_path).render(writing("Q")) == ["u:Q|a:"]
