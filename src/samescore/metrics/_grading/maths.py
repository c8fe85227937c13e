"""Grading mathematical answers with math-verify, which runs in child processes."""

import atexit
import contextlib
import functools
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from samescore._engine.batch import Batch
from samescore._engine.scorer import Scorer
from samescore._errors import InputError, SameScoreError, install
from samescore._stats.threads import LEAST_SHARE, each
from samescore.metrics._grading.boxes import final_box
from samescore.metrics._grading.grader import Grader

_TAIL = 4000  # Of an output without a box, math-verify reads this many last characters. A longer box is no answer.
_WORTH_A_PROCESS = 64  # Answers.
_FULL_STOP = re.compile(r"(?<=[\d$])\.\Z")  # math-verify does not read "6." as a number.


@dataclass(frozen=True, kw_only=True)
class MathMatch(Grader, Scorer):
    r"""The share of outputs whose final answer is mathematically equal to the target, as math-verify decides.

    The answer is the content of the last `\boxed{}`, or else what math-verify finds in the last 4,000 characters.
    A target is an expression in LaTeX, or a solution with a box. An answer that takes more than `cpu_seconds` to
    compare is wrong. That is CPU time, so a busy machine changes no grade. It needs the `math` extra.

    >>> MathMatch()([r"So $x = \boxed{0.5}$.", "I give up."], [r"\frac{1}{2}", "3"])["math_match"]  # doctest: +SKIP
    0.5
    """

    name = "math_match"
    _inputs = "text, whose final or boxed answer counts; an expression"
    _reference = "math-verify"
    _reasons: ClassVar[Mapping[str, str]] = {
        **Grader._reasons,
        "timed_out": "had an answer that took more than cpu_seconds to compare",
    }
    gpus = 0
    batch_size: ClassVar[int] = 256

    cpu_seconds: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.cpu_seconds <= 3600:
            raise InputError(
                f"math_match: cpu_seconds is {self.cpu_seconds}, but it must be above 0, up to 3600."
            )

    def load(self, device: str) -> None:
        if importlib.util.find_spec("math_verify") is None:
            raise InputError(f"math_match needs math-verify. {install('math')}")

    def score(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Any:
        return self.measure(prediction, target, inputs)["right"]._columns["values"]

    def _outcomes(self, outputs: list[str], targets: list[list[str]], inputs: Mapping[str, Any]) -> list[str]:
        self._load_once()
        requests = [
            ("grade", _answer_in(output), *map(_boxed_target, references))
            for output, references in zip(outputs, targets, strict=True)
        ]
        replies = self._replies([request for request in requests if request[1] not in request[2:]])
        return [replies.get(request, "right") for request in requests]

    def _votes(self, batch: Batch) -> Sequence[Hashable]:
        requests = [("normalize", _answer_in(str(output))) for output in batch.given("prediction")]
        replies = self._replies(requests)
        return [request[1] if replies[request] == "timed_out" else replies[request] for request in requests]

    def _replies(self, requests: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], Any]:
        distinct = list(dict.fromkeys(requests))
        work = len(distinct) * LEAST_SHARE // _WORTH_A_PROCESS
        return dict(
            zip(distinct, each(functools.partial(_ask, self.cpu_seconds), distinct, work), strict=True)
        )


def _answer_in(output: str) -> str:
    box = final_box(output)
    if box is None:
        return output[-_TAIL:]
    return rf"\boxed{{{_FULL_STOP.sub('', box)}}}" if len(box) <= _TAIL else ""


def _boxed_target(target: str) -> str:
    bare = _FULL_STOP.sub("", target.strip())
    content = final_box(bare) or (bare.strip("$") if bare.startswith("$") else bare)
    return rf"\boxed{{{_FULL_STOP.sub('', content)}}}"


#: The children that wait for a request, by their parent's id, so that a fork never uses its parent's.
_idle: defaultdict[int, list[subprocess.Popen[str]]] = defaultdict(list)


@functools.lru_cache(maxsize=2**13)
def _ask(cpu_seconds: float, request: tuple[str, ...]) -> Any:
    """A child's reply. Only a separate process can be stopped inside SymPy's big-integer arithmetic."""
    idle = _idle[os.getpid()]
    try:
        child = idle.pop()
    except IndexError:
        child = _start()
    assert child.stdin
    assert child.stdout
    line = ""
    try:
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([cpu_seconds, *request]), file=child.stdin, flush=True)
        line = child.stdout.readline()
    finally:
        if line:
            idle.append(child)
        else:
            _stop(child)
    if not line and child.returncode != -signal.SIGPROF:
        raise SameScoreError(f"math-verify's process ended with status {child.returncode}. Run it again.")
    return json.loads(line) if line else "timed_out"


def _start() -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("math_worker.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONHASHSEED": "0"},  # SymPy iterates over sets.
        start_new_session=True,  # Ctrl-C is for the parent.
    )


def _stop(child: subprocess.Popen[str]) -> None:
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()
    child.wait()


@atexit.register
def stop_children() -> None:
    """End the idle children, and forget their replies."""
    for child in _idle.pop(os.getpid(), []):
        _stop(child)
    _ask.cache_clear()
