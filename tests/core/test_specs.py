import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samescore as ss
from samescore import metrics as m
from samescore._specs import Spec, parse, resolve

OWN = """
from dataclasses import dataclass
import samescore as ss

@dataclass(frozen=True, kw_only=True)
class Shifted(ss.Metric):
    by: float = 0
    def measure(self, prediction, target, inputs):
        return {"value": ss.Sum(prediction + self.by)}
    def value(self, totals):
        return {"shifted": totals["value"].mean}
"""


def test_values_are_literals_or_bare_strings():
    (spec,) = parse("k = x(a=1e-3, b=13a, c='p, (q', d=Org/model-v1.2, e=[1, two], f=None, g=true, h=-100,)")
    options = {
        "a": 0.001,
        "b": "13a",
        "c": "p, (q",
        "d": "Org/model-v1.2",
        "e": (1, "two"),
        "f": None,
        "g": True,
    }
    assert spec == Spec("k", "x", options | {"h": -100})


def test_a_spec_and_an_object_are_the_same_metric():
    assert resolve("accuracy(top_k=[1, 5]), f1(threshold=1)") == [
        (None, m.Accuracy(top_k=(1, 5))),
        (None, m.F1(threshold=1.0)),
    ]


def test_a_users_own_file_takes_options(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    evaluator = ss.Evaluator(f"{tmp_path}/own.py:Shifted(by=2), plain={tmp_path}/own.py:Shifted")
    evaluator.add([1.0])
    assert evaluator.compute() == {"shifted": 3, "plain": 1}


def test_a_label_replaces_one_key_and_prefixes_several():
    evaluator = ss.Evaluator({"macro": "f1", "val": m.Accuracy(top_k=(1, 2))})
    evaluator.add([[0.1, 0.9]], [1])
    assert list(evaluator.compute()) == ["macro", "val_accuracy", "val_accuracy@2"]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("acuracy", "no metric 'acuracy'. Did you mean 'accuracy'"),
        ("f1(avrage=binary)", "no option 'avrage'. Did you mean 'average'"),
        ("f1(average=mean)", "average is 'mean', but it must be 'macro' or 'binary'"),
        ("accuracy(top_k=five)", "top_k is 'five', but it must be an integer or a list"),
        ("accuracy(top_k=0)", "at least 1"),
        ("f1(binary)", "must have the form option=value"),
        ("f1(average=micro, average=macro)", "given twice"),
        ("f1(average=binary", r"closing \) is missing"),
        ("f1)", "closes nothing"),
        ("f1, f1(average=micro)", "both give the result key 'f1'"),
        ("accuracy, accuracy(top_k=(1, 5))", "both give the result key 'accuracy'"),
        ("mcc(multilabel=True)", "not defined for multilabel"),
        ("absent.py:Metric", "no file absent.py"),
        ([m.Accuracy], r"Pass an instance: Accuracy\(\)"),
        ([len], "neither a samescore.Metric nor a spec"),
        ([], "No metrics"),
    ],
)
def test_a_bad_spec_is_explained(metrics, message):
    with pytest.raises(ss.InputError, match=message):
        ss.Evaluator(metrics)


PIECES = [
    "f1",
    "accuracy",
    "top_k",
    "classes",
    "threshold",
    "average",
    *"()[]{},='\"\\ -.1e\0",
    "None",
    "1e999",
]


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(
    st.sampled_from(["", "f1(", "accuracy(top_k=", "f1(classes="]),
    st.lists(st.sampled_from(PIECES), max_size=8),
)
def test_any_text_is_a_metric_or_an_input_error(start, pieces):
    with contextlib.suppress(ss.InputError):
        assert all(
            isinstance(metric, ss.Metric)
            for _, metric in resolve(start + "".join(pieces) + ")" * bool(start))
        )
