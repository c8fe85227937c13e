"""The columns of `add` that say how a sample counts: its mask, id, weight and slices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from samescore._arrays import Array, as_array, cast, copy, kind, take, to_host
from samescore._engine.batch import SKIP, Batch, Check, named
from samescore._errors import InputError
from samescore._stats.samples import Samples


def read_mask(batch: Batch, mask: Any) -> Array:
    """One bool for each sample. It stays on its device only if the batch is on one."""
    array = _vector(
        batch, mask, "mask", "bif", "bools", "For tokens or pixels, use the metric's ignore_index=."
    )
    if kind(array) != "b":
        # Indices or soft weights in place of a mask would otherwise pass for "keep nearly everything".
        bad = (array != 0) & (array != 1)
        remedy = "A mask holds true for the rows to keep; weights go in weight=."
        if isinstance(array, np.ndarray):
            Check("mask", bad, array, "is {}, not a bool.", remedy).enforce()
        else:
            batch.refuse("mask", bad, "is {}, not a bool.", array, remedy)
    return cast(array, "bool")


def read_tags(batch: Batch, ids: Any, weight: Any, slices: Mapping[str, Any] | None, rows: Any) -> Samples:
    """Samples without statistics, holding copies of the given rows (all if None) of these columns."""

    def read(values: Any, name: str, kinds: str, wanted: str) -> Array:
        return _vector(batch, values, name, kinds, wanted, "", rows)

    tags = Samples(batch.size if rows is None else len(rows), {})
    if ids is not None:
        tags.ids = _key(read(ids, "ids", "iU", "integers or strings"))
    if weight is not None:
        tags.weight = read(weight, "weight", "bif", "numbers")
    if slices is not None:
        for name, values in sorted(named(slices, "slices").items()):
            tags.slices[name] = _key(read(values, f"slices[{name!r}]", "biU", "integers, strings or bools"))
    return tags


def checked_weight(weight: np.ndarray) -> np.ndarray:
    weight = weight.astype(np.float64) + 0.0
    bad = ~((weight >= 0) & (weight < math.inf))
    Check("weight", bad, weight, "is {}, but a weight must be finite and not negative.", SKIP).enforce()
    return weight


def _key(array: Array) -> Array:
    return cast(array, "int64") if kind(array) == "i" else array


def _vector(
    batch: Batch, values: Any, name: str, kinds: str, wanted: str, advice: str, rows: Any = None
) -> Array:
    column = batch.beside(values, name)
    array = as_array(column if rows is None else take(column, rows), name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        shape = tuple(array.shape)
        raise InputError(
            f"{name} has the shape {shape}, but one value per sample is needed. {advice}".strip()
        )
    if kind(array) not in kinds and len(array):
        raise InputError(f"{name} holds {'strings' if kind(array) == 'U' else array.dtype}. Pass {wanted}.")
    return copy(to_host(array) if batch.device is None else array)
