"""Reasoning is kept and not graded, however the model marks it."""

import pytest

from samescore._models.reasoning import Completion, generated, read_reply
from samescore._models.requests import ModelInput


@pytest.mark.parametrize(
    ("prompt", "output"),
    [
        ("", "<think>maybe 3\n\nno</think>so 7"),
        ("", "\n<think>\nmaybe 3\n\nno\n</think>\n\nso 7\n\nQ: <think>8</think>9"),
        ("", "maybe 3\n\nno</think>so 7"),
        ("<think>\n", "maybe 3\n\nno</think>\n\nso 7"),
        ("<think>\n", "<think>maybe 3\n\nno</think>so 7"),
        ("", "[THINK]maybe 3\n\nno[/THINK]so 7"),
        ("", "<|channel>thought\nmaybe 3\n\nno<channel|>so 7"),
        (
            "",
            "<|channel|>analysis<|message|>maybe 3\n\nno<|end|><|start|>assistant<|channel|>final<|message|>so 7",
        ),
    ],
)
def test_stop_strings_apply_after_the_reasoning(prompt, output):
    reply = read_reply(output, ["\n\n"], prompt=prompt)
    assert (reply.answer, reply.reasoning, reply.is_thinking) == ("so 7", "maybe 3\n\nno", False)


@pytest.mark.parametrize("output", ["", "\n    return 7\n", "Models open with <think>, I hear."])
def test_a_text_without_reasoning_is_untouched(output):
    assert read_reply(output) == (output, None, False, False)


def test_code_after_reasoning_keeps_its_indentation():
    assert read_reply("<think>a</think>\n\n    return 7").answer == "    return 7"


def test_a_megabyte_of_marks_or_spaces_is_read():
    assert read_reply("<think>a</think>" * 2**16 + "7").answer == "7"
    assert read_reply("</think>" + " " * 2**20).answer == " " * 2**20


def test_each_way_to_end_without_a_whole_answer_has_its_remark():
    completions = [
        Completion("<think>a</think>7", "stop"),
        Completion("<think>a</think>so", "length"),
        Completion("<think>maybe 7", "length"),
        Completion("", "stop", reasoning="maybe 7"),
        Completion("7;8", "length"),
    ]
    output = generated(ModelInput(task="generation", size=5, max_new_tokens=9, stop=[";"]), completions)
    assert output.prediction == ["7", "so", "", "", "7"]
    assert {remark: flags.index(True) for remark, flags in output.remarks.items() if sum(flags) == 1} == {
        "reached max_new_tokens (9) before their answer ended": 1,
        "ran out of tokens while reasoning, so their answer is empty. Raise max_new_tokens": 2,
        "ended after their reasoning, so their answer is empty": 3,
    }
    assert output.details == {
        "output": [each.output for each in completions],
        "reasoning": ["a", "a", "maybe 7", "maybe 7", None],
        "finish_reason": ["stop", "length", "length", "stop", "stop"],
    }
