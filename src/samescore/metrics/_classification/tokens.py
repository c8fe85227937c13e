"""Ragged token lists. All tokens are measured as one flat batch, and the statistics go back to their samples."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from samescore._arrays import as_array, is_array, kind, length_of, to_host
from samescore._engine.batch import Batch
from samescore._errors import InputError, RowError
from samescore._stats.statistics import Rows, Statistic, Sum
from samescore.metrics._classification.labels import Reading
from samescore.metrics._rowwise import ragged_sums


class _ReadsLabels(Protocol):
    @property
    def reading(self) -> Reading: ...

    def without_tokens(self) -> dict[str, Statistic]:
        """Its statistics with no rows."""


_Self = TypeVar("_Self", bound=_ReadsLabels)


class _Tokens(NamedTuple):
    batch: Batch
    #: How many tokens each sample has.
    lengths: np.ndarray


def per_token(
    measure: Callable[[_Self, Batch], dict[str, Statistic]],
) -> Callable[[_Self, Batch], dict[str, Statistic]]:
    """Lets a measurement take lists of any lengths. It measures them on the host, without padding."""

    @functools.wraps(measure)
    def measure_any(self: _Self, batch: Batch) -> dict[str, Statistic]:
        if self.reading.multilabel or not _is_ragged(batch.columns.get("target")):
            return measure(self, batch)
        tokens, lengths = batch.read(_flattened)
        if tokens.size and tokens.array("prediction").ndim == 1:
            self.reading.require_declared_tokens(tokens.array("target"), "Each target is a list")
        try:
            statistics = measure(self, tokens) if tokens.size else self.without_tokens()
        except RowError as error:
            raise _located(error, lengths) from None
        return {name: _by_sample(each, lengths) for name, each in statistics.items()}

    return measure_any


def _is_ragged(target: Any) -> bool:
    """Whether these are lists that form no array, or an empty one."""
    if not (isinstance(target, list | tuple) and target) or length_of(target[0]) is None:
        return False
    lengths = set(map(length_of, target))
    return len(lengths) > 1 or lengths == {0}


def _flattened(batch: Batch) -> _Tokens:
    sides = {name: batch.given(name) for name in ("prediction", "target")}
    for row, pair in enumerate(zip(*sides.values(), strict=True)):
        predicted, true = map(length_of, pair)
        if predicted is None or true is None:
            name = "target" if true is None else "prediction"
            raise RowError(name, row, "is a single value, but the first target is a list of tokens.")
        if predicted != true:
            raise RowError("prediction", row, f"has {predicted:,} tokens, but its target has {true:,}.")
    prediction, target = (
        to_host(Rows(**{name: list(side)})._columns[name]) if is_array(side[0]) else _joined(side, name)
        for name, side in sides.items()
    )
    if len(target) and (target.ndim > 1 or (prediction.ndim > 1 and kind(prediction) != "f")):
        raise InputError("In ragged lists, a token has one target, and one label or a row of float scores.")
    return _Tokens(Batch(prediction, target), np.array([len(each) for each in sides["target"]], np.int64))


def _joined(side: Sequence[Any], name: str) -> np.ndarray:
    """Lists of tokens as one array. One conversion of all is many times faster than one for each sample."""
    try:
        return to_host(as_array([token for sample in side for token in sample], name))
    except RowError as error:
        raise _located(error, np.array([len(sample) for sample in side])) from None


def _located(error: RowError, lengths: np.ndarray) -> RowError:
    """An error about a token, as one about its sample."""
    row = int(np.searchsorted(np.cumsum(lengths), error.row, "right"))
    return RowError(
        error.argument, row, f"at [{error.row - lengths[:row].sum()}] {error.problem}", error.remedy
    )


def _by_sample(statistic: Statistic, lengths: np.ndarray) -> Statistic:
    if not isinstance(statistic, Sum):
        return statistic._of(statistic._columns, lengths)
    values = statistic._columns["values"]
    if kind(values) == "f":
        return Sum(ragged_sums(values, lengths))
    running = np.zeros((len(values) + 1, *values.shape[1:]), np.int64)
    np.cumsum(values, 0, out=running[1:])
    ends = np.cumsum(lengths)
    return Sum(running[ends] - running[ends - lengths])
