"""`evaluate(checkpoint=)`: a step's outputs are saved batch by batch, and used again for the same model and batch."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from samescore._arrays import adopt, is_array, to_host
from samescore._errors import InputError
from samescore._loop.loader import Loaded
from samescore._loop.model_hash import Hasher, weights_hashes
from samescore._loop.placement import Placed
from samescore._store.batch_cache import BatchCache
from samescore._store.fingerprint import fingerprint
from samescore._store.writing import writing_to

Arguments = dict[str, Any] | None


@dataclass(frozen=True)
class Checkpoint:
    records: BatchCache
    #: Hash of the model and the step, without the batch.
    key: str
    #: None if the user's own key stands for the code.
    module: Any

    def of_dataset(self, name: str | None, step: Callable[..., Any] | None) -> Self:
        code = None if self.module is None or step is None else Hasher().step(step, self.module)
        return replace(self, key=fingerprint(self.key, name, code))

    def recall(self, loaded: Loaded, run: Callable[[], Arguments]) -> Arguments:
        """The saved outputs, or those of `run`. New ones are saved and read back, so that both are scored alike."""
        key = fingerprint(self.key, list(loaded.indices), loaded.batch)
        record = self.records.get(key) or self.records.put(key, {"arguments": _stored(run(), "the step")})
        arguments: Arguments = _restored(record.data["arguments"])
        return arguments


def checkpoint_of(
    folder: str | os.PathLike[str] | None, key: str | None, ready: Placed, *, alone: bool
) -> Checkpoint | None:
    """`alone` says that this rank's model does not talk to another's."""
    if folder is None:
        if key is not None:
            raise InputError("checkpoint_key= was given without checkpoint=, the folder to save in.")
        return None
    if not alone:
        raise InputError(
            "checkpoint= cannot serve a model that spans ranks (lockstep= or shard=): a rank that skipped a saved "
            "batch would leave the others waiting. Leave it out."
        )
    if not (isinstance(key, str) or (key is None and ready.is_module)):
        raise InputError(
            f"checkpoint= needs checkpoint_key= for a {type(ready.model).__name__}, which has no weights to "
            'hash. Pass text that changes whenever the outputs would, such as checkpoint_key="run-7 step-4000".'
        )
    path = Path(folder).expanduser()
    with writing_to(path):
        path.mkdir(parents=True, exist_ok=True)
    if key is None:
        return Checkpoint(BatchCache(path), fingerprint(Hasher().module(ready.model), None), ready.model)
    weights = fingerprint(weights_hashes(ready.model)) if ready.is_module else None
    return Checkpoint(BatchCache(path), fingerprint(weights, key), None)


def _stored(value: Any, name: str) -> Any:
    """The value as a tree that the codec takes. Mappings become pairs, since their keys need not be strings."""
    if is_array(value):
        value = adopt(value, name)
        return to_host(value) if is_array(value) else _stored(value, name)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, Mapping):
        return {"pairs": [[_stored(key, name), _stored(item, str(key))] for key, item in value.items()]}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Sequence):
        return [_stored(item, name) for item in value]
    raise InputError(
        f"checkpoint= cannot save the {type(value).__name__} in {name}. Return arrays, text, numbers, or lists and "
        "mappings of them."
    )


def _restored(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_restored(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "bytes" in tree:
        return bytes.fromhex(tree["bytes"])
    return {tuple(key) if isinstance(key, list) else key: _restored(item) for key, item in tree["pairs"]}
