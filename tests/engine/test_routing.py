"""A prediction that is a mapping: two heads and a loss in one evaluator."""

import json
import math

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, mean_absolute_error

import samescore as ss

METRICS = {"kind": ["accuracy", "macro=f1"], "shape": "accuracy", "age": "mae", "loss": "mean"}
RANDOM = np.random.default_rng(0)
PREDICTION = {
    "kind": RANDOM.normal(size=(23, 3)),
    "shape": RANDOM.integers(2, size=23),
    "age": RANDOM.normal(size=23),
    "loss": RANDOM.random(23),
}
TARGET = {"kind": RANDOM.integers(3, size=23), "shape": RANDOM.integers(2, size=23), "age": RANDOM.random(23)}


def rows(columns, chosen):
    return {name: column[chosen] for name, column in columns.items()}


def expected(chosen=slice(None)):
    prediction, target = rows(PREDICTION, chosen), rows(TARGET, chosen)
    scores = {
        "kind_accuracy": accuracy_score(target["kind"], prediction["kind"].argmax(1)),
        "kind_macro": f1_score(target["kind"], prediction["kind"].argmax(1), average="macro"),
        "shape": accuracy_score(target["shape"], prediction["shape"]),
        "age": mean_absolute_error(target["age"], prediction["age"]),
        "loss": prediction["loss"].mean(),
    }
    return pytest.approx(scores, rel=1e-12)


def in_batches(size, **options):
    evaluator = ss.Evaluator(METRICS)
    for start in range(0, 23, size):
        chosen = slice(start, start + size)
        evaluator.add(rows(PREDICTION, chosen), rows(TARGET, chosen), **rows(options, chosen))
    return evaluator


def test_each_metric_reads_its_own_head_with_the_same_bits_in_any_batches():
    result = in_batches(23).compute()
    assert dict(result) == expected()
    assert result == in_batches(1).compute() == in_batches(5).compute()


def test_masks_ids_slices_and_intervals_serve_all_heads():
    evaluator, mask, odd = ss.Evaluator(METRICS), np.arange(23) != 4, np.arange(23) % 2
    for _ in range(2):
        evaluator.add(PREDICTION, TARGET, ids=np.arange(23), mask=mask, slices={"odd": odd})
    result = evaluator.compute()
    assert dict(result) == expected(mask)
    assert dict(result.by("odd")[1]) == expected(odd == 1)
    alone = ss.metrics.Mae()(PREDICTION["age"], TARGET["age"], mask=mask)
    assert result.interval("age") == alone.interval("mae")


def test_a_target_that_is_no_mapping_serves_all_heads():
    evaluator = ss.Evaluator({"main": "accuracy", "auxiliary": "accuracy"})
    evaluator.add({"main": [1, 1], "auxiliary": [1, 0], "features": None}, [1, 1])
    assert evaluator.compute() == {"main": 1, "auxiliary": 0.5}


def test_several_metrics_share_a_key_without_routing_too():
    evaluator = ss.Evaluator({"val": ["mae", "mse"]})
    evaluator.add([3.0], [1.0])
    assert evaluator.compute() == {"val_mae": 2, "val_mse": 4}


@pytest.mark.parametrize("single", [float, np.float32, np.array])
def test_a_batchs_loss_counts_once_for_each_sample_and_is_noted(single):
    evaluator = ss.Evaluator({"loss": "mean", "kind": "accuracy"})
    evaluator.add({"loss": single(1.0), "kind": [1, 1, 1]}, {"kind": [1, 1, 0]})
    evaluator.add({"loss": single(5.0), "kind": [1]}, {"kind": [1]})
    result = evaluator.compute()
    assert result == {"loss": (3 * 1 + 5) / 4, "kind": 3 / 4}
    assert result.notes[0].startswith("'loss' came as one value for a whole batch")


def test_a_loss_alone_has_the_targets_rows_or_else_one():
    evaluator = ss.Evaluator({"loss": "mean"})
    evaluator.add({"loss": 1.0}, [0, 0, 0])
    evaluator.add({"loss": 5.0})
    assert evaluator.compute() == {"loss": 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": np.where(np.arange(23) == 7, math.nan, 0)}, r"prediction\['age'\]\[7\] is NaN"),
        ({"loss": math.nan}, r"prediction\['loss'\]\[0\] is NaN"),
        ({"loss": [1.0, 2.0]}, r"prediction\['kind'\] has 23 rows, but prediction\['loss'\] has 2"),
        ({"shape": np.array(1)}, "For 'shape': prediction is a single value"),
    ],
)
def test_a_bad_head_is_named_and_no_head_is_scored(change, message):
    evaluator = in_batches(23)
    with pytest.raises(ss.InputError, match=message):
        evaluator.add(PREDICTION | change, TARGET)
    assert dict(evaluator.compute()) == expected()


def test_what_is_missing_is_named():
    with pytest.raises(ss.InputError, match=r"has no 'kind'\. Did you mean '?kinds"):
        ss.Evaluator(METRICS).add({"kinds": [1]}, TARGET)
    with pytest.raises(ss.InputError, match="For 'age': This metric needs the target"):
        ss.Evaluator(METRICS).add(PREDICTION, TARGET | {"age": None})
    with pytest.raises(ss.InputError, match="accuracy does not say which entry it reads"):
        ss.Evaluator(["accuracy", "loss=mean"]).add(PREDICTION, TARGET)


def test_a_state_merges_only_into_the_same_heads():
    state, same = ss.State.from_bytes(in_batches(5).state().to_bytes()), ss.Evaluator(METRICS)
    same.merge(state)
    assert dict(same.compute()) == expected()
    with pytest.raises(ss.InputError, match="no statistics for colour=accuracy"):
        ss.Evaluator(METRICS | {"colour": "accuracy"}).merge(state)


def test_evaluate_routes_saves_and_resumes(tmp_path):
    def step(model, batch):
        return rows(PREDICTION, np.asarray(batch)) | {"loss": np.float32(2)}, rows(TARGET, np.asarray(batch))

    saving = {"checkpoint": tmp_path, "checkpoint_key": "1", "predictions": tmp_path / "saved.jsonl"}
    first, resumed = (
        ss.evaluate(None, range(23), METRICS, step=step, batch_size=4, keep_samples=True, **saving)
        for _ in range(2)
    )
    assert first == resumed
    assert dict(first) | {"loss": PREDICTION["loss"].mean()} == expected()
    last = json.loads(saving["predictions"].read_text().splitlines()[22])
    assert last["target"] == {name: column[22] for name, column in TARGET.items()}
    assert last["prediction"]["kind"] == PREDICTION["kind"][22].tolist()


def test_several_datasets_pool_their_heads():
    items = [({"a": 1.0, "b": 2.0}, {"a": 0.0, "b": 0.0})]
    result = ss.evaluate(lambda x: x, {"one": items, "two": items}, {"a": ["mae", "mse"], "b": "mse"})
    assert result == {"a_mae": 1, "a_mse": 1, "b": 4}


def test_a_training_loop_resumes_from_a_torch_checkpoint(tmp_path):
    import torch

    logits = torch.tensor([[2.0, 0.0], [0.0, 1.0]], requires_grad=True)
    target = torch.tensor([0, 0])
    loss = torch.nn.functional.cross_entropy(logits, target)
    before, after = (ss.Evaluator({"kind": "accuracy", "loss": "mean"}) for _ in range(2))
    before.add({"kind": logits, "loss": loss}, target)
    torch.save({"scores": before.state().to_bytes()}, tmp_path / "checkpoint.pt")
    after.merge(ss.State.from_bytes(torch.load(tmp_path / "checkpoint.pt", weights_only=True)["scores"]))
    assert after.compute() == before.compute() == {"kind": 0.5, "loss": loss.item()}


def test_on_an_accelerator_a_bad_head_is_named_by_the_next_compute(monkeypatch):
    import torch

    # CPU tensors then take the path of an accelerator's. The loss stays on the host.
    monkeypatch.setattr("samescore._arrays.convert._is_on_host", lambda tensor: False)
    tensors = {name: torch.from_numpy(column) for name, column in PREDICTION.items()}
    evaluator, mask = ss.Evaluator(METRICS), np.arange(23) != 4
    evaluator.add(tensors | {"loss": PREDICTION["loss"]}, TARGET, mask=mask)
    evaluator.add(tensors | {"loss": torch.tensor(math.nan)}, TARGET)
    with pytest.raises(ss.InputError, match=r"In batch 2 .*prediction\['loss'\]\[0\] is NaN"):
        evaluator.compute()
    assert dict(evaluator.compute()) == expected(mask)


@pytest.mark.parametrize("data", [b"", b"no state", "text", None])
def test_other_bytes_are_no_state(data):
    with pytest.raises(ss.InputError, match="to_bytes returned"):
        ss.State.from_bytes(data)
