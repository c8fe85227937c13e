"""Four real gloo ranks, started once. Each `case_` function runs on all of them, and the tests read what they gave."""

import contextlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from sklearn import metrics as sk

import samescore as ss
from tests.ranks import run_ranks

RANKS = 4
HAS_FSDP2 = hasattr(torch.cpu.Stream, "record_event")
MANY = "accuracy(top_k=(1, 2)), f1, mcc, kappa, confusion, auroc(scores=logits), log_loss(scores=logits)"


def classified(size=1043):
    random = np.random.default_rng(0)
    target = random.integers(0, 3, size)
    return (random.normal(size=(size, 3)) + np.eye(3)[target]).astype(np.float32), target


def from_shards(specs, shards, rank, **options):
    evaluator = ss.Evaluator(specs, **options)
    if rank < len(shards) and shards[rank]:
        evaluator.add(**shards[rank])
    return evaluator


def case_padded_sampler(rank, folder):
    flags, evaluator = np.array([1, 0, 0, 1, 0]), ss.Evaluator("accuracy", size=5, padding="interleaved")
    rows = list(torch.utils.data.DistributedSampler(flags))
    evaluator.add(flags[rows], [1] * len(rows))
    return evaluator.compute()


def case_many_metrics(rank, folder):
    (scores, target), evaluator = classified(), ss.Evaluator(MANY, size=1043, padding="interleaved")
    rows = torch.tensor(list(torch.utils.data.DistributedSampler(target)))
    for batch in rows.split(17 + rank):
        evaluator.add(torch.from_numpy(scores)[batch], target[batch.numpy()], slices={"class": batch % 2})
    assert evaluator.compute() == evaluator.compute()
    return evaluator.compute()


def case_uneven_ids(rank, folder):
    shards = [
        {"prediction": [int(i != 6) for i in ids], "target": [1] * len(ids), "ids": ids}
        for ids in ([0, 3, 6], [1, 4], [2, 5])
    ]
    return from_shards("accuracy", shards, rank).compute()


def case_empty_ranks(rank, folder):
    shards = [{"prediction": [0.1, 0.2, 0.7], "target": [0, 1, 0]}, {"prediction": [0.8], "target": [1]}]
    return from_shards("auroc", shards, rank).compute()


def case_no_samples(rank, folder):
    return ss.Evaluator("auroc").compute()


def case_drop_last(rank, folder):
    evaluator = ss.Evaluator("mean", size=10)
    for batch in ss.ShardSampler(10, 2, drop_last=True):
        evaluator.add(batch)
    return evaluator.compute()


def case_different_orders(rank, folder):
    shards = [{"prediction": [1, 1], "ids": names} for names in (list("abcd")[0::2], list("badc")[1::2])]
    return from_shards("mean", shards, rank, size=4).compute()


def case_opposite_order(rank, folder):
    return from_shards(
        ["mse", "mae"][:: -1 if rank else 1], [{"prediction": [3], "target": [1]}] * 4, rank
    ).compute()


def case_other_metric(rank, folder):
    return from_shards("mae" if rank == 2 else "mse", [{"prediction": [3], "target": [1]}], rank).compute()


def case_repeat_across_ranks(rank, folder):
    return from_shards(
        "mean", [{"prediction": [1], "ids": [1]}] * 2, rank, size=2, keep_samples=False
    ).compute()


def case_replicas(rank, folder):
    """Ranks 0 and 1 hold shard 0, where only the second has outputs. Ranks 2 and 3 both add shard 1."""
    return from_shards(
        "mean", [None, {"prediction": [1]}, *[{"prediction": [2, 6]}] * 2], rank, shard=(rank // 2, 2)
    ).compute()


def case_subgroups(rank, folder):
    group = [dist.new_group(members) for members in ([0, 2], [1, 3])][rank % 2]
    return from_shards("mean", [{"prediction": [each]} for each in range(4)], rank, comm=group).compute()


def case_collectives(rank, folder):
    class Counting(ss.Communicator):
        calls, rank, size = 0, dist.get_rank(), RANKS

        def gather(self, data):
            self.calls += 1
            found = [None] * RANKS if self.rank == 0 else None
            dist.gather_object(data, found)
            return found

        def broadcast(self, data):
            self.calls += 1
            box = [data]
            dist.broadcast_object_list(box)
            return box[0]

    comms = {specs: Counting() for specs in ("accuracy", MANY)}
    for specs, comm in comms.items():
        from_shards(
            specs, [dict(zip(("prediction", "target"), classified(9), strict=True))] * 4, rank, comm=comm
        ).compute()
    return [comm.calls for comm in comms.values()]


def case_intervals(rank, folder):
    scores, target = classified(200)
    evaluator = ss.Evaluator("mcc, accuracy")
    evaluator.add(scores[rank::4], target[rank::4], ids=range(rank, 200, 4))
    first_only = evaluator.compute()
    if rank:
        with pytest.raises(ss.InputError, match=r'compute\(samples="all"\)'):
            first_only.interval("accuracy")
    return list(evaluator.compute(samples="all").interval("mcc"))


def batch_dependent(x):
    """Stands for a model whose outputs change with a sample's batch mates."""
    return x + 1e-9 * x.sum()


def regression_run(folder, **options):
    random = np.random.default_rng(1)
    items = list(zip(*random.normal(size=(2, 101)), strict=True))
    datasets, lengths = {"all": items, "few": items[:2]}, {"all": random.integers(0, 9, 101), "few": None}
    options |= {"batch_size": 7, "lengths": lengths, "predictions": f"{folder}/out.jsonl"}
    return ss.evaluate(batch_dependent, datasets, "mse, pearson, spearman", **options)


def case_evaluate(rank, folder):
    return regression_run(folder)


def case_generator(rank, folder):
    numbers = (number for number in range(7))
    return ss.evaluate(lambda x: x, numbers, "mean", batch_size=1, loader_workers=2, progress=False)


def case_stream_that_shards_itself(rank, folder):
    return ss.evaluate(lambda x: x, iter(range(rank, 40, 4)), "mean", batch_size=2, progress=False)


def case_dataset_that_is_already_a_shard(rank, folder):
    return ss.evaluate(lambda x: x, range(rank, 9, 4), "mean", progress=False)


def case_dataset_in_even_shards(rank, folder):
    return ss.evaluate(lambda x: x, range(rank, 16, 4), "mean", batch_size=1, progress=False)


def case_refusal_before_padding(rank, folder):
    evaluator = ss.Evaluator("mean", size=7, padding="interleaved")
    for value in (math.nan if rank == 3 else 1.0, 1.0):
        with contextlib.suppress(ss.InputError):
            evaluator.add([value])
    return evaluator.compute()


def case_lockstep(rank, folder):
    def talkative(x):
        dist.all_reduce(torch.ones(1))
        return x

    results = [
        ss.evaluate(talkative, data, "mean", batch_size=size, lockstep=True, progress=False)
        for size in (2, 4)
        for data in (range(9), iter(range(9)))
    ]
    return [[result.count, result["mean"]] for result in results]


def case_bad_sample(rank, folder):
    return ss.evaluate(lambda x: x, [0.0] * 5 + [math.nan], "mean", batch_size=2, progress=False)


def case_evaluators_in_another_order(rank, folder):
    evaluators = [ss.Evaluator("mean, mse") for _ in range(2)]
    for value, evaluator in enumerate(evaluators):
        evaluator.add([value], [0])
    return evaluators[rank == 2].compute()


def case_an_evaluator_of_one_rank_alone(rank, folder):
    if rank == 0:
        ss.Evaluator("mean, rmse")
    return from_shards("mean, rmse", [{"prediction": [3.0], "target": [1.0]}], rank).compute()["rmse"]


def case_models_of_dtensors(rank, folder):
    if not HAS_FSDP2:
        return None
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module

    def count(split):
        model = torch.nn.Linear(4, 4)
        split(model)
        try:
            data = [(torch.ones(4), 0)] * 8
            return ss.evaluate(model, data, "accuracy", batch_size=1, lockstep=True, progress=False).count
        except ss.SameScoreError as error:
            return str(error)

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    by_tensor = lambda model: parallelize_module(model, mesh["tensor"], RowwiseParallel())  # noqa: E731
    return [
        count(by_tensor),
        count(lambda model: fully_shard(by_tensor(model), mesh=mesh["data"])),
        count(lambda model: fully_shard(model, mesh=mesh)),
    ]


def run_cases(out):
    outcomes = {}
    for name, case in globals().items():
        if name.startswith("case_"):
            try:
                value = case(dist.get_rank(), out)
                value = json.loads(value.to_json()) if isinstance(value, ss.Result) else value
            except ss.SameScoreError as error:
                value = f"{type(error).__name__}: {error}"
            outcomes[name.removeprefix("case_")] = value
    return outcomes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def outcomes(folder):
    return run_ranks(run_cases, RANKS, init="torch", limit=400, out=str(folder))


@pytest.fixture
def shared(outcomes):
    """What all ranks gave for a case, which must be the same."""

    def outcome(case):
        first, *others = (values[case] for values in outcomes.values)
        assert others == [first] * (RANKS - 1)
        return first

    return outcome


def test_padding_is_dropped(shared):
    assert (shared("padded_sampler")["scores"], shared("padded_sampler")["count"]) == ({"accuracy": 0.4}, 5)


def test_four_ranks_give_the_bits_of_one(shared):
    (scores, target), alone = classified(), ss.Evaluator(MANY)
    alone.add(scores, target, slices={"class": np.arange(1043) % 2})
    assert shared("many_metrics") == json.loads(alone.compute().to_json())
    assert alone.compute()["accuracy"] == sk.accuracy_score(target, scores.argmax(1))


def test_uneven_and_empty_ranks_are_ordinary(shared):
    assert shared("uneven_ids")["scores"] == {"accuracy": 6 / 7}
    assert shared("empty_ranks")["scores"] == {"auroc": 0.75}


@pytest.mark.parametrize(
    ("case", "start"),
    [
        ("no_samples", "CoverageError: No samples"),
        ("drop_last", "CoverageError: Expected 10 samples but 8 were added"),
        ("different_orders", "CoverageError: Expected 4 samples but 2 were added: 2 were never seen"),
        ("repeat_across_ranks", "CoverageError: 1 of the ids came twice"),
        ("other_metric", "InputError: The metrics differ: only rank 0 has mse; only rank 2 has mae"),
        ("stream_that_shards_itself", "CoverageError: Rank 0 and rank 1 have different items"),
        ("dataset_in_even_shards", "CoverageError: Rank 0 and rank 1 have different items"),
        ("refusal_before_padding", "CoverageError: Rank 3 had a batch refused"),
        (
            "dataset_that_is_already_a_shard",
            "InputError: The length of the dataset is 3 on rank 0, but 2 on rank 1",
        ),
    ],
)
def test_every_rank_gets_the_one_error(shared, case, start):
    assert shared(case).startswith(start)


def test_the_order_of_the_metrics_does_not_matter(shared):
    assert shared("opposite_order")["scores"] == {"mse": 4, "mae": 2}


def test_replicas_count_once_and_a_stage_without_outputs_gets_the_result(shared):
    assert (shared("replicas")["scores"], shared("replicas")["count"]) == ({"mean": 3}, 3)


def test_a_given_group_keeps_to_itself(outcomes):
    assert [values["subgroups"]["scores"]["mean"] for values in outcomes.values] == [1, 2, 1, 2]


def test_the_collectives_do_not_grow_with_the_metrics(shared):
    for_one, for_many = shared("collectives")
    assert for_one == for_many <= 4


def test_an_interval_is_that_of_one_process(shared):
    assert shared("intervals") == list(ss.metrics.Mcc()(*classified(200)).interval("mcc"))


def test_evaluate_gives_the_bits_and_the_file_of_one_process(shared, folder, tmp_path):
    assert shared("evaluate") == json.loads(regression_run(tmp_path, progress=False).to_json())
    saved = Path(folder, "out.jsonl").read_text()
    assert saved == (tmp_path / "out.jsonl").read_text()
    assert [json.loads(line)["id"] for line in saved.splitlines()] == [*range(101), 0, 1]


def test_only_rank_0_shows_progress(outcomes):
    assert ["batches" in outcome.stderr for outcome in outcomes] == [True, False, False, False]


def test_a_stream_is_split_over_ranks_and_loader_workers(shared):
    assert (shared("generator")["count"], shared("generator")["scores"]) == (7, {"mean": 3})


def test_a_model_that_communicates_finishes_and_its_fillers_do_not_count(shared):
    assert shared("lockstep") == [[9, 4]] * 4


def test_one_ranks_bad_sample_reaches_all_with_its_rank_and_index(outcomes):
    errors = [values["bad_sample"] for values in outcomes.values]
    assert errors.pop(2).startswith("RowError: prediction[5] is NaN")
    assert all(error.startswith("RankError: rank 2 ") and "prediction[5]" in error for error in errors)


def test_evaluators_with_equal_metrics_are_never_mixed(shared):
    assert "rank 0 is computing number 1 and rank 2 number 2" in shared("evaluators_in_another_order")
    assert shared("an_evaluator_of_one_rank_alone") == 2


@pytest.mark.skipif(not HAS_FSDP2, reason="this torch has FSDP2 only for GPUs")
def test_a_tensor_parallel_model_needs_its_shard_and_a_fully_sharded_one_does_not(outcomes):
    for values in outcomes.values:
        by_tensor, by_both, hybrid = values["models_of_dtensors"]
        assert "The model is tensor-parallel" in by_tensor
        assert "The model is tensor-parallel" in by_both
        assert hybrid == 8
