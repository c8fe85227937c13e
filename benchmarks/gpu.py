"""Usage: python -m benchmarks.gpu, which races torchmetrics on a GPU and times `evaluate` with a ResNet-50 there.

Nothing is downloaded. It exits with 1 if a target is missed, or if there is no GPU.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import samescore as ss
from benchmarks import loops, race

_TIMES_FASTER, _MOST_ADDED = 3, 0.02


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(f"These benchmarks need a GPU, and torch {torch.__version__} finds none.")
    print(f"{torch.cuda.get_device_name(0)}, torch {torch.__version__}\n\n{race.HEADER}")
    missed = False
    for timing in map(race.run, races_on("cuda:0", batches=200)):
        missed |= timing.ratio < _TIMES_FASTER
        print(timing, flush=True)
    overhead = with_resnet("cuda:0", images=10_240, side=224, batch_size=256, rounds=5, workers=8)
    print(f"\n{loops.HEADER}\n{overhead}")
    return int(missed or overhead.added > _MOST_ADDED)


def races_on(device: str, *, batches: int) -> Iterator[race.Race]:
    """Every contender ends by reading its scores, so its time includes all that it left for the device."""
    import torchmetrics
    from torchmetrics import classification

    torch.manual_seed(0)

    def class_scores(rows: int, classes: int) -> tuple[Any, Any]:
        target = torch.randint(classes, (rows,), device=device)
        scores = torch.randn(rows, classes, device=device)
        return scores + 3 * torch.nn.functional.one_hot(target, classes), target

    def binary_scores() -> tuple[Any, Any]:
        target = torch.randint(2, (4096,), device=device)
        return torch.sigmoid(torch.randn(4096, device=device) + target), target

    def numbers() -> tuple[Any, Any]:
        target, noise = torch.randn(2, 4096, device=device)
        return target + noise, target

    def label_maps() -> tuple[Any, Any]:
        return tuple(torch.randint(19, (2, 1, 1024, 2048), device=device))

    def between(title: str, specs: str, make: Callable[[], Any], peers: Callable[[], list[Any]]) -> race.Race:
        data, keys = [make() for _ in range(batches)], len(peers())
        return race.Race(
            f"{title}, {batches:,} batches",
            lambda: _ours(specs, data, keys),
            {"torchmetrics": lambda: _theirs([peer.to(device) for peer in peers()], data)},
            target=_TIMES_FASTER,
            tolerance=1e-4,
        )

    yield between(
        "top-1 and top-5, 256 x 1,000",
        "accuracy(top_k=(1, 5))",
        lambda: class_scores(256, 1000),
        lambda: [classification.MulticlassAccuracy(1000, top_k=k, average="micro") for k in (1, 5)],
    )
    yield between(
        "accuracy, F1 and MCC, 32 x 10",
        "accuracy, f1, mcc",
        lambda: class_scores(32, 10),
        lambda: [
            classification.MulticlassAccuracy(10, average="micro"),
            classification.MulticlassF1Score(10),
            classification.MulticlassMatthewsCorrCoef(10),
        ],
    )
    yield between("exact AUROC, 4,096 scores", "auroc", binary_scores, lambda: [classification.BinaryAUROC()])
    yield between(
        "exact MSE and Pearson, 4,096 numbers",
        "mse, pearson",
        numbers,
        lambda: [torchmetrics.MeanSquaredError(), torchmetrics.PearsonCorrCoef()],
    )
    yield between(
        "mIoU, 1024 x 2048",
        "miou(num_classes=19)",
        label_maps,
        lambda: [classification.MulticlassJaccardIndex(19)],
    )


def with_resnet(device: str, *, images: int, side: int, **options: int) -> loops.Overhead:
    """A few images serve for all, so that neither memory nor decoding is what gets measured."""
    torch.manual_seed(0)
    distinct = torch.randn(min(images, 256), 3, side, side)
    dataset = [(distinct[index % len(distinct)], index % 1000) for index in range(images)]
    title = f"ResNet-50, {images:,} images"
    return loops.overhead(title, loops.resnet(50), dataset, device, target=_MOST_ADDED, **options)


def _ours(specs: str, batches: Sequence[Any], keys: int) -> list[float]:
    evaluator = ss.Evaluator(specs)
    for prediction, target in batches:
        evaluator.add(prediction, target)
    return list(evaluator.compute().values())[:keys]


def _theirs(metrics: list[Any], batches: Sequence[Any]) -> list[float]:
    for prediction, target in batches:
        for metric in metrics:
            metric.update(prediction, target)
    return [float(metric.compute()) for metric in metrics]


if __name__ == "__main__":
    sys.exit(main())
