"""Every path through a language model against plain forward passes, on tiny checkpoints of many architectures."""

import gc

import pytest

from samescore._models.hf import passes
from samescore._models.requests import ModelInput, Request
from tests.models import tiny
from tests.models.tiny import ids, writing

pytestmark = pytest.mark.slow

GROUPED = {"num_attention_heads": 4, "head_dim": 8}
WINDOW = GROUPED | {"sliding_window": 6}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LONGROPE = {
    "original_max_position_embeddings": 32,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8},
}
SEQ2SEQ = {"auto": "AutoModelForSeq2SeqLM"}
WITH_IMAGES = {"auto": "AutoModelForImageTextToText"}
MROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}} | WITH_IMAGES
QWEN_VISION = {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": []}

#: Each has a sliding window if its config can.
FAST = [
    ("apertus", GROUPED),
    ("cohere", GROUPED),
    ("cohere2", MIXED),
    ("gemma", GROUPED),
    ("gemma2", MIXED | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0}),
    ("gemma3_text", MIXED),
    ("gemma3_text", MIXED | WITH_IMAGES | {"outer": ("gemma3", {})}),
    ("glm4", GROUPED),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("gpt_neox", {}),
    ("gpt_oss", MIXED | EXPERTS),
    ("granite", GROUPED | {"logits_scaling": 3.0, "attention_multiplier": 0.1}),
    ("llama", GROUPED),
    ("mistral", WINDOW),
    ("mistral", WINDOW | WITH_IMAGES | {"outer": ("mistral3", {})}),
    ("mixtral", WINDOW | EXPERTS),
    ("olmo", GROUPED),
    ("olmo2", GROUPED),
    ("olmo3", MIXED),
    ("olmoe", GROUPED | EXPERTS),
    ("phi", GROUPED),
    ("phi3", WINDOW),
    ("phi3", LONGROPE),
    ("qwen2", MIXED | {"use_sliding_window": True}),
    ("qwen3", MIXED | {"use_sliding_window": True}),
    ("qwen3_moe", WINDOW | EXPERTS | {"use_sliding_window": True}),
    ("smollm3", MIXED | {"use_sliding_window": True}),
    ("starcoder2", WINDOW),
]
#: ALiBi, recurrence, state spaces, convolutions between attention layers, attention in chunks, a window that only
#: the mask knows of, positions in three dimensions, and an encoder.
PLAIN = [
    ("bloom", {}),
    ("mpt", {}),
    ("falcon", {"alibi": True}),
    ("rwkv", {}),
    ("xlstm", {}),
    ("mamba", {}),
    ("jamba", EXPERTS | {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False}),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ("llama4_text", EXPERTS | {"attention_chunk_size": 6, "intermediate_size_mlp": 32}),
    ("qwen2_moe", MIXED | EXPERTS | {"use_sliding_window": True, "shared_expert_intermediate_size": 16}),
    ("qwen2_5_vl_text", MROPE | {"outer": ("qwen2_5_vl", QWEN_VISION)}),
    ("qwen3_vl_text", MROPE | {"outer": ("qwen3_vl", QWEN_VISION)}),
    ("t5", SEQ2SEQ),
    ("bart", SEQ2SEQ),
]
#: The last makes these short inputs span many passes and blocks, and their logits many parts.
SIZES = [passes.CPU_SIZES, passes.GPU_SIZES, passes.Sizes(tokens=11, block=4, logits=800, padding=0)]

CHOOSING = ModelInput(
    task=Request.CONTINUATION,
    size=4,
    prompts=["Quiz: which one?", "A", "Quiz: pick a letter:", "Quiz: this one is far longer than 32 tokens"],
    choices=[
        ["the red one", "the red", "the blue one", "none"],
        ["b", "longer"],
        ["x", "y", "x"],
        ["a", "b"],
    ],
)
#: With 8 new tokens, the third crosses LongRoPE's length, and the fourth starts beyond it.
PROMPTS = [
    "Say it: Жук",
    "Say it: ",
    "Say it: a few more words here",
    "Say it: a prompt of more than 32 tokens",
]
LIMITS = [8, 5, 3, 8]


def name(kind, settings):
    return settings.get("outer", [kind])[0]


def test_every_architecture_of_the_fast_path_is_tested():
    from samescore._models.hf.attention import FAST_ARCHITECTURES

    assert {name(*each) for each in FAST} == FAST_ARCHITECTURES


@pytest.mark.parametrize(("kind", "settings"), FAST + PLAIN, ids=[name(*each) for each in FAST + PLAIN])
def test_likelihoods_and_texts_are_those_of_plain_passes(kind, settings, tmp_path, monkeypatch):
    module, tokenizer = tiny.build(tmp_path, kind, **settings)
    module.set_attn_implementation("eager")
    likelihoods = [
        [
            sum(tiny.plain_scores(module, ids(tokenizer, prompt), ids(tokenizer, f" {each}")))
            for each in options
        ]
        for prompt, options in zip(CHOOSING.prompts, CHOOSING.choices, strict=True)
    ]
    texts = [
        tiny.plain_text(module, tokenizer, ids(tokenizer, prompt), limit)
        for prompt, limit in zip(PROMPTS, LIMITS, strict=True)
    ]
    model = tiny.opened(tmp_path)
    monkeypatch.setattr("samescore._models.hf.decoding._GROWTH", 3)
    for sizes in SIZES:
        monkeypatch.setattr(passes, "CPU_SIZES", sizes)
        monkeypatch.setattr("samescore._models.hf.onednn._LEAST_WEIGHTS", 10**9 * (sizes is passes.GPU_SIZES))
        assert model(CHOOSING).prediction == [pytest.approx(each, abs=2e-4) for each in likelihoods]
    for least_prefix in (1, 99):
        monkeypatch.setattr("samescore._models.hf.decoding._LEAST_PREFIX", least_prefix)
        assert model(writing(*PROMPTS, token_limits=LIMITS)).prediction == texts


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    tiny.build(folder := tmp_path_factory.mktemp("gpt2"), "gpt2")
    return tiny.opened(folder)


def rows_seen(model, model_input):
    """How many tokens went into each pass, and how many hidden states into each call of the head."""
    import torch

    tokens, states = [], []

    def note(layer, _, output):
        if type(layer) is torch.nn.Embedding and layer.num_embeddings != tiny.LIMIT:
            tokens.append(output.shape[:2].numel())
        elif type(layer) is torch.nn.Linear:  # GPT-2's only Linear is its head.
            states.append(output.shape[:2].numel())

    with torch.nn.modules.module.register_module_forward_hook(note):
        model(model_input)
    return tokens, states


def test_what_samples_and_options_share_is_computed_once_and_logits_come_in_bounded_parts(gpt2, monkeypatch):
    monkeypatch.setattr(passes, "CPU_SIZES", passes.CPU_SIZES._replace(logits=5 * 259))
    tokens, states = rows_seen(gpt2, CHOOSING.take([0, 2]))
    options = len(" the red on" + "blue on" + "non") + len(" ")
    assert tokens == [len("Quiz: " + "which one?" + "pick a letter:") + options]
    assert (sum(states), max(states)) == (options + 2, 5)


def test_repeats_share_their_prompt_and_finished_rows_leave(gpt2):
    model_input = writing("Say: ab", "Say: ab", "Say: c", token_limits=[4, 2, 3])
    assert rows_seen(gpt2, model_input) == ([len("Say: " + "ab" + "c"), 3, 2, 1], [2, 3, 2, 1])


def test_a_batchs_cache_is_freed_without_the_garbage_collector(gpt2):
    from samescore._models.hf.decoding import _LayerCache

    gc.collect()
    gc.disable()
    try:
        gpt2(writing(*PROMPTS))
        assert not any(type(each) is _LayerCache for each in gc.get_objects())
    finally:
        gc.enable()


def test_a_batch_has_the_same_bits_whatever_came_before(gpt2):
    first = gpt2(CHOOSING)
    gpt2(CHOOSING.take([2, 3]))
    gpt2(writing(*PROMPTS))
    assert gpt2(CHOOSING) == first


def test_one_branching_question_does_not_take_the_sliding_window_from_longer_ones(tmp_path, monkeypatch):
    module, tokenizer = tiny.build(tmp_path, "gemma3_text", sliding_window=512, max_position_embeddings=1024)
    monkeypatch.setattr(passes, "CPU_SIZES", passes.GPU_SIZES)
    prompts = ["".join(map(str, range(length, 2 * length)))[:length] for length in (480, 600, 750, 900)]
    asked = ModelInput(task=Request.CONTINUATION, size=4, prompts=prompts, choices=[["yes", "no"]] * 4)
    for prompt, found in zip(prompts, tiny.opened(tmp_path)(asked).prediction, strict=True):
        expected = [
            tiny.plain_scores(module, ids(tokenizer, prompt), ids(tokenizer, each))
            for each in (" yes", " no")
        ]
        assert found == pytest.approx(list(map(sum, expected)), abs=1e-3)
