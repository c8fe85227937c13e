"""Whatever form the data comes in, the score is that of the same values as plain float64 or int64."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pandas
import pyarrow as pa
import pytest
import torch

import samescore as ss
from samescore import metrics as m

SCORES = np.array([[0.5, 0.25, -2], [1.5, 3, 3], [-1, 0, 0.125], [2, 1, 0]])
LABELS = np.array([0, 2, 2, 1])
SPECS = "accuracy(top_k=(1, 2)), f1, auroc(scores=logits), log_loss(scores=logits)"


class OnlyDLPack:
    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()


def scored(prediction, target):
    evaluator = ss.Evaluator(SPECS)
    evaluator.add(prediction, target)
    return evaluator.compute()


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "convert",
    [
        *(
            lambda x, dtype=dtype: x.astype(dtype)
            for dtype in ["f2", "f4", ">f8", "g", object, ml_dtypes.bfloat16]
        ),
        *(lambda x, dtype=dtype: torch.tensor(x, dtype=dtype) for dtype in [torch.half, torch.bfloat16]),
        lambda x: torch.tensor(x).to(torch.float8_e4m3fn),
        lambda x: torch.tensor(x, requires_grad=True) * 1,
        lambda x: torch.tensor(x.T.copy()).T,
        lambda x: torch.tensor(x).to_sparse(),
        lambda x: list(torch.tensor(x)),
        lambda x: tuple(map(tuple, x.tolist())),
        lambda x: OnlyDLPack(torch.tensor(x)),
        lambda x: OnlyDLPack(torch.tensor(x, dtype=torch.bfloat16)),
        lambda x: pa.array(x.tolist()),
        np.asfortranarray,
        read_only,
    ],
)
def test_scores_in_any_form(convert):
    assert scored(convert(SCORES), LABELS) == scored(SCORES, LABELS)


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda x, dtype=dtype: x.astype(dtype) for dtype in ["u1", "u2", "u8", ">i4", "f4"]),
        *(lambda x, dtype=dtype: torch.tensor(x).to(dtype) for dtype in [torch.uint16, torch.int8]),
        lambda x: list(torch.tensor(x)),
        lambda x: x[:, None],
        lambda x: list(x),
    ],
)
def test_labels_in_any_form(convert):
    assert scored(SCORES, convert(LABELS)) == scored(SCORES, LABELS)


def test_jax_arrays_and_their_bfloat16():
    from jax import numpy as jnp

    assert scored(jnp.array(SCORES, jnp.bfloat16), jnp.array(LABELS)) == scored(SCORES, LABELS)


def test_strings_in_any_form():
    words = ["cat", "owl", "owl"]
    for form in (
        np.array(words),
        np.array(words, object),
        np.array(words, "T"),
        np.array(words, "S"),
        tuple(words),
    ):
        assert m.F1()(form, ["cat", "cat", "owl"]) == m.F1()(words, ["cat", "cat", "owl"])


def test_a_column_is_never_broadcast():
    assert m.Mse()([[1.0], [3.0]], [1.0, 2.0])["mse"] == 0.5
    with pytest.raises(ss.InputError, match="nothing is broadcast"):
        m.Mse()([[1.0, 1.0], [3.0, 3.0]], [1.0, 2.0])


@pytest.mark.parametrize("keep_samples", [False, True])
def test_buffers_may_be_overwritten_after_add(keep_samples):
    evaluator = ss.Evaluator("auroc, pearson, mean", keep_samples=keep_samples, size=4)
    buffers = (
        torch.tensor([0.1, 0.2]),
        torch.tensor([0, 1]),
        torch.tensor([0, 1]),
        torch.tensor([1.0, 2.0]).double(),
    )
    for _ in range(2):
        evaluator.add(*buffers[:2], ids=buffers[2], weight=buffers[3], slices={"side": buffers[1]})
        buffers[0].add_(0.6), buffers[2].add_(2)
    for buffer in buffers:
        buffer.zero_()
    assert evaluator.compute()["auroc"] == 0.75
    assert evaluator.compute().by("side")[1].count == 2


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        ([1, None, 0], r"prediction\[1\] is None"),
        ([1, "0", 0], r"prediction\[1\] is a string, but the first is a number"),
        ([[0.1, 0.9], [0.2, 0.8], [1.0]], r"prediction\[2\] is a list of 1"),
        ([1, 0, 2**70], r"prediction\[2\] is 1180591620717411303424"),
        (np.array([1, 0, 2**63], np.uint64), r"prediction\[2\] does not fit"),
        (np.array([1j, 0, 0]), "dtype complex128"),
        (np.ma.array([1, 0, 0], mask=[0, 1, 0]), "pass its data|Pass its data"),
        ({"logits": [1, 0, 0]}, "Pick the entry"),
        ((label for label in [1, 0, 0]), "of type generator"),
        (np.float32(1), "single value"),
        ("abc", "of type str"),
        ([1, 0], "prediction has 2 rows, but target has 3"),
    ],
)
def test_what_is_no_column_is_refused_by_row(prediction, message):
    with pytest.raises(ss.InputError, match=message):
        m.Accuracy()(prediction, [1, 0, 0])


def test_importing_loads_nothing_heavy_and_scoring_needs_no_torch():
    script = """
import sys
import samescore as ss
from samescore import *
from samescore.metrics import *
assert not {"torch", "numba", "pyarrow", "rich", "transformers"} & set(sys.modules), sys.modules.keys()
sys.modules["torch"] = None
assert ss.evaluate(lambda x: x > 0, [(1.0, 1), (-1.0, 1)], "accuracy", progress=False)["accuracy"] == 0.5
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_gap_in_a_nullable_column_is_named_or_masked():
    column = pandas.Series([1, None, 0], dtype="Int64")
    assert m.Accuracy()(column, [1, 1, 0], mask=[True, False, True])["accuracy"] == 1
    with pytest.raises(ss.InputError, match=r"prediction\[1\] is None"):
        m.Accuracy()(column, [1, 1, 0])


@pytest.mark.parametrize(("library", "column"), [("pyarrow", "array"), ("polars", "Series")])
def test_integers_with_a_masked_null_stay_labels(library, column):
    prediction = getattr(pytest.importorskip(library), column)([1, None, 0])
    assert ss.metrics.Accuracy()(prediction, [1, 1, 1], mask=[True, False, True])["accuracy"] == 0.5
    with pytest.raises(ss.InputError, match=r"prediction\[1\]"):
        ss.metrics.Accuracy()(prediction, [1, 1, 1])
