"""Grading real outputs beside math-verify alone. Ours starts its process in every run; the peer stays imported."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import math_verify

from benchmarks.race import Race
from samescore import metrics
from samescore.metrics._grading.maths import stop_children

GRADED = Path(__file__).resolve().parents[2] / "shared" / "data" / "graded"
SYSTEMS = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]


def races() -> Iterator[Race]:
    qwen = [(output, row["gt"]) for row in _rows("qwen_math_100x8") for output in row["response"]]
    gsm8k = [
        (row[system]["solution"], row["ground_truth"].rpartition("A: ")[2])
        for row in _rows("gsm8k_example_solutions")
        for system in SYSTEMS
    ]
    yield _race("math_match, 800 MATH outputs", metrics.MathMatch(), qwen, target=None)
    # GSM8K's outputs have no boxes, so math-verify searches each. A remark makes every text differ from all others.
    mixed = [
        (f"Try {'again ' * copy}\n{output}", target) for copy in range(2) for output, target in qwen + gsm8k
    ]
    yield _race("math_match, 10,000 MATH and GSM8K outputs", metrics.MathMatch(), mixed[:10_000])
    yield _race("numeric_match, 5,276 GSM8K outputs", metrics.NumericMatch(), gsm8k)


def _race(title: str, metric: Any, pairs: list[tuple[str, str]], target: float | None = 1) -> Race:
    outputs, targets = map(list, zip(*pairs, strict=True))

    def ours() -> list[float]:
        stop_children()
        return list(metric(outputs, targets).values())

    def alone() -> list[float]:
        parse = math_verify.parse
        return [fmean(math_verify.verify(parse(f"${right}$"), parse(output)) for output, right in pairs)]

    return Race(title, ours, {"math-verify": alone}, target, inputs=[outputs, targets])


def _rows(name: str) -> list[dict[str, Any]]:
    with gzip.open(GRADED / f"{name}.jsonl.gz", "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]
