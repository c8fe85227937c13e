"""Evaluate models on one process or a thousand, and get the same score."""

from typing import TYPE_CHECKING

from samescore._errors import CoverageError, DeviceError, InputError, RankError, SameScoreError
from samescore._lazy import exports

if TYPE_CHECKING:
    from samescore import metrics, scorers
    from samescore._cluster.place import detect
    from samescore._comm import Communicator, World, init
    from samescore._engine.metric import Metric, Score
    from samescore._engine.scorer import Scorer
    from samescore._engine.state import State
    from samescore._loop.evaluate import evaluate
    from samescore._loop.evaluator import Evaluator
    from samescore._loop.sampler import ShardSampler
    from samescore._results.result import Result, compare
    from samescore._stats.statistics import Max, Min, Rows, Sum, Tally
    from samescore._suite.api import run
else:
    __getattr__, __dir__ = exports(__name__)

__version__ = "0.1.0"

__all__ = [
    "Communicator",
    "CoverageError",
    "DeviceError",
    "Evaluator",
    "InputError",
    "Max",
    "Metric",
    "Min",
    "RankError",
    "Result",
    "Rows",
    "SameScoreError",
    "Score",
    "Scorer",
    "ShardSampler",
    "State",
    "Sum",
    "Tally",
    "World",
    "compare",
    "detect",
    "evaluate",
    "init",
    "metrics",
    "run",
    "scorers",
]
