"""Whole commands, each in a process of its own: scoring a large table, and importing the package."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.race import Race

_ROWS = 10_000_000
_PANDAS = """
import json, sys, pandas
from sklearn import metrics
table = pandas.read_csv(sys.argv[1], usecols=["guess", "label"])
pair = table.label, table.guess
print(json.dumps([metrics.accuracy_score(*pair), metrics.f1_score(*pair, average="macro")]))
"""
# A child's peak memory starts at its parent's, so a small parent stands between.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""

_peaks: dict[str, int] = {}


def races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as folder:
        path = _table(Path(folder, "predictions.csv"))
        flags = [
            "--prediction",
            "guess",
            "--target",
            "label",
            "--metrics",
            "accuracy,f1",
            "--no-intervals",
            "--json",
        ]
        yield Race(
            "the command on a CSV file of 10M rows: accuracy and F1",
            lambda: list(
                _run("samescore", ["-m", "samescore", "score", path, *flags])["results"][0]["scores"].values()
            ),
            {"pandas with scikit-learn": lambda: _run("pandas with scikit-learn", ["-c", _PANDAS, path])},
            target=1,
        )


def report() -> Iterator[str]:
    peaks = "; ".join(f"{name} {megabytes:,} MB" for name, megabytes in _peaks.items())
    yield f"\nPeak memory on 10M rows (target: under 500 MB): {peaks}."
    bare, ours = (min(_seconds(code) for _ in range(7)) for code in ("pass", "import samescore"))
    yield f"`import samescore` (target: under 200 ms): {(ours - bare) * 1e3:.0f} ms."


def _table(path: Path) -> str:
    import pyarrow as pa
    from pyarrow import csv

    random = np.random.default_rng(0)
    label = random.integers(0, 100, _ROWS)
    guess = np.where(random.random(_ROWS) < 0.8, label, random.integers(0, 100, _ROWS))
    columns = {
        "id": np.arange(_ROWS),
        "guess": guess,
        "confidence": random.random(_ROWS).round(4),
        "label": label,
    }
    csv.write_csv(pa.table(columns), path)
    return str(path)


def _run(name: str, arguments: Sequence[str]) -> Any:
    command = [sys.executable, "-c", _MEASURED, sys.executable, *arguments]
    output, peak = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    _peaks[name] = int(peak)
    return json.loads(output)


def _seconds(code: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})
    return time.perf_counter() - start
