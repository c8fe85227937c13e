"""Raw requests against lm-eval's own Hugging Face model, with and without a tokenizer that adds a start token."""

import pytest

from samescore._models.requests import ModelInput, Request
from tests.models import tiny

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[False, True], ids=["no start token", "start token"])
def models(request, tmp_path_factory):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    folder = tmp_path_factory.mktemp("llama")
    module, tokenizer = tiny.build(folder, "llama", template=tiny.TEMPLATE, adds_start=request.param)
    assert (tokenizer.encode("a")[0] == tokenizer.bos_token_id) == request.param
    peer = HFLM(module, tokenizer=tokenizer, batch_size=1)

    def theirs(kind, rows):
        return getattr(peer, kind)([Instance(kind, {}, row, 0) for row in rows])

    return tiny.opened(folder), theirs


def test_continuations_have_lm_evals_likelihoods_and_greedy_flags(models):
    ours, theirs = models
    prompts = [f"Say {number}" for number in range(12)]
    written = ours(tiny.writing(*prompts, max_new_tokens=1, raw=True)).prediction
    samples = [
        [(prompt, text) for prompt, text in zip(prompts, written, strict=True) if text.isascii() and text],
        [("Ann left, as Ann", " was late."), ("Ann left, as Bob", " was late.")],
        [("Spaces follow \n", "yes"), ("<s>It has begun", " already")],
        [("", "No context"), ("", "<s>No context")],
        [("Too long. " * 9, " Cut it."), ("Too long. " * 9, " A")],
    ]
    contexts, choices = ([[pair[side] for pair in pairs] for pairs in samples] for side in (0, 1))
    output = ours(
        ModelInput(
            task=Request.CONTINUATION, size=5, contexts=contexts, choices=choices, raw=True, greedy=True
        )
    )
    for pairs, found, flags in zip(samples, output.prediction, output.details["greedy"], strict=True):
        expected = theirs("loglikelihood", pairs)
        assert found == pytest.approx([each for each, _ in expected], abs=2e-4)
        assert flags == [each for _, each in expected]
    assert {flag for flags in output.details["greedy"] for flag in flags} == {True, False}


def test_whole_texts_have_lm_evals_rolling_likelihoods(models):
    ours, theirs = models
    texts = ["The quick brown fox jumps over the lazy dog. " * 4, "Short.", "<s>Begun."]
    output = ours(ModelInput(task=Request.WHOLE_TEXT, size=3, texts=[[each] for each in texts], raw=True))
    expected = theirs("loglikelihood_rolling", [(each,) for each in texts])
    assert [-losses.sum(dtype=float) for losses in output.prediction] == pytest.approx(expected, abs=1e-3)


def test_generation_writes_what_lm_eval_writes_with_each_samples_own_settings(models):
    ours, theirs = models
    prompts, limits = ["Say it", "<s>Begun", "Too long. " * 9], [20, 3, 9]
    whole = ours(tiny.writing(*prompts, token_limits=limits, raw=True)).prediction
    stops = [[next(each for each in whole[0][1:] if each.isascii())], ["never"], ["never"]]
    output = ours(tiny.writing(*prompts, token_limits=limits, stops=stops, raw=True))
    rows = zip(prompts, stops, limits, strict=True)
    requests = [(prompt, {"until": stop, "max_gen_toks": limit}) for prompt, stop, limit in rows]
    assert output.prediction == theirs("generate_until", requests)
    assert output.details["model_input"] == prompts
    assert output.details["output"][0] == output.prediction[0] + stops[0][0]
    assert output.details["finish_reason"] == ["stop", "length", "length"]
    assert output.details["output_tokens"][1:] == limits[1:]
    assert output.details["input_tokens"][2] == tiny.LIMIT - 9
