"""A metric that runs a model: loaded on first use, once in each process, on that process's device."""

import contextlib
import copy
import functools
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from samescore._arrays import Array, as_array, kind
from samescore._comm import choose_device
from samescore._engine.declaration import COLUMNS, Declaration
from samescore._engine.metric import Metric, name_of
from samescore._errors import InputError
from samescore._stats.statistics import Statistic, Sum


class _Load(NamedTuple):
    """A cached call of `load`: the scorer, the device, and the attributes that it set."""

    scorer: "Scorer"
    device: str
    attributes: dict[str, Any]


#: The `device=` of the running `evaluate`.
requested_device = ContextVar("requested_device", default="auto")
_loads: list[_Load] = []
_loading = threading.RLock()  # One scorer's `load` may use another scorer.


class Scorer(Metric):
    """The base of model-backed metrics. Write `load` and `score`; the result is the mean of the scores.

    `load` runs before the first batch, once in a process for all scorers of one class with equal attributes.
    It may set attributes, or return the model, which is then `self.loaded`. Neither counts as an option.
    The result key is `name`, by default the class's name in snake case.

    >>> from dataclasses import dataclass
    >>> import samescore as ss
    >>> @dataclass(frozen=True, kw_only=True)
    ... class Politeness(ss.Scorer):
    ...     gpus = 0
    ...     def load(self, device):
    ...         return {"please", "thanks"}
    ...     def score(self, prediction, target, inputs):
    ...         return [not self.loaded.isdisjoint(text.split()) for text in prediction]
    >>> Politeness()(["tea please", "tea"])["politeness"], Politeness().device
    (0.5, 'cpu')
    """

    #: How many GPUs a scheduler should give each worker. With 0 it runs on the CPU, whatever else there is.
    gpus: ClassVar[int] = 1
    #: What `load` returned.
    loaded: Any

    @abstractmethod
    def load(self, device: str) -> Any:
        """Put the model on `device`: "cpu", "mps" or "cuda:N"."""

    @abstractmethod
    def score(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Any:
        """One number for each sample, or a mapping of result key to such numbers. Gradients are off.

        The arguments are those of `Metric.measure`.
        """

    @property
    def device(self) -> str:
        """Where it runs: the device assigned to it, else the one that `evaluate` or `init` was asked for."""
        return choose_device(vars(self).get("_device") or (requested_device.get() if self.gpus else "cpu"))

    @device.setter
    def device(self, device: Any) -> None:
        vars(self)["_device"] = device

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Mapping[str, Statistic]:
        self._load_once()
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext():
            scores = self.score(prediction, target, inputs)
        keyed = scores if isinstance(scores, Mapping) else {name_of(self): scores}
        owner = f"{type(self).__name__}.score"
        if not keyed or not all(isinstance(key, str) for key in keyed):
            raise InputError(
                f"{owner} returned the keys {list(keyed)}. Map strings to one number per sample."
            )
        return {key: Sum(_per_sample(values, len(prediction), owner)) for key, values in keyed.items()}

    def value(self, totals: Mapping[str, Any]) -> Mapping[str, Any]:
        return {key: total.mean for key, total in totals.items()}

    def _declaration(self) -> Declaration:
        declared = super()._declaration()
        return replace(
            declared, is_scorer=True, columns=declared.columns if declared.takes else COLUMNS["text"]
        )

    def _load_once(self) -> str:
        """Call `load` unless an equal scorer has done so on this device. Returns the device."""
        device = str(self.device or choose_device(requested_device.get() if self.gpus else "cpu"))
        if vars(self).get("_loaded_on") == device:
            return device
        with _loading:
            # Options are read from this copy from now on, so that loading never changes a signature.
            unloaded = vars(self).get("_unloaded") or copy.copy(self)
            vars(self)["_unloaded"] = unloaded
            load = next(
                (each for each in _loads if each.device == device and _alike(each.scorer, unloaded)), None
            )
            if load is None:
                load = _Load(unloaded, device, self._attributes_from_loading(device))
                _loads.append(load)
            for name, value in load.attributes.items():
                object.__setattr__(self, name, value)
            vars(self)["_loaded_on"] = device
        return device

    def _attributes_from_loading(self, device: str) -> dict[str, Any]:
        loaded = self.load(device)
        before = _attributes(vars(self)["_unloaded"])
        changed = {
            name: value
            for name, value in _attributes(self).items()
            if name != "_unloaded" and (name not in before or before[name] is not value)
        }
        return changed if loaded is None else changed | {"loaded": loaded}


def unload_scorers() -> None:
    """Free the cached models."""
    with _loading:
        _loads.clear()
        opened_once.cache_clear()


@functools.cache
def opened_once(opener: Callable[..., Any], *arguments: Any) -> Any:
    """A cache of loaded models, which built-in scorers with different options share."""
    return opener(*arguments)


def _attributes(scorer: Scorer) -> dict[str, Any]:
    fields = getattr(scorer, "__dataclass_fields__", ())  # They may be slots.
    return vars(scorer) | {name: getattr(scorer, name) for name in fields if hasattr(scorer, name)}


def _alike(first: Scorer, second: Scorer) -> bool:
    """Private attributes count too: loading twice costs time, but sharing the wrong model gives wrong scores."""
    try:
        return type(first) is type(second) and _attributes(first) == _attributes(second)
    except (RuntimeError, ValueError):  # Arrays have no truth value.
        return False


def _per_sample(values: Any, size: int, owner: str) -> Array:
    if values is None or isinstance(values, int | float):
        raise InputError(f"{owner} returned {values!r} for {size:,} samples. Return one number for each.")
    array = as_array(values, f"{owner}()")
    if kind(array) == "U" or tuple(array.shape) not in ((size,), (size, 1)):
        what = "strings" if kind(array) == "U" else f"the shape {tuple(array.shape)}"
        raise InputError(f"{owner} returned {what} for {size:,} samples. Return one number for each.")
    return array.reshape(size)
