"""`samescore run`: a model on a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from typer import Option

from samescore._arrays import take
from samescore._cli import flags
from samescore._files.naming import Column, Tables
from samescore._cli.ranks import Ranks, together
from samescore._core.version import Version
from samescore._comm import World
from samescore._core.metric import Metric
from samescore._core.panel import Panel
from samescore._core.scorer import Scorer
from samescore._errors import InputError, RowError
from samescore._files import Chunk, Field, Kind, Options, read, read_whole
from samescore._loop.evaluate import evaluate
from samescore._loop.predictions import Record, record_of
from samescore._models.classifier import SequenceClassifier
from samescore._models.function import Function
from samescore._models.model import Columns, Model, Task
from samescore._models.source import REFERENCE
from samescore._report.entry import Entry
from samescore._report.predictions import Predictions, gathered
from samescore._report.provenance import timed
from samescore._report.uncertainty import Uncertainty
from samescore._specs import resolve
from samescore.metrics._text.metric import TextMetric

_USUAL_METRICS = {"classification": "accuracy", "regression": "mse,pearson,spearman"}


def run(
    model: Annotated[str, Option(help="A Hugging Face name or folder, or file.py:name.")],
    data: Annotated[str, Option(metavar="FILE", help="A table with one sample in each row.")],
    target: Annotated[
        str, Option(metavar="COLUMN", help="The right answers. A column is a header, or a number from 1.")
    ],
    task: Annotated[Task, Option(help="What the model does.")] = "classification",
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COLUMN", help="The text. Give it twice for a pair.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        Option(
            metavar="SPECS", help="Such as 'accuracy,f1(average=binary)'. By default, the task's usual ones."
        ),
    ] = None,
    by: flags.By = None,
    limit: Annotated[int | None, Option(min=1, help="Use only this many rows, from the top.")] = None,
    workers: flags.Workers = 1,
    threads: flags.Threads = 1,
    device: flags.Device = "auto",
    batch_size: flags.BatchSize = 32,
    intervals: flags.Intervals = None,
    cluster: flags.Cluster = None,
    resamples: flags.Resamples = 1000,
    seed: flags.Seed = 0,
    as_json: flags.Json = False,
    out: flags.Out = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    header: flags.Header = None,
    quotes: flags.Quotes = None,
    decimal: flags.Decimal = None,
    sheet: flags.Sheet = None,
    ragged: flags.Ragged = False,
) -> None:
    """Run a model on a dataset, and score it."""
    options = Options(
        delimiter=delimiter,
        encoding=encoding,
        header=header,
        quotes=quotes,
        decimal=decimal,
        sheet=sheet,
        ragged=ragged,
    )
    specs = metrics or [_USUAL_METRICS[task]]
    ranks = Ranks(workers, threads, device)
    with ranks.shared_pipes([data]) as (renamed, arguments):

        def prepare() -> _Job:
            labelled = resolve(specs)
            Panel(labelled)
            kind: Kind = "labels" if task == "classification" else "numbers"
            if any(isinstance(metric, TextMetric | Scorer) for _, metric in labelled):
                kind = "text"
            samples = _read(
                model, renamed[data], task, kind, inputs or [], target, by or [], cluster, limit, options
            )
            uncertainty = Uncertainty(intervals, resamples, seed, samples.cluster)
            return _Job(
                model, task, samples, labelled, batch_size, threads, uncertainty, saves=out is not None
            )

        ranks.run(prepare, _Job.run, as_json=as_json, out=out, arguments=arguments)


@dataclass(frozen=True)
class _Samples:
    name: str
    #: The rows of the file, which knows their lines.
    chunk: Chunk
    inputs: list[list[Any]]
    #: The inputs by their titles.
    titled: dict[str, list[Any]]
    target: Any
    slices: dict[str, np.ndarray]
    by: list[str]
    cluster: str | None
    #: Every column, for a user's own model.
    columns: Columns
    version: str
    notes: list[str]

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, row: int) -> int:
        """As a dataset, its items are row numbers: the model has the columns."""
        return row

    def _restate(self, error: RowError) -> InputError:
        return self.chunk.restate(error)


def _read(
    model: str,
    path: str,
    task: Task,
    kind: Kind,
    inputs: Sequence[str],
    target: str,
    by: Sequence[str],
    cluster: str | None,
    limit: int | None,
    options: Options,
) -> _Samples:
    own_model = REFERENCE.fullmatch(model) is not None
    if not own_model and model.endswith(".py"):
        raise InputError(f"--model {model} does not say what to call in that file. Write {model}:name.")
    if not own_model and len(inputs) not in (1, 2):
        raise InputError("A Hugging Face model needs --input COLUMN: once for one text, or twice for a pair.")
    given = [Column.parse(text) for text in inputs]
    groups = {text: Column.parse(text) for text in [*by, *filter(None, [cluster])]}
    tables = Tables(options)
    tables.open_with_columns([path], [Column.parse(target), *given, *groups.values()])
    table = tables[path]

    fields = {"target": tables.field([Column.parse(target)], [path], kind)}
    fields |= {f"slice {text}": tables.field([column], [path], "keys") for text, column in groups.items()}
    if not own_model:
        fields |= {
            f"input {place}": tables.field([column], [path], "text") for place, column in enumerate(given)
        }
    chunk = read(fields)
    columns = {name: values[:limit] for name, values in read_whole(table).items()} if own_model else {}
    if own_model:
        texts = [list(columns.values())[Field(table, column.name, "text").indices[0]] for column in given]
    else:
        texts = [chunk[f"input {place}"][:limit] for place in range(len(given))]

    titles = {text: column.title(fields[f"slice {text}"]) for text, column in groups.items()}
    slices = {titles[text]: np.array(chunk[f"slice {text}"][:limit]) for text in groups}
    titled = {
        column.title(tables.field([column], [path], "text")): text
        for column, text in zip(given, texts, strict=True)
    }
    if own_model and not given:  # It gets every column, so any other that holds text may be its input.
        taken = {place for each in fields.values() if each.table is table for place in each.indices}
        others = (item for place, item in enumerate(columns.items()) if place not in taken)
        titled = {name: values for name, values in others if isinstance(values[0], str)}
    version = Version(task)
    for column in (chunk["target"][:limit], *(texts or columns.values())):
        version.add(column)
    notes = tables.notes(fields)
    if limit is not None and limit < len(chunk):
        notes.append(f"Only the first {limit:,} of {len(chunk):,} rows were used, because of --limit.")
    shown = [titles[text] for text in by]
    return _Samples(
        table.name,
        chunk,
        texts,
        titled,
        chunk["target"][:limit],
        slices,
        shown,
        cluster and titles[cluster],
        columns,
        str(version),
        notes,
    )


@dataclass(frozen=True)
class _Job:
    model: str
    task: Task
    samples: _Samples
    metrics: list[tuple[str | None, Metric]]
    batch_size: int
    threads: int
    uncertainty: Uncertainty
    saves: bool

    def run(self, world: World) -> list[Entry]:
        samples = self.samples
        seconds: dict[str, float] = {}
        with timed(seconds, "load"):
            model, metrics, target = together(lambda: self._loaded(world.device))
        records: list[Record] = []
        scored_on = {"cpu"}

        def step(_: Model, rows: list[int]) -> dict[str, Any]:
            prediction, chosen = model(rows), np.array(rows)
            if not getattr(prediction, "is_cpu", True):
                scored_on.add(str(prediction.device))
            if self.saves:
                records.append(
                    record_of({"prediction": prediction, "target": None, "ids": None, "mask": None}, rows)
                )
            slices = {name: column[chosen] for name, column in samples.slices.items()}
            return {"prediction": prediction, "target": take(target, chosen), "slices": slices}

        with timed(seconds, "predict and score"):
            result = evaluate(
                model,
                samples,
                [
                    metric if label is None else {label: metric}
                    for (label, _), metric in zip(self.metrics, metrics, strict=True)
                ],
                batch_size=self.batch_size,
                device=world.device,
                step=step,
                collate=list,
                lengths=model.lengths,
                keep_samples=self.uncertainty.keeps(len(target)) or self.saves or None,
            )
        devices = {"predict": world.device, "score": max(scored_on)}
        notes = [*samples.notes, *model.notes]
        entry = Entry(
            self.model,
            samples.name,
            samples.version,
            self.task,
            result,
            devices,
            self.threads,
            notes,
            samples.by,
            seconds=seconds,
        )
        if self.saves and (prediction := gathered(records)) is not None:
            entry.predictions = Predictions(
                np.arange(len(target)),
                prediction,
                target,
                slices=samples.slices,
                inputs=samples.titled,
                scores="logits" if isinstance(model, SequenceClassifier) else None,
            )
        if world.rank == 0:
            with timed(seconds, "intervals"):
                self.uncertainty.add_intervals(entry)
        return [entry]

    def _loaded(self, device: str) -> tuple[Model, list[Metric], Any]:
        samples = self.samples
        model: Model
        if REFERENCE.fullmatch(self.model):
            model = Function(self.model, samples.columns, samples.inputs, device)
        else:
            model = SequenceClassifier(self.model, samples.inputs, self.task, device)
        try:
            return model, *model.fit([metric for _, metric in self.metrics], samples.target)
        except RowError as error:
            raise samples.chunk.restate(error) from None
