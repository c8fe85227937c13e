"""Whole commands, each in a process of its own: on first use, when kernels compile, and warm."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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

_SMALL_PEER = """
import json, sys, pandas
from scipy import stats
from sklearn import metrics
table = pandas.read_csv(sys.argv[1])
print(json.dumps([{scores}]))
"""
_CS_UK = Path(__file__).resolve().parents[2] / "shared" / "data" / "wmt24" / "cs-uk"
_TURNS = 5
_SECONDS_EACH = 10

_peaks: dict[str, int] = {}


@dataclass(frozen=True)
class _Job:
    title: str
    #: What follows `samescore score`. Intervals stay on, as they are by default, although no peer gives any.
    ours: Sequence[str]
    peer: str
    #: What follows `python`, and how to get the scores from the JSON that it prints.
    theirs: Sequence[str]
    scores: Callable[[Any], list[float]] = list
    #: How many times faster we mean to be. A job without this is small, and should take under a second warm.
    target: float | None = None


def races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as folder:
        path = _table(Path(folder, "predictions.csv"), _ROWS)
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
    yield "\n| command | first use | warm | peer | times faster, first use | warm | target |"
    yield "|---|---|---|---|---|---|---|"
    with tempfile.TemporaryDirectory() as folder:
        yield from map(_row, _jobs(_table(Path(folder, "small.csv"), 1000)))
    peaks = "; ".join(f"{name} {megabytes:,} MB" for name, megabytes in _peaks.items())
    yield f"\nPeak memory on 10M rows (target: under 500 MB): {peaks}."
    bare, ours = (_best(["-c", code])[0] for code in ("pass", "import samescore"))
    yield f"`import samescore` (target: under 200 ms): {(ours - bare) * 1e3:.0f} ms."
    yield f"`samescore --help`: {_best(['-m', 'samescore', '--help'])[0] * 1e3:.0f} ms."


def _jobs(table: str) -> Iterator[_Job]:
    systems, reference = sorted(map(str, _CS_UK.glob("systems/*.txt"))), str(_CS_UK / "refA.txt")
    sacrebleu = ["-m", "sacrebleu", reference, "--format", "json", "--width", "12", "--input"]
    yield _Job(
        "five WMT24 cs-uk systems: BLEU, chrF and TER",
        [*systems, "--references", reference, "--metrics", "bleu,chrf,ter"],
        "sacrebleu",
        [*sacrebleu, *systems, "--metrics", "bleu", "chrf", "ter"],
        lambda rows: [float(row[key]) for row in rows for key in ("BLEU", "chrF2", "TER")],
        target=15,
    )
    yield _Job(
        "one system: BLEU",
        [systems[0], "--references", reference, "--metrics", "bleu"],
        "sacrebleu",
        [*sacrebleu, systems[0]],
        lambda row: [row["score"]],
    )
    labels, numbers = "(table.label, table.guess", "(table.label, table.confidence)"
    for title, prediction, specs, scores in [
        (
            "accuracy, F1 and MCC",
            "guess",
            "accuracy,f1,mcc",
            f"metrics.accuracy_score{labels}), metrics.f1_score{labels}, average='macro'), "
            f"metrics.matthews_corrcoef{labels})",
        ),
        (
            "MSE, Pearson and Spearman",
            "confidence",
            "mse,pearson,spearman",
            f"metrics.mean_squared_error{numbers}, stats.pearsonr{numbers}[0], stats.spearmanr{numbers}[0]",
        ),
    ]:
        yield _Job(
            f"a CSV file of 1,000 rows: {title}",
            [table, "--prediction", prediction, "--target", "label", "--metrics", specs],
            "pandas with scikit-learn",
            ["-c", _SMALL_PEER.format(scores=scores), table],
        )


def _row(job: _Job) -> str:
    ours = ["-m", "samescore", "score", *job.ours, "--json"]
    with tempfile.TemporaryDirectory() as cache:
        first, _ = _timed(ours, NUMBA_CACHE_DIR=cache)
        warm, output = _best(ours, NUMBA_CACHE_DIR=cache)
    peer, their_output = _best(job.theirs)
    scores = [score for result in json.loads(output)["results"] for score in result["scores"].values()]
    theirs = job.scores(json.loads(their_output))
    if not all(math.isclose(a, b, rel_tol=1e-9) for a, b in zip(scores, theirs, strict=True)):
        raise AssertionError(f"{job.title}: samescore gives {scores}, but {job.peer} gives {theirs}")
    if job.target is None:
        target = f"1 s warm{' (missed)' if warm > 1 else ''}"
    else:
        missed = " (missed)" if peer / warm < job.target else " (missed on first use)"
        target = f"{job.target:g}{missed if peer / first < job.target else ''}"
    times = f"{first:.1f} s | {warm:.2f} s | {job.peer} {peer:.2f} s"
    return f"| {job.title} | {times} | {peer / first:.1f} | {peer / warm:.1f} | {target} |"


def _table(path: Path, rows: int) -> str:
    import pyarrow as pa
    from pyarrow import csv

    random = np.random.default_rng(0)
    label = random.integers(0, 100, rows)
    guess = np.where(random.random(rows) < 0.8, label, random.integers(0, 100, rows))
    columns = {
        "id": np.arange(rows),
        "guess": guess,
        "confidence": random.random(rows).round(4),
        "label": label,
    }
    csv.write_csv(pa.table(columns), path)
    return str(path)


def _run(name: str, arguments: Sequence[str]) -> Any:
    command = [sys.executable, "-c", _MEASURED, sys.executable, *arguments]
    output, peak = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    _peaks[name] = int(peak)
    return json.loads(output)


def _best(arguments: Sequence[str], **variables: str) -> tuple[float, str]:
    """The least time of several turns, of which a slow command gets fewer, and what it printed."""
    turns: list[tuple[float, str]] = []
    while len(turns) < _TURNS and sum(seconds for seconds, _ in turns) < _SECONDS_EACH:
        turns.append(_timed(arguments, **variables))
    return min(turns)


def _timed(arguments: Sequence[str], **variables: str) -> tuple[float, str]:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], check=True, env=environment, capture_output=True, text=True
    )
    return time.perf_counter() - start, done.stdout
