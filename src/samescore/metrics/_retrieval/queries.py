"""A batch of queries, in any of the forms that retrieval has, as the ranks of their relevant documents."""

import math
import numbers
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from samescore._arrays import (
    Array,
    adopt,
    as_array,
    cast,
    is_array,
    kind,
    namespace,
    pick,
    to_device,
    to_host,
)
from samescore._engine.batch import Batch
from samescore._errors import InputError, RowError

_IDS = "Integers and strings are ids of documents; scores must be floats."


class Ranking(NamedTuple):
    """Float64 arrays (N, M), with an entry for each relevant document of a query, among padding."""

    #: From 1, and ascending but for infinity, which marks padding and documents that were not retrieved.
    ranks: Array
    #: The relevance of the document at each rank; 0 for padding.
    grades: Array
    #: Whether every document has a rank, as when all candidates were scored.
    complete: bool
    #: With `ties=average`, (2, N, R): the rank before each relevant document's tie, and the last rank in it.
    ties: Array | None = None
    #: For each query, whether the index decided between candidates that have one score but different grades.
    tied: Callable[[], Array] | None = None


def read_ranking(batch: Batch) -> Ranking:
    prediction = batch.given("prediction")
    if not (_is_list(prediction[0]) or isinstance(prediction[0], Mapping)):
        raise InputError(
            "Each query needs a list of scores or ids: (N, D), or N lists. For one, pass [list]."
        )
    first = prediction[:1]
    if isinstance(prediction, Sequence):
        first = next((row for row in prediction if not _is_list(row) or len(row)), None)
    if not _holds_scores(first):
        return _from_ids(batch)
    scores, lengths = _table(batch, "prediction", -math.inf)
    batch.refuse_nan("prediction", scores)
    target = batch.given("target")
    if not _is_list(target[0]) or (getattr(target, "shape", ())[1:] == (1,) and lengths.min() > 1):
        return _from_position(batch, scores, lengths)
    grades, judged = _table(batch, "target", 0.0)
    for row in np.flatnonzero(lengths != judged)[:1].tolist():
        raise RowError("target", row, f"has {judged[row]} grades, but its query has {lengths[row]} scores.")
    xp, grades = namespace(scores), cast(grades, "float64")
    batch.refuse("target", ~xp.isfinite(grades).all(1), "holds NaN or infinity.")
    order = xp.argsort(-scores, stable=True)
    grades = np.take_along_axis(grades, order, 1) if xp is np else grades.gather(1, order)
    places = xp.arange(1, scores.shape[1] + 1, dtype=grades.dtype, device=grades.device)
    grades = grades.clip(0)

    def tied() -> Array:
        changes = (grades[:, 1:] != grades[:, :-1]) & (
            places[1:] <= to_device(lengths, batch.device)[:, None]
        )
        if xp is not np:
            ordered = scores.gather(1, order)
            return (changes & (ordered[:, 1:] == ordered[:, :-1])).any(1)
        rows, steps = np.nonzero(changes)  # They are few, so this spares putting all scores in order.
        above, below = (scores[rows, order[rows, steps + side]] for side in (0, 1))
        return np.bincount(rows[above == below], minlength=batch.size) > 0

    return Ranking(xp.where(grades > 0, places, math.inf), grades, complete=True, tied=tied)


def _from_position(batch: Batch, scores: Array, lengths: np.ndarray) -> Ranking:
    """One relevant document each. Counting those before it needs no sort."""
    xp, target = namespace(scores), batch.numbers("target")
    if kind(target) != "i":
        raise InputError("A target (N,) holds the position of each query's relevant document, as an integer.")
    target = cast(target, "int64")
    inside = (target >= 0) & (target < to_device(lengths, batch.device))
    batch.refuse("target", ~inside, "is {}, but its query has no score at that position.", target)
    own = pick(scores, target * inside)[:, None]
    earlier = xp.arange(scores.shape[1], device=scores.device) < target[:, None]
    equal = scores == own
    ranks = cast(((scores > own) | (equal & earlier)).sum(1)[:, None] + 1, "float64")
    return Ranking(ranks, xp.ones_like(ranks), complete=True, tied=lambda: equal.sum(1) > 1)


def _table(batch: Batch, name: str, padding: float) -> tuple[Array, np.ndarray]:
    """A column as one array (N, D), and the length of each row before it was padded."""
    column = batch.given(name)
    if not isinstance(column, Sequence):
        table = _numbers(batch, column, name, 0, 2)
        return table, np.full(batch.size, table.shape[1])
    rows = [_numbers(batch, row, name, number, 1) for number, row in enumerate(column)]
    lengths = np.array([len(row) for row in rows])
    table = to_device(np.full((batch.size, max(1, lengths.max())), padding), batch.device)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return table, lengths


def _numbers(batch: Batch, values: Any, name: str, row: int, axes: int) -> Array:
    array = as_array(values, f"{name}[{row}]") if _is_list(values) else None
    if array is None or array.ndim != axes or kind(array) == "U":
        raise RowError(name, row, "must be a list of numbers, since the prediction holds scores.")
    return to_device(array, batch.device)


def _from_ids(batch: Batch) -> Ranking:
    columns = (batch.given(name) for name in ("prediction", "target"))
    queries = zip(*(to_host(each).tolist() if is_array(each) else each for each in columns), strict=True)
    rows = []
    for row, (retrieved, judged) in enumerate(queries):
        if isinstance(retrieved, Mapping):  # As in trec_eval, a tie goes to the id that sorts last as text.
            scores = _values(retrieved, "prediction", row)
            retrieved = sorted(scores, key=lambda each: (scores[each], str(each)), reverse=True)
        ranks = {document: rank for rank, document in enumerate(_ids(retrieved, "prediction", row), 1)}
        grades = _values(judged, "target", row) if isinstance(judged, Mapping) else None
        relevant = _ids(judged if grades is None else list(grades), "target", row)
        if ranks and relevant and isinstance(next(iter(ranks)), str) != isinstance(relevant[0], str):
            raise RowError(
                "target", row, "and its prediction differ: one has strings as ids, the other integers."
            )
        pairs = [(ranks.get(each, math.inf), 1.0 if grades is None else grades[each]) for each in relevant]
        rows.append(sorted(each for each in pairs if each[1] > 0))
    table = np.full((batch.size, max(1, *map(len, rows)), 2), [math.inf, 0.0])
    for row, pairs in enumerate(rows):
        table[row, : len(pairs)] = pairs or 0
    return Ranking(table[..., 0], table[..., 1], complete=False)


def _ids(given: Any, name: str, row: int) -> list[Any]:
    given = to_host(as_array(given, name)).tolist() if is_array(given) else given
    if name == "prediction" and not _is_list(given):
        raise RowError(name, row, f"is {reprlib.repr(given)}, but a list of ids is needed, best first.")
    ids = list(given) if _is_list(given) or isinstance(given, Set) else [given]
    types = set(map(type, ids))
    if not (all(issubclass(each, str) for each in types) or all(map(_is_integer, types))):
        raise RowError(
            name, row, f"is {reprlib.repr(given)}, but ids are all strings or all integers. {_IDS}"
        )
    if len(set(ids)) < len(ids):
        repeated = next(each for each, count in Counter(ids).items() if count > 1)
        raise RowError(name, row, f"names the document {repeated!r} twice. {_IDS}")
    return ids


def _values(mapping: Mapping[Any, Any], name: str, row: int) -> dict[Any, float]:
    for document, value in mapping.items():
        if not isinstance(value, float | int | numbers.Real) or not math.isfinite(value):
            raise RowError(
                name, row, f"gives {document!r} the value {value!r}, but a finite number is needed."
            )
    return {document: float(value) for document, value in mapping.items()}


def _is_integer(cls: type) -> bool:
    return cls is not bool and issubclass(cls, numbers.Integral)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (is_array(value) and len(value.shape) > 0)


def _holds_scores(row: Any) -> bool:
    if is_array(row):
        array = adopt(row, "prediction")
        return is_array(array) and kind(array) == "f"
    return _is_list(row) and any(isinstance(each, float | np.floating) for each in row)
