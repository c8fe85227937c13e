"""Fill the cache of kernels ahead of time, by scoring small inputs of the usual types."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import samescore
from samescore._engine.metric import Metric
from samescore._errors import InputError
from samescore.metrics._detection._groups import VocWithGroups

_SAMPLES = 24


class _Workload(NamedTuple):
    specs: str | Metric
    prediction: Any
    target: Any


def compile_kernels(progress: Callable[[str], object] = lambda _: None) -> None:
    """Compile every kernel for float32, float64 and int64 inputs, and for uint8 images.

    Other types still compile on first use. `progress` gets a line for each group of metrics.
    """
    for specs, prediction, target in _workloads(np.random.default_rng(0)):
        try:
            _score(specs, prediction, target)
        except InputError as error:  # An extra is not installed.
            progress(f"Left out {specs}: {error}")
        else:
            progress(f"Compiled {specs}")


def _score(specs: str | Metric, prediction: Any, target: Any) -> None:
    """Take each way to a score: buffered batches, kept samples with their statistics, and weights."""
    plain, kept, weighted = (samescore.Evaluator(specs, comm="local") for _ in range(3))
    for _ in range(3):
        plain.add(prediction, target)
    plain.merge(plain.state())
    plain.compute()
    kept.add(prediction, target, ids=np.arange(len(prediction)))
    result = kept.compute()
    if len(prediction) <= _SAMPLES:
        for key in (key for key, score in result.items() if np.ndim(score) == 0 and np.isfinite(score)):
            result.interval(key, resamples=100)
            samescore.compare(result, result, key, resamples=100)
    if all(member.metric.accepts_weights for member in weighted._metric_set.members):
        weighted.add(prediction, target, weight=np.linspace(0.1, 1, len(prediction)))
        weighted.compute()


def _workloads(random: np.random.Generator) -> Iterator[_Workload]:
    labels, flags = np.arange(_SAMPLES) % 3, np.arange(_SAMPLES) % 2
    maps = random.integers(3, size=(2, 24, 24))
    yield _Workload("accuracy, f1, mcc, confusion", labels[::-1].copy(), labels)
    for dtype in (np.float32, np.float64):
        scores = (random.normal(size=(_SAMPLES, 3)) + np.eye(3)[labels]).astype(dtype)
        x, y = random.normal(size=(2, _SAMPLES)).astype(dtype)
        yield _Workload("accuracy, f1, mcc, confusion, ndcg", scores, labels)
        yield _Workload("accuracy(top_k=(1, 2))", np.tile(scores, (1000, 1)), np.tile(labels, 1000))
        calibration = ("auroc", "log_loss", "ece", "brier", "temperature")
        yield _Workload(", ".join(f"{name}(scores=logits)" for name in calibration), scores, labels)
        yield _Workload("auroc, average_precision, f1(threshold=0)", x, flags)
        yield _Workload("mean, mse, mae, mape, r2, pearson", x, y)
        yield _Workload("spearman, kendall", x, y)
        yield _Workload("miou(num_classes=3)", random.random((2, 3, 24, 24)).astype(dtype), maps)
        yield _Workload("psnr, ssim, ms_ssim(weights=(1, 1))", *random.random((2, 2, 24, 24)).astype(dtype))
    features = random.normal(size=(2, 100, 4))
    features[0, 0, 0] = 1000  # A rare large value takes the sparse path.
    yield _Workload("fid", *features)
    for side in (24, 3):
        for target in (maps, maps.astype(np.uint8)):
            yield _Workload(
                "miou(num_classes=3)", maps[:, :side, :side].copy(), target[:, :side, :side].copy()
            )

    outputs, references = ["The cat sat on a mat.", "猫 sat down."], ["On a mat the cat sat.", "A cat sat."]
    yield _Workload("bleu, chrf(word_order=2), wer, cer, exact_match, token_f1", outputs, references)
    yield _Workload("rouge(types=[rouge2, rougeL, rougeLsum])", outputs, references)
    yield _Workload("ter, asian=ter(normalized=True, asian_support=True)", outputs, references)

    shapes = {"boxes": [[1, 1, 7, 7]], "masks": [[[1, 1, 7, 1, 7, 7]]], "keypoints": np.ones((1, 17, 3))}
    images = [{**shapes, "labels": [1], "scores": [0.5], "height": 8, "width": 8}] * 2
    yield _Workload("coco, voc, proposal_recall, points=coco(iou_type=keypoints)", images, images)
    yield _Workload(VocWithGroups(shares=[0.5]), images, images)
    runs = [image | {"masks": [{"size": [8, 8], "counts": b"0P2"}]} for image in images]
    yield _Workload("coco(iou_type=segm)", runs, images)
