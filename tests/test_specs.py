import math
import re

import pytest

import samescore as ss
from samescore import metrics as m
from samescore._engine.metric import identity_of
from samescore._specs import Spec, parse, resolve
from tests.docs.blocks import ROOT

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


@pytest.mark.parametrize(
    "metric",
    [
        m.F1(classes=["false", "true"]),
        m.F1(positive="inf"),
        m.Accuracy(classes=[7]),
        m.Voc(area_ranges=[(1024, math.inf)]),
    ],
    ids=repr,
)
def test_a_metric_is_read_back_from_the_spec_that_errors_print(metric):
    assert resolve(identity_of(metric)) == [(None, metric)]


def test_a_hash_sign_starts_no_comment():
    assert resolve("f1(positive=1#2)") == [(None, m.F1(positive="1#2"))]


def test_a_number_too_large_for_a_float_is_refused():
    with pytest.raises(ss.InputError, match="but it must be a number"):
        resolve(f"f1(threshold={10**400})")
    with pytest.raises(ss.InputError, match="but it must be a number"):
        resolve(f"f1(threshold={10**400}+1j)")


@pytest.mark.parametrize(
    "path", ["~no-such-user/own.py", "a" * 300 + ".py", "~\0.py"], ids=["home", "long", "NUL"]
)
def test_a_path_that_cannot_exist_is_no_file(path):
    with pytest.raises(ss.InputError, match="There is no file"):
        resolve(f"{path}:Shifted")


@pytest.mark.parametrize(
    "spec",
    [
        "ece(bins=100000000000)",
        "miou(num_classes=100000000000)",
        f"miou(num_classes=2, ignore_index={2**64})",
        "keypoint_auc(scale=1, steps=100000000000)",
        "connectivity_error(step=1e-300)",
        "ssim(data_range=1e300)",
    ],
)
def test_an_option_that_no_machine_could_honour_is_refused_before_any_sample(spec):
    with pytest.raises(ss.InputError, match="but it must be"):
        resolve(spec)


def test_what_python_prints_for_a_value_is_read_back():
    options = {"a": {"low": -math.inf}, "b": {math.inf}, "c": -math.inf}
    assert parse("x(a={'low': -inf}, b={inf}, c=-inf, d=...)") == [Spec(None, "x", options | {"d": "..."})]


def test_a_pattern_that_repeats_too_often_is_refused():
    with pytest.raises(ss.InputError, match="ignore_symbols"):
        resolve("word_accuracy(ignore_symbols='a{1000000000000}')")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("JaccardIndex", "miou"),
        ("jaccard", "miou"),
        ("dice", "miou"),
        ("hits@10", "hit_rate"),
        ("MulticlassF1Score", "f1"),
    ],
)
def test_another_librarys_name_points_to_ours(theirs, ours):
    with pytest.raises(ss.InputError, match=f"Did you mean .*'{ours}'"):
        ss.Evaluator(theirs)


def test_the_names_of_torchmetrics_point_to_those_in_the_manuals_table():
    page = (ROOT / "docs/integrations.md").read_text().partition("| torchmetrics | samescore |")[2]
    rows = [line.split("|")[1:3] for line in page.partition("\n\n")[0].splitlines()[2:]]
    names = [(name, ours) for theirs, ours in rows for name in re.findall(r"`([A-Z]\w+)", theirs)]
    assert len(names) > 40
    for name, ours in names:
        with pytest.raises(ss.InputError) as refusal:
            resolve(name)
        meant = re.findall(r"'(\w+)'", str(refusal.value).partition("Did you mean")[2])
        assert set(meant) & set(re.findall(r"`(\w+)", ours)) or name.startswith("Multilabel"), name
