"""Validation of a stored state's shapes, types and counts.

A checksum shows that a file is as it was written, but not that samescore wrote it. The engine and its compiled
kernels trust a state's shapes and types, so they are checked here, before anything is built from them.
"""

import math
from typing import Any

import numpy as np

from samescore._arrays import kind as array_kind
from samescore._stats.layout import Layout, layout_of
from samescore._stats.samples import Samples
from samescore._stats.statistics import Rows

_Tree = dict[str, Any]
_NUMBERS, _KEYS = "bif", "biU"
#: The columns of the kinds that name their own, and the NumPy kinds of type that a column may have.
_COLUMNS = {
    "Sum": ["values"],
    "Min": ["values"],
    "Max": ["values"],
    "Moments": ["x", "y"],
    "Gram": ["values"],
}
_TYPES = {"Tally": _KEYS, "Rows": _NUMBERS + "U", "Gram": _NUMBERS}


def validate_state(tree: _Tree) -> None:
    """Raise a ValueError, or the error of a failed look-up, unless `EvalState.encode` could have given this tree."""
    count, layout, seen_ids = tree["count"], tree["layout"], tree["roll"]
    _need(all(map(_is_count, (count, tree["masked"], tree["refusals"]["count"]))), "a count is impossible")
    _need(isinstance(layout, dict) and bool(layout) == bool(count), "its layout does not match its count")
    if tree["samples"] is not None:
        empty = tree["totals"] == {"count": 0, "parts": {}} and tree["slices"] == {} and seen_ids is None
        _need(empty, "it has both samples and totals")
        _validate_samples(tree["samples"], count, layout)
        return
    _need(tree["totals"]["count"] == count, "its counts differ")
    _validate_totals(tree["totals"], layout, whole=True)
    tags = Samples(0, {})
    if seen_ids is not None:
        bits, size, tags.ids = seen_ids["bits"], seen_ids["size"], np.zeros(0, np.int64)
        _need(
            _is_count(size) and _is_array(bits, np.uint8, ((size + 7) // 8,)), "its ids do not fit its size"
        )
        _need(np.bitwise_count(bits).sum() == count, "its ids do not match its count")
    for column, groups in tree["slices"].items():
        values = [value for value, _ in groups]
        distinct = len(set(values)) == len(values) and {*map(type, values)} in ({int}, {bool}, {str})
        _need(distinct and sum(totals["count"] for _, totals in groups) == count, "its slices do not add up")
        tags.slices[column] = np.array(values[:1])
        for _, totals in groups:
            _validate_totals(totals, layout, whole=False)
    _need(
        (layout[""] if layout else []) == layout_of(tags, kept=False)[""],
        "its ids or slices do not match its layout",
    )


def _validate_samples(tree: _Tree, count: int, layout: Layout) -> None:
    for entry in tree["statistics"].values():
        kind, columns, lengths = entry["kind"], entry["columns"], entry["lengths"]
        names = _COLUMNS.get(kind, list(columns))
        if kind == "Tally":
            names = [f"key {place}" for place in range(max(1, len(columns) - ("where" in columns)))]
            names += ["where"] * ("where" in columns)
        _need(bool(columns) and list(columns) == names, "a statistic lacks a column")
        for column in columns.values():
            # Without rows, a column has whatever type an empty list gets.
            _need(
                _holds(column, _TYPES.get(kind, _NUMBERS)) or not len(column), "a column has the wrong type"
            )
        if lengths is not None:
            sound = kind in _TYPES and _holds(lengths, "i") and lengths.ndim == 1 and lengths.min() >= 0
            _need(sound and lengths.sum(dtype=np.float64) < 2**62, "its samples have impossible lengths")
    samples = Samples.decode(tree)
    _need(_is_count(tree["size"]) and samples.size == count, "its counts differ")
    _need(layout_of(samples, kept=True) == layout, "its samples do not match its layout")
    for column in (samples.ids, *samples.slices.values()):
        _need(column is None or (_holds(column, "biU") and column.ndim == 1), "an id or a slice is no key")
    _validate_weights(samples.weight)


def _validate_totals(tree: _Tree, layout: Layout, *, whole: bool) -> None:
    """A slice is not `whole`: it may lack the rows that give a statistic its form."""
    count = tree["count"]
    _need(_is_count(count) and (whole or count > 0), "a count is impossible")
    _need(tree["parts"].keys() == layout.keys() - {""}, "its totals do not match its layout")
    for name, part in tree["parts"].items():
        kind, form = part["kind"], layout[name]
        if kind == "Tally":
            fits = _tally_fits(part, form)
        elif kind == "Gram":
            fits = _gram_fits(part) and (form == [kind, "values", False, part["width"]] or not part["width"])
        elif kind == "Rows":
            _need(
                all(_holds(each, _TYPES[kind]) for each in part["columns"].values()), "rows have no columns"
            )
            _validate_weights(part["weights"])
            fits = Rows._of(part["columns"])._form() in ([form] if whole else [form, None])
        else:
            extreme = kind in ("Min", "Max")
            shape = list(part["value"].shape) if extreme else part["shape"]
            fits = form == [kind, *(each for column in _COLUMNS[kind] for each in (column, False, *shape))]
            fits = fits and (_holds(part["value"][None], _NUMBERS) if extreme else _sums_fit(part, count))
        _need(fits, f"the total of {name} is impossible")


def _sums_fit(part: _Tree, count: int) -> bool:
    if not all(map(_is_count, [*part["shape"], part["unweighted"]])) or part["unweighted"] > count:
        return False
    weights = part["weights"]
    for sums, width in [(weights, 1), *((each, math.prod(part["shape"])) for each in part["sums"])]:
        if not (
            _is_array(sums["whole"], np.int64, (width, 2))
            and _is_array(sums["special"], np.float64, (width,))
            and _is_array(sums["digits"], np.uint32, (width, sums["digits"].shape[-1]))
            and not (np.isfinite(sums["special"]) & (sums["special"] != 0)).any()
        ):
            return False
    return bool(weights["digits"].size or part["unweighted"] == count) and not weights["whole"].any()


def _gram_fits(part: _Tree) -> bool:
    width, places, digits = part["width"], part["places"], part["digits"]
    return (
        _is_count(width)
        and bool(width) == bool(places)
        and len(set(places)) == len(places) == len(digits)
        and all(type(place) is int and abs(place) < 20 for place in places)
        and all(_is_array(each, np.int32, (math.comb(width + 2, 2),)) for each in digits)
    )


def _tally_fits(part: _Tree, form: list[Any] | None) -> bool:
    *keys, places, counts = part["table"]
    grid = part["grid"]
    if not (
        _is_array(grid, np.int64, (len(grid), grid.shape[-1]))
        and (grid.size or grid.shape == (0, 0))
        and all(_is_array(column, np.int64, (len(counts),)) for column in (places, counts))
        and all(_holds(key, _KEYS) and key.ndim == 1 for key in keys)
        and min(grid.min(initial=0), counts.min(initial=0)) >= 0
        # A place is a power of 2^24, and 50 of them reach beyond any float.
        and ((places == 0) | (part["weighted"] is True) & (places > -50) & (places < 50)).all()
    ):
        return False
    if form is None:
        return not (len(counts) or grid.size)
    strings = [is_string for name, is_string in zip(form[1::2], form[2::2], strict=True) if name != "where"]
    if form[0] != "Tally" or len(strings) != len(keys) or (grid.size and (any(strings) or len(keys) > 2)):
        return False
    return not len(counts) or strings == [array_kind(key) == "U" for key in keys]


def _validate_weights(weights: Any) -> None:
    if weights is not None:
        sound = _is_array(weights, np.float64, (len(weights),))
        _need(sound and ((weights >= 0) & (weights < math.inf)).all(), "a weight is impossible")


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_array(value: Any, dtype: type, shape: tuple[int, ...]) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.shape == shape


def _holds(column: Any, kinds: str) -> bool:
    return isinstance(column, np.ndarray) and column.ndim > 0 and array_kind(column) in kinds


def _need(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
