"""The base of the built-in classes, each of which only says which metrics it uses and how their names translate."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from samescore._arrays import adopt, as_array, to_host
from samescore._cluster.notices import log, say_once
from samescore._engine.batch import Batch
from samescore._engine.eval_state import EvalState
from samescore._engine.metric import Metric
from samescore._engine.metric_set import MetricSet
from samescore._engine.options import conform
from samescore._errors import CoverageError, InputError, RowError
from samescore._results.result import Result
from samescore._results.scoring import result_of
from samescore.integrations.mmeval._base import BaseMetric, Copied
from samescore.integrations.mmeval._measured import Columns, Measured, Translation, alike

Results = Mapping[str, Result]

_NOT_A_DEVICE = (
    'dist_backend="torch_cuda" says how ranks talk, not where metrics are computed. '
    "These inputs are on the CPU, so they are measured there."
)


@dataclass(eq=False, kw_only=True)
class Adapter(BaseMetric):
    """A subclass's fields are MMEval's arguments, in its order, and their annotations are enforced."""

    #: What to do if batches or ranks come to use different metrics.
    _advice: ClassVar[str] = "Use one form of input and the same options throughout."

    dataset_meta: Any = Copied()  # noqa: RUF009 (A descriptor, whose default is None.)
    dist_collect_mode: str = "unzip"
    dist_backend: str | None = None
    logger: logging.Logger = log

    def __post_init__(self) -> None:
        conform(self, self.name)
        super().__init__(self.dataset_meta, self.dist_collect_mode, self.dist_backend, self.logger)
        self._built: dict[str, MetricSet] = {}

    @abstractmethod
    def _metrics(self) -> Mapping[str, Metric]:
        """By label. This is asked when the first samples come, since `dataset_meta` may be set late."""

    def _translate(self, *columns: Any) -> Translation:
        """The arguments of `add`, which have one length that is not zero. By default every metric takes them."""
        return Translation(dict.fromkeys(self._metric_sets(), Columns(*columns)))

    def _report(self, results: Results) -> dict[Any, Any]:
        """MMEval's keys and scales. By default a label is the key of its metric's first score."""
        return {label: next(iter(result.values())) for label, result in results.items()}

    def add(self, predictions: Any, groundtruths: Any) -> None:
        """Measure a batch. A bad one raises `InputError` and changes nothing."""
        self._add(predictions=predictions, groundtruths=groundtruths)

    def compute_metric(self, results: list[Any]) -> dict[Any, Any]:
        tables = Measured.join(results, self._advice).tables
        if not tables:
            raise CoverageError(f"{self.name}: no samples were added, so there is no score.")
        scored = {}
        for label, table in tables.items():
            eval_state = EvalState([])
            eval_state.add(table, keep=table.ids is not None, size=None)
            settled = eval_state.settle()
            scored[label] = result_of(self._metric_sets()[label], settled)
            for note in settled.notes:
                self.logger.warning(f"{self.name}: {note}")
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._report(scored)

    def _add(self, **arguments: Any) -> None:
        """The arguments of `add` under MMEval's names, the predictions first. Only masks are optional."""
        columns = {
            name: None if each is None and name.endswith("masks") else adopt(each, name)
            for name, each in arguments.items()
        }
        first = Batch(next(iter(columns.values())))
        for name, column in columns.items():
            if column is not None:
                first.beside(column, name)
        if not first.size:
            return
        if first.device is None and self.dist_comm.name == "torch_cuda":
            say_once(_NOT_A_DEVICE)
        if not self._results:
            self._built = {}
        measured = Measured.of(first.size, self._translate(*columns.values()), self._metric_sets())
        alike([*self._results[:1], measured], self._advice)
        self._results.append(measured)

    def _metric_sets(self) -> dict[str, MetricSet]:
        if not self._built:
            self._built = {label: MetricSet([(None, metric)]) for label, metric in self._metrics().items()}
        return self._built

    def _count(self) -> int:
        return sum(len(part.rows) for part in self._results)

    def _share(self) -> Any:
        return Measured.join(self._results, self._advice).encode()

    def _collected(self, shares: list[Any], ranks: np.ndarray) -> list[Any]:
        """No score depends on the order, and a rank's padding is always at its end."""
        counts = np.bincount(ranks, minlength=len(shares)).tolist()
        return [Measured.decode(share).first(count) for share, count in zip(shares, counts, strict=True)]

    def _fall_short(self, message: str) -> None:
        raise CoverageError(message)

    def _classes(self) -> list[Any]:
        meta = self.dataset_meta or {}
        classes = meta.get("classes", meta.get("CLASSES"))
        if classes is None:
            option = "num_classes=, or " if hasattr(self, "num_classes") else ""
            raise InputError(
                f"{self.name} needs {option}dataset_meta={{'classes': [...]}}, before the first add."
            )
        return list(classes)

    def _show(self, scores: Mapping[str, float]) -> None:
        self.logger.info(
            "\n".join([f"{self.name} (%)", *(f"{100 * v:8.2f}  {k}" for k, v in scores.items())])
        )


def several(value: Any) -> tuple[Any, ...]:
    """An option that takes one value or many."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def host(value: Any, name: str) -> np.ndarray:
    return to_host(as_array(value, name))


def entry(samples: Any, name: str, row: int, key: str) -> Any:
    """`samples[row][key]`, or an error that says what is there instead."""
    sample = samples[row]
    if not isinstance(sample, Mapping):
        raise RowError(name, row, f"is of type {type(sample).__name__}, but a dict with {key!r} is needed.")
    if key not in sample:
        raise RowError(name, row, f"has no {key!r}. Its keys are: {', '.join(map(repr, sample)) or 'none'}.")
    return sample[key]
