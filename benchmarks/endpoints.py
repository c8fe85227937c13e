"""How many requests `samescore run` keeps in flight, against a server on loopback where one in 32 is slow."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.models.server import Reply, serving

_PROMPTS, _CONCURRENCY, _TARGET = 2048, 8, 0.9


def report() -> Iterator[str]:
    spans: list[tuple[float, float]] = []
    arrivals = itertools.count()

    def answer(_: Any) -> Reply:
        start = time.perf_counter()
        time.sleep(0.05 if next(arrivals) % 32 else 2)
        spans.append((start, time.perf_counter()))
        return Reply({"choices": [{"message": {"content": "7"}, "finish_reason": "stop"}]})

    with tempfile.TemporaryDirectory() as name, serving(answer) as (address, _):
        rows = (json.dumps({"question": f"Question {row}", "answer": "7"}) for row in range(_PROMPTS))
        Path(name, "data.jsonl").write_text("\n".join(rows))
        model = {"path": "served", "url": f"{address}/v1", "concurrency": _CONCURRENCY}
        dataset = {"task": "generation", "data": "data.jsonl", "input": "question", "target": "answer"}
        suite = Path(name, "suite.yaml")
        suite.write_text(json.dumps({"models": {"api": model}, "datasets": {"sums": dataset}}))
        command = [sys.executable, "-m", "samescore", "run", str(suite), "--out", f"{name}/out"]
        environment = os.environ | {"no_proxy": "*", "OPENAI_API_KEY": ""}
        subprocess.run(command, env=environment, check=True, capture_output=True)
    assert len(spans) == _PROMPTS
    starts, ends = zip(*spans, strict=True)
    in_flight = (sum(ends) - sum(starts)) / (max(ends) - min(starts))
    missed = ", missed" if in_flight < _TARGET * _CONCURRENCY else ""
    yield (
        f"\nRequests in flight at an endpoint, from the first to the last of {_PROMPTS:,}, when one in 32 takes "
        f"2 s and the rest 0.05 s (target: {_TARGET:.0%} of {_CONCURRENCY}{missed}): {in_flight:.2f}."
    )
