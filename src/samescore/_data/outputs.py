"""Files of outputs as datasets whose predictions exist: the input of `samescore score`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from samescore._data.columns import ColumnChunk, ColumnReader, as_spelled
from samescore._data.dataset import Dataset, Graded, Metrics, Predicted
from samescore._data.output_files import OutputFiles
from samescore._data.outputs_answers import answered, by_question, extractor, for_extraction
from samescore._engine.declaration import COLUMNS, Columns
from samescore._engine.metric import Metric, declaration_of
from samescore._errors import InputError, RowError
from samescore._files import Field
from samescore._files.columns.naming import Column, Tables
from samescore._files.formats.lines import KeyedLines, Lines, TabbedLines
from samescore._files.formats.sentences import Sentences, has_a_token_per_row
from samescore._files.formats.trec import Queries, is_run
from samescore._store.data_version import Version
from samescore._store.digests import digests
from samescore._store.fingerprint import fingerprint

if TYPE_CHECKING:
    from samescore._models.backend import Backend


def read_outputs(files: OutputFiles, metrics: Metrics, specs: Sequence[str]) -> list[Dataset]:
    """One dataset for each file of outputs. A missing file or column is reported now, before any work."""
    if any(declaration_of(metric).geometry for _, metric in metrics):
        from samescore._data.coco import read_coco

        return read_coco(files, metrics, specs)
    tables, shared = Tables(files.options), _Shared()
    takes = {declaration_of(metric).takes for _, metric in metrics}
    if files.extract or any(declaration_of(metric).columns.prediction == "text" for _, metric in metrics):
        takes.add("text")  # A user's scorer gets text unless it declares otherwise.
    is_bare = len(files.references) == 1 and not (files.prediction or files.target)
    paths = [*files.outputs, *files.references]
    if "rankings" in takes and is_bare and any(is_run(tables.source(path)) for path in paths):
        files = dataclasses.replace(files, id="id")
        runs = _open_runs(tables, files)
        return [_Outputs(path, files, metrics, specs, own, shared) for path, own in runs.items()]
    _open_tables(tables, files, takes)
    if "tags" in takes:
        _join_sentences(tables, files, takes)
    return [_Outputs(path, files, metrics, specs, tables, shared) for path in files.outputs]


@dataclass
class _Shared:
    """What the systems have in common."""

    #: References that remember their tokens.
    references: Any = None
    #: For each file that holds its own targets, a hash of which id has which.
    target_hashes: dict[str, int] = field(default_factory=dict)


class _Outputs(Dataset):
    task = "score"

    def __init__(
        self,
        path: str,
        files: OutputFiles,
        metrics: Metrics,
        specs: Sequence[str],
        tables: Tables,
        shared: _Shared,
    ) -> None:
        self.metrics, self.specs = metrics, specs
        self._path, self._files, self._shared = path, files, shared
        homes = [path, *files.references]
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
        declared = declaration_of(metric)
        return declared.columns if self._files.extract is None else for_extraction(declared)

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
        self.version, self.size, self.notes = str(version), size, [*self._files.notes, *self._reader.notes]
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


def _open_tables(tables: Tables, files: OutputFiles, takes: Set[str | None]) -> None:
    join = [] if files.id is None else [Column(name) for name in {files.id, *files.id.split(",")}]
    own_targets = [] if files.references else files.target
    if (count := files.references_per_line) > 1:
        if not files.references or files.target or join:
            raise InputError(
                "--num-refs is for --references with a sample on each line, without --target or --id."
            )
        tables |= {path: TabbedLines(tables.source(path), files.options, count) for path in files.references}
    # Without a column to look for, a file of text is one sample to a line, whatever its lines hold.
    lines = [
        *([] if files.prediction or own_targets else files.outputs),
        *([] if files.target else files.references),
    ]
    if files.id == "1" or ("text" in takes and not join):
        tables.open_as_lines(lines)
    sources = [files.source] if files.source else []
    tables.open_as_lines(sources)
    for path in [*lines, *sources] if files.id == "1" else ():
        if type(tables[path]) is Lines:
            tables[path] = KeyedLines(tables.source(path), files.options)
    others = [*files.slices.values(), *files.inputs.values(), *filter(None, [files.weight])]
    others += [Column.parse(files.repeats_by)] if files.repeats_by else []
    elsewhere = [*(column for column in others if column.file or column.name == files.id), *join]
    tables.open_with_columns(files.outputs, [*files.prediction, *own_targets, *elsewhere])
    tables.open_with_columns(files.references, [*files.target, *elsewhere])


def _open_runs(tables: Tables, files: OutputFiles) -> dict[str, Tables]:
    """For each TREC run, the run and the qrels with the queries that both have."""
    if files.slices or files.inputs or files.weight or files.source:
        raise InputError(
            "A TREC run has no further columns. Leave out --by, --cluster, --input, --source and --weight."
        )
    qrels, runs = Queries(tables.source(files.references[0]), files.options, judged=True), {}
    for path in files.outputs:
        run, runs[path] = Queries(tables.source(path), files.options, judged=False), Tables(files.options)
        runs[path].update({path: run.shared_with(qrels), files.references[0]: qrels.shared_with(run)})
    return runs


def _join_sentences(tables: Tables, files: OutputFiles, takes: Set[str | None]) -> None:
    """Where a file has a row for each token, make each run of rows between blank lines one sample."""
    own = [*files.prediction, *([] if files.references else files.target)]
    for path, columns in {
        **dict.fromkeys(files.outputs, own),
        **dict.fromkeys(files.references, files.target),
    }.items():
        tags = tables.field(columns, [path], "auto").indices
        if not tables[path].typed and has_a_token_per_row(tables[path], tags[0]):
            if takes != {"tags"}:
                raise InputError(
                    f"{path} has a row for each token. Some of these metrics score its sentences and others its "
                    "rows, so give each kind a command of its own."
                )
            tables[path] = Sentences(tables[path], tags)


def _other_fields(files: OutputFiles, tables: Tables, homes: Sequence[str]) -> dict[str, Field]:
    fields = {} if files.source is None else {"source": tables.field([], [files.source], "text")}
    fields |= {name: as_spelled(tables.field([each], homes, "auto")) for name, each in files.inputs.items()}
    fields |= {f"slice {text}": tables.field([each], homes, "keys") for text, each in files.slices.items()}
    if files.weight is not None:
        fields["weight"] = tables.field([files.weight], homes, "numbers")
    if files.repeats_by is not None:
        if files.repeats_by == files.id:
            raise InputError(
                "--id needs another column than --repeats-by, whose values repeat. A file with one row for each "
                "question cannot be joined to the outputs: give each output's row its own target."
            )
        fields["question"] = tables.field([Column.parse(files.repeats_by)], homes, "ids")
    if files.id is not None:
        fields["ids"] = Field(table := tables[homes[0]], table.id_column(files.id), "ids")
    return fields


def _hash_of_targets(batch: Graded) -> int:
    """A sum, so that the order of the rows does not matter."""
    ids = batch.rows if batch.ids is None else batch.ids
    pairs = () if batch.target is None else zip(ids, batch.target, strict=True)
    return sum(hash(f"{identity} {np.asarray(value).tolist()}") for identity, value in pairs)
