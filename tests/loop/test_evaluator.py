"""The evaluator in one process. Ranks are stood in for by states, which know nothing of them."""

import json
import math
import pickle

import numpy as np
import pytest
from torch.utils.data import DistributedSampler

import samescore as ss


def merged(evaluators, specs, **options):
    whole = ss.Evaluator(specs, **options)
    for evaluator in evaluators:
        whole.merge(evaluator.state())
    return whole.compute()


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_distributed_samplers_padding_is_dropped_at_any_size(shuffle):
    for size in range(1, 14):
        for ranks in (1, 2, 3, 4, 8):
            evaluators = [
                ss.Evaluator("mean", size=size, padding="interleaved", shard=(rank, ranks))
                for rank in range(ranks)
            ]
            for rank, evaluator in enumerate(evaluators):
                rows = np.array(list(DistributedSampler(range(size), ranks, rank, shuffle=shuffle)))
                for batch in np.array_split(rows, 3):
                    evaluator.add(2**batch)
            assert merged(evaluators, "mean", size=size)["mean"] == (2**size - 1) / size


def test_a_mask_beside_interleaved_padding_skips_real_samples():
    evaluator = ss.Evaluator("mean", size=3, padding="interleaved")
    evaluator.add([1, 50, 3], mask=[True, False, True])
    assert (evaluator.compute()["mean"], evaluator.compute().count) == (2, 2)


def test_a_second_epoch_without_reset_is_not_taken_for_padding():
    evaluator = ss.Evaluator("mean", size=2, padding="interleaved")
    evaluator.add([1, 2])
    evaluator.add([3, 4])
    with pytest.raises(ss.CoverageError, match=r"added 4 rows.*reset\(\)"):
        evaluator.compute()
    evaluator.reset()
    evaluator.add([3, 4])
    assert evaluator.compute()["mean"] == 3.5


def test_a_gap_is_an_error_that_loses_nothing():
    evaluator = ss.Evaluator("mean", size=1043)
    evaluator.add(np.ones(1040))
    with pytest.raises(ss.CoverageError, match=r"Expected 1,043 samples but 1,040 were added.*drop_last"):
        evaluator.compute()
    assert evaluator.compute(local=True).count == 1040
    evaluator.add(np.ones(3))
    assert evaluator.compute().count == 1043
    evaluator.add([1.0])
    with pytest.raises(ss.CoverageError, match=r"but 1,044 were added.*padding"):
        evaluator.compute()


def test_no_samples_is_an_error_and_an_empty_batch_is_not():
    evaluator = ss.Evaluator("accuracy")
    evaluator.add([], [], ids=[], mask=[], slices={"language": []})
    evaluator.add([1], [1], mask=[False])
    with pytest.raises(ss.CoverageError, match="No samples"):
        evaluator.compute()


def test_repeats_that_disagree_are_settled_whatever_their_order():
    ids, values = np.array(["a", "b", "long id", "a", "a", "long id"]), np.array([1.0, 2, 3, 10, 100, 3])
    results = []
    for order in ([0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0], [3, 0, 5, 1, 4, 2]):
        evaluator = ss.Evaluator("mean", size=3)
        for row in order:
            evaluator.add(values[[row]], ids=[str(ids[row])])
        results.append(evaluator.compute())
    assert results[0] == results[1] == results[2]
    assert results[0]["mean"] in (6 / 3, 15 / 3, 105 / 3)
    assert "Repeats disagree for 1 of the ids (the first is 'a')" in results[0].notes[0]


def test_the_version_of_a_repeat_that_counts_is_not_the_worse_or_the_better():
    evaluator = ss.Evaluator("accuracy")
    for prediction in (0, 1):
        evaluator.add([prediction] * 2000, [1] * 2000, ids=range(2000))
    assert 0.45 < evaluator.compute()["accuracy"] < 0.55


def test_one_bit_for_each_id_refuses_a_repeat():
    first, second = (ss.Evaluator("mean", size=20, keep_samples=False) for _ in range(2))
    first.add([1, 2], ids=[0, 19])
    for ids in ([3, 19], [4, 4]):
        with pytest.raises(ss.CoverageError, match=f"id {ids[1]} came twice"):
            first.add([5, 5], ids=ids)
    with pytest.raises(ss.InputError, match=r"ids\[1\] is 20"):
        first.add([5, 5], ids=[3, 20])
    first.add([3, 4], ids=[3, 4])
    assert first.compute(local=True)["mean"] == 2.5
    second.add([1], ids=[19])
    with pytest.raises(ss.CoverageError, match="the first is 19"):
        first.merge(second.state())


def test_a_refused_batch_changes_no_metric_and_is_noted():
    evaluator = ss.Evaluator("accuracy, log_loss(scores=probabilities)")
    evaluator.add([[0.5, 0.5]], [0])
    before = evaluator.compute()
    with pytest.raises(ss.InputError, match=r"prediction\[2\]"):
        evaluator.add([[math.nan, 0], [0.0, 1.0], [0.0, 7.0]], [1, 1, 1], mask=[0, 1, 1])
    after = evaluator.compute()
    assert (dict(after), after.count) == (dict(before), 1)
    assert after.notes[0].startswith("1 batch was refused and not scored: prediction[2]")


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"weight": [1, -1]}, r"weight\[1\] is -1.0"),
        ({"weight": [math.nan, math.inf], "mask": [False, True]}, r"weight\[1\] is inf"),
        ({"mask": [0, 2]}, r"mask\[1\] is 2, not a bool"),
        ({"mask": [True]}, "2 rows, but mask has 1"),
        ({"mask": [[True, False]] * 2}, "ignore_index="),
        ({"ids": [0.5, 1.5]}, "integers or strings"),
        ({"ids": [0, 1]}, "Earlier batches came with no ids or slices, but this batch with kept samples"),
        ({"slices": {"language": ["de", "fr"]}}, "the string slice 'language'"),
        ({"slices": ["de", "fr"]}, "must map names to columns"),
        ({"slices": {"length": [0.5, 1.5]}}, "integers, strings or bools"),
    ],
)
def test_bad_tags_are_refused(tags, message):
    evaluator = ss.Evaluator("mean")
    evaluator.add([7])
    with pytest.raises(ss.InputError, match=message):
        evaluator.add([1, 2], **tags)
    assert evaluator.compute()["mean"] == 7


def test_labels_may_not_change_type_nor_scores_their_width():
    for specs, first, second in [
        ("f1", ([1], [1]), (["a"], ["a"])),
        ("auroc(scores=logits)", ([[0.0, 1, 2]], [1]), ([[0.0, 1, 2, 3]], [1])),
    ]:
        evaluator = ss.Evaluator(specs)
        evaluator.add(*first)
        with pytest.raises(ss.InputError, match="must be the same throughout"):
            evaluator.add(*second)


@pytest.mark.parametrize(
    "options",
    [
        {"size": -1},
        {"size": 2.5},
        {"padding": "interleaved"},
        {"padding": "end", "size": 1},
        {"shard": (2, 2)},
        {"deadline": 0},
    ],
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(ss.InputError, match=next(iter(options))):
        ss.Evaluator("mean", **options)


def test_slices_may_differ_between_ranks():
    first, second = ss.Evaluator("mean"), ss.Evaluator("mean")
    first.add([1, 2], slices={"language": ["fr", "de"], "long": [True, False]})
    second.add([4, 8], slices={"long": [True, True], "language": ["de", "cs"]})
    result = merged([first, second], "mean")
    assert {name: part["mean"] for name, part in result.by("language").items()} == {"cs": 8, "de": 3, "fr": 1}
    assert result.by("long")[True].count == 3
    assert json.loads(result.to_json())["slices"]["language"]["de"]["scores"] == {"mean": 3}
    with pytest.raises(ss.InputError, match="Did you mean 'language'"):
        result.by("langauge")


def test_many_tiny_batches_are_all_kept():
    evaluator = ss.Evaluator("auroc, mean")
    for row in range(700):
        evaluator.add([row], [int(row >= 350)], ids=[row], weight=[2] if row == 300 else None)
    assert evaluator.compute() == {"auroc": 1, "mean": (699 * 350 + 300) / 701}


def test_an_evaluator_survives_the_pickling_that_spawning_trainers_do():
    evaluator = ss.Evaluator("accuracy, f1")
    evaluator.add([1, 0], [1, 1])
    assert pickle.loads(pickle.dumps(evaluator)).compute() == evaluator.compute()


def test_a_result_shows_users_text_as_text():
    result = ss.metrics.Mean()([1, 2], slices={"tag": ["<b>&", "\x1b[31m"]})
    assert "<td>&lt;b&gt;&amp;</td>" in result._repr_html_()
    assert "\\x1b[31m  1      2.0000" in str(result)


def test_a_padded_shard_resumes_from_its_state():
    before, after = (ss.Evaluator("mean", size=5, padding="interleaved", shard=(1, 2)) for _ in range(2))
    before.add([7], mask=[False])
    after.merge(before.state())
    after.add([1, 100])
    assert after.compute(local=True) == {"mean": 1}
