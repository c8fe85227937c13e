"""Reasoning and chat models, scripted: what they write is known, so what must be graded is too."""

from dataclasses import replace

import pytest

from samescore._models.backends import find_model
from samescore._models.requests import ModelInput, Request
from samescore._models.spec import ModelSpec
from tests.models import tiny
from tests.models.tiny import writing

pytestmark = pytest.mark.slow

OPENS = tiny.TEMPLATE + "{% if think is not defined or think %}<think>\n{% endif %}"
HARMONY = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]


@pytest.mark.parametrize(
    ("opening", "closing", "special"),
    [
        ("<think>", "</think>", []),
        ("[THINK]", "[/THINK]", ["[THINK]", "[/THINK]"]),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", HARMONY),
    ],
)
def test_stop_strings_apply_after_the_reasoning(opening, closing, special, tmp_path):
    written = f"{opening}maybe 3\n\nno{closing}so 7\n\n"
    tiny.scripted(tmp_path, {"Q": written + "Next"}, special=special)
    output = tiny.opened(tmp_path)(writing("Q", stop=["\n\n"], max_new_tokens=60))
    assert (output.prediction, output.remarks) == (["so 7"], {})
    details = [output.details[name] for name in ("output", "reasoning", "finish_reason")]
    assert details == [[written], ["maybe 3\n\nno"], ["stop"]]


def test_reasoning_that_the_template_opens_is_set_apart_and_counted_when_it_does_not_end(tmp_path):
    tiny.scripted(tmp_path, {"u:Q|a:<think>\n": "3\n\nno</think>\n\n7\n\n8"}, template=OPENS)
    output = tiny.opened(tmp_path)(writing("Q", "Q", stop=["\n\n"], token_limits=[40, 4]))
    assert (output.prediction, output.details["reasoning"]) == (["7", ""], ["3\n\nno", "3\n\nn"])
    ((remark, flags),) = output.remarks.items()
    assert ("ran out of tokens while reasoning" in remark, flags) == (True, [False, True])


def test_options_are_scored_after_a_block_that_the_template_opens(tmp_path):
    tiny.build(tmp_path, "llama", template=OPENS)
    asked = ModelInput(task=Request.CONTINUATION, size=1, prompts=["Q"], choices=[["yes", "no"]])
    spelled = replace(asked, prompts=["u:Q|a:<think>\n\n</think>\n\n"], answer_separator="")
    output = tiny.opened(tmp_path, chat=True)(asked)
    assert output.prediction == tiny.opened(tmp_path)(spelled).prediction
    assert output.details["model_input"] == spelled.prompts
    assert ["empty block of reasoning" in remark for remark in output.remarks] == [True]


def test_the_templates_end_of_turn_ends_an_answer(tmp_path):
    template = tiny.TEMPLATE.replace("|", "<|end|>")
    tiny.scripted(tmp_path, {"u:Q<|end|>a:": "7<|end|>next question"}, template=template, special=["<|end|>"])
    output = tiny.opened(tmp_path)(writing("Q", max_new_tokens=20))
    assert (output.prediction, output.details["output_tokens"]) == (["7"], [2])
    # Outside a chat there are no turns, and the token is hidden like any special one.
    assert tiny.opened(tmp_path, chat=False)(writing("123456", max_new_tokens=20)).prediction == [
        "7next question"
    ]


def test_chat_template_kwargs_reach_the_template_the_fingerprint_and_the_settings(tmp_path):
    tiny.build(tmp_path, "llama", template=OPENS)
    usual, plain = (
        find_model(ModelSpec(path=str(tmp_path), chat_template_kwargs=each), download=False)
        for each in (None, {"think": False})
    )
    assert (usual.render(writing("Q")), plain.render(writing("Q"))) == (["u:Q|a:<think>\n"], ["u:Q|a:"])
    assert plain.open("cpu")(writing("Q")).details["model_input"] == ["u:Q|a:"]
    assert usual.fingerprint != plain.fingerprint
    assert plain.settings(writing())["chat_template_kwargs"] == {"think": False}
