"""The metric contract: `measure` gives statistics per sample, and `value` turns their totals into scores."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

import samescore
from samescore._arrays import listed
from samescore._engine.batch import Batch
from samescore._engine.checks import InputCheck
from samescore._engine.declaration import COLUMNS, Columns, Declaration, Takes
from samescore._engine.options import conform, options_of, spec_of, spell
from samescore._stats.statistics import Statistic


class Metric(ABC):
    """The base of all metrics. Write `measure` and `value`; the engine does the rest.

    Masks, weights, padding, slices, merging and saving then work without further code. A frozen dataclass
    is the best form, because its fields become the metric's options.

    >>> from dataclasses import dataclass
    >>> import samescore as ss
    >>> @dataclass(frozen=True, kw_only=True)
    ... class MeanGap(ss.Metric):
    ...     def measure(self, prediction, target, inputs):
    ...         return {"gap": ss.Sum(prediction - target)}
    ...     def value(self, totals):
    ...         return {"mean_gap": totals["gap"].mean}
    >>> MeanGap()([2.0, 4.0], [1.0, 1.0])["mean_gap"]
    2.0
    """

    #: How the commands read files for it: "labels", "scores", "numbers", "text", "rankings", "tokens", "tags",
    #: "images" or "detections". Optional. It has no default, which a subclass's field of this name would inherit.
    takes: ClassVar[str]
    #: The direction of the scores; None if neither is better.
    higher_is_better: ClassVar[bool | None] = None
    #: Raise this when the definition changes. It is part of the signature, and states of two versions never merge.
    version: ClassVar[int] = 1
    #: False refuses `weight=`.
    accepts_weights: ClassVar[bool] = True
    #: True hands `measure` a list with one entry per sample, even where a batch happens to form an array.
    ragged: ClassVar[bool] = False

    @abstractmethod
    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Mapping[str, Statistic]:
        """Named statistics for each sample of a batch, computed from that sample alone.

        Numbers come as NumPy arrays, or as torch tensors if the prediction is on an accelerator, widened to
        float64 or int64. Text and ragged samples come as lists. `target` may be None.
        """

    @abstractmethod
    def value(self, totals: Mapping[str, Any]) -> Mapping[str, Any]:
        """Scores by result key, from the totals of the statistics under their names.

        Each is a number, an array or a `Score`. NaN means undefined.
        """

    def _declaration(self) -> Declaration:
        # `takes` with any other value is a user's own attribute, which happens to have this name.
        given = getattr(type(self), "takes", None)
        takes: Takes | None = next(
            (each for each in COLUMNS if isinstance(given, str) and each == given), None
        )
        return Declaration(takes=takes, columns=COLUMNS[takes] if takes else Columns())

    def __call__(
        self,
        prediction: Any,
        target: Any = None,
        *,
        ids: Any = None,
        mask: Any = None,
        weight: Any = None,
        slices: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> "samescore.Result":
        """Score one batch in this process alone. The arguments are those of `Evaluator.add`.

        Samples are kept, and by default a sample's id is its row, so the result has intervals and can be compared.
        """
        evaluator = samescore.Evaluator([self], keep_samples=True, comm="local")
        ids = np.arange(Batch(prediction).size) if ids is None else ids
        evaluator.add(prediction, target, ids=ids, mask=mask, weight=weight, slices=slices, inputs=inputs)
        return evaluator.compute(local=True)


@dataclass(frozen=True)
class Score:
    """A metric's value for one key, with details and notes. `Metric.value` may return it in place of a number.

    >>> Score(0.75, details={"right": 3}, notes=["1 of 4 outputs is empty."]).value
    0.75
    """

    value: Any
    #: Plain data only: dicts with string keys, lists, numbers and strings.
    details: Mapping[str, Any] | None = None
    #: Each continues "key: ...".
    notes: Sequence[str] = ()
    #: Replaces the signature that the options give, where the data has a say in it.
    signature: str | None = None
    #: Which values are better, for a key that differs from its metric's `higher_is_better`.
    direction: Literal["higher", "lower", "neither"] | None = None


def undefined(reason: str, details: Mapping[str, Any] | None = None) -> Score:
    return Score(math.nan, details, [f"undefined, because {reason}."])


class Measurement(ABC):
    """A way to measure a batch, as a frozen dataclass. Equal measurements run once, however many metrics ask."""

    #: False lets it run on a device that has no float64. Otherwise such a batch is measured on the host.
    needs_float64: ClassVar[bool] = True
    #: True if it has no device code. It brings what it reads to the host, and raises at once for a bad row.
    host_only: ClassVar[bool] = False

    @abstractmethod
    def measure(self, batch: Batch) -> Mapping[str, Statistic]:
        """Statistics per sample. The engine trusts them: refusing NaN is the measurement's own duty."""

    @property
    def key(self) -> str:
        """The name under which its statistics are stored. Renaming the class or a field changes the format."""
        return spec_of(type(self).__name__, self)


class Catalogued(Metric):
    """A built-in metric: it has a spec name, checks its options, and describes itself."""

    #: The spec name, which is also the usual result key.
    name: ClassVar[str]
    #: For `samescore metrics`: its family, its inputs as "prediction; target; others", and the library that the
    #: tests compare it with.
    _family: ClassVar[str | None] = None
    _inputs: ClassVar[str]
    _reference: ClassVar[str]
    #: What other libraries call it. These are no specs: the error for one points here.
    _aliases: ClassVar[Sequence[str]] = ()
    #: The signs of misread input that it looks for.
    _input_checks: ClassVar[Sequence[type[InputCheck]]] = ()

    def __post_init__(self) -> None:
        conform(self, self.name)

    def _declaration(self) -> Declaration:
        built_in = bool(self._family) and type(self).__module__.startswith("samescore.")
        return replace(super()._declaration(), built_in=built_in, family=self._family, needs_target=built_in)

    def _identity(self) -> str:
        return _spec_and_version(self)

    def _votes(self, batch: Batch) -> Sequence[Hashable]:
        return _own_votes(batch)


class BuiltIn(Catalogued):
    """A built-in metric that reads unconverted inputs, and shares its measurements with other metrics."""

    @abstractmethod
    def _measurements(self) -> Sequence[Measurement]: ...

    @abstractmethod
    def _scores(self, totals: Mapping[str, Any]) -> Mapping[str, Score | float]: ...

    def _keys(self) -> Sequence[str]:
        return [self.name]

    def _many_scores(
        self, sums: Mapping[str, np.ndarray], weights: np.ndarray, *, alone: bool
    ) -> Mapping[str, np.ndarray] | None:
        """Optional, for a metric made of sums: its scores for many rows of them at once, which is faster than
        `_scores` for each. `alone` says that each row is a single sample."""
        return None

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Mapping[str, Statistic]:
        batch = Batch(prediction, target, inputs)
        return {
            name: each
            for measurement in self._measurements()
            for name, each in measurement.measure(batch).items()
        }

    def value(self, totals: Mapping[str, Any]) -> Mapping[str, Any]:
        return {
            key: each.value if isinstance(each, Score) else each for key, each in self._scores(totals).items()
        }


def declaration_of(metric: Metric) -> Declaration:
    """What the metric reads and how it must be run."""
    return type(metric)._declaration(metric)  # Through the class, since a user may have set any attribute.


def input_checks_of(metric: Metric) -> list[str]:
    """The names of its checks. A user's subclass has none, since it may take any input."""
    checks = getattr(metric, "_input_checks", ()) if declaration_of(metric).built_in else ()
    return [check.__name__ for check in checks]


def name_of(metric: Metric) -> str:
    """The `name` that the metric or its own class declares, else the class's name in snake case."""
    inherited = isinstance(metric, Catalogued) and "name" not in vars(type(metric))
    name = None if inherited else getattr(metric, "name", None)
    return name if isinstance(name, str) else snake_case(type(metric).__name__)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def identity_of(metric: Metric) -> str:
    """What two metrics must share for their states to merge."""
    return type(metric)._identity(metric) if isinstance(metric, Catalogued) else _spec_and_version(metric)


def _spec_and_version(metric: Metric) -> str:
    spec = spec_of(name_of(metric), metric)
    return spec if metric.version == 1 else f"{spec} version {metric.version}"


def votes_of(metric: Metric, batch: Batch) -> Sequence[Hashable]:
    """Each prediction's answer for a majority vote: equal for equal answers, and None if it gives none."""
    return type(metric)._votes(metric, batch) if isinstance(metric, Catalogued) else _own_votes(batch)


def _own_votes(batch: Batch) -> Sequence[Hashable]:
    predictions = listed(batch.given("prediction"))
    return [
        (each.strip() or None) if isinstance(each, str) else repr(np.ravel(each).tolist())
        for each in predictions
    ]


def signature_of(metric: Metric) -> str:
    """Every option that is neither None nor False, and the version of the definition: `f1|average:macro|version:1`."""
    options = options_of(metric, defaults=True)
    fields = [
        f"{option}:{spell(value)}"
        for option, value in options.items()
        if value is not None and value is not False
    ]
    return "|".join([name_of(metric), *fields, f"version:{metric.version}"])
