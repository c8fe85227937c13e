"""Items become a batch, and a batch moves to its device."""

import copy
import sys
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np


def stack(items: Sequence[Any]) -> Any:
    """The default `collate`: tuples and mappings column by column, and each column as an array if it can be one.

    Tensors stay tensors, and numbers become NumPy arrays. Text, and samples of unequal shape, stay lists.

    >>> stack([{"text": "a", "label": 1}, {"text": "b", "label": 0}])
    {'text': ['a', 'b'], 'label': array([1, 0])}
    """
    first = items[0]
    if isinstance(first, Mapping):
        return {key: _column([item[key] for item in items]) for key in first}
    if isinstance(first, tuple | list) and len(set(map(len, items))) == 1:
        columns = [_part(column) for column in zip(*items, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)
    return _column(items)


def stack_pairs(items: Sequence[Any]) -> Any:
    """`stack` for the default step, to which a bare item is an input without a target."""
    return stack(items) if isinstance(items[0], tuple | list | Mapping) else (_column(items), None)


def collated(collate: Callable[[list[Any]], Any], for_module: bool, items: list[Any]) -> Any:
    """A batch, in which a torch module finds tensors where there were NumPy arrays of numbers."""
    batch = collate(items)
    return _map(batch, _as_tensor) if for_module else batch


def pinned(batch: Any) -> Any:
    def pin(leaf: Any) -> Any:
        if not (hasattr(leaf, "pin_memory") and getattr(leaf, "is_cpu", True)):
            return leaf
        is_expanded = getattr(leaf, "layout", None) == sys.modules["torch"].strided and 0 in leaf.stride()
        return (leaf.contiguous() if is_expanded else leaf).pin_memory()  # Pinning keeps the strides.

    return _map(batch, pin)


def moved(batch: Any, device: str) -> Any:
    """The batch with its tensors, and whatever else has a `to`, on the device."""
    if device == "cpu" or "torch" not in sys.modules:
        return batch
    torch = sys.modules["torch"]

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            narrow = device == "mps" and leaf.dtype == torch.float64  # That device has no float64.
            # Only CUDA keeps the source of an asynchronous copy alive. MPS would read freed memory.
            return (leaf.float() if narrow else leaf).to(device, non_blocking=device.startswith("cuda"))
        return leaf.to(device) if callable(getattr(leaf, "to", None)) else leaf

    return _map(batch, move)


def await_collectives(output: Any) -> None:
    """Wait for a tensor-parallel layer's collective, which otherwise holds its output until that is read."""
    _map(output, lambda leaf: leaf.wait() if type(leaf).__name__ == "AsyncCollectiveTensor" else leaf)


def _as_tensor(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
        return sys.modules["torch"].from_numpy(np.require(leaf, requirements=["C", "W"]))
    return leaf


def _part(column: Sequence[Any]) -> Any:
    """Collate one position of a tuple. A mapping there holds keyword arguments, or columns."""
    return stack(column) if isinstance(column[0], Mapping) and _is_regular(column) else _column(column)


def _is_regular(mappings: Sequence[Mapping[str, Any]]) -> bool:
    return all(mapping.keys() == mappings[0].keys() for mapping in mappings)


def _column(values: Sequence[Any]) -> Any:
    first, torch = values[0], sys.modules.get("torch")
    if torch is not None and isinstance(first, torch.Tensor):
        try:  # Asking each small tensor for its shape first would take as long as stacking it.
            return torch.stack(list(values))
        except (RuntimeError, TypeError):
            if not _differ_in_shape(values):
                raise
    if isinstance(first, str) or _differ_in_shape(values):
        return list(values)
    try:
        array = np.asarray(values)
    except ValueError:
        return list(values)
    return array if array.dtype.kind in "biufV" else list(values)


def _differ_in_shape(values: Sequence[Any]) -> bool:
    return len({getattr(value, "shape", ()) for value in values}) > 1


def _map(tree: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(tree, MutableMapping):
        changed = copy.copy(tree)
        changed.update({key: _map(value, function) for key, value in tree.items()})
        return changed
    # A tuple that moves itself, such as a PackedSequence, knows which of its parts must stay on the host.
    if isinstance(tree, tuple | list) and not callable(getattr(tree, "to", None)):
        values = [_map(value, function) for value in tree]
        return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)
    return function(tree)
