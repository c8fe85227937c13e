"""Language models against plain loops over one sample at a time."""

import json
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from samescore._errors import DeviceError, InputError, RowError
from samescore._models.backends import find_model, open_model
from samescore._models.requests import ModelInput
from samescore._models.spec import ModelSpec
from tests.models import tiny
from tests.models.tiny import ids, writing

pytestmark = pytest.mark.slow

SEQ2SEQ = {"auto": "AutoModelForSeq2SeqLM"}
CHOOSING = ModelInput(
    task="multiple_choice",
    size=3,
    prompts=["Which one?", "A", "Pick a letter:"],
    choices=[["the red one", "the red", "the blue one", "none"], ["b", "longer"], ["x", "y", "x"]],
)
PROMPTS = ["A prompt that is longer than the rest", "Hi", "Жук"]


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    return *tiny.build(folder, "gpt2"), tiny.opened(folder)


def test_a_model_that_does_not_show_its_head_is_read_from_all_its_logits(gpt2, monkeypatch):
    expected = [pytest.approx(options, abs=1e-4) for options in gpt2[2](CHOOSING).prediction]
    monkeypatch.setattr(type(gpt2[0]), "get_output_embeddings", lambda _: None)
    assert gpt2[2](CHOOSING).prediction == expected


def test_a_long_prompt_loses_its_start_and_an_option_is_never_cut(gpt2):
    module, tokenizer, model = gpt2
    model_input = ModelInput(
        task="multiple_choice", size=2, prompts=["abc" * 40, ""], choices=[["yes"], ["no"]]
    )
    answers = model(model_input)
    long = tiny.plain_scores(module, ids(tokenizer, "abc" * 40)[-(tiny.LIMIT - 3) :], ids(tokenizer, " yes"))
    bare = tiny.plain_scores(module, [tokenizer.bos_token_id], ids(tokenizer, " no"))
    assert np.ravel(answers.prediction) == pytest.approx([sum(long), sum(bare)], abs=1e-4)
    assert list(answers.remarks.values()) == [[True, False]]
    with pytest.raises(RowError, match=r"choices\[1\] has 71 tokens in option 2, but the model sees only 64"):
        model(replace(model_input, choices=[["a"], ["a", "b" * 70]]))
    with pytest.raises(RowError, match=r"choices\[0\] has no tokens in option 1"):
        model(replace(model_input, choices=[[""], ["a"]], answer_separator=""))


@pytest.mark.parametrize(("window", "stride"), [(None, None), (8, 8), (8, 3), (5, 1)])
def test_a_sliding_window_scores_every_token_once(gpt2, window, stride):
    module, tokenizer, model = gpt2
    texts = ["The quick brown fox jumps over the lazy dog. " * (1 if window else 3), "", "a"]
    model_input = ModelInput(
        task="perplexity", size=3, texts=[[text] for text in texts], window=window, stride=stride
    )
    window, stride = window or tiny.LIMIT, stride or tiny.LIMIT // 2
    for text, losses in zip(texts, model(model_input).prediction, strict=True):
        tokens, expected = [tokenizer.bos_token_id, *ids(tokenizer, text)], []
        for place in range(1, len(tokens)):
            end = min(len(text), window + stride * max(0, math.ceil((place - window) / stride)))
            expected += tiny.plain_scores(module, tokens[max(0, end - window) : place], [tokens[place]])
        assert losses.dtype == np.float32
        assert (-losses).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("model_input", "complaint"),
    [
        (ModelInput(task="perplexity", size=1, texts=[["a"]], window=65), "sees only 64"),
        (ModelInput(task="perplexity", size=1, texts=[["a"]], window=4, stride=5), "would skip some"),
        (ModelInput(task="classification", size=1, texts=[["a"]]), "cannot do classification of text"),
        (writing("a", max_new_tokens=64), "max_new_tokens is 64"),
        (writing("a", "\ud83d"), r"input\[1\] holds the lone surrogate"),
    ],
)
def test_what_a_model_cannot_do_is_refused(gpt2, model_input, complaint):
    with pytest.raises(InputError, match=complaint):
        gpt2[2](model_input)


@pytest.mark.parametrize(
    ("kind", "settings"), [("gpt2", {}), ("llama", {}), ("t5", SEQ2SEQ), ("bart", SEQ2SEQ)]
)
def test_a_batch_is_written_greedily_whatever_the_checkpoint_prefers(kind, settings, tmp_path):
    module, tokenizer = tiny.build(tmp_path, kind, **settings)
    file = tmp_path / "generation_config.json"
    tastes = {
        "do_sample": True,
        "top_k": 3,
        "repetition_penalty": 5.0,
        "num_beams": 2,
        "no_repeat_ngram_size": 1,
    }
    file.write_text(json.dumps(json.loads(file.read_text()) | tastes))
    expected = [tiny.plain_text(module, tokenizer, ids(tokenizer, prompt), 12) for prompt in PROMPTS]
    assert tiny.opened(tmp_path)(writing(*PROMPTS)).prediction == expected


def test_an_answer_ends_before_its_first_stop_string_and_the_others_go_on(gpt2):
    model = gpt2[2]
    whole = model(writing(*PROMPTS, max_new_tokens=24)).prediction
    pairs = [whole[0][place : place + 2] for place in range(1, len(whole[0]) - 1)]
    stop = next(pair for pair in pairs if pair.isascii() and pair not in whole[1])
    answers = model(writing(*PROMPTS, max_new_tokens=24, stop=[stop, ""]))
    assert answers.prediction == [text.partition(stop)[0] for text in whole]
    assert answers.remarks["reached max_new_tokens (24) before their answer ended"][:2] == [False, True]


def test_a_prompt_loses_its_start_to_leave_room_for_the_answer(gpt2):
    module, tokenizer, model = gpt2
    prompt = "".join(map(str, range(50)))
    answers = model(writing(prompt, ""))
    starts = [ids(tokenizer, prompt)[-52:], [tokenizer.bos_token_id]]
    assert answers.prediction == [tiny.plain_text(module, tokenizer, each, 12) for each in starts]
    assert answers.remarks["had their prompt cut to its last 52 tokens"] == [True, False]


def test_a_sample_depends_on_its_seed_and_not_on_its_batch_or_on_earlier_calls(gpt2):
    import torch

    model, state = gpt2[2], torch.get_rng_state()
    model_input = writing(*PROMPTS, PROMPTS[0], temperature=1.5, top_p=0.9, seeds=[1, 2, 3, 2**63 + 5])
    together = model(model_input).prediction
    assert [model(model_input.take([row])).prediction[0] for row in range(4)] == together
    assert model(model_input.take([3, 1])).prediction == [together[3], together[1]]
    assert together[0] != together[3]
    assert torch.equal(state, torch.get_rng_state())


def test_tokens_are_drawn_in_the_shares_that_transformers_gives_them():
    import torch
    from transformers import TemperatureLogitsWarper, TopPLogitsWarper

    from samescore._models.hf.sampling import draw

    logits = torch.randn(1, 20, generator=torch.Generator().manual_seed(0))
    expected = TopPLogitsWarper(0.8)(None, TemperatureLogitsWarper(0.7)(None, logits)).softmax(1)[0]
    counts = Counter(draw(logits.expand(1000, -1), [step / 1000 for step in range(1000)], 0.7, 0.8).tolist())
    assert set(counts) == set(expected.nonzero()[:, 0].tolist())
    assert [counts[token] / 1000 for token in range(20)] == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_chat_template_serves_generation_unless_told_otherwise(tmp_path):
    tiny.build(tmp_path, "llama", template="{{ strftime_now('%Y') }}" + tiny.TEMPLATE)
    usual, always, never = (tiny.opened(tmp_path, chat=chat) for chat in (None, True, False))
    asked, spelled = writing("b", system="S", shots=[[["q", "r"]]]), writing("2024s:S|u:q|a:r|u:b|a:")
    assert usual(asked) == never(spelled) != never(asked)
    backend = find_model(ModelSpec(path=str(tmp_path)), download=False)
    assert backend.render(asked) == usual(asked).details["model_input"] == spelled.prompts
    assert backend.settings(asked)["chat_template"]
    assert backend.settings(replace(asked, raw=True))["chat_template"] is None
    assert backend.chat_text([{"role": "user", "content": "b"}]) == "2024u:b|a:"
    choosing = {"task": "multiple_choice", "choices": [["yes", "no"]]}
    assert usual(replace(asked, **choosing)) == never(replace(asked, **choosing))
    assert always(replace(asked, **choosing)) == never(replace(spelled, **choosing, answer_separator=""))


def test_a_missing_or_unwilling_chat_template_is_named(tmp_path):
    tiny.build(tmp_path, "llama")
    with pytest.raises(InputError, match="has no chat template"):
        tiny.opened(tmp_path, chat=True)(writing("a"))
    tiny.build(tmp_path, "llama", template="{{ raise_exception('No system role') }}")
    with pytest.raises(RowError, match="chat template: No system role"):
        tiny.opened(tmp_path)(writing("a"))


def test_a_nan_is_never_an_answer(tmp_path):
    module, tokenizer = tiny.build(tmp_path, "llama")
    module.get_input_embeddings().weight.data[ids(tokenizer, "A")] = math.nan
    module.save_pretrained(tmp_path)
    for model_input in (writing("b", "A"), CHOOSING):
        with pytest.raises(RowError, match=r"\[1\] gives NaN"):
            tiny.opened(tmp_path)(model_input)


def test_half_precision_stays_close(tmp_path):
    tiny.build(tmp_path, "llama", initializer_range=0.1)
    full, half = (
        tiny.opened(tmp_path, dtype=dtype)(CHOOSING).prediction[0] for dtype in ("float32", "bfloat16")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.01)


def test_a_model_that_reads_ahead_is_refused(tmp_path):
    tiny.build(tmp_path, "bert")
    with pytest.raises(InputError, match="sees the tokens that it should predict"):
        tiny.opened(tmp_path)


def test_remote_code_runs_only_when_allowed(gpt2, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    tiny.build(folder := tmp_path / "novel", "gpt2")
    (folder / "novel.py").write_text(
        "import transformers\n"
        "class Config(transformers.GPT2Config):\n    model_type = 'novel'\n"
        "class Novel(transformers.GPT2LMHeadModel):\n    config_class = Config\n"
    )
    code = {"AutoConfig": "novel.Config", "AutoModelForCausalLM": "novel.Novel"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "novel", "auto_map": code}))
    with pytest.raises(InputError, match="trust_remote_code"):
        tiny.opened(folder)
    found = tiny.opened(folder, trust_remote_code=True)(CHOOSING).prediction[0]
    assert found == pytest.approx(gpt2[2](CHOOSING).prediction[0], abs=1e-4)


@pytest.mark.parametrize(
    ("visible", "complaint"), [(1, "this process sees 1"), (2, "does not fit on 2 GPUs")]
)
def test_layers_that_find_no_gpu_are_not_left_on_the_cpu(visible, complaint, tmp_path, monkeypatch):
    tiny.build(tmp_path, "llama")
    monkeypatch.setattr("torch.cuda.device_count", lambda: visible)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (100, 100))
    with pytest.raises(DeviceError, match=complaint):
        open_model(ModelSpec(path=str(tmp_path), gpus=2), "cuda:0")


@pytest.mark.gpu
def test_a_model_over_two_gpus_answers_as_on_the_cpu(tmp_path):
    import torch

    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    tiny.build(tmp_path, "llama", num_hidden_layers=8, initializer_range=0.1)
    spread, whole = open_model(ModelSpec(path=str(tmp_path), gpus=2), "cuda:0"), tiny.opened(tmp_path)
    assert spread.device == "cuda:0,cuda:1"
    assert spread(CHOOSING).prediction[0] == pytest.approx(whole(CHOOSING).prediction[0], abs=1e-3)
    sampling = writing(*PROMPTS, temperature=1.0, seeds=[1, 2, 3])
    assert spread(sampling) == whole(sampling)
