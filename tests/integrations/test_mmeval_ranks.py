"""MMEval's classes on real ranks."""

import ast
import importlib
import json
import sys

import numpy as np
import pytest

from samescore.integrations import mmeval
from tests.comm.launch.conftest import launch  # noqa: F401 (A fixture.)
from tests.integrations import test_mmeval_classes as cases
from tests.integrations.running import example, refusal, run_example
from tests.integrations.test_mmeval import Echo
from tests.ranks import command, read_outcomes, run_ranks

pytestmark = pytest.mark.slow

RANKS = 3
#: How each split deals out the rows 0 to n - 1, with its mode and whether it needs `size`.
SPLITS = {
    "interleaved": (lambda n, rank: [row % n for row in range(rank, (n // 6 + 1) * 6, RANKS)], "unzip", True),
    "blocks": (
        lambda n, rank: [row % n for row in range(rank * (n // 3 + 1), (rank + 1) * (n // 3 + 1))],
        "cat",
        True,
    ),
    "uneven": (lambda n, rank: [[], range(1, n), [0]][rank], "unzip", False),
}


def spelled(scores):
    return json.dumps(scores, default=np.ndarray.tolist)


def every_class(backend, split=None):
    """Each class's scores, from this rank's part of a split, or else from all the samples."""
    scores, rank = {}, mmeval.get_dist_backend(backend).rank
    deal, mode, sized = SPLITS.get(split, (lambda n, _: range(n), "unzip", False))
    for name, groups in cases.TABLE.items():
        make, tried = groups[-1]
        arguments = make(np.random.default_rng(0))
        metric = getattr(mmeval, name)(
            **tried[-1], dist_backend=backend, dist_collect_mode=mode, logger=cases.QUIET
        )
        size = len(arguments[0])
        metric.add(*cases.part(arguments, deal(size, rank)))
        scores[name] = spelled(metric.compute(size if sized else None))
    return scores


def own_class(backend):
    seen = {}
    for split, (deal, mode, sized) in SPLITS.items():
        metric = Echo(dist_backend=backend, dist_collect_mode=mode)
        metric.add({"row": np.int16(row)} for row in deal(7, metric.dist_comm.rank))
        seen[split] = [int(entry["row"]) for entry in metric.compute(7 if sized else None)["results"]]
    return seen


OWN_ORDER = {"interleaved": list(range(7)), "blocks": list(range(7)), "uneven": [1, 0, 2, 3, 4, 5, 6]}


def on_gloo():
    import mmeval as theirs
    import torch

    comm = mmeval.get_dist_backend("torch_cpu")
    rank = comm.rank

    def computed(kind, *arguments, size=None):
        metric = kind(dist_backend="torch_cpu")
        metric.add(*arguments)
        return metric.compute(size)

    uneven = ([1], [1]) if rank else ([1, 1], [1, 0])
    return {
        "tutorial": run_example("mmeval_tutorial.py"),
        "errors": [
            refusal(computed, Echo, [object() if rank == 1 else 0]),
            refusal(computed, mmeval.Accuracy, [1], [1], size=4),
            refusal(computed, mmeval.Accuracy, [1], [1], size=3 + (rank == 2)),
            refusal(computed, mmeval.BLEU, ["猫" if rank else "cat"], [["cat"]]),
        ],
        "splits": [every_class("torch_cpu", split) for split in SPLITS],
        "own": own_class("torch_cuda"),
        "tensors": repr(computed(Echo, [torch.tensor([rank], dtype=torch.half)], size=2)["results"]),
        "uneven": [computed(each.Accuracy, *map(np.array, uneven))["top1"] for each in (mmeval, theirs)],
        "objects": [comm.all_gather_object(rank), comm.broadcast_object(rank, src=2)],
    }


@pytest.fixture(scope="module")
def ranks():
    importlib.import_module("mmeval")
    return run_ranks(on_gloo, RANKS, init="torch", limit=240).values


def test_the_tutorial_counts_every_sample_once(ranks):
    model, dataset = example("mmeval_tutorial.py")["make_task"]()
    features, labels = dataset.tensors
    hits = model(features).topk(3).indices == labels[:, None]
    expected = {f"top{k}": hits[:, :k].sum().item() / len(labels) for k in (1, 3)}
    assert [ast.literal_eval(rank["tutorial"]) for rank in ranks] == [expected] * RANKS


def test_every_class_has_the_same_bits_on_any_split(ranks):
    assert [rank["splits"] for rank in ranks] == [[every_class("non_dist")] * len(SPLITS)] * RANKS


def test_a_users_class_gets_the_entries_in_order_without_the_padding(ranks):
    for rank in ranks:
        assert rank["own"] == OWN_ORDER
        assert rank["tensors"] == "[tensor([0.], dtype=torch.float16), tensor([1.], dtype=torch.float16)]"
        assert rank["objects"] == [[0, 1, 2], 2]


def test_uneven_ranks_are_not_cut_to_the_shortest_as_in_mmeval(ranks):
    assert [rank["uneven"] for rank in ranks] == [[3 / 4, 3 / 3]] * RANKS


def test_an_error_reaches_every_rank(ranks):
    messages = [
        "_results[0] is of type object",
        "size is 4, but 3 samples",
        "but 4 on rank 2",
        "Name the tokenizer",
    ]
    for rank in ranks:
        for error, message in zip(rank["errors"], messages, strict=True):
            assert message in error


def on_mpi():
    return own_class("mpi4py"), "torch" in sys.modules


def test_mpi4py_works_without_torch(launch, tmp_path):  # noqa: F811
    done = launch("mpiexec -n 3", command(on_mpi, tmp_path, init=False, transport="sockets"))
    assert done.returncode == 0, done.stderr
    assert [rank.value for rank in read_outcomes(tmp_path, RANKS)] == [[OWN_ORDER, False]] * RANKS
