import itertools
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save, save_file

import samescore as ss
from samescore._store import codec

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


@pytest.mark.parametrize("name", ["$array", "$$array"])
@pytest.mark.parametrize("keep_samples", [False, True])
def test_a_slice_may_be_called_as_the_format_calls_its_arrays(name, keep_samples, tmp_path):
    original, restored = (ss.Evaluator("accuracy", keep_samples=keep_samples) for _ in range(2))
    original.add([1, 0, 1], [1, 1, 1], slices={name: ["a", "b", "c"]})
    original.state().save(tmp_path / "state")
    restored.merge(ss.State.load(tmp_path / "state"))
    assert [part["accuracy"] for part in restored.compute().by(name).values()] == [1, 0, 1]


def test_a_mapping_that_looks_like_a_stored_array_stays_a_mapping():
    lookalike = {"$array": ["int64", 0, [2]]}
    array, found = codec.unpack("test", codec.pack("test", [np.arange(2), lookalike]))
    assert (array.tolist(), found) == ([0, 1], lookalike)


def test_a_big_endian_array_is_not_taken_for_damage():
    assert codec.unpack("test", codec.pack("test", np.array([0.5, 2], ">f8"))).tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("array", "problem"),
    [
        ('["text",0,["x",99999999999999]]', "out of place"),
        ('["text",0,[-1,1]]', "out of place"),
        ('["text",1,[1,1]]', "out of place"),
        ('["text",0,[2,1]]', "not Unicode"),
    ],
)
def test_an_impossible_array_is_refused_behind_a_sound_checksum(array, problem):
    header = f'{{"format":1,"kind":"test","data":{{"$array":{array}}}}}'.encode()
    tensors = {"header": np.frombuffer(header, np.uint8), "text": np.array([97, 2**31], np.uint32)}
    with pytest.raises(ss.InputError, match=problem):
        codec.unpack("test", save(tensors | {"checksum": np.array([codec._checksum(tensors)], np.uint32)}))


def edited_state(evaluator, edit, path):
    tree = evaluator.state()._eval_state.encode()
    edit(tree, next(iter(tree["totals"]["parts"].values()), None))
    path.write_bytes(codec.pack("state", tree))
    return ss.State.load(path)


@pytest.mark.parametrize(
    ("keep_samples", "edit", "problem"),
    [
        (False, lambda tree, first: tree.update(count=5), "counts differ"),
        (False, lambda tree, first: tree["totals"]["parts"].popitem(), "totals do not match"),
        (False, lambda tree, first: tree["slices"]["language"].pop(), "slices do not add up"),
        (False, lambda tree, first: tree.update(slices={}) or tree["layout"].pop(""), "is damaged"),
        (False, lambda tree, first: first.update(shape=[10**12]), "hits is impossible"),
        (True, lambda tree, first: tree["samples"]["statistics"].popitem(), "samples do not match"),
        (True, lambda tree, first: tree["samples"].update(weight=-np.ones(4)), "weight is impossible"),
        (True, lambda tree, first: tree["samples"].update(ids=list("abcd")), "is damaged"),
    ],
)
def test_a_state_whose_parts_disagree_is_refused_when_it_is_loaded(keep_samples, edit, problem, tmp_path):
    with pytest.raises(ss.InputError, match=problem):
        edited_state(filled(keep_samples=keep_samples), edit, tmp_path / "state")


def test_stored_totals_that_no_samples_could_give_name_their_file(tmp_path):
    original, restored = ss.Evaluator("pearson"), ss.Evaluator("pearson")
    original.add([1.0, 2.0, 4.0], [1.0, 3.0, 2.0])
    # The sum of x becomes too large for the sum of its squares.
    restored.merge(
        edited_state(original, lambda _, first: first["sums"][0]["whole"].fill(9), tmp_path / "odd")
    )
    with pytest.raises(ss.InputError, match=r"Was a state such as .*odd edited"):
        restored.compute()


@pytest.mark.timeout(120, method="thread")  # No signal reaches a compiled loop.
def test_a_stored_score_of_nan_is_refused_and_does_not_hang(tmp_path):
    original, restored = ss.Evaluator("auroc"), ss.Evaluator("auroc")
    original.add([0.25, 0.75], [0, 1])
    spoilt = edited_state(
        original, lambda _, first: first["columns"].update(score=np.full(2, np.nan)), tmp_path / "odd"
    )
    restored.merge(spoilt)
    with pytest.raises(ss.InputError, match="a score is NaN"):
        restored.compute()
