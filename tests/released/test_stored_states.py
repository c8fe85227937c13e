"""States that release 0.1.0 saved still load, and merge with new ones.

format-1/states.zip must never be written again. For each case it holds a few samples as JSON, a state with their
totals, and a state that keeps them. format-1/scores.json has that release's scores for them, once and twice over.
"""

# ruff: noqa: E501 (A stored key stays on one line, so that a search finds it.)

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import samescore as ss

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format-1"

#: For each case: the metric, and the keys under which a state stores its statistics. A key is a measurement's class name
#: and fields, so changing one changes the stored format.
CASES = {
    "accuracy-1": ("accuracy", ["Hits(reading=Reading)"]),
    "accuracy-2": ("accuracy(top_k=(1, 3))", ["Hits(reading=Reading, top_k=(1,3))"]),
    "accuracy-3": (
        "accuracy(classes=[owl, cat, newt, ant])",
        ["Hits(reading=Reading(classes=(owl,cat,newt,ant)))"],
    ),
    "accuracy-4": ("accuracy(threshold=0.5)", ["Hits(reading=Reading(threshold=0.5))"]),
    "accuracy-5": (
        "accuracy(multilabel=True, threshold=0.5)",
        ["Hits(reading=Reading(multilabel=True, threshold=0.5))"],
    ),
    "accuracy-6": (
        "accuracy(top_k=(1, 3), ignore_index=-100)",
        ["Hits(reading=Reading(ignore_index=-100), top_k=(1,3))"],
    ),
    "precision-1": ("precision(average=macro)", ["ClassCounts(reading=Reading)"]),
    "recall-1": ("recall(average=macro)", ["ClassCounts(reading=Reading)"]),
    "f1-1": ("f1(average=macro)", ["ClassCounts(reading=Reading)"]),
    "f1-2": ("f1(average=binary)", ["ClassCounts(reading=Reading)"]),
    "precision-2": (
        "precision(average=samples, multilabel=True, threshold=0.5)",
        ["SampleRatios(reading=Reading(multilabel=True, threshold=0.5))"],
    ),
    "f1-3": (
        "f1(average=macro, multilabel=True, threshold=0.5)",
        ["ClassCounts(reading=Reading(multilabel=True, threshold=0.5))"],
    ),
    "f1-4": ("f1(ignore_index=-100)", ["ClassCounts(reading=Reading(ignore_index=-100))"]),
    "f1-5": (
        "f1(average=binary, positive=spam, threshold=0.5)",
        ["ClassCounts(reading=Reading(positive=spam, threshold=0.5))"],
    ),
    "recall-2": (
        "recall(average=binary, positive=0, threshold=0.5)",
        ["ClassCounts(reading=Reading(positive=0, threshold=0.5))"],
    ),
    "mcc-1": ("mcc", ["ClassCounts(reading=Reading)"]),
    "mcc-2": (
        "mcc(classes=[-7, 1000000000000, 3])",
        ["ClassCounts(reading=Reading(classes=(-7,1000000000000,3)))"],
    ),
    "kappa-1": ("kappa", ["ClassCounts(reading=Reading)"]),
    "kappa-2": ("kappa(weights=linear)", ["Pairs(reading=Reading)"]),
    "confusion-1": ("confusion", ["Pairs(reading=Reading)"]),
    "confusion-2": (
        "confusion(classes=[owl, cat, newt, ant])",
        ["Pairs(reading=Reading(classes=(owl,cat,newt,ant)))"],
    ),
    "confusion-3": (
        "confusion(multilabel=True, threshold=0.5)",
        ["Pairs(reading=Reading(multilabel=True, threshold=0.5))"],
    ),
    "auroc-1": ("auroc", ["Ranked(reading=Reading)"]),
    "auroc-2": ("auroc(positive=spam)", ["Ranked(reading=Reading(positive=spam))"]),
    "auroc-3": ("auroc(scores=logits)", ["Ranked(reading=Reading, scores=logits)"]),
    "auroc-4": (
        "auroc(scores=probabilities, average=weighted)",
        ["Ranked(reading=Reading, scores=probabilities)"],
    ),
    "auroc-5": ("auroc(multilabel=True)", ["Ranked(reading=Reading(multilabel=True))"]),
    "auroc-6": (
        "auroc(scores=logits, ignore_index=-100)",
        ["Ranked(reading=Reading(ignore_index=-100), scores=logits)"],
    ),
    "average_precision-1": ("average_precision", ["Ranked(reading=Reading)"]),
    "average_precision-2": (
        "average_precision(scores=logits, positive=0)",
        ["Ranked(reading=Reading(positive=0), scores=logits)"],
    ),
    "log_loss-1": ("log_loss(scores=logits)", ["Losses(reading=Reading, scores=logits)"]),
    "log_loss-2": ("log_loss(scores=probabilities)", ["Losses(reading=Reading, scores=probabilities)"]),
    "log_loss-3": (
        "log_loss(scores=probabilities, multilabel=True)",
        ["Losses(reading=Reading(multilabel=True), scores=probabilities)"],
    ),
    "perplexity-1": (
        "perplexity(scores=logits, ignore_index=-100)",
        ["Losses(reading=Reading(ignore_index=-100), scores=logits)"],
    ),
    "perplexity-2": ("perplexity", ["GivenLosses"]),
    "mean-1": ("mean", ["Values"]),
    "mse-1": ("mse", ["Errors(squared=True)"]),
    "mae-1": ("mae", ["Errors(squared=False)"]),
    "rmse-1": ("rmse", ["Errors(squared=True)"]),
    "r2-1": ("r2", ["PairMoments"]),
    "pearson-1": ("pearson", ["PairMoments"]),
    "spearman-1": ("spearman", ["PairRows"]),
    "kendall-1": ("kendall", ["PairRows"]),
    "mrr-1": ("mrr", ["ReciprocalRanks(depths=(inf))"]),
    "ndcg-1": ("ndcg", ["DiscountedGains(depths=(inf))"]),
    "ndcg-2": ("ndcg(top_k=(1, 5))", ["DiscountedGains(depths=(1,5))"]),
    "retrieval_map-1": ("retrieval_map", ["RankPrecisions(depths=(inf))"]),
    "retrieval_map-2": ("retrieval_map(top_k=3)", ["RankPrecisions(depths=(3))"]),
    "retrieval_recall-1": ("retrieval_recall(top_k=(2, 50))", ["RankRecalls(depths=(2,50))"]),
    "mrr-2": ("mrr(top_k=2)", ["ReciprocalRanks(depths=(2))"]),
    "ndcg-3": ("ndcg(gain=exponential)", ["DiscountedGains(depths=(inf), gain=exponential)"]),
    "bleu-1": ("bleu", ["BleuCounts(lowercase=False, orders=4, tokenizer='13a')", "TextCensus"]),
    "bleu-2": (
        "bleu(language=zh, lowercase=True)",
        ["BleuCounts(lowercase=True, orders=4, tokenizer=zh)", "TextCensus"],
    ),
    "chrf-1": (
        "chrf",
        [
            "ChrfCounts(beta=2.0, char_order=6, eps_smoothing=False, lowercase=False, whitespace=False, word_order=0)",
            "TextCensus",
        ],
    ),
    "chrf-2": (
        "chrf(word_order=2)",
        [
            "ChrfCounts(beta=2.0, char_order=6, eps_smoothing=False, lowercase=False, whitespace=False, word_order=2)",
            "TextCensus",
        ],
    ),
    "ter-1": (
        "ter",
        [
            "TerCounts(asian_support=False, case_sensitive=False, no_punct=False, normalized=False)",
            "TextCensus",
        ],
    ),
    "rouge-1": (
        "rouge",
        ["RougeScores(stem=False, tokenizer=unicode, types=(rouge1,rouge2,rougeL))", "TextCensus"],
    ),
    "rouge-2": (
        "rouge(types=rougeLsum)",
        ["RougeScores(stem=False, tokenizer=unicode, types=(rougeLsum))", "TextCensus"],
    ),
    "wer-1": ("wer", ["TextCensus", "WordErrors"]),
    "cer-1": ("cer", ["CharacterErrors", "TextCensus"]),
    "exact_match-1": ("exact_match", ["ExactMatches(normalized=False)", "TextCensus"]),
    "exact_match-2": ("exact_match(normalized=True)", ["ExactMatches(normalized=True)", "TextCensus"]),
    "token_f1-1": ("token_f1", ["TextCensus", "TokenF1Scores(normalized=True)"]),
    "ece-1": (
        "ece(scores=probabilities, bins=7)",
        ["Reliability(bins=7, reading=Reading, scale=Scale(scores=probabilities))"],
    ),
    "ece-2": ("ece(scores=logits)", ["Reliability(bins=15, reading=Reading, scale=Scale(scores=logits))"]),
    "ece-3": (
        "ece(scores=probabilities, temperature=2)",
        ["Reliability(bins=15, reading=Reading, scale=Scale(scores=probabilities, temperature=2.0))"],
    ),
    "ece-4": (
        "ece(scores=logits, ignore_index=-100)",
        ["Reliability(bins=15, reading=Reading(ignore_index=-100), scale=Scale(scores=logits))"],
    ),
    "ece-5": ("ece", ["Reliability(bins=15, reading=Reading, scale=None)"]),
    "brier-1": (
        "brier(scores=probabilities)",
        ["SquaredMisses(reading=Reading, scale=Scale(scores=probabilities))"],
    ),
    "brier-2": (
        "brier(scores=logits, temperature=3)",
        ["SquaredMisses(reading=Reading, scale=Scale(scores=logits, temperature=3.0))"],
    ),
    "brier-3": (
        "brier(scores=logits, ignore_index=-100)",
        ["SquaredMisses(reading=Reading(ignore_index=-100), scale=Scale(scores=logits))"],
    ),
    "brier-4": (
        "brier(scores=probabilities, positive=spam)",
        ["SquaredMisses(reading=Reading(positive=spam), scale=Scale(scores=probabilities))"],
    ),
    "temperature-1": (
        "temperature(scores=logits, ignore_index=-100)",
        ["Logits(reading=Reading(ignore_index=-100), scale=Scale(scores=logits))"],
    ),
    "temperature-2": (
        "temperature(scores=probabilities)",
        ["Logits(reading=Reading, scale=Scale(scores=probabilities))"],
    ),
    "temperature-3": ("temperature(scores=logits)", ["Logits(reading=Reading, scale=Scale(scores=logits))"]),
    "ood-1": ("ood(threshold=3)", ["Strangeness"]),
    "ood-2": (
        "ood(measure=entropy, scores=logits, threshold=0.6)",
        ["Strangeness(formula=entropy, scale=Scale(scores=logits))"],
    ),
    "ood-3": (
        "ood(measure=largest, scores=probabilities, threshold=0.2)",
        ["Strangeness(formula=largest, scale=Scale(scores=probabilities))"],
    ),
    "ood-4": (
        "ood(measure=gap, scores=logits, temperature=2, threshold=0.5)",
        ["Strangeness(formula=gap, scale=Scale(scores=logits, temperature=2.0))"],
    ),
    "ood-5": (
        "ood(measure=logsumexp, threshold=-3)",
        ["Strangeness(formula=logsumexp, scale=Scale(scores=logits))"],
    ),
    "ood_threshold-1": (
        "ood_threshold(measure=entropy, scores=logits, keep=0.8)",
        ["Strangeness(formula=entropy, needs_target=False, scale=Scale(scores=logits))"],
    ),
    "ood_threshold-2": (
        "ood_threshold(measure=logsumexp, keep=best)",
        ["Strangeness(formula=logsumexp, needs_target=False, scale=Scale(scores=logits))"],
    ),
    "miou-1": ("miou(num_classes=6, ignore_index=255)", ["Overlaps(ignore_index=255, num_classes=6)"]),
    "psnr-1": ("psnr", ["PeakRatios"]),
    "ssim-1": ("ssim", ["Similarities"]),
    "snr-1": ("snr", ["SignalRatios"]),
    "psnr-2": (
        "psnr(crop_border=2, channels=last, luma=bgr)",
        ["PeakRatios(channels=last, crop_border=2, luma=bgr)"],
    ),
    "snr-2": (
        "snr(crop_border=2, channels=last, luma=bgr)",
        ["SignalRatios(channels=last, crop_border=2, luma=bgr)"],
    ),
    "ssim-2": (
        "ssim(crop_border=2, channels=last, luma=bgr)",
        ["Similarities(channels=last, crop_border=2, luma=bgr)"],
    ),
    "masked_mae-1": ("masked_mae", ["MaskedErrors(squared=False)"]),
    "masked_mse-1": ("masked_mse", ["MaskedErrors(squared=True)"]),
    "sad-1": ("sad", ["AlphaDifferences(data_range=None)"]),
    "matting_mse-1": ("matting_mse", ["AlphaSquares(data_range=None)"]),
    "matting_mse-2": ("matting_mse(known_errors=True)", ["AlphaSquares(data_range=None, known_errors=True)"]),
    "gradient_error-1": ("gradient_error", ["AlphaGradients(data_range=None, sigma=1.4)"]),
    "connectivity_error-1": ("connectivity_error", ["AlphaConnections(data_range=None, step=0.1)"]),
    "connectivity_error-2": ("connectivity_error(step=0.3)", ["AlphaConnections(data_range=None, step=0.3)"]),
    "pck-1": ("pck", ["KeypointHits(scale=scale, thresholds=(0.2))"]),
    "mpii_pck-1": ("mpii_pck", ["KeypointHits(keypoints=16, scale=scale, thresholds=(0.5))"]),
    "jhmdb_pck-1": ("jhmdb_pck", ["KeypointHits(keypoints=15, scale=scale, thresholds=(0.2))"]),
    "keypoint_auc-1": ("keypoint_auc(scale=30)", ["KeypointHits(scale=30.0, thresholds=#31b291f4565c)"]),
    "nme-1": ("nme(scale=(3, 5))", ["Distances(scale=(3,5))"]),
    "epe-1": ("epe", ["Distances(scale=None)"]),
    "epe-2": ("epe(channels=first)", ["Distances(channels=first, scale=None)"]),
    "word_accuracy-1": (
        "word_accuracy",
        ["EqualWords(ignore_case=False, ignore_symbols=False)", "TextCensus"],
    ),
    "word_accuracy-2": (
        "word_accuracy(ignore_case=True, ignore_symbols=True)",
        ["EqualWords(ignore_case=True, ignore_symbols=True)", "TextCensus"],
    ),
    "char_overlap-1": (
        "char_overlap(ignore_case=True, ignore_symbols='[^A-Za-z0-9]')",
        ["SharedCharacters(ignore_case=True, ignore_symbols='[^A-Za-z0-9]')", "TextCensus"],
    ),
    "hmean-1": (
        "hmean(score_threshold=(0.25, 0.5, 0.75))",
        [
            "PolygonMatches(ignore_overlap=0.5, iou_threshold=0.5, matching=greedy, thresholds=(0.25,0.5,0.75))"
        ],
    ),
    "hmean-2": (
        "hmean(score_threshold=(0.25, 0.5, 0.75), matching=optimal)",
        [
            "PolygonMatches(ignore_overlap=0.5, iou_threshold=0.5, matching=optimal, thresholds=(0.25,0.5,0.75))"
        ],
    ),
    "coco-1": (
        "coco",
        [
            "CocoMatches(area_limits=(1024.0,9216.0), box_format=xyxy, cap=100, class_agnostic=False, iou_type=bbox, sigmas=(), thresholds=(0.5,0.55,0.6,0.65,0.7,0.75,0.8,0.85,0.8999999999999999,0.95))"
        ],
    ),
    "coco-2": (
        "coco(class_agnostic=True)",
        [
            "CocoMatches(area_limits=(1024.0,9216.0), box_format=xyxy, cap=100, class_agnostic=True, iou_type=bbox, sigmas=(), thresholds=(0.5,0.55,0.6,0.65,0.7,0.75,0.8,0.85,0.8999999999999999,0.95))"
        ],
    ),
    "coco-3": (
        "coco(iou_type=segm)",
        [
            "CocoMatches(area_limits=(1024.0,9216.0), box_format=xyxy, cap=100, class_agnostic=False, iou_type=segm, sigmas=(), thresholds=(0.5,0.55,0.6,0.65,0.7,0.75,0.8,0.85,0.8999999999999999,0.95))"
        ],
    ),
    "coco-4": (
        "coco(iou_type=keypoints)",
        [
            "CocoMatches(area_limits=(1024.0,9216.0), box_format=xyxy, cap=20, class_agnostic=False, iou_type=keypoints, sigmas=#6b153ddd0d1f, thresholds=(0.5,0.55,0.6,0.65,0.7,0.75,0.8,0.85,0.8999999999999999,0.95))"
        ],
    ),
    "voc-1": ("voc", ["VocMatches(box_format=xyxy, ranges=((0.0,inf)), thresholds=(0.5))"]),
    "voc-2": (
        "voc(interpolation=11point, box_format=xyxy_inclusive)",
        ["VocMatches(box_format=xyxy_inclusive, ranges=((0.0,inf)), thresholds=(0.5))"],
    ),
    "voc-3": (
        "voc(iou_thresholds=[0.3001, 0.5001, 0.8001], area_ranges=[(None, 1024), (1024, None)])",
        [
            "VocMatches(box_format=xyxy, ranges=((0.0,inf),(0.0,1024.0),(1024.0,inf)), thresholds=(0.3001,0.5001,0.8001))"
        ],
    ),
    "proposal_recall-1": (
        "proposal_recall(iou_thresholds=[0.3001, 0.5001, 0.8001], max_proposals=(1, 3, 100))",
        ["Covered(box_format=xyxy, caps=(1,3,100), thresholds=(0.3001,0.5001,0.8001))"],
    ),
    "accuracy_norm-1": ("accuracy_norm", ["HitsPerCharacter"]),
    "own_gap-1": ("own.py:Gap(scale=2)", ["gap(scale=2)"]),
    "own_length-1": ("own.py:Length", ["length"]),
    "torchmetric-1": ("TorchMetric", ["_Arguments"]),
}


def metric_of(case):
    spec = CASES[case][0]
    if spec == "TorchMetric":
        from torchmetrics.classification import BinaryHammingDistance

        from samescore.integrations.torchmetrics import TorchMetric

        metric = TorchMetric(BinaryHammingDistance())
        metric.torchmetrics = "1.9.0"  # States of different versions of torchmetrics do not merge.
        return metric
    return spec


def restored(node):
    if "$array" in node:
        return np.array(node["$array"], node["dtype"]).reshape(node["shape"])
    return node


def fresh(case, folder, kind):
    """An evaluator that has the case's samples, under other ids than the stored state's."""
    prediction, target, inputs = json.loads((folder / f"{case}.json").read_bytes(), object_hook=restored)
    ids = 100 + np.arange(len(prediction)) if kind == "samples" else None
    evaluator = ss.Evaluator(metric_of(case), keep_samples=kind == "samples", comm="local")
    evaluator.add(prediction, target, inputs=inputs, ids=ids)
    return evaluator


def stored_keys(path):
    layout = json.loads(load_file(path)["header"].tobytes())["data"]["layout"]
    return sorted({name.rpartition("/")[0] for name in layout if "/" in name})


def assert_scores(result, pinned):
    assert result.count == pinned["count"]
    for key, value in pinned["scores"].items():
        # Another machine's log or exp may differ in the last bit.
        np.testing.assert_allclose(result[key], np.array(value, float), rtol=1e-13, err_msg=key)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("states")
    with zipfile.ZipFile(FORMAT_1 / "states.zip") as archive:
        archive.extractall(path)
    return path


@pytest.fixture(scope="module")
def scores():
    return json.loads((FORMAT_1 / "scores.json").read_bytes())


@pytest.fixture(autouse=True)
def _beside_own_metrics(monkeypatch):
    monkeypatch.chdir(HERE / "inputs")


@pytest.mark.parametrize("case", CASES)
def test_statistics_are_stored_under_the_released_keys(case, folder, tmp_path):
    fresh(case, folder, "totals").state().save(tmp_path / "new.state")
    assert stored_keys(tmp_path / "new.state") == CASES[case][1]


@pytest.mark.parametrize("kind", ["totals", "samples"])
@pytest.mark.parametrize("case", CASES)
def test_a_released_state_gives_its_scores_alone_and_merged_with_a_new_one(case, kind, folder, scores):
    state = ss.State.load(folder / f"{case}.{kind}.state")
    alone = ss.Evaluator(metric_of(case), keep_samples=kind == "samples", comm="local")
    alone.merge(state)
    assert_scores(alone.compute(), scores[case]["alone"])

    merged = fresh(case, folder, kind)
    merged.merge(state)
    assert_scores(merged.compute(), scores[case]["merged"])
