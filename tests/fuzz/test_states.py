"""State files. Every spoilt one gets a checksum that matches, or the reader would look no further."""

import contextlib
import functools
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load, save

import samescore as ss
from samescore._store import codec
from tests.fuzz.budget import fuzz
from tests.fuzz.mutation import ODD_VALUES, changed, changes, edited

KEYS = st.sampled_from(["$array", "$$array", "array", '"$array":', "a", "", "é\0"])
DTYPES = st.sampled_from(["?", "i1", "u2", "i8", "u8", "f2", "f4", "f8", ">f8", ">i4", "U1", "U3", ">U2"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
TREES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS | ARRAYS | ARRAYS.map(np.transpose),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


def spelled(tree):
    if isinstance(tree, np.ndarray):
        return [tree.dtype.kind, tree.itemsize, tree.shape, repr(tree.tolist())]
    if isinstance(tree, dict):
        return [(key, spelled(value)) for key, value in tree.items()]
    return tuple(map(spelled, tree)) if isinstance(tree, list) else repr(tree)


@fuzz(40, TREES)
def test_any_plain_data_comes_back(tree):
    assert spelled(codec.unpack("test", codec.pack("test", tree))) == spelled(tree)


@dataclass(frozen=True, kw_only=True)
class EveryKind(ss.Metric):
    def measure(self, prediction, target, inputs):
        return {
            "low": ss.Min(prediction),
            "high": ss.Max(prediction[:, 0]),
            "words": ss.Tally([["a", "bc"][: 1 + label] for label in target]),
            "rows": ss.Rows(x=[row[: 1 + label] for row, label in zip(prediction, target, strict=True)]),
        }

    def value(self, totals):
        return {
            "span": totals["high"].value - totals["low"].value.min(),
            "words": totals["words"].counts.sum(),
            "rows": totals["rows"]["x"] @ totals["rows"].weights,
        }


LOGITS, LABELS = [[2.0, 0.5], [0.0, 1.0], [1.5, 1.0], [-1.0, 3.0]], [0, 1, 1, 1]
METRICS = {
    "classes": ("accuracy, f1, mcc, confusion, auroc(scores=logits), ece(scores=logits)", LOGITS, LABELS),
    "numbers": ("mse, pearson, spearman", [0.5, 1.0, 3.0, 2.0], [1.0, 2.0, 2.0, 4.5]),
    "text": ("bleu, wer", ["a b c d", "b", "c a", ""], ["a b c d", "b a", "c", "d"]),
    "own": (EveryKind(), LOGITS, LABELS),
}
WAYS = {
    "totals": ({}, {}),
    "slices": ({}, {"weight": [1, 0.5, 2, 1], "slices": {"language": ["de", "fr", "de", "de"]}}),
    "samples": ({}, {"ids": ["a", "b", "c", "a"], "weight": [1, 0.5, 2, 1], "slices": {"n": [1, 1, 2, 1]}}),
    "roll": ({"keep_samples": False, "size": 4}, {"ids": [3, 2, 1, 0]}),
}
CASES = st.tuples(st.sampled_from(list(METRICS)), st.sampled_from(list(WAYS)))


def evaluator_for(case, filled=True, **more):
    (metrics, prediction, target), (options, columns) = METRICS[case[0]], WAYS[case[1]]
    evaluator = ss.Evaluator(metrics, **options)
    if case[0] in ("numbers", "text"):  # Some of these take no weights.
        columns = {name: column for name, column in columns.items() if name != "weight"}
    if filled:
        evaluator.add(prediction, target, **columns | more)
    return evaluator


@functools.cache
def payload_of(case):
    return codec.pack("state", evaluator_for(case).state()._eval_state.encode())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spoilt.state"


def use(path, payload, case):
    """Do all that a user can with a state file."""
    path.write_bytes(payload)
    with contextlib.suppress(ss.SameScoreError):
        state = ss.State.load(path)
        evaluator = evaluator_for(case, filled=case[1] in ("totals", "samples"))
        evaluator.merge(state)
        codec.pack("state", evaluator.state()._eval_state.encode())
        result = evaluator.compute()
        assert 0 < result.count <= state.count + 4
        json.loads(result.to_json())


@fuzz(10, CASES, st.dictionaries(KEYS, st.lists(KEYS, min_size=4, max_size=4), min_size=1, max_size=2))
def test_a_saved_state_gives_the_same_result_whatever_its_slices_are_called(path, case, slices):
    original, restored = evaluator_for(case, slices=slices), evaluator_for(case, filled=False)
    original.state().save(path)
    restored.merge(ss.State.load(path))
    assert restored.compute().to_json() == original.compute().to_json()


@dataclass(frozen=True, kw_only=True)
class Given(ss.Metric):
    """The prediction is a row number, and the test says what each row measures."""

    statistic: Callable

    def measure(self, prediction, target, inputs):
        return {"it": self.statistic(prediction)}

    def value(self, totals):
        total = totals["it"]
        found = [getattr(total, name, None) for name in ("sum", "value", "keys", "counts")]
        found += [total["x"], total.weights] if hasattr(total, "weights") else []
        return {"digest": zlib.crc32(repr([np.asarray(each).tolist() for each in found]).encode())}


@st.composite
def statistics(draw):
    kind = draw(st.sampled_from([ss.Sum, ss.Min, ss.Tally, ss.Rows]))
    dtypes = (
        ["?", "i1", "u1", "i8"]
        + ["f4", "f8"] * (kind is not ss.Tally)
        + ["U2"] * (kind in (ss.Tally, ss.Rows))
    )
    dtype, shape = np.dtype(draw(st.sampled_from(dtypes))), draw(st.sampled_from([(), (1,), (3,), (2, 2)]))
    values = draw(arrays.arrays(dtype, (4, *shape), elements={"allow_nan": False}))
    if kind in (ss.Sum, ss.Min):
        return lambda rows: kind(values[rows])
    lengths = draw(st.none() | st.lists(st.integers(0, 2), min_size=4, max_size=4)) if shape else None
    keys, where = draw(st.integers(1, 3)), draw(st.booleans())

    def statistic(rows):
        def column(whole):
            return whole[rows] if lengths is None else [whole[row, : lengths[row]].tolist() for row in rows]

        if kind is ss.Rows:
            return ss.Rows(x=column(values))
        return ss.Tally(*[column(values)] * keys, where=column(values != values.flat[0]) if where else None)

    return statistic


@fuzz(30, statistics(), st.sampled_from(list(WAYS)), st.booleans(), st.data())
def test_no_state_that_was_saved_is_refused(path, statistic, way, sliced, data):
    original, restored = (ss.Evaluator(Given(statistic=statistic), **WAYS[way][0]) for _ in range(2))
    for rows in np.split(np.arange(4), [data.draw(st.integers(0, 4))]):
        weight = data.draw(st.none() | arrays.arrays("f8", len(rows), elements=st.floats(0, 1e308)))
        ids = rows if way in ("samples", "roll") else None
        original.add(
            rows, ids=ids, weight=weight, slices={"odd": rows % 2 > 0, "row": rows} if sliced else None
        )
        original.state().save(path)
        state = ss.State.load(path)
    restored.merge(state)
    assert restored.compute().to_json() == original.compute().to_json()


def odd_arrays(old):
    if not isinstance(old, np.ndarray):
        return st.sampled_from([*ODD_VALUES, np.zeros(3), np.array(1)])
    reshaped = [
        old[None],
        old[..., None],
        old.ravel()[:1],
        old.ravel()[:0],
        np.tile(old, 2),
        np.empty((0, 10**12)),
    ]
    retyped = [np.zeros(old.shape, dtype) for dtype in ("?", "i1", "u8", "f2", "f8", "U1")]
    return st.sampled_from([*reshaped, *retyped, old.tolist(), None, "x"])


@fuzz(100, CASES, st.data())
def test_a_state_with_an_odd_part_is_used_or_refused(path, case, data):
    tree = codec.unpack("state", payload_of(case))
    use(path, codec.pack("state", changed(tree, data.draw(changes(tree, odd_arrays)))), case)


def sealed(tensors):
    tensors.pop("checksum")
    return save(tensors | {"checksum": np.array([codec._checksum(tensors)], np.uint32)})


@fuzz(50, CASES, st.data())
def test_a_state_with_a_spoilt_header_is_used_or_refused(path, case, data):
    tensors = load(payload_of(case))
    header = tensors["header"].tobytes()
    if data.draw(st.booleans()):
        header = data.draw(
            edited(header, st.sampled_from([b"-", b"[", b'"', b"0", b".5", b"\xff", b"[" * 5000]))
        )
    else:
        tree = json.loads(header)
        header = json.dumps(changed(tree, data.draw(changes(tree)))).encode()
    use(path, sealed(tensors | {"header": np.frombuffer(header, np.uint8)}), case)


@fuzz(50, CASES, st.data())
def test_a_state_with_a_spoilt_tensor_is_used_or_refused(path, case, data):
    tensors = load(payload_of(case))
    name = data.draw(
        st.sampled_from(
            sorted(name for name in tensors.keys() - {"header", "checksum"} if tensors[name].size)
        )
    )
    tensor = tensors[name] = tensors[name].copy()
    place = data.draw(st.integers(0, 2**16)) * 7919 % len(tensor)
    tensor[place] = data.draw(arrays.from_dtype(tensor.dtype))
    use(path, sealed(tensors), case)


@fuzz(25, CASES, st.data())
def test_spoilt_bytes_never_give_another_score(path, case, data):
    path.write_bytes(data.draw(edited(payload_of(case), st.binary(min_size=1, max_size=2))))
    with contextlib.suppress(ss.InputError):
        restored = evaluator_for(case, filled=False)
        restored.merge(ss.State.load(path))
        assert restored.compute().to_json() == evaluator_for(case).compute().to_json()
