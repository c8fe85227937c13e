"""Files of outputs as datasets whose predictions exist: the input of `samescore score`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from samescore._data.columns import ColumnChunk, ColumnReader, as_spelled
from samescore._data.dataset import Dataset, Graded, Metrics, Predicted
from samescore._data.outputs_answers import answered, by_question, extractor, for_extraction
from samescore._engine.declaration import COLUMNS, Columns
from samescore._engine.metric import Metric, declaration_of
from samescore._errors import InputError, RowError
from samescore._files import Field, Options
from samescore._files.columns.naming import Column, Tables
from samescore._store.data_version import Version
from samescore._store.digests import digests
from samescore._store.fingerprint import fingerprint

if TYPE_CHECKING:
    from samescore._models.backend import Backend


@dataclass(frozen=True, kw_only=True)
class OutputFiles:
    """Where the flags say that everything is."""

    outputs: Sequence[str]
    references: Sequence[str]
    source: str | None
    prediction: Sequence[Column]
    target: Sequence[Column]
    id: str | None
    weight: Column | None
    by: Sequence[str]
    cluster: str | None
    #: By the name under which the metrics get them.
    inputs: dict[str, Column]
    options: Options
    extract: str | None = None
    #: The column that names each row's question, where a question has several outputs.
    repeats_by: str | None = None
    #: Whether the systems are compared sample by sample, so that all must have the same targets.
    paired: bool

    @property
    def slices(self) -> dict[str, Column]:
        """By the flag's text."""
        return {text: Column.parse(text) for text in [*self.by, *filter(None, [self.cluster])]}


def read_outputs(files: OutputFiles, metrics: Metrics, specs: Sequence[str]) -> list[Dataset]:
    """One dataset for each file of outputs. A missing file or column is reported now, before any work."""
    if any(declaration_of(metric).geometry for _, metric in metrics):
        from samescore._data.coco import read_coco

        return read_coco(files, metrics, specs)
    shared = _Shared(_open_tables(files, metrics))
    return [_Outputs(path, files, metrics, specs, shared) for path in files.outputs]


@dataclass
class _Shared:
    """What the systems have in common."""

    tables: Tables
    #: References that remember their tokens.
    references: Any = None
    #: For each file that holds its own targets, a hash of which id has which.
    target_hashes: dict[str, int] = field(default_factory=dict)


class _Outputs(Dataset):
    task = "score"

    def __init__(
        self, path: str, files: OutputFiles, metrics: Metrics, specs: Sequence[str], shared: _Shared
    ) -> None:
        self.metrics, self.specs = metrics, specs
        self._path, self._files, self._shared = path, files, shared
        tables, homes = shared.tables, [path, *files.references]
        target_files = files.references or ([path] if files.target else [])
        targets = [tables.field(files.target, [home], "auto") for home in target_files]
        others = _other_fields(files, tables, homes)
        self._reader = ColumnReader(
            [self.reading_of(metric) for _, metric in metrics],
            prediction=tables.field(files.prediction, [path], "auto"),
            targets=targets,
            others=others,
            join=files.id,
        )
        self.name = ", ".join(dict.fromkeys(each.table.name for each in targets)) or tables[path].name
        self._titles = {text: each.title(others[f"slice {text}"]) for text, each in files.slices.items()}
        self.by = [self._titles[text] for text in files.by]
        self.cluster = files.cluster and self._titles[files.cluster]
        self._extract = None if files.extract is None else extractor(files.extract)
        self._questions: Graded | None = None
        if files.repeats_by is not None:
            from samescore._data.keys import Repeats

            columns = self._reader.read()
            self._questions = by_question(self._graded(columns), columns.chunk["question"])
            self.repeats = Repeats(count=min(map(len, self._questions.prediction)))

    def reading_of(self, metric: Metric) -> Columns:
        reading = declaration_of(metric).columns
        return reading if self._files.extract is None else for_extraction(reading)

    def settings(self, model: "Backend | None") -> dict[str, Any]:
        given = {"extract": self._files.extract, "repeats_by": self._files.repeats_by}
        return {name: value for name, value in given.items() if value}

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        paths = dict.fromkeys(each.table.source.path for each in self._reader.fields.values())
        return fingerprint(digests(list(paths)), repr(self._files), self._path)

    def graded(self, name: str, model: "Backend | None", outputs: Iterable[Predicted]) -> Iterator[Graded]:
        version, size, target_hash = Version(), 0, 0
        must_match = self._files.paired and not self._files.references
        for batch in self._batches():
            version.add(batch.inputs.get("source", np.empty(0)) if batch.target is None else batch.target)
            size += len(batch.rows)
            target_hash += _hash_of_targets(batch) if must_match else 0
            yield batch
        self.version, self.size, self.notes = str(version), size, self._reader.notes
        for path, other in self._shared.target_hashes.items():
            if other != target_hash:
                raise InputError(
                    f"{self._path} and {path} cover different samples, or give them other targets, so they "
                    "cannot be paired. If their rows are only in another order, pass --id."
                )
        self._shared.target_hashes[self._path] = target_hash

    def restate(self, error: RowError) -> InputError:
        if self._questions:
            return self._questions.restate(error)
        chunk = next(each.chunk for each in self._reader if error.row < each.chunk.start + len(each.chunk))
        return chunk.restate(error.at(error.row - chunk.start))

    def _batches(self) -> Iterator[Graded]:
        if self._questions:
            yield self._questions
            return
        text, files = COLUMNS["text"], self._files
        has_text = any(self.reading_of(metric) == text for _, metric in self.metrics)
        if not (has_text and files.references and len(files.outputs) > 1):
            yield from map(self._graded, self._reader)
            return
        from samescore.metrics._text.references import References

        columns = self._reader.read()
        prediction, target = columns.pairs[text]
        try:
            self._shared.references = self._shared.references or References(target)
        except RowError as error:
            raise columns.chunk.restate(error) from None
        pairs = columns.pairs | {text: (prediction, self._shared.references)}
        yield self._graded(dataclasses.replace(columns, pairs=pairs))

    def _graded(self, columns: ColumnChunk) -> Graded:
        chunk = columns.chunk
        inputs = {name: chunk[name] for name in ("source", *self._files.inputs) if name in chunk.values}
        batch = Graded(
            rows=range(chunk.start, chunk.start + len(chunk)),
            columns=columns.pairs,
            restate=chunk.restate,
            ids=chunk.values.get("ids"),
            weight=chunk.values.get("weight"),
            inputs=inputs,
            slices={title: chunk[f"slice {text}"] for text, title in self._titles.items()},
            shown=inputs,
        )
        try:
            return answered(batch, self._extract)
        except RowError as error:
            raise chunk.restate(error) from None


def _open_tables(files: OutputFiles, metrics: Metrics) -> Tables:
    tables = Tables(files.options)
    join = [] if files.id is None else [Column(files.id)]
    own_targets = [] if files.references else files.target
    # Without a column to look for, a file of text is one sample to a line, whatever its lines hold.
    lines = [
        *([] if files.prediction or join or own_targets else files.outputs),
        *([] if files.target or join else files.references),
    ]
    if files.extract or any(declaration_of(metric).columns.prediction == "text" for _, metric in metrics):
        tables.open_as_lines(lines)
    tables.open_as_lines(filter(None, [files.source]))
    others = [*files.slices.values(), *files.inputs.values(), *filter(None, [files.weight])]
    others += [Column.parse(files.repeats_by)] if files.repeats_by else []
    elsewhere = [*(column for column in others if column.file or column.name == files.id), *join]
    tables.open_with_columns(files.outputs, [*files.prediction, *own_targets, *elsewhere])
    tables.open_with_columns(files.references, [*files.target, *elsewhere])
    return tables


def _other_fields(files: OutputFiles, tables: Tables, homes: Sequence[str]) -> dict[str, Field]:
    fields = {} if files.source is None else {"source": tables.field([], [files.source], "text")}
    fields |= {name: as_spelled(tables.field([each], homes, "auto")) for name, each in files.inputs.items()}
    fields |= {f"slice {text}": tables.field([each], homes, "keys") for text, each in files.slices.items()}
    if files.weight is not None:
        fields["weight"] = tables.field([files.weight], homes, "numbers")
    if files.repeats_by is not None:
        fields["question"] = tables.field([Column.parse(files.repeats_by)], homes, "ids")
    if files.id is not None:
        fields["ids"] = tables.field([Column(files.id)], homes, "ids")
    return fields


def _hash_of_targets(batch: Graded) -> int:
    """A sum, so that the order of the rows does not matter."""
    ids = batch.rows if batch.ids is None else batch.ids
    pairs = () if batch.target is None else zip(ids, batch.target, strict=True)
    return sum(hash(f"{identity} {np.asarray(value).tolist()}") for identity, value in pairs)
