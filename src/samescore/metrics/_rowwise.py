"""Float arithmetic whose result for one sample does not depend on the rest of its batch.

NumPy and torch choose their order of summation, and their code for `exp` and `log`, by shape and alignment.
On the host these loops do not. On an accelerator they are torch's own operations.
"""

import math
from typing import Literal

import numpy as np

from samescore._arrays import Array, cast, kernel, namespace
from samescore._engine.batch import Batch
from samescore._errors import InputError
from samescore._stats.threads import in_parts

ScoreType = Literal["logits", "probabilities"]

_WIDE_ELEMENTS = 2**24  # How much of a batch of logits exists in float64 at a time, on an accelerator.
_EXP_COST = 8  # In readings of a value from memory; a logarithm costs about as much.
_SLACK = 1e-3  # Probabilities that were rounded or averaged can pass 1 by a little.
_SUM_SLACK = 0.05  # Room for probabilities in bfloat16, or rounded to two decimals.


def row_sums(values: Array) -> Array:
    """The sum of each sample's float64 values, which trailing zeros do not change."""
    if values.ndim == 1:
        return values
    flat = values.reshape(len(values), -1)
    if not isinstance(flat, np.ndarray):
        return flat.sum(1)
    return ragged_sums(flat.ravel(), np.full(len(flat), flat.shape[1]))


def ragged_sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    sums = np.empty(len(lengths))
    _sum_runs(values, lengths, sums)
    return sums


def log(values: Array) -> Array:
    if not isinstance(values, np.ndarray):
        return values.log()
    logs = np.empty(values.shape)
    in_parts(_log, values.ravel(), logs.ravel(), cost=_EXP_COST)
    return logs


def exp(values: Array) -> Array:
    if not isinstance(values, np.ndarray):
        return values.exp()
    powers = np.empty(values.shape)
    in_parts(_exp, values.ravel(), powers.ravel(), cost=_EXP_COST)
    return powers


def log_normaliser(batch: Batch, logits: Array, counted: Array | None) -> tuple[Array, Array]:
    """The log of the sum of exp over the last axis, as the largest logit and a rest that rounding would lose."""
    flat, shape = logits.reshape(-1, logits.shape[-1]), logits.shape[:-1]
    xp = namespace(logits)
    if xp is np:
        top, rest = np.empty((2, len(flat)))
        in_parts(_normalise, np.ascontiguousarray(flat), top, rest, cost=_EXP_COST)
    else:
        top = cast(flat.amax(-1), "float64")
        step = max(1, _WIDE_ELEMENTS // flat.shape[1])
        pieces = zip(flat.split(step), top.split(step), strict=True)
        rest = xp.cat([(piece - largest[:, None]).logsumexp(-1) for piece, largest in pieces])
    top, rest = top.reshape(shape), rest.reshape(shape)
    bad = ~xp.isfinite(top + rest)
    problem = "holds NaN or infinity, or no finite logit at all."
    batch.refuse("prediction", bad if counted is None else bad & counted, problem)
    return top, rest


def refuse_improbable(batch: Batch, scores: Array, counted: Array | None, name: str = "prediction") -> None:
    """Refuse what cannot be probabilities. `counted` covers the leading axes."""
    bad = ~((scores >= 0) & (scores <= 1 + _SLACK))
    if counted is not None:
        bad &= counted.reshape(*counted.shape, *[1] * (bad.ndim - counted.ndim))
    problem = "is not a probability from 0 to 1."
    if name == "prediction":
        problem += " If the scores are logits, say scores=logits."
    if isinstance(bad, np.ndarray):
        batch.refuse(name, bad, f"is {{}}, which {problem}", scores, "")
    else:  # Keeping the values to name one of them would fill the buffer with whole batches of scores.
        batch.refuse(name, bad.reshape(len(bad), -1).any(1), f"holds a value that {problem}", None, "")


def refuse_unnormalised(batch: Batch, scores: Array, counted: Array | None) -> None:
    """Refuse class probabilities that are no distribution, such as a sigmoid's."""
    sums = scores.sum(-1)
    off = abs(sums - 1) > _SUM_SLACK
    problem = "sums to {}, but one sample's class probabilities sum to 1."
    batch.refuse("prediction", off if counted is None else off & counted, problem, sums, "")


def required(scores: ScoreType | None, metric: str) -> ScoreType:
    if scores is None:
        raise InputError(
            f"For {metric} it matters what these scores are, and that is never guessed from their values. "
            "Pass scores=logits or scores=probabilities."
        )
    return scores


@kernel
def _sum_runs(values: np.ndarray, lengths: np.ndarray, sums: np.ndarray) -> None:
    start = 0
    for row in range(len(lengths)):
        total = lost = 0.0
        for value in values[start : start + lengths[row]]:
            rounded = total + value
            share = rounded - total
            lost += (total - (rounded - share)) + (value - share)
            total = rounded
        sums[row] = total + lost if math.isfinite(total) else total
        start += lengths[row]


@kernel
def _log(values: np.ndarray, logs: np.ndarray) -> None:
    for index in range(len(values)):
        logs[index] = math.log(values[index])


@kernel
def _normalise(logits: np.ndarray, tops: np.ndarray, rests: np.ndarray) -> None:
    for row in range(len(logits)):
        best, largest = 0, logits[row, 0]
        for index in range(1, logits.shape[1]):
            if logits[row, index] > largest:
                best, largest = index, logits[row, index]
        top, others = np.float64(largest), 0.0
        for index in range(logits.shape[1]):
            if index != best:
                others += math.exp(logits[row, index] - top)
        tops[row], rests[row] = top, math.log1p(others)


@kernel
def _exp(values: np.ndarray, powers: np.ndarray) -> None:
    for index in range(len(values)):
        powers[index] = math.exp(values[index])
