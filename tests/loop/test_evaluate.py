"""`evaluate` in one process."""

import csv
import json
import math

import numpy as np
import pandas
import pyarrow
import pytest
import torch
from pyarrow import parquet

import samescore as ss

PAIRS = [(float(number), number % 2) for number in range(10)]


def evaluate(*arguments, **options):
    return ss.evaluate(*arguments, progress=False, **options)


def same(batch):
    return batch


class Spy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.dropout = torch.nn.BatchNorm1d(1).eval(), torch.nn.Dropout(0.9)

    def forward(self, x):
        assert torch.is_inference_mode_enabled()
        if x.max() > 99:
            raise RuntimeError("too large")
        return self.dropout(x)


def test_a_module_runs_in_inference_mode_and_gets_its_modes_back_even_after_an_error():
    model = Spy()
    assert evaluate(model, PAIRS, "mean", batch_size=3)["mean"] == 4.5
    with pytest.raises(RuntimeError, match="too large") as caught:
        evaluate(model, [*PAIRS, (100.0, 0)], "mean", batch_size=3)
    assert caught.value.__notes__ == ["This came from the batch with the samples 9, 10."]
    assert (model.training, model.dropout.training, model.frozen.training) == (True, True, False)


def test_a_mapping_gives_keyword_arguments_and_logits_are_unwrapped():
    class Head(torch.nn.Module):
        def forward(self, left, right):
            return type("Output", (), {"logits": torch.stack([left, right], 1)})

    items = [({"left": torch.tensor(1.0), "right": torch.tensor(float(number))}, 1) for number in (0, 2, 3)]
    assert evaluate(Head(), items, "accuracy")["accuracy"] == 2 / 3


@pytest.mark.parametrize("lengths", [[1, 4, 2, 3, 4], lambda item: len(item[0])])
def test_lengths_put_like_samples_together(lengths):
    seen = []
    items = [(word, len(word)) for word in ["a", "dddd", "bb", "ccc", "eeee"]]
    result = evaluate(
        lambda words: seen.append(words) or list(map(len, words)), items, "mae", batch_size=2, lengths=lengths
    )
    assert seen == [["dddd", "eeee"], ["ccc", "bb"], ["a"]]
    assert result["mae"] == 0


def test_a_step_may_give_any_of_adds_arguments():
    items = [{"x": number, "language": "de" if number < 3 else "fr"} for number in range(6)]

    def step(model, batch):
        return {
            "prediction": model(batch["x"]),
            "mask": batch["x"] != 5,
            "slices": {"language": batch["language"]},
        }

    result = evaluate(same, items, "mean", step=step, batch_size=4)
    assert (result.count, result.by("language")["fr"]["mean"]) == (5, 3.5)


def test_a_bad_row_is_named_by_its_place_in_the_dataset():
    items = [(math.nan if number == 7 else 1.0, 0) for number in range(9)]
    with pytest.raises(ss.InputError, match=r"Dataset 'b': prediction\[7\] is NaN"):
        evaluate(same, {"a": PAIRS, "b": items}, "mse", batch_size=4, lengths={"a": None, "b": range(9)})


def test_several_datasets_are_scored_apart_and_pooled_by_sample():
    datasets = {"easy": [(1, 1)] * 3, "hard": [(0, 1), (1, 1), (0, 0), (1, 0), (0, 1)]}
    result = evaluate(same, datasets, {"easy": ["accuracy"], "hard": ["mcc", "accuracy"]}, keep_samples=True)
    assert (dict(result), result.count) == ({"accuracy": 5 / 8}, 8)
    assert result.by("dataset")["hard"] == {"mcc": pytest.approx(-1 / 6), "accuracy": 2 / 5}
    assert len(set(result.per_sample()["id"])) == 8
    assert list(evaluate(same, datasets, {"renamed": "accuracy"})) == ["renamed"]


def test_datasets_whose_labels_differ_in_type_pool_only_what_they_can():
    result = evaluate(same, {"numbers": [(1, 1)], "words": [("a", "b")]}, "accuracy, f1")
    assert result == {"accuracy": 0.5}
    assert "f1 is not pooled" in result.notes[0]


class SplitsItself(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return iter(range(7) if worker is None else range(worker.id, 7, worker.num_workers))


class Reshuffles(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(torch.randperm(50).tolist())


@pytest.mark.parametrize("workers", [0, 2])
def test_loader_workers_change_nothing(workers):
    state = torch.random.get_rng_state()
    for dataset in (range(7), (number for number in range(7)), SplitsItself()):
        result = evaluate(same, dataset, "mean", batch_size=2, loader_workers=workers)
        assert (result.count, result["mean"]) == (7, 3)
    assert torch.equal(state, torch.random.get_rng_state())


def test_a_stream_that_differs_between_workers_is_refused():
    with pytest.raises(ss.CoverageError, match="different streams"):
        evaluate(same, Reshuffles(), "mean", batch_size=8, loader_workers=2)


def test_predictions_are_saved_in_dataset_order_as_text(tmp_path):
    items = [("=1+1", "a"), ("long\ntext", "b"), ("-3", "-3")]
    for suffix in ("jsonl", "parquet", "csv"):
        evaluate(
            same,
            items,
            "accuracy",
            batch_size=2,
            lengths=[1, 2, 3],
            predictions=tmp_path / f"new/out.{suffix}",
        )
    rows = [{"id": place, "prediction": p, "target": t} for place, (p, t) in enumerate(items)]
    assert list(map(json.loads, (tmp_path / "new/out.jsonl").read_text().splitlines())) == rows
    assert parquet.read_table(tmp_path / "new/out.parquet").to_pylist() == rows
    with (tmp_path / "new/out.csv").open(newline="") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["'=1+1", "long\ntext", "-3"]


def test_progress_goes_to_stderr(capsys):
    ss.evaluate(same, PAIRS, "mean", batch_size=4, device="cpu")
    out, err = capsys.readouterr()
    assert not out
    assert "evaluating on cpu: 3/3 batches" in err


@pytest.mark.parametrize(
    ("dataset", "options", "error", "message"),
    [
        ([], {}, ss.CoverageError, "No samples"),
        (PAIRS, {"batch_size": 0}, ss.InputError, "batch_size is 0"),
        (PAIRS, {"lengths": [1]}, ss.InputError, "one number for each of 10"),
        (PAIRS, {"predictions": "out.pkl"}, ss.InputError, r"\.jsonl"),
        (PAIRS, {"shard": (0, 2)}, ss.CoverageError, "spans only 1"),
        (
            PAIRS,
            {"step": lambda model, batch: {"prediction": [1], "label": [1]}},
            ss.InputError,
            "key 'label'",
        ),
        (PAIRS, {"step": lambda model, batch: np.ones(2)}, ss.InputError, "step returned ndarray"),
        ([{"x": 1}], {}, ss.InputError, "Pass step="),
        (torch.utils.data.DataLoader(PAIRS), {}, ss.InputError, r"loader's \.dataset"),
        ("data.csv", {}, ss.InputError, "str will not do"),
    ],
)
def test_misuse_is_explained(dataset, options, error, message):
    with pytest.raises(error, match=message):
        evaluate(same, dataset, "mean", **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_nothing_falls_back_to_the_cpu():
    with pytest.raises(ss.DeviceError):
        evaluate(Spy(), PAIRS, "mean", device="cuda")


def test_an_item_without_outputs_is_a_gap():
    with pytest.raises(ss.CoverageError, match="outputs for 4 of 10 items"):
        evaluate(
            same, PAIRS, "mse", batch_size=4, step=lambda model, batch: batch if batch[0][0] == 0 else None
        )
    with pytest.raises(ss.InputError, match="returned 1 rows for a batch of 4"):
        evaluate(lambda x: x[:1], range(8), "mean", batch_size=4)
    result = evaluate(
        same, range(8), "mean", batch_size=2, step=lambda _, x: {"prediction": x * 0, "ids": range(2)}
    )
    assert result.notes == ["6 of the 8 rows repeated an id, and were left out."]


def test_the_items_of_a_table_are_its_rows_by_position():
    columns = {"x": [1.0, 2.0, 6.0], "y": [1, 2, 3]}
    for table in (pandas.DataFrame(columns, index=[2, 0, 1]), pyarrow.table(columns)):
        result = evaluate(same, table, "mae", step=lambda _, rows: (rows["x"], rows["y"]), keep_samples=True)
        assert result.per_sample()["mae"].tolist() == [0, 0, 3]


def test_pooled_samples_are_paired_by_the_datasets_names():
    datasets = {"a": PAIRS, "b": PAIRS[::-1]}
    first, second = (
        evaluate(same, dict(each), "mse", keep_samples=True)
        for each in (datasets.items(), reversed(datasets.items()))
    )
    assert first.interval("mse") == second.interval("mse")
    assert ss.compare(first, second, "mse", cluster="dataset").p_value == 1
    with pytest.raises(ss.CoverageError, match="such as 'b/0'"):
        ss.compare(first, evaluate(same, {"a": PAIRS, "c": PAIRS}, "mse", keep_samples=True), "mse")
