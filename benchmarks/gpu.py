"""Usage: python -m benchmarks.gpu, which races torchmetrics on a GPU and times `evaluate` with a ResNet-50 there.

Nothing is downloaded. It exits with 1 if a target is missed, or if there is no GPU. Only `report` needs none.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import samescore as ss
from benchmarks import loops, race

_TIMES_FASTER, _MOST_ADDED = 3, 0.02
_COUNTED_BATCHES = 200

Batch = tuple[torch.Tensor, torch.Tensor]


class Workload(NamedTuple):
    title: str
    specs: str
    batch: Callable[[], Batch]
    #: One of torchmetrics' objects for each of the result's first keys.
    peers: Callable[[], list[Any]]


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(f"These benchmarks need a GPU, and torch {torch.__version__} finds none.")
    print(f"{torch.cuda.get_device_name(0)}, torch {torch.__version__}\n\n{race.HEADER}")
    missed = False
    for timing in map(race.run, races_on("cuda:0", batches=200)):
        missed |= timing.missed
        print(timing, flush=True)
    overhead = with_resnet("cuda:0", images=10_240, side=224, batch_size=256, rounds=5, workers=8)
    print(f"\n{loops.HEADER}\n{overhead}")
    return int(missed or overhead.added > _MOST_ADDED)


def races_on(device: str, *, batches: int) -> Iterator[race.Race]:
    """Every contender ends by reading its scores, so its time includes all that it left for the device."""
    for workload in _workloads():
        data = [[tensor.to(device) for tensor in workload.batch()] for _ in range(batches)]
        yield race.Race(
            f"{workload.title}, {batches:,} batches",
            partial(_ours, workload.specs, len(workload.peers()), data),
            {"torchmetrics": partial(_theirs, workload.peers, data)},
            target=_TIMES_FASTER,
            tolerance=1e-4,
        )


def with_resnet(device: str, *, images: int, side: int, **options: int) -> loops.Overhead:
    """A few images serve for all, so that neither memory nor decoding is what gets measured."""
    torch.manual_seed(0)
    distinct = torch.randn(min(images, 256), 3, side, side)
    dataset = [(distinct[index % len(distinct)], index % 1000) for index in range(images)]
    title = f"ResNet-50, {images:,} images"
    return loops.overhead(title, loops.resnet(50), dataset, device, target=_MOST_ADDED, **options)


def report() -> Iterator[str]:
    """What a batch would ask of a GPU, on average and rounded up. For small batches, the time goes with this."""
    yield ""
    yield "| one batch on a device | samescore's operations | its waits | torchmetrics' operations | its waits |"
    yield "|---|---|---|---|---|"
    for workload in _workloads():
        batch, evaluator, peers = workload.batch(), ss.Evaluator(workload.specs), workload.peers()
        valueless = [tensor.to("meta") for tensor in batch]
        with _Count() as ours:  # Small batches are measured together, so one alone would say nothing.
            for _ in range(_COUNTED_BATCHES):
                evaluator.add(*valueless)
        with _Count() as theirs:
            for peer in peers:
                peer.update(*batch)
        mean = f"{math.ceil(ours.operations / _COUNTED_BATCHES)} | {math.ceil(ours.waits / _COUNTED_BATCHES)}"
        yield f"| {workload.title} | {mean} | {theirs.operations} | {theirs.waits} |"


class _Count(TorchDispatchMode):
    operations = waits = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += not operation.is_view
        self.waits += bool(
            {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
        )
        return operation(*args, **kwargs or {})


def _workloads() -> list[Workload]:
    import torchmetrics
    from torchmetrics import classification

    torch.manual_seed(0)
    accuracy = partial(classification.MulticlassAccuracy, average="micro")
    return [
        Workload(
            "top-1 and top-5, 256 x 1,000",
            "accuracy(top_k=(1, 5))",
            partial(_class_scores, 256, 1000),
            lambda: [accuracy(1000), accuracy(1000, top_k=5)],
        ),
        Workload(
            "accuracy, F1 and MCC, 32 x 10",
            "accuracy, f1, mcc",
            partial(_class_scores, 32, 10),
            lambda: [
                accuracy(10),
                classification.MulticlassF1Score(10),
                classification.MulticlassMatthewsCorrCoef(10),
            ],
        ),
        Workload(
            "exact AUROC, 4,096 scores", "auroc", _binary_scores, lambda: [classification.BinaryAUROC()]
        ),
        Workload(
            "exact MSE and Pearson, 4,096 numbers",
            "mse, pearson",
            _numbers,
            lambda: [torchmetrics.MeanSquaredError(), torchmetrics.PearsonCorrCoef()],
        ),
        Workload(
            "mIoU, 1024 x 2048",
            "miou(num_classes=19)",
            lambda: torch.randint(19, (2, 1, 1024, 2048)).unbind(),
            lambda: [classification.MulticlassJaccardIndex(19)],
        ),
    ]


def _class_scores(rows: int, classes: int) -> Batch:
    target = torch.randint(classes, (rows,))
    return torch.randn(rows, classes) + 3 * torch.nn.functional.one_hot(target, classes), target


def _binary_scores() -> Batch:
    target = torch.randint(2, (4096,))
    return torch.sigmoid(torch.randn(len(target)) + target), target


def _numbers() -> Batch:
    target, noise = torch.randn(2, 4096)
    return target + noise, target


def _ours(specs: str, keys: int, batches: Sequence[Any]) -> list[float]:
    evaluator = ss.Evaluator(specs)
    for batch in batches:
        evaluator.add(*batch)
    return list(evaluator.compute().values())[:keys]


def _theirs(peers: Callable[[], list[Any]], batches: Sequence[Any]) -> list[float]:
    metrics = [metric.to(batches[0][0].device) for metric in peers()]
    for batch in batches:
        for metric in metrics:
            metric.update(*batch)
    return [float(metric.compute()) for metric in metrics]


if __name__ == "__main__":
    sys.exit(main())
