"""Classification, regression and ranking on CPU tensors: from a new metric, through every batch, to the score."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import rapidstats
import torch
import torchmetrics
from scipy import stats
from torcheval import metrics as torcheval
from torchmetrics import classification, retrieval

import samescore as ss
from benchmarks.race import Race

Batches = Sequence[tuple[Any, Any]]


def races() -> Iterator[Race]:
    torch.manual_seed(0)
    yield top_k()
    yield small_batches()
    yield auroc()
    yield from regression()
    yield from label_counts()
    yield from curves()
    yield from rankings()


def top_k() -> Race:
    batches = _class_scores(50_000, 1000, batch_size=256)
    return Race(
        "top-1 and top-5, 50,000 x 1,000 in batches of 256",
        lambda: _ours("accuracy(top_k=(1, 5))", batches),
        {
            "torcheval": lambda: _theirs([torcheval.MulticlassAccuracy(k=k) for k in (1, 5)], batches),
            "torchmetrics": lambda: _theirs(
                [classification.MulticlassAccuracy(1000, top_k=k, average="micro") for k in (1, 5)], batches
            ),
        },
        target=7,
        inputs=batches,
        tolerance=1e-6,
    )


def small_batches() -> Race:
    batches = _class_scores(64_000, 10, batch_size=32)

    def metrics() -> list[Any]:
        return [
            classification.MulticlassAccuracy(10, average="micro", validate_args=False),
            classification.MulticlassF1Score(10, validate_args=False),
            classification.MulticlassMatthewsCorrCoef(10, validate_args=False),
        ]

    def as_collection() -> list[float]:
        collection = torchmetrics.MetricCollection(metrics())
        for prediction, target in batches:
            collection.update(prediction, target)
        return [float(score) for score in collection.compute().values()]

    return Race(
        "accuracy, F1 and MCC, 2,000 batches of 32 x 10",
        lambda: _ours("accuracy, f1, mcc", batches),
        {"torchmetrics": lambda: _theirs(metrics(), batches), "its MetricCollection": as_collection},
        target=10,
        inputs=batches,
        tolerance=1e-5,
    )


def auroc() -> Race:
    target = torch.randint(2, (5_000_000,))
    scores = torch.sigmoid(torch.randn(len(target)) + target)
    batches = _batched(scores, target, 65_536)
    flags = target.numpy().astype(bool)
    return Race(
        "exact AUROC, 5M scores",
        lambda: _ours("auroc", batches),
        {
            "rapidstats": lambda: [rapidstats.metrics.roc_auc(flags, scores.numpy())],
            "torchmetrics": lambda: _theirs([classification.BinaryAUROC()], batches),
        },
        target=6,
        inputs=batches,
        tolerance=1e-5,
    )


def regression() -> Iterator[Race]:
    target = torch.randn(10_000_000)
    prediction = target + torch.randn(len(target))
    batches = _batched(prediction, target, 65_536)
    yield Race(
        "exact MSE, 10M float32 in batches of 65,536",
        lambda: _ours("mse", batches),
        {"torchmetrics": lambda: _theirs([torchmetrics.MeanSquaredError()], batches)},
        target=1.2,
        inputs=batches,
        tolerance=1e-5,
    )
    yield Race(
        "exact Pearson, 10M float32 in batches of 65,536",
        lambda: _ours("pearson", batches),
        {"torchmetrics": lambda: _theirs([torchmetrics.PearsonCorrCoef()], batches)},
        target=1.2,
        inputs=batches,
        tolerance=1e-4,
    )
    positive = [(prediction, abs(target) + 1) for prediction, target in batches]
    yield _beside(
        "exact MAPE, 10M float32 in batches of 65,536",
        "mape",
        torchmetrics.MeanAbsolutePercentageError,
        positive,
    )
    x, y = (np.asarray(side[:1_000_000]) for side in (prediction, target))
    yield Race(
        "Spearman, 1M",
        lambda: _ours("spearman", [(x, y)]),
        {"SciPy": lambda: [stats.spearmanr(x, y).statistic]},
        target=3,
        inputs=(x, y),
    )


def label_counts() -> Iterator[Race]:
    batches = _class_scores(100_000, 100, batch_size=256)
    peers = {
        "specificity": partial(classification.MulticlassSpecificity, 100),
        "balanced_accuracy": partial(classification.MulticlassAccuracy, 100, average="macro"),
        "fbeta(beta=2)": partial(classification.MulticlassFBetaScore, 2.0, 100),
        "hamming_loss": partial(classification.MulticlassHammingDistance, 100, average="micro"),
    }
    for spec, peer in peers.items():
        yield _beside(
            f"{spec}, 100,000 x 100 in batches of 256", spec, partial(peer, validate_args=False), batches
        )


def curves() -> Iterator[Race]:
    """The two sides keep different points, so they are compared by the area under them."""
    target = torch.randint(2, (1_000_000,))
    batches = _batched(torch.sigmoid(torch.randn(len(target)) + target), target, 65_536)

    def points(metric: Any) -> Any:
        for batch in batches:
            metric.update(*batch)
        return metric.compute()

    def roc() -> list[float]:
        fpr, tpr, _ = points(classification.BinaryROC(validate_args=False))
        return [torch.trapezoid(tpr, fpr).item()]

    def precision_recall() -> list[float]:
        precision, recall, _ = points(classification.BinaryPrecisionRecallCurve(validate_args=False))
        return [-(recall.diff() * precision[:-1]).sum().item()]

    for spec, peer in {"roc_curve": roc, "precision_recall_curve": precision_recall}.items():
        ours = partial(_ours, spec, batches)
        yield Race(f"{spec}, 1M scores", ours, {"torchmetrics": peer}, 1, tolerance=1e-5, inputs=batches)


def rankings() -> Iterator[Race]:
    relevant = torch.rand(2000, 100) < 0.2
    scores, queries = torch.rand(2000, 100) + 0.1 * relevant, torch.arange(2000).repeat_interleave(100)
    batches = _batched(scores, relevant, 250)

    def theirs(kind: Any) -> list[float]:
        metric = kind(top_k=10)
        metric.update(scores.ravel(), relevant.ravel(), queries)
        return [metric.compute().item()]

    peers = {"retrieval_precision": retrieval.RetrievalPrecision, "hit_rate": retrieval.RetrievalHitRate}
    for name, kind in peers.items():
        yield Race(
            f"{name} at 10, 2,000 queries of 100 candidates",
            partial(_ours, f"{name}(top_k=10)", batches),
            {"torchmetrics": partial(theirs, kind)},
            target=1,
            inputs=batches,
            tolerance=1e-5,
        )


def _beside(
    title: str, spec: str, peer: Callable[[], Any], batches: Batches, tolerance: float = 1e-5
) -> Race:
    """A race to be no slower than a metric of torchmetrics, which `peer` makes."""
    return Race(
        title,
        lambda: _ours(spec, batches)[:1],
        {"torchmetrics": lambda: _theirs([peer()], batches)},
        target=1,
        inputs=batches,
        tolerance=tolerance,
    )


def _class_scores(count: int, classes: int, batch_size: int) -> Batches:
    target = torch.randint(classes, (count,))
    scores = torch.randn(count, classes)
    scores[torch.arange(count), target] += 3
    return _batched(scores, target, batch_size)


def _batched(prediction: torch.Tensor, target: torch.Tensor, size: int) -> Batches:
    return list(zip(prediction.split(size), target.split(size), strict=True))


def _ours(specs: str, batches: Batches) -> list[float]:
    evaluator = ss.Evaluator(specs)
    for prediction, target in batches:
        evaluator.add(prediction, target)
    return list(evaluator.compute().values())


def _theirs(metrics: list[Any], batches: Batches) -> list[float]:
    for prediction, target in batches:
        for metric in metrics:
            metric.update(prediction, target)
    return [float(metric.compute()) for metric in metrics]
