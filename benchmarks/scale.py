"""Many ranks, many samples, and what `evaluate` adds to a model's own time."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import samescore as ss
from benchmarks.simulation import Exchange, simulate

#: Gives the arguments of `add` for the samples with these numbers.
Source = Callable[[np.random.Generator, range], dict[str, Any]]


@dataclass(frozen=True)
class Workload:
    title: str
    specs: str
    source: Source
    count: int
    keep_samples: bool | None = None

    def evaluator(self, comm: Any = "local") -> ss.Evaluator:
        return ss.Evaluator(self.specs, size=self.count, keep_samples=self.keep_samples, comm=comm)

    def part(self, index: int, of: int) -> dict[str, Any]:
        return self.source(np.random.default_rng(index), range(index, self.count, of))


def class_scores(classes: int) -> Source:
    def source(random: np.random.Generator, rows: range) -> dict[str, Any]:
        target = random.integers(classes, size=len(rows))
        scores = random.random((len(rows), classes), np.float32)
        scores[np.arange(len(rows)), target] += 0.75
        return {"prediction": scores, "target": target}

    return source


def binary_scores(random: np.random.Generator, rows: range) -> dict[str, Any]:
    target = random.random(len(rows), np.float32) < 0.5
    return {"prediction": random.random(len(rows), np.float32) + target / np.float32(2), "target": target}


def numbers(random: np.random.Generator, rows: range) -> dict[str, Any]:
    target, noise = random.random((2, len(rows)), np.float32)
    return {"prediction": target + noise, "target": target}


def numbered(random: np.random.Generator, rows: range) -> dict[str, Any]:
    return numbers(random, rows) | {"ids": np.arange(rows.start, rows.stop, rows.step)}


def label_maps(random: np.random.Generator, rows: range) -> dict[str, Any]:
    prediction, target = random.integers(19, size=(2, len(rows), 1024, 2048), dtype=np.uint8)
    return {"prediction": prediction, "target": target}


IMAGENET = Workload(
    "top-1, top-5 and confusion, 1,000 classes",
    "accuracy(top_k=(1, 5)), confusion",
    class_scores(1000),
    50_000,
)
AUROC = Workload("exact AUROC", "auroc", binary_scores, 100_000_000)
TICKED = Workload("MSE with ids, keep_samples=False", "mse", numbered, 10_000_000, keep_samples=False)
KEPT = Workload("MSE with ids, samples kept", "mse", numbered, 10_000_000)

#: Each workload, and its number of ranks.
MERGES = [
    (IMAGENET, 1024),
    (IMAGENET, 10_000),
    (TICKED, 1024),
    (KEPT, 1024),
    (replace(AUROC, count=10_000_000), 1024),
    (AUROC, 1024),
    (AUROC, 10_000),
]
#: Each workload at its usual size, and its batch size.
GROWTHS = [
    (IMAGENET, 256),
    (Workload("accuracy, F1 and MCC, 10 classes", "accuracy, f1, mcc", class_scores(10), 64_000), 32),
    (replace(AUROC, count=5_000_000), 65_536),
    (Workload("MSE and Pearson", "mse, pearson", numbers, 10_000_000), 65_536),
    (Workload("Spearman", "spearman", numbers, 1_000_000), 65_536),
    (replace(KEPT, count=1_000_000), 65_536),
    (Workload("mIoU, 1024 x 2048", "miou(num_classes=19)", label_maps, 10), 1),
]


def report() -> Iterator[str]:
    yield from merges(MERGES)
    yield from growths(GROWTHS)
    yield from overheads(images=16, side=224, rows=10_000, rounds=25)


def merged(workload: Workload, size: int, *, rounds: int = 1) -> Exchange:
    """The exchange among `size` ranks, which must give every rank the bits of one pass over all samples."""

    def fill(comm: ss.Communicator) -> ss.Evaluator:
        evaluator = workload.evaluator(comm)
        evaluator.add(**workload.part(comm.rank, size))
        return evaluator

    exchange = simulate(fill, size, rounds=rounds)
    alone = workload.evaluator()
    for rank in reversed(range(size)):
        alone.add(**workload.part(rank, size))
    if not (expected := alone.compute()) == exchange.result == exchange.copy:
        raise AssertionError(f"One pass gives {expected!r}, but {size} ranks give {exchange.result!r}.")
    return exchange


def merges(cases: list[tuple[Workload, int]]) -> Iterator[str]:
    yield ""
    yield "| merge | samples | ranks | time | a rank sends | a rank receives | peak memory of rank 0 |"
    yield "|---|---|---|---|---|---|---|"
    for workload, size in cases:
        exchange = merged(workload, size, rounds=3 if workload.count * size < 10**8 else 1)
        sizes = " | ".join(map(_bytes, (exchange.sent, exchange.received, exchange.peak)))
        yield f"| {workload.title} | {workload.count:,} | {size:,} | {_seconds(exchange.seconds)} | {sizes} |"


def one_pass(workload: Workload, batch_size: int) -> tuple[float, int]:
    """The seconds of CPU that scoring takes, and its peak memory. Making the batches counts towards neither."""
    batches = -(-workload.count // batch_size)

    def run() -> tuple[float, int]:
        evaluator, seconds, peak = workload.evaluator(), 0.0, 0
        for index in range(batches + 1):
            batch = workload.part(index, batches) if index < batches else {}
            tracemalloc.reset_peak()
            start = time.process_time()
            evaluator.add(**batch) if batch else evaluator.compute()
            seconds += time.process_time() - start
            peak = max(peak, tracemalloc.get_traced_memory()[1] - sum(each.nbytes for each in batch.values()))
        return seconds, peak

    seconds = min(run()[0] for _ in range(2))
    tracemalloc.start()
    try:
        return seconds, run()[1]
    finally:
        tracemalloc.stop()


def growths(cases: list[tuple[Workload, int]]) -> Iterator[str]:
    yield ""
    yield "| growth | samples | time | for ten times as many | peak memory | for ten times as many |"
    yield "|---|---|---|---|---|---|"
    for workload, batch_size in cases:
        (short, small), (long, large) = (
            one_pass(replace(workload, count=times * workload.count), batch_size) for times in (1, 10)
        )
        yield (
            f"| {workload.title} | {workload.count:,} | {_seconds(short)} | {_seconds(long)} ({long / short:.1f}x) "
            f"| {_bytes(small)} | {_bytes(large)} ({large / small:.1f}x) |"
        )


def overheads(*, images: int, side: int, rows: int, rounds: int) -> Iterator[str]:
    import torch

    from benchmarks.loops import HEADER, overhead, resnet

    torch.manual_seed(0)
    layers = [torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)]
    yield ""
    yield HEADER
    for title, model, inputs, batch_size in [
        (f"ResNet-18, {images:,} images", resnet(18), torch.randn(images, 3, side, side), 4),
        (f"a two-layer perceptron, {rows:,} rows", torch.nn.Sequential(*layers), torch.randn(rows, 784), 32),
        (f"no model at all, {rows:,} rows", torch.nn.Identity(), torch.randn(rows, 10), 32),
    ]:
        dataset = torch.utils.data.TensorDataset(inputs, torch.randint(10, (len(inputs),)))
        title = f"{title} in batches of {batch_size}"
        yield str(overhead(title, model, dataset, "cpu", batch_size=batch_size, target=0.03, rounds=rounds))


def _seconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _bytes(count: int) -> str:
    return f"{count / 1e3:,.1f} kB" if count < 1e6 else f"{count / 1e6:,.0f} MB"
