import pytest
import torch
import torchmetrics
from torchmetrics import classification, regression, retrieval, text

import samescore as ss
from samescore.integrations.torchmetrics import TorchMetric
from tests.integrations.running import run_example
from tests.ranks import run_ranks


def cases():
    draw = {"generator": torch.Generator().manual_seed(0)}
    scores, labels = torch.randn(23, 4, **draw), torch.randint(4, (23,), **draw)
    words = ["the red kite", "we ate soup at noon", 'a "quoted" kite']
    sentences = [words[index % 3] for index in range(23)]
    return {
        "multiclass_jaccard_index": (classification.MulticlassJaccardIndex(4), scores, labels),
        "multiclass_confusion_matrix": (classification.MulticlassConfusionMatrix(4), scores, labels),
        "concordance_corr_coef": (regression.ConcordanceCorrCoef(), scores[:, 0], scores[:, :2].sum(1)),
        "match_error_rate": (text.MatchErrorRate(), sentences, sentences[1:] + sentences[:1]),
        "bleu_score": (text.BLEUScore(2), sentences, [words[: 1 + index % 2] for index in range(23)]),
    }


@pytest.mark.parametrize("key", cases())
def test_the_score_is_that_of_torchmetrics_with_the_same_bits_in_any_batches(key):
    metric, prediction, target = cases()[key]
    whole, evaluator = TorchMetric(metric)(prediction, target), ss.Evaluator(TorchMetric(metric))
    for start in reversed(range(0, 23, 5)):
        evaluator.add(prediction[start : start + 5], target[start : start + 5])
    assert evaluator.compute() == whole
    assert whole[key] == pytest.approx(metric(prediction, target).numpy(), rel=1e-6)


def test_a_note_says_which_promises_do_not_hold():
    result = TorchMetric(classification.BinaryMatthewsCorrCoef())([1, 1, 1, 1], [0, 1, 0, 1])
    assert result["binary_matthews_corr_coef"] == 0  # It is undefined.
    assert result.higher_is_better["binary_matthews_corr_coef"] is True
    assert all(words in result.notes[0] for words in ("in memory", "rounded", "guess", "may show as 0"))


def test_a_collection_gives_its_keys_and_honours_masks_ids_slices_and_intervals():
    errors = torchmetrics.MetricCollection(
        {"l1": regression.MeanAbsoluteError(), "l2": regression.MeanSquaredError()}
    )
    columns = {
        "ids": [0, 1, 1, 2],
        "mask": [True, True, True, False],
        "slices": {"part": ["a", "b", "b", "a"]},
    }
    result = TorchMetric(errors)([1.0, 3.0, 3.0, 9.0], [0.0] * 4, **columns)
    assert result == {"l1": 2, "l2": 5}
    assert result.by("part")["b"] == {"l1": 3, "l2": 9}
    assert tuple(result.interval("l1", resamples=50)) == (1, 3)


def test_further_columns_reach_update_as_keywords():
    metric = TorchMetric(retrieval.RetrievalMRR(), inputs=["indexes"])
    result = metric([0.9, 0.1, 0.8, 0.2], [1, 0, 0, 1], inputs={"indexes": [0, 0, 1, 1]})
    assert result["retrieval_mrr"] == (1 + 1 / 2) / 2


def test_the_options_are_in_the_signature_and_the_users_metric_is_untouched():
    first, second = (classification.MulticlassAccuracy(3, top_k=top_k, average="micro") for top_k in (1, 2))
    evaluator = ss.Evaluator({"one": TorchMetric(first), "two": TorchMetric(second)})
    evaluator.add([[0.5, 0.3, 0.2]], [1])
    result = evaluator.compute()
    assert result == {"one": 0, "two": 1}
    assert result.signatures["one"] != result.signatures["two"]
    assert not first.update_called


def test_bad_input_is_refused():
    metric = TorchMetric(classification.BinaryAccuracy())
    with pytest.raises(ss.InputError, match=r"prediction\[1\] is NaN"):
        metric([0.1, float("nan")], [0, 1])
    with pytest.raises(ss.InputError, match="cannot use weights"):
        metric([0.1], [0], weight=[2])
    with pytest.raises(ss.InputError, match="BinaryAccuracy refused the samples"):
        metric([0.1], [7])
    with pytest.raises(ss.InputError, match="prediction"):
        metric([{"boxes": torch.zeros(1, 4)}], [0])
    with pytest.raises(ss.InputError, match="not an instance"):
        TorchMetric(classification.BinaryAccuracy)


def on_two_ranks():
    found = {}
    for key, (metric, prediction, target) in cases().items():
        evaluator = ss.Evaluator(TorchMetric(metric), size=23, padding="interleaved")
        for index in torch.utils.data.DistributedSampler(range(23)):
            evaluator.add(prediction[index : index + 1], target[index : index + 1])
        found[key] = evaluator.compute().to_json()
    return found, run_example("torchmetrics_metric.py")


@pytest.mark.slow
def test_two_ranks_with_a_padded_sampler_get_the_bits_of_one_process():
    (first, printed), (second, _) = run_ranks(on_two_ranks, 2, limit=300).values
    assert (
        first
        == second
        == {key: TorchMetric(metric)(*data).to_json() for key, (metric, *data) in cases().items()}
    )
    assert "101 samples" in printed
