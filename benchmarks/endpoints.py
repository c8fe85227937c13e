"""How many requests `samescore run` keeps in flight, against a server on loopback where one in 32 is slow."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from tests.models.server import Reply, serving

_PROMPTS, _CONCURRENCY, _TARGET = 2048, 8, 0.9


def report() -> Iterator[str]:
    """The bare client runs at the same time, and shows what this machine and the last slow request allow."""
    with ThreadPoolExecutor() as threads:
        ours, bare = threads.map(_in_flight, [_command, _bare_client])
    missed = ", missed" if ours < _TARGET * _CONCURRENCY else ""
    yield (
        f"\nRequests in flight, from the first to the last of {_PROMPTS:,}, when one in 32 takes 2 s and the rest "
        f"0.05 s (target: {_TARGET:.0%} of {_CONCURRENCY}{missed}): {ours:.2f}. Bare threads with httpx: {bare:.2f}."
    )


def _in_flight(client: Callable[[str], None]) -> float:
    spans: list[tuple[float, float]] = []
    arrivals = itertools.count()

    def answer(_: Any) -> Reply:
        start = time.perf_counter()
        time.sleep(0.05 if next(arrivals) % 32 else 2)
        spans.append((start, time.perf_counter()))
        return Reply({"choices": [{"message": {"content": "7"}, "finish_reason": "stop"}]})

    with serving(answer, keep_alive=True) as (address, _):
        client(address)
    assert len(spans) == _PROMPTS
    starts, ends = zip(*spans, strict=True)
    return (sum(ends) - sum(starts)) / (max(ends) - min(starts))


def _command(address: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        rows = (json.dumps({"question": f"Question {row}", "answer": "7"}) for row in range(_PROMPTS))
        Path(name, "data.jsonl").write_text("\n".join(rows))
        model = {"path": "served", "url": f"{address}/v1", "concurrency": _CONCURRENCY}
        dataset = {"task": "generation", "data": "data.jsonl", "input": "question", "target": "answer"}
        suite = Path(name, "suite.yaml")
        suite.write_text(json.dumps({"models": {"api": model}, "datasets": {"sums": dataset}}))
        command = [sys.executable, "-m", "samescore", "run", str(suite), "--out", f"{name}/out"]
        environment = os.environ | {"no_proxy": "*", "OPENAI_API_KEY": ""}
        subprocess.run(command, env=environment, check=True, capture_output=True)


def _bare_client(address: str) -> None:
    with httpx.Client(trust_env=False) as client, ThreadPoolExecutor(_CONCURRENCY) as threads:
        list(threads.map(lambda row: client.post(address, json=row), range(_PROMPTS)))
