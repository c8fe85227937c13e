"""One long string costs its own length, and changes no order."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

import samescore as ss
from samescore._engine.dedup import digest
from samescore._stats.samples import Samples

ROWS, LONG = 20_000, "x" * 5_000
ODD = ["b", "", "a\0b", "a\0c", "é", "\udc80", "\U0001f600", "\uffff", "B", LONG]


@pytest.mark.parametrize("column", ["ids", "slices", "labels"])
@pytest.mark.parametrize("wrap", [list, np.array])
def test_one_long_string_does_not_pad_the_others(column, wrap, tmp_path):
    def add(evaluator, rows, last):
        ids, labels, slices = ([f"{name}{row % count}" for row in rows] for name, count in counts.items())
        {"ids": ids, "labels": labels, "slices": slices}[column][-1] += last
        evaluator.add(wrap(labels), wrap(labels), ids=wrap(ids), slices={"part": wrap(slices)})

    counts = {"id": ROWS + 1, "label": 5, "part": 3}
    add(ss.Evaluator(["accuracy", "f1"]), range(3), "")  # Imports and compilation are not measured.
    ss.metrics.F1()(["a"], ["a"])
    evaluator = ss.Evaluator(["accuracy", "f1"])
    tracemalloc.start()
    add(evaluator, range(ROWS), LONG if wrap is list else "")
    add(evaluator, [ROWS], LONG)
    evaluator.state().save(tmp_path / "state")
    again = ss.Evaluator(["accuracy", "f1"])
    again.merge(ss.State.load(tmp_path / "state"))
    result = again.compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.count, result["accuracy"]) == (ROWS + 1, 1)
    assert peak < 40e6  # Padded, one column alone takes 20,000 x 5,000 x 4 bytes = 400 MB.
    assert (tmp_path / "state").stat().st_size < 2e6


def test_strings_survive_a_file_and_sort_by_code_point(tmp_path):
    evaluator = ss.Evaluator(["accuracy"])
    evaluator.add(ODD, ODD, ids=ODD, slices={"part": ODD})
    evaluator.state().save(tmp_path / "state")
    again = ss.Evaluator(["accuracy"])
    again.merge(ss.State.load(tmp_path / "state"))
    result = again.compute()
    assert list(result.per_sample()["part"]) == list(result.per_sample()["id"]) == sorted(ODD)


def test_the_hash_that_chooses_among_repeats_is_that_of_the_first_release():
    samples = Samples(4, {}, ids=np.array(["", "a\0b", "\U0001f600é", LONG], object))
    assert digest(samples).tolist() == [
        12018157006355567250,
        6369502836085869943,
        9217414741580409037,
        4525696589431451281,
    ]


@dataclass(frozen=True, kw_only=True)
class Beginnings(ss.Metric):
    def measure(self, prediction, target, inputs):
        return {"tags": ss.Tally(prediction), "rows": ss.Rows(tag=prediction)}

    def value(self, totals):
        begin = np.strings.startswith(totals["tags"].keys, "B-")
        return {
            "tallied": totals["tags"].counts[begin].sum(),
            "longest": np.strings.str_len(totals["rows"]["tag"]).max(),
        }


def test_a_users_metric_gets_strings_that_numpy_can_work_on():
    assert Beginnings()(["B-PER", "O", "B-LOC", "B-PER"]) == {"tallied": 3, "longest": 5}
