"""A saved result's samples, read back to be shown or tested. No model and none of the user's code is needed."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samescore._engine.metric import Metric, declaration_of
from samescore._errors import InputError
from samescore._loop.evaluator import Evaluator
from samescore._report.document import ModelResult, Role, TableColumn
from samescore._report.reading import read_table
from samescore._results.intervals import Resampling, Side
from samescore._results.result import Result
from samescore._specs import look_up, parse
from samescore._stats.statistics import Statistic, Sum

#: The first release stored these among a task's inputs.
_RELEASED_TEXTS = {"output": "output", "choices": "options"}
#: How the signatures that follow sacreBLEU's spell the options that people change.
_SACREBLEU_OPTIONS = {"tok": "tokenizer", "nw": "word_order", "nc": "char_order"}


@dataclass(frozen=True)
class Table:
    """One result's per-sample table."""

    model: str
    columns: Sequence[TableColumn]
    data: pa.Table

    @classmethod
    def read(cls, folder: Path, result: ModelResult, *, raw: bool = False) -> Self:
        """Unless `raw`, class scores are left out where labels stand for them."""
        assert result.samples is not None
        is_labelled = not raw and any(each.role == "label" for each in result.samples.columns)
        columns = [
            replace(each, role="text", title=_RELEASED_TEXTS[each.title])
            if each.role == "input" and each.title in _RELEASED_TEXTS and result.mode != "score"
            else each
            for each in result.samples.columns
            if not (is_labelled and each.role == "prediction")
        ]
        return cls(result.model, columns, read_table(folder, result.samples, columns))

    def by_role(self, role: Role) -> dict[str, pa.ChunkedArray]:
        return {each.title: self.data[each.name] for each in self.columns if each.role == role}

    @property
    def prediction(self) -> pa.ChunkedArray | None:
        """As a class's name, where there is one."""
        return self.by_role("label").get("predicted", self.by_role("prediction").get("prediction"))

    @property
    def target(self) -> pa.ChunkedArray | None:
        return self.by_role("label").get("expected", self.by_role("target").get("target"))

    @property
    def directions(self) -> dict[str, bool | None]:
        return {each.title: each.higher_is_better for each in self.columns if each.role == "score"}

    def scores(self) -> dict[str, np.ndarray]:
        return {key: np.asarray(each.to_numpy(), np.float64) for key, each in self.by_role("score").items()}

    def in_order_of(self, other: "Table") -> Self | None:
        """With its rows in the order of the other's ids. None if the two have different ids."""
        ids, wanted = self.data["id"], other.data["id"]
        if ids.equals(wanted):
            return self
        if ids.type != wanted.type or len(ids) != len(wanted):
            return None
        places = pc.index_in(wanted, value_set=ids.combine_chunks())
        return None if places.null_count else replace(self, data=self.data.take(places))


def cell_text(value: Any) -> str:
    """A value of a table as people read it."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    if isinstance(value, list):
        return f"[{', '.join(map(cell_text, value[:12]))}{', …' if len(value) > 12 else ''}]"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


class SavedSamples:
    """A `SampleSource` over the tables of a folder.

    A score is computed again: as the mean of its column, or else by the built-in metric that the result names. Only
    a way that gives the saved score is used.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sides: dict[tuple[str, ...], list[Side]] = {}

    def __call__(self, results: Sequence[ModelResult], key: str, score: float) -> list[Side]:
        files = [each.samples.file for each in results if each.samples]
        if (key, *files) not in self._sides and len(files) == len(results):
            self._sides[key, *files] = self._restored(results, key, score)
        if not (sides := self._sides.get((key, *files))):
            raise InputError(f"{key} of {results[0].model} cannot be computed again from its saved samples.")
        return sides

    def _restored(self, results: Sequence[ModelResult], key: str, score: float) -> list[Side]:
        first, clusters = results[0], [_cluster_of(each) for each in results]
        macro = first.macro if key.endswith("_macro") and len(results) == 1 else None
        base = key.removesuffix("_macro") if macro else key
        for label, metric in _candidates(first, base):
            evaluator = Evaluator([metric if label is None else {label: metric}])
            is_mean = isinstance(metric, _ColumnMean)
            tables = [Table.read(self._folder, each, raw=not is_mean) for each in results]
            with contextlib.suppress(InputError, KeyError):
                for number, (table, cluster) in enumerate(zip(tables, clusters, strict=True)):
                    ids, given = _values(table.data["id"]), table.by_role("slice")
                    slices = {"macro": _values(given[macro])} if macro else {}
                    if any(clusters):
                        slices["cluster"] = _scoped(
                            _values(given[cluster]) if cluster else ids, number, tables
                        )
                    arguments = {"prediction": table.scores()[base]} if is_mean else _arguments(table)
                    weight = _values(table.by_role("weight").get("weight"))
                    evaluator.add(**arguments, ids=_scoped(ids, number, tables), weight=weight, slices=slices)
                result = evaluator.compute(local=True)
                if macro:
                    result._add_macros("macro")
                if _gives(result, key, score):
                    return result._sides(key, Resampling(cluster="cluster" if any(clusters) else None))
        return []


@dataclass(frozen=True, kw_only=True)
class _ColumnMean(Metric):
    """The mean of the samples' own scores, of which NaN marks an ignored sample."""

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> Mapping[str, Statistic]:
        counted = ~np.isnan(prediction)
        return {"sum": Sum(np.where(counted, prediction, 0.0)), "count": Sum(counted.astype(np.int64))}

    def value(self, totals: Mapping[str, Any]) -> Mapping[str, Any]:
        count = totals["count"].sum
        return {"mean": totals["sum"].sum / count if count else math.nan}


def _candidates(result: ModelResult, key: str) -> Iterator[tuple[str | None, Metric]]:
    """The metrics that may have given the key, each with its label."""
    assert result.samples is not None
    if any(each.role == "score" and each.title == key for each in result.samples.columns):
        yield key, _ColumnMean()
    # The first release saved no specs, but a signature has the metric's name and options.
    name, *fields = result.signatures.get(key, key).split("|")
    given = (field.partition(":")[::2] for field in fields)
    options = ", ".join(f"{_SACREBLEU_OPTIONS.get(option, option)}={value}" for option, value in given)
    signed = f"{name}({options}{', lowercase=True' if 'case:lc' in fields else ''})".replace("(, ", "(")
    for text in [result.specs[key]] if key in result.specs else [signed, f"{key}={signed}", name]:
        with contextlib.suppress(InputError, TypeError):
            for spec in parse(text):
                cls = look_up(spec.name)  # Built-ins only: a folder must not be able to run code.
                # A long list of classes is spelled as its hash, and is not needed to read class numbers.
                usable = {
                    option: value
                    for option, value in spec.options.items()
                    if option in cls.__dataclass_fields__ and not str(value).startswith("#")
                }
                if not declaration_of(metric := cls(**usable)).is_scorer:
                    yield spec.label, metric


def _gives(result: Result, key: str, score: float) -> bool:
    found = result._scores.get(key)
    return isinstance(found, float) and math.isclose(found, score, rel_tol=1e-9, abs_tol=1e-12)


def _cluster_of(result: ModelResult) -> str | None:
    """The first release named it only in its intervals' method."""
    titles = (each.title for each in result.samples.columns if each.role == "slice") if result.samples else ()
    methods = " ".join(result.interval_methods.values())
    return result.cluster or next((title for title in titles if f" by {title}, " in methods), None)


def _scoped(values: Any, number: int, tables: Sequence[Table]) -> Any:
    """Ids or clusters that differ from those of the other tables."""
    return values if len(tables) == 1 else [f"{number}/{value}" for value in values]


def _arguments(table: Table) -> dict[str, Any]:
    inputs = {title: _values(each) for title, each in table.by_role("input").items()}
    if (options := table.by_role("text").get("options")) is not None:
        inputs["choices"] = _values(options)
    prediction, target = table.by_role("prediction")["prediction"], table.by_role("target").get("target")
    return {"prediction": _values(prediction), "target": _values(target), "inputs": inputs}


def _values(column: pa.ChunkedArray | None) -> Any:
    """A column as the metrics first got it."""
    if column is None:
        return None
    if pa.types.is_map(column.type):
        return list(map(dict, column.to_pylist()))
    if pa.types.is_fixed_size_list(column.type):
        items = np.asarray(_values(pa.chunked_array([column.combine_chunks().flatten()])))
        return items.reshape(len(column), column.type.list_size, *items.shape[1:])
    return column.to_numpy() if pa.types.is_primitive(column.type) else column.to_pylist()
