import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import samescore as ss
from samescore._core import codec

SPECS = "accuracy, f1, confusion, auroc(scores=logits), log_loss(scores=logits)"
STORED = Path(__file__).with_name("stored")


def filled(specs=SPECS, **options):
    evaluator = ss.Evaluator(specs, **options)
    logits = [[2.0, 0.5], [0.0, 1.0], [1.5, 1.0], [-1.0, 3.0]]
    evaluator.add(logits, [0, 1, 1, 1], weight=[1, 0.5, 2, 1], slices={"language": ["de", "fr", "de", "de"]})
    return evaluator


def saved_size(evaluator, folder):
    evaluator.state().save(folder / "state")
    return (folder / "state").stat().st_size


def test_a_state_is_a_snapshot_and_merging_changes_neither_side():
    evaluator = filled()
    before, state = evaluator.compute(), evaluator.state()
    evaluator.add([[0.0, 1.0]], [0], slices={"language": ["de"]})
    assert state.merge(state, state).count == 12
    restored = ss.Evaluator(SPECS)
    restored.merge(state)
    assert restored.compute() == before


@pytest.mark.parametrize("name", ["totals", "samples"])
def test_states_that_format_1_stored_still_open(name):
    evaluator = ss.Evaluator(SPECS)
    evaluator.merge(ss.State.load(STORED / f"{name}-1.state"))
    assert evaluator.compute() == filled().compute()
    assert evaluator.compute()["accuracy"] == 2.5 / 4.5


def test_metrics_may_be_listed_in_another_order_but_not_differ():
    other = ss.Evaluator(SPECS.split(",")[::-1])
    other.merge(filled().state())
    assert other.compute() == filled().compute()
    with pytest.raises(
        ss.InputError, match=r"this evaluator has f1\(average=micro\); only the state has f1\."
    ):
        ss.Evaluator("accuracy, f1(average=micro)").merge(filled("accuracy, f1").state())


def test_a_refused_merge_loses_nothing():
    evaluator = filled()
    with pytest.raises(ss.InputError, match="kept samples"):
        evaluator.merge(filled(keep_samples=True).state())
    assert evaluator.compute() == filled().compute()


def test_every_damaged_byte_and_every_cut_is_noticed_or_harmless(tmp_path):
    filled().state().save(tmp_path / "good")
    good, path, noticed = (tmp_path / "good").read_bytes(), tmp_path / "bad.state", 0
    flips = (good[:at] + bytes([good[at] ^ 16]) + good[at + 1 :] for at in range(0, len(good), 37))
    for damaged in itertools.chain(flips, (good[:at] for at in range(0, len(good), 997))):
        path.write_bytes(damaged)
        with pytest.raises(ss.InputError, match=r"bad\.state (is damaged|is not a samescore state)"):
            ss.State.load(path)
        noticed += 1
    assert noticed > 100


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.data())
def test_a_file_with_a_sound_checksum_but_odd_content_never_crashes_the_reader(tmp_path_factory, data):
    tree = node = filled(keep_samples=data.draw(st.booleans())).state()._ledger.encode()
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5))):
            break
        node = node[key]
    node[key] = data.draw(st.sampled_from([None, -1, "x", [], {}, np.zeros(3), np.zeros((1, 5), np.int64)]))
    path = tmp_path_factory.getbasetemp() / "odd.state"
    path.write_bytes(codec.pack("state", tree))
    try:
        outcome = ss.State.load(path)
    except ss.InputError as error:
        outcome = str(error)
    assert isinstance(outcome, ss.State) or "is damaged" in outcome


def test_other_files_are_named_for_what_they_are(tmp_path, monkeypatch):
    save_file({"weight": np.zeros(3)}, tmp_path / "model")
    with pytest.raises(ss.InputError, match="model is not a samescore state"):
        ss.State.load(tmp_path / "model")
    with pytest.raises(ss.InputError, match="No such file"):
        ss.State.load(tmp_path / "absent")
    with monkeypatch.context() as patch:
        patch.setattr(codec, "FORMAT", 2)
        filled().state().save(tmp_path / "later")
    with pytest.raises(ss.InputError, match="has format 2, but this samescore reads format 1; upgrade"):
        ss.State.load(tmp_path / "later")


@pytest.mark.parametrize(
    ("spec", "classes"), [("accuracy", 5000), ("f1", 10), ("f1", 5000), ("mse", 0), ("pearson", 0)]
)
def test_the_state_is_no_larger_after_ten_million_samples(spec, classes, tmp_path):
    random, evaluator = np.random.default_rng(0), ss.Evaluator(spec)

    def add(size):
        evaluator.add(*(random.integers(0, classes, (2, size)) if classes else random.normal(size=(2, size))))

    add(10_000)
    early = saved_size(evaluator, tmp_path)
    for _ in range(100):
        add(99_900)
    assert evaluator.state().count == 10**7
    assert saved_size(evaluator, tmp_path) < early + 64 * 1024


def test_fifty_thousand_classes_need_no_dense_matrix(tmp_path):
    target = np.arange(50_000)
    evaluator = ss.Evaluator("f1, mcc, kappa(weights=quadratic), confusion")
    evaluator.add(np.where(target % 2, target, 0), target)
    result = evaluator.compute()
    assert result["f1"] == pytest.approx((25_000 + 2 / 25_001) / 50_000, abs=1e-15)
    assert sum(result.details["confusion"]["counts"]) == 50_000
    assert "too many for a matrix" in result.notes[0]
    assert saved_size(evaluator, tmp_path) < 5 * 2**20
