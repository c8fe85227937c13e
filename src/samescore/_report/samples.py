"""The per-sample table of one result: exact in Parquet, and in CSV for spreadsheets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from samescore._arrays import as_array
from samescore._engine.batch import Batch
from samescore._engine.metric import Metric, declaration_of
from samescore._report.document import Plots, Role, TableColumn, TableFiles
from samescore._results.result import Result
from samescore._store.digests import digest
from samescore._store.writing import TableBuffer, encodable, write_table

if TYPE_CHECKING:
    from samescore._report.classification import Classification
    from samescore.metrics._rowwise import ScoreType

#: What a spreadsheet can hold, less the header.
_MOST_CSV_ROWS = 2**20 - 1
_LONGEST_CSV_LIST = 100

#: The scores that the table adds to the metrics' own, and whether higher is better.
_DERIVED = {"correct": True, "confidence": None, "outranked": False, "error": False}


class SampleTable:
    """Takes the samples batch by batch, in the order of the dataset, and holds few of them in memory.

    `scores` says what class scores are, if the model is known to give one kind.
    """

    def __init__(self, metrics: Sequence[Metric], scores: "ScoreType | None" = None) -> None:
        self._declarations = [declaration_of(metric) for metric in metrics]
        self._scores = scores
        self._classification: Classification | None = None
        self._buffer = TableBuffer()
        self._titles: dict[str, tuple[Role, str]] = {}
        self._ids: list[np.ndarray] = []

    def add(
        self,
        ids: Any,
        prediction: Any,
        target: Any = None,
        *,
        weight: Any = None,
        slices: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
        texts: Mapping[str, Any] | None = None,
    ) -> None:
        """`ids` are those that the result keeps. `texts` says what happened to each sample: its `model_input`,
        `options`, `output`, `reasoning` and `finish_reason`, and a scorer's `KEY_reason`."""
        self._ids.append(as_array(ids, "ids"))
        derived = self._derived(prediction, target, weight, inputs or {})
        by_role: dict[Role, Mapping[str, Any]] = {
            "id": {"id": self._ids[-1]},
            "slice": slices or {},
            "input": inputs or {},
            "text": texts or {},
            "prediction": {"prediction": prediction},
            "target": {"target": target},
            "weight": {"weight": weight},
            "label": {title: values for title, values in derived.items() if title not in _DERIVED},
            "score": {title: values for title, values in derived.items() if title in _DERIVED},
        }
        columns = {}
        ranks = any(each.takes == "rankings" for each in self._declarations)
        for role, titled in by_role.items():
            for title, values in titled.items():
                if values is not None and not _is_nested(values):
                    key = encodable(f"{role} {title}")
                    stored = _as_maps(values) if ranks and role in ("prediction", "target") else values
                    columns[key], self._titles[key] = stored, (role, title)
        self._buffer.add(columns)

    def plots(self) -> Plots:
        return self._classification.plots() if self._classification else Plots()

    def write(self, folder: Path, name: str, result: Result, metadata: Mapping[str, Any]) -> TableFiles:
        """Write the table as `name`, with each sample's scores, and as CSV beside it if a spreadsheet can hold it."""
        scores = self._sample_scores(result)
        sources = self._columns(result, scores)

        def blocks(names: Sequence[str]) -> Iterator[dict[str, Any]]:
            end = 0
            for block in self._buffer:
                rows = slice(end, end := end + len(block["id id"]))
                block |= {key: values[rows] for key, values in scores.items()}
                yield {column.name: block[key] for key, column in sources.items() if key in names}

        write_table(folder / name, blocks(list(sources)), metadata)
        csv = name.removesuffix(".parquet") + ".csv" if self._buffer.size <= _MOST_CSV_ROWS else None
        if csv:
            types = self._buffer.types
            short = [key for key in sources if getattr(types.get(key), "list_size", 0) <= _LONGEST_CSV_LIST]
            write_table(folder / csv, blocks(short), bom=True)
        return TableFiles(file=name, csv=csv, sha256=digest(folder / name), columns=list(sources.values()))

    def _derived(
        self, prediction: Any, target: Any, weight: Any, inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Columns that show the bad samples even where no metric scores one alone."""
        options = [each.class_options for each in self._declarations if each.class_options is not None]
        is_first = not self._buffer.size
        if is_first and options and _has_one_class(target, options):
            from samescore._report.classification import Classification

            self._classification = Classification(options, self._scores)
        if self._classification:
            return self._classification.add(prediction, target, weight, inputs)
        if any(each.family == "regression" for each in self._declarations):
            ours, theirs = (
                np.asarray(each, np.float64).reshape(len(each), -1) for each in (prediction, target)
            )
            return {"error": abs(ours - theirs).mean(1)}
        return {}

    def _sample_scores(self, result: Result) -> dict[str, np.ndarray]:
        """The columns that are known only once all samples are."""
        kept = result._kept("--out")
        assert kept.everything.ids is not None
        order = kept.everything.ids.searchsorted(np.concatenate(self._ids))
        # Without the slices and weights, so that none can hide a score of the same name.
        bare = replace(kept, everything=replace(kept.everything, ids=None, slices={}, weight=None))
        scores = {f"metric {key}": values[order] for key, values in bare.per_sample().items()}
        outranked = self._classification.outranked() if self._classification else None
        return scores if outranked is None else scores | {"score outranked": outranked}

    def _columns(self, result: Result, scores: Mapping[str, np.ndarray]) -> dict[str, TableColumn]:
        """Each column that is written, under its key in the buffer or in `scores`."""
        keys = [key for key in result if f"metric {key}" in scores]
        families = {declaration_of(result._member(key).metric).family for key in keys}
        redundant = {"correct": "accuracy" in keys, "error": "regression" in families}
        given = {
            key: TableColumn("", title, role)
            for key, (role, title) in self._titles.items()
            if role != "score" and (role != "text" or str(self._buffer.types[key]) != "null")
        }
        own = {f"metric {key}": TableColumn("", key, "score", result.higher_is_better[key]) for key in keys}
        derived = {
            key: TableColumn("", title, "score", higher)
            for title, higher in _DERIVED.items()
            if ((key := f"score {title}") in self._titles or key in scores) and not redundant.get(title)
        }
        columns = given | own | derived
        # Programs look for the fixed columns and the scores by name, so the users' own give way to them.
        for column in sorted(columns.values(), key=lambda column: column.role in ("slice", "input")):
            name = encodable(column.title)
            while any(name == other.name for other in columns.values()):
                name += "_"
            column.name = name
        return columns


def _has_one_class(target: Any, options: Sequence[Mapping[str, Any]]) -> bool:
    return not any(each["multilabel"] for each in options) and Batch(target[:1]).array("prediction").ndim == 1


def _as_maps(values: Any) -> Any:
    """Mappings of documents to numbers, highest first. As structs, each row would have every query's documents."""
    import pyarrow as pa

    if not all(isinstance(row, Mapping) for row in values):
        return values
    try:
        rows = [sorted((-float(value), str(document)) for document, value in row.items()) for row in values]
    except (TypeError, ValueError):  # A user's metric may take other values.
        return values
    return pa.array(
        [[(document, -value) for value, document in row] for row in rows], pa.map_(pa.string(), pa.float64())
    )


def _is_nested(values: Any) -> bool:
    """Whether each sample is a record of arrays, such as an image's detections, which fit in no cell."""
    return isinstance(values[0], Mapping) and any(isinstance(part, np.ndarray) for part in values[0].values())
