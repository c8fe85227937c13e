"""The files of `samescore score` as batches for an evaluator."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from samescore._arrays import take
from samescore._engine.metric import BuiltIn, Metric
from samescore._engine.scorer import Scorer
from samescore._errors import InputError, RowError
from samescore._files import Chunk, Field, Kind, Options, read, stream
from samescore._files.columns.naming import Column, Tables
from samescore._loop.plan import Plan
from samescore._store.data_version import Version
from samescore.metrics import Perplexity
from samescore.metrics._classification.labels import Classifier
from samescore.metrics._retrieval.ranked import _Retrieval
from samescore.metrics._text.metric import TextMetric
from samescore.metrics._text.references import References

_TEXT_BATCH = 1024  # Large enough for the kernels, and small enough to share among a few workers.


@dataclass(frozen=True)
class Request:
    """Where the flags say that everything is."""

    outputs: Sequence[str]
    references: Sequence[str]
    source: str | None
    prediction: Sequence[Column]
    target: Sequence[Column]
    id: str | None
    weight: Column | None
    #: By the flag's text.
    slices: dict[str, Column]
    #: By the name under which the metrics get them.
    inputs: dict[str, Column]
    options: Options
    batch_size: int


@dataclass(frozen=True)
class Piece:
    """A batch: the arguments of `add`, and how to turn an error about one of its rows into one about a line."""

    arguments: dict[str, Any]
    ids: Any
    restate: Callable[[RowError], InputError]
    #: Its rows' numbers in the dataset, where the pieces do not follow its order.
    rows: np.ndarray | None = None


@dataclass
class System:
    """One file of outputs. `version` and `notes` are complete once the pieces have been read."""

    dataset: str
    pieces: Iterator[Piece]
    #: Each slice's title, by the flag's text.
    titles: dict[str, str]
    version: Version
    notes: Callable[[], list[str]] = list
    #: The number of pieces, if it is known ahead.
    total: int | None = None


@dataclass
class Outputs:
    """Opens all files at once, so that a missing one or a missing column is reported before any work."""

    request: Request
    metrics: Sequence[Metric]
    _fields: dict[str, dict[str, Field]] = field(default_factory=dict)
    _references: dict[int, References] = field(default_factory=dict)

    def __post_init__(self) -> None:
        request, self._tables = self.request, Tables(self.request.options)
        joined = [] if request.id is None else [Column(request.id)]
        others = [
            *request.slices.values(),
            *request.inputs.values(),
            *filter(None, [request.weight]),
            *joined,
        ]
        # Without a column to look for, a file is one sample to a line, whatever its lines hold.
        if not (request.prediction or joined or (request.target and not request.references)):
            self._tables.open_as_lines(path for path in request.outputs if self._is_text)
        if not (request.target or joined):
            self._tables.open_as_lines(path for path in request.references if self._is_text)
        self._tables.open_as_lines(filter(None, [request.source]))
        own_targets = [] if request.references else request.target
        self._open(request.outputs, [*request.prediction, *own_targets], others)
        self._open(request.references, request.target, others)
        self._fields = {path: self._fields_of(path) for path in request.outputs}
        for fields in self._fields.values():
            for each in fields.values():
                _ = each.indices

    def system(self, path: str) -> System:
        fields, version = self._fields[path], Version()
        titles = {text: column.title(fields[f"slice {text}"]) for text, column in self.request.slices.items()}
        dataset = ", ".join(
            dict.fromkeys(each.table.name for name, each in fields.items() if name.startswith("target"))
        )
        system = System(
            dataset or self._tables[path].name, iter(()), titles, version, lambda: Tables.notes(fields)
        )
        join = self.request.id
        if self._is_text:
            chunk = read(fields, join=join)
            plan = self._plan(chunk)
            system.pieces, system.total = self._text_pieces(chunk, plan, system), len(plan)
        else:
            chunks = stream(fields, join=join)
            system.pieces = (self._piece(chunk, system) for chunk in chunks)
        return system

    @property
    def _is_text(self) -> bool:
        return any(isinstance(metric, TextMetric | Scorer) for metric in self.metrics)

    def _open(self, paths: Sequence[str], own: Sequence[Column], others: Sequence[Column]) -> None:
        elsewhere = [column for column in others if column.file or column.name == self.request.id]
        self._tables.open_with_columns(paths, [*own, *elsewhere])

    def _fields_of(self, path: str) -> dict[str, Field]:
        """The targets come first, so that all systems are read in their order."""
        request, tables = self.request, self._tables
        homes = [path, *request.references]
        if len(request.references) > 1 and not self._is_text:
            raise InputError("Only text metrics take several --references. Give one file.")
        fields = {}
        for place, home in enumerate(request.references or ([path] if request.target else [])):
            fields["target" if place == 0 else f"target {place + 1}"] = tables.field(
                request.target, [home], "auto"
            )
        fields["prediction"] = tables.field(request.prediction, [path], "auto")
        kinds = {name: self._kind(name, each) for name, each in fields.items()}
        if "text" in kinds.values():  # Else "7" on one side would never equal 7 on the other.
            kinds |= {
                name: "text" for name, each in fields.items() if kinds[name] == "auto" and _is_whole(each)
            }
        ranked = any(isinstance(metric, _Retrieval) for metric in self.metrics)
        fields = {name: Field(each.table, each.column, kinds[name], ranked) for name, each in fields.items()}
        if request.source is not None:
            fields["source"] = tables.field([], [request.source], "text")
        for name, column in request.inputs.items():
            found = tables.field([column], homes, "numbers")
            fields[name] = Field(found.table, found.column, _natural_kind(found))
        fields |= {
            f"slice {text}": tables.field([column], homes, "keys") for text, column in request.slices.items()
        }
        if request.weight is not None:
            fields["weight"] = tables.field([request.weight], homes, "numbers")
        if request.id is not None:
            fields["ids"] = tables.field([Column(request.id)], homes, "ids")
        return fields

    def _kind(self, name: str, column: Field) -> Kind:
        """How a prediction or a target is read is for the metrics to say. Only a user's own leave it to the file."""
        if self._is_text:
            return "text" if name == "prediction" else "references"
        classifiers = [metric for metric in self.metrics if isinstance(metric, Classifier)]
        if classifiers:
            given_as_labels = any(
                each.multilabel and getattr(each, "threshold", 0) is None for each in classifiers
            )
            return "labels" if name != "prediction" or given_as_labels else "auto"
        if all(
            isinstance(metric, BuiltIn) and not metric.ragged and not isinstance(metric, Perplexity)
            for metric in self.metrics
        ):
            return "numbers"
        return _natural_kind(column)

    def _piece(self, chunk: Chunk, system: System) -> Piece:
        system.version.add(chunk.values.get("target", np.empty(0)))
        ids = chunk.values.get("ids", range(chunk.start, chunk.start + len(chunk)))
        return Piece(self._arguments(chunk.values, system), ids, chunk.restate)

    def _plan(self, chunk: Chunk) -> Plan:
        """With a model among the metrics, batches go by length: of what all systems share, if there is any."""
        if not any(isinstance(metric, Scorer) for metric in self.metrics):
            return Plan.of(len(chunk), batch_size=_TEXT_BATCH)
        shared = chunk.values.get("source") or [each[0] for each in chunk.values.get("target", [])]
        lengths = [len(text) for text in shared or chunk["prediction"]]
        return Plan.of(len(chunk), batch_size=self.request.batch_size, lengths=lengths)

    def _text_pieces(self, chunk: Chunk, plan: Plan, system: System) -> Iterator[Piece]:
        values = {name: column for name, column in chunk.values.items() if not name.startswith("target")}
        files = [column for name, column in chunk.values.items() if name.startswith("target")]
        targets = [list(chain(*row)) for row in zip(*files, strict=True)]
        if all(len(each) == 1 for each in targets):
            targets = [each[0] for each in targets]
        system.version.add(targets or values.get("source", []))
        for number, rows in enumerate(map(np.array, plan)):

            def restate(error: RowError, rows: np.ndarray = rows) -> InputError:
                return chunk.restate(error.at(int(rows[error.row])))

            own = {name: take(column, rows) for name, column in values.items()}
            if files:
                try:
                    own["target"] = self._prepared(number, take(targets, rows))
                except RowError as error:
                    raise restate(error) from None
            yield Piece(self._arguments(own, system), own.get("ids", rows), restate, rows)

    def _prepared(self, number: int, targets: list[Any]) -> References:
        """References that remember their tokens, for all the systems that share them."""
        if not self.request.references or len(self.request.outputs) == 1:
            return References(targets, remember=False)
        if number not in self._references:
            self._references[number] = References(targets)
        return self._references[number]

    def _arguments(self, values: dict[str, Any], system: System) -> dict[str, Any]:
        return {
            "prediction": values["prediction"],
            "target": values.get("target"),
            "weight": values.get("weight"),
            "slices": {title: values[f"slice {text}"] for text, title in system.titles.items()},
            "inputs": {name: values[name] for name in ("source", *self.request.inputs) if name in values},
        }


def _natural_kind(column: Field) -> Kind:
    """Numbers or labels where the whole column spells them, and else text as it stands."""
    if len(column.indices) > 1:
        return "auto"
    survey = column.survey()
    return "text" if "text" in survey.spellings and not survey.lists else "auto"


def _is_whole(column: Field) -> bool:
    return len(column.indices) == 1 and column.survey().whole and not column.survey().lists
