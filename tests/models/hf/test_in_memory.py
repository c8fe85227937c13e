"""A model that the caller has loaded answers as its checkpoint does, and is left as it was found."""

import pytest

from samescore._errors import InputError
from samescore._models.backends import find_model, open_model
from samescore._models.hf.in_memory import in_memory
from samescore._models.requests import ModelInput, Request
from samescore._models.spec import ModelSpec
from tests.models import tiny

pytestmark = pytest.mark.slow

CHOOSING = ModelInput(task=Request.CONTINUATION, size=1, prompts=["Which?"], choices=[["this", "that"]])


def fingerprint(module, tokenizer, weights_hash="a", **options):
    with in_memory("live", module, tokenizer, weights_hash=weights_hash) as path:
        return find_model(ModelSpec(path=path, **options), download=False).fingerprint


@pytest.mark.parametrize("kind", ["gpt2", "bloom"])
def test_a_model_in_training_answers_as_its_checkpoint_and_can_train_on(kind, tmp_path):
    import torch

    module, tokenizer = tiny.build(tmp_path, kind, template=tiny.TEMPLATE)
    saved = tiny.opened(tmp_path)
    module.train().get_input_embeddings().eval()

    def state():
        modes = [each.training for each in module.modules()]
        configs = (
            module.config.to_dict(),
            module.config._attn_implementation,
            module.generation_config.to_dict(),
        )
        return modes, configs, torch.get_rng_state().tolist()

    before = state()
    with in_memory("live", torch.nn.Sequential(module), tokenizer, weights_hash="a") as path:
        live = open_model(ModelSpec(path=path), "cpu")
        for model_input in (CHOOSING, tiny.writing("Hi", "Hello", temperature=1.0, seeds=[1, 2])):
            assert live(model_input) == saved(model_input)
    assert state() == before
    ids = torch.tensor([[5, 6, 7]])
    module(input_ids=ids, labels=ids).loss.backward()
    assert module.get_input_embeddings().weight.grad.any()


def test_a_classifier_keeps_its_config_and_tokenizer(tmp_path):
    module, tokenizer = tiny.build(
        tmp_path, "gpt2", auto="AutoModelForSequenceClassification", pad_token_id=None
    )
    module.config.architectures, tokenizer.pad_token = ["GPT2LMHeadModel"], None
    model_input = ModelInput(task=Request.LOGITS, size=2, texts=[["a"], ["longer"]])
    with in_memory("live", module, tokenizer, weights_hash="a") as path:
        backend = find_model(ModelSpec(path=path), download=False)
        logits = backend.open("cpu")(model_input).prediction
    assert logits == pytest.approx(tiny.opened(tmp_path)(model_input).prediction, abs=1e-5)
    assert (backend.labels, module.config.pad_token_id, tokenizer.pad_token) == (
        ["LABEL_0", "LABEL_1"],
        None,
        None,
    )


def test_the_fingerprint_follows_the_weights_the_tokenizer_and_the_settings(tmp_path):
    module, tokenizer = tiny.build(tmp_path, "llama")
    first = fingerprint(module, tokenizer)
    assert fingerprint(module, tokenizer) == first
    others = [fingerprint(module, tokenizer, "b"), fingerprint(module, tokenizer, max_length=8)]
    tokenizer.chat_template = tiny.TEMPLATE
    assert len({first, *others, fingerprint(module, tokenizer)}) == 4


def test_what_is_not_a_model_with_a_head_and_a_tokenizer_is_refused(tmp_path):
    module, tokenizer = tiny.build(tmp_path, "llama")
    for pair, complaint in [
        ((tokenizer, module), "holds no transformers model"),
        ((module.model, tokenizer), "LlamaModel, which has no head"),
        ((module, None), r"Give \(model, tokenizer\)"),
    ]:
        with pytest.raises(InputError, match=complaint):
            fingerprint(*pair)
