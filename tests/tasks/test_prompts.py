"""Templates, the row hook, few-shot examples, and the kinds of question that benchmarks need."""

import math
from pathlib import Path

import pytest

import samescore as ss
from samescore._errors import InputError
from samescore._models.prompts import as_text, continuations
from tests.tasks.datasets import asked, dataset, graded, model, rows

CHOICE = {"choices": "options", "target": "right"}


def test_a_template_reads_nested_columns_and_so_does_its_system_text():
    rows(q=["{{ 1 }}", "b"], doc=[{"options": ["x", "y"]}, {"options": ["z"]}], **{"the topic": ["t", "u"]})
    template = "{{ q }}{% for each in doc.options %} {{ loop.index }}={{ each }}{% endfor %}\n"
    found = dataset("generation", template=template, system="On {{ row['the topic'] }}.", target="q")
    assert [as_text(asked(found), row) for row in (0, 1)] == [
        "On t.\n\n{{ 1 }} 1=x 2=y\n",
        "On u.\n\nb 1=z\n",
    ]
    assert found.version != dataset("generation", template=template, system="On {{ q }}.", target="q").version


def test_a_template_gets_a_csv_cell_as_it_is_spelled():
    Path("rows.csv").write_text("price,answer\n1.50,a\n2,b\n")
    found = dataset("generation", "rows.csv", template="{{ price }}", target="answer")
    assert asked(found).prompts == ["1.50", "2"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"template": "{{ questoin }}"}, "line 1: `template` failed: .* Did you mean 'question'"),
        ({"template": "{{ question.__class__.__mro__ }}"}, "unsafe"),
        ({"template": "{{ maybe }}"}, "line 2: .*is null"),
        ({"template": "{% if question %}"}, "template: Its line 1 is not valid Jinja"),
        ({"template": "{question}"}, "same prompt"),
        ({"template": "{{ question }}", "prompt": "{question}"}, "not both"),
        ({"prompt": "Q: {{question}}"}, r"\{\{question\}\} is plain text. Write \{question\}"),
        ({"prompt": "{question}", "process": "hook.py:broken"}, r"line 1: `process` raised KeyError.*line 1"),
        ({"prompt": "{question}", "process": "hook.py:pair"}, r"raised TypeError.* in \S*hook.py:pair\.$"),
        ({"prompt": "{question}", "process": "hook.py:forgetful"}, "left no row"),
        ({"prompt": "{question}", "process": "hook.py:text"}, "returned 'p'. Return a dict"),
        (
            {"prompt": "{question}", "few_shot": {"count": 1, "same": "question"}},
            "only 0 with the question 'p'",
        ),
    ],
)
def test_a_bad_prompt_is_refused(keys, expected):
    rows(question=["p", "q"], maybe=["x", None], options=[["a", "b"]] * 2, right=[0, 1])
    Path("hook.py").write_text(
        "def broken(row): return row['gone']\ndef forgetful(row): pass\ndef text(row): return row['question']\n"
        "def pair(row, other): return row\n"
    )
    with pytest.raises(InputError, match=expected):
        dataset("multiple_choice", **CHOICE, **keys)


def test_a_column_in_a_fixed_system_text_is_pointed_out():
    rows(q=["p"], subject=["law"])
    [note] = dataset("generation", input="q", target="q", system="About {subject}.").notes
    assert "{subject} was not filled in. Beside `template`" in note


def test_process_changes_and_drops_rows_which_keep_their_lines():
    Path("rows.csv").write_text("n\n1\n2\n3\n")
    Path("kinds.txt").write_text("a\nb\nc\n")
    Path("odd.py").write_text(
        "def row(row):\n"
        "    n = int(row['n'])\n"
        "    return row | {'sum': {'text': f'{n}+{n}', 'value': 2 * n}} if n % 2 else None\n"
    )
    data = ["rows.csv", {"kind": "kinds.txt"}]
    found = dataset("generation", data, process="odd.py:row", input="sum.text", target="sum.value", by="kind")
    batch = graded(found, ["2", "5"])
    assert (asked(found).prompts, batch.target, batch.slices) == (
        ["1+1", "3+3"],
        ["2", "6"],
        {"kind": ["a", "c"]},
    )
    with pytest.raises(InputError, match=r"rows\.csv, line 4: prediction is None"):
        graded(found, ["2", None])


def test_examples_in_fixed_order_from_the_same_subject():
    rows(q=list("abcde"), a=list("ABCDE"), why=list("vwxyz"), subject=[1, 2, 1, 2, 1])
    few_shot = {"count": 1, "order": "first", "same": "subject", "target": "why"}
    found = dataset("generation", input="q", target="a", few_shot=few_shot)
    assert [shots[0] for shots in asked(found).shots] == [
        list(each) for each in ("cx", "dy", "av", "bw", "av")
    ]


def test_a_question_with_its_options_in_another_order_is_not_its_own_example():
    rows(q=["Which metal is liquid?"], options=[["iron", "mercury"]], right=["B"])
    options = [["mercury", "iron"], ["x", "y"]]
    rows("pool.jsonl", q=["Which metal is liquid?", "Other?"], options=options, right=["A", "A"])
    for seed in range(8):
        keys = {"few_shot": {"count": 1, "data": "pool.jsonl"}, "seed": seed}
        assert asked(dataset("multiple_choice", input="q", **CHOICE, **keys)).shots == [[["Other?", "x"]]]


def test_answer_keys_that_mix_letters_and_numbers():
    rows(q=list("pqr"), options=[["x", "y", "z"]] * 3, right=["A", "2", "C"])
    found = dataset("multiple_choice", input="q", **CHOICE)
    assert graded(found, [[0, 0, 0]] * 3).target.tolist() == [0, 1, 2]
    assert "mix letters and numbers" in found.notes[0]


def test_options_in_the_context():
    rows(
        q=["The ", "A "], options=[["cat", "car"], ["fish", "dish"]], right=[0, 1], rest=["purrs.", "broke."]
    )
    found = dataset("multiple_choice", input="q", continuation="rest", few_shot=1, **CHOICE)
    shot = "A dish broke.\n\n"
    assert continuations(asked(found), 0) == [(f"{shot}The cat", " purrs."), (f"{shot}The car", " purrs.")]


def test_any_of_several_right_options_counts():
    rows(q=["p", "q"], options=[["a", "bbbb", "cc"]] * 2, right=[["A", "B"], "C"])
    found = dataset("multiple_choice", input="q", **CHOICE)
    batch = graded(found, [[-1, -2, -9], [-1, -8, -1.5]])
    scores = [
        metric(*batch.columns[found.reading_of(metric)], inputs=batch.inputs)[metric.name]
        for _, metric in found.metrics_for("m", model())
    ]
    # The first question is right by A, and per character by B. The second is right only per character.
    assert scores == [0.5, 1]
    with pytest.raises(InputError, match="log_loss takes one right option"):
        dataset("multiple_choice", input="q", metrics="log_loss", **CHOICE)


def test_cloze_is_right_where_it_is_greedy():
    rows(q=["p", "q"], word=["x", "y"])
    found = dataset("cloze", input="q", target="word")
    assert (continuations(asked(found), 1), asked(found).greedy) == ([("q", " y")], True)
    batch = graded(found, [[-1.0], [-3.0]], greedy=[[True], [False]])
    scores = [metric(*batch.columns[found.reading_of(metric)])[metric.name] for _, metric in found.metrics]
    assert scores == [0.5, math.exp(2)]
    with pytest.raises(ss.InputError, match="f1 does not suit cloze"):
        dataset("cloze", input="q", target="word", metrics="f1")
