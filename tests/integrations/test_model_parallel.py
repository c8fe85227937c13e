"""Four gloo ranks, on the real GLUE and PIQA development sets."""

import json

import numpy as np
import pytest

from tests.integrations.running import example, run_example
from tests.ranks import run_ranks

pytestmark = pytest.mark.slow


def on_four_ranks(glue, piqa, out):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    synthetic = run_example("model_parallel.py", "--out", out)
    printed = run_example("model_parallel.py", "--glue", glue, "--piqa", piqa, "--out", out)

    names = example("model_parallel.py")
    # 101 samples make 7 batches of 16, and the 13 questions make one: ranks run short, and some have none.
    datasets, model, mesh = names["load"](), names["Model"](), init_device_mesh("cpu", (4,))
    for module in (model.up, model.down, model):
        fully_shard(module, mesh=mesh)
    rows = len(model.up.weight.to_local())
    sharded = names["score"](model, datasets, lockstep=True)
    model(datasets["cola"][0][0][None]).sum().backward()
    alone = names["score"](names["Model"](), datasets, comm="local")
    return {
        "synthetic": synthetic,
        "printed": printed,
        "fsdp": [rows, sharded.count, sharded == alone, model.up.weight.grad is not None],
    }


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("predictions")


@pytest.fixture(scope="module")
def outcomes(data, out):
    folders = {"glue": str(data / "glue"), "piqa": str(data / "piqa"), "out": str(out)}
    return run_ranks(on_four_ranks, 4, limit=400, **folders)


@pytest.fixture(scope="module")
def ranks(outcomes):
    return outcomes.values


@pytest.fixture(scope="module")
def outputs(data):
    """The whole model's predictions and the targets, for each dataset in one piece."""
    import torch

    names = example("model_parallel.py")
    found = {}
    for name, items in names["load"](data / "glue", data / "piqa").items():
        features, targets = zip(*items, strict=True)
        output = names["Model"]()(torch.stack(features)).detach().numpy()
        found[name] = output if name in ("cola", "sst2") else output[..., 0], np.array(targets)
    return found


def test_both_layouts_report_what_scikit_learn_and_scipy_find_on_one_process(ranks, outputs):
    from scipy.stats import pearsonr, spearmanr
    from sklearn.metrics import matthews_corrcoef

    totals = {"cola": 1043, "sst2": 872, "choice": 1838}
    correct = {name: (outputs[name][0].argmax(1) == outputs[name][1]).sum() for name in totals}
    correct["overall"], totals["overall"] = sum(correct.values()), sum(totals.values())
    pearson, spearman = (test(*outputs["stsb"]).statistic for test in (pearsonr, spearmanr))
    expected = [
        *(f"{name}: correct / total = {correct[name]} / {total} = " for name, total in totals.items()),
        f"cola: mcc = {matthews_corrcoef(outputs['cola'][1], outputs['cola'][0].argmax(1)):.4f}\n",
        f"stsb: pearson = {pearson:.4f}, spearman = {spearman:.4f}, mean = {(pearson + spearman) / 2:.4f}\n",
    ]
    assert [ranks[0]["printed"].count(line) for line in expected] == [2] * 6


@pytest.mark.parametrize("layout", ["tensor", "pipeline"])
def test_predictions_are_saved_once_each_in_the_order_of_the_dataset(ranks, outputs, out, layout):
    saved = [json.loads(line) for line in (out / f"{layout}.jsonl").read_text().splitlines()]
    assert saved == [
        {"dataset": name, "id": index, "prediction": prediction.tolist(), "target": target.item()}
        for name, columns in outputs.items()
        for index, (prediction, target) in enumerate(zip(*columns, strict=True))
    ]


def test_the_example_runs_without_any_files(ranks):
    assert ranks[0]["synthetic"].count("the same result as one process") == 2


def test_filler_batches_leave_no_collective_unfinished(outcomes):
    assert ["unwaited collective" in outcome.stderr for outcome in outcomes] == [False] * 4


def test_fsdp_in_lockstep_scores_as_one_process_and_can_train_afterwards(ranks):
    assert [rank["fsdp"] for rank in ranks] == [[16 // 4, 101 + 37 + 75 + 13, True, True]] * 4
