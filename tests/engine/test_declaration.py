"""What users' metrics declare, and what they may return."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import samescore as ss
from samescore._engine.declaration import Columns
from samescore._engine.metric import declaration_of
from samescore._specs import resolve
from samescore.testing import check_metric


@dataclass(frozen=True, kw_only=True)
class Shorter(ss.Metric):
    takes = "text"

    def measure(self, prediction, target, inputs):
        return {"short": ss.Sum([len(each) < 3 for each in prediction])}

    def value(self, totals):
        short = totals["short"]
        return {"shorter": ss.Score(short.mean, details={"short": short.sum}, notes=["counts code points."])}


def test_a_users_metric_gives_details_and_notes():
    result = Shorter()(["a", "bb", "ccc", "d"])
    assert (result["shorter"], result.details["shorter"]) == (0.75, {"short": 3})
    assert result.notes == ["shorter: counts code points."]
    assert result.per_sample()["shorter"].tolist() == [1, 1, 0, 1]
    check_metric(Shorter(), ["a", "bb", "ccc", "d"], None, expected={"shorter": 0.75})


def test_takes_says_how_files_are_read():
    assert declaration_of(Shorter()).columns == Columns("text", "references")


@pytest.mark.parametrize("value", [3, "a long time", ["text"], np.arange(2), len])
def test_a_users_own_attribute_named_takes_declares_nothing(value):
    metric = type("Own", (Shorter,), {"takes": value, "family": 1, "reference": 2})()
    assert (declaration_of(metric).takes, metric(["a"])["shorter"]) == (None, 1)


def test_a_field_may_have_the_name_of_a_declaration_and_stays_required():
    @dataclass(frozen=True)
    class Own(ss.Metric):
        takes: str
        family: int
        reference: float
        measure, value = Shorter.measure, Shorter.value

    assert declaration_of(Own("text", 1, 2.0)).takes is None


@pytest.mark.parametrize(
    ("details", "notes", "problem"),
    [({"a": {1, 2}}, (), "details"), ([1], (), "details"), (None, "one note", "notes"), (None, [1], "notes")],
)
def test_details_and_notes_that_cannot_be_written_are_refused_by_name(details, notes, problem):
    metric = type("Own", (Shorter,), {"value": lambda *_: {"own": ss.Score(1, details, notes)}})()
    with pytest.raises(ss.InputError, match=f"The {problem} of the score 'own'"):
        metric(["a"])


def test_numpy_values_in_details_become_plain():
    details = {"each": np.arange(2), "best": np.float32(0.5)}
    metric = type("Own", (Shorter,), {"value": lambda *_: {"own": ss.Score(1, details)}})()
    assert json.dumps(metric(["a"]).details["own"]) == '{"each": [0, 1], "best": 0.5}'


def test_a_spec_names_a_class_in_a_module():
    ((label, metric),) = resolve("own=samescore.metrics:F1(average=micro)")
    assert (label, metric) == ("own", ss.metrics.F1(average="micro"))
