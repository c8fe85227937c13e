"""`evaluate` beside the loop that one would write by hand."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import torch

import samescore as ss

HEADER = "| evaluate | by hand | samescore | added | target |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Overhead:
    title: str
    by_hand: float
    ours: float
    #: The median over the rounds, as a share of the time by hand. Neighbouring runs meet the same noise.
    added: float
    target: float

    def __str__(self) -> str:
        times = " | ".join(f"{seconds * 1e3:,.0f} ms" for seconds in (self.by_hand, self.ours))
        verdict = "" if self.added <= self.target else " (missed)"
        return f"| {self.title} | {times} | {self.added:+.1%} | {self.target:.0%}{verdict} |"


def resnet(depth: int) -> Any:
    """ResNet-18 or ResNet-50 for 1,000 classes, with random weights."""
    import transformers

    basic = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    config = transformers.ResNetConfig(num_labels=1000, **{18: basic, 50: {}}[depth])
    return transformers.ResNetForImageClassification(config)


def overhead(
    title: str,
    model: Any,
    dataset: Any,
    device: str,
    *,
    batch_size: int,
    target: float,
    rounds: int,
    workers: int = 0,
) -> Overhead:
    """Top-1 accuracy of `(input, label)` items. The loop by hand has the same loader, and waits only at its end."""
    model = model.to(device).eval()

    def by_hand() -> float:
        loader = torch.utils.data.DataLoader(
            dataset, batch_size, num_workers=workers, pin_memory=device != "cpu"
        )
        with torch.inference_mode():
            hits = torch.zeros((), dtype=torch.int64, device=device)
            for inputs, labels in loader:
                output = model(inputs.to(device, non_blocking=True))
                hits += (
                    getattr(output, "logits", output).argmax(1) == labels.to(device, non_blocking=True)
                ).sum()
        return hits.item() / len(dataset)

    def ours() -> float:
        options = {"batch_size": batch_size, "device": device, "loader_workers": workers, "progress": False}
        return ss.evaluate(model, dataset, "accuracy", **options)["accuracy"]

    if (score := ours()) != (expected := by_hand()):
        raise AssertionError(f"{title}: samescore gives {score}, but the loop by hand gives {expected}")
    # Where this process does all the work, its CPU time leaves out whatever else the machine is doing.
    clock = time.process_time if device == "cpu" and not workers else time.perf_counter
    times: dict[Any, list[float]] = {by_hand: [], ours: []}
    for number in range(rounds):
        for loop in (by_hand, ours) if number % 2 else (ours, by_hand):
            start = clock()
            loop()
            times[loop].append(clock() - start)
    added = statistics.median(mine / theirs - 1 for theirs, mine in zip(*times.values(), strict=True))
    return Overhead(title, *map(statistics.median, times.values()), added, target)
