"""From a suite's entry to a dataset. All its files, columns and metrics are checked before any model loads."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samescore import _specs
from samescore._arrays import take
from samescore._data import hub
from samescore._data.dataset import Metrics
from samescore._data.keys import Data
from samescore._data.paths import near
from samescore._data.rows import Rows, Values
from samescore._data.task import Samples, Source, Task, Wanted
from samescore._data.task_dataset import TaskDataset
from samescore._data.wording import LineOf, listed, located, no_line, spoken
from samescore._engine.declaration import Declaration
from samescore._engine.metric import declaration_of
from samescore._engine.metric_set import MetricSet
from samescore._errors import InputError, suggestion
from samescore._files import Field
from samescore._files.table import fold
from samescore._store.data_version import Version
from samescore._store.digests import digests


def read_dataset(
    name: str,
    entry: Task,
    *,
    limit: int | None,
    own_models: bool,
    flags: bool = False,
    line_of: LineOf = no_line,
    resolve: Callable[[str], Metrics] = _specs.resolve,
) -> TaskDataset:
    """`own_models` says whether a user's Python model runs on it. Of `limit` and the entry's, the lower holds."""
    problems = _Problems(name, flags, line_of)
    labelled = _metrics(entry, problems, resolve, own_models)
    metrics = [metric for _, metric in labelled]
    declared = [declaration_of(metric) for metric in metrics]
    with problems.ending("hub" if entry.hub else "data"):
        rows = _rows(entry, entry.hub.split if entry.hub else entry.data, _wanted(entry, declared))
    with problems.ending():
        entry = entry.completed(rows.titles)
    wanted = _wanted(entry, declared)
    fields = _fields(rows, wanted, problems)
    examples = _examples(entry, rows, problems)
    problems.raise_any()

    with problems.ending():
        values = rows.read(fields, entry.target_readings(declared))
        kept, notes = _kept(entry, values, limit)
        samples = entry.samples(
            Source(values=values, kept=kept, examples=examples, metrics=metrics, own_models=own_models)
        )
        columns = {}
        if own_models or not all(each.built_in for each in declared):
            columns = _every_column(rows, kept, samples)
            samples = replace(samples, shown=samples.shown or _likely_inputs(rows, columns, wanted))
        tables = [*rows.tables, *(each.table for each in (examples.fields.values() if examples else ()))]
        notes = [*(note for table in tables for note in table.notes), *samples.notes, *notes]
        benchmark = entry.benchmark
        if benchmark and benchmark.changed:
            changed = " and ".join(f"`{key}`" for key in benchmark.changed)
            notes.append(f"It does not follow the protocol of {benchmark.name}, because of {changed}.")
        by = list(dict.fromkeys(map(rows.title, entry.by)))
        return TaskDataset(
            name=name,
            task=entry.task,
            size=len(kept),
            version=_version(entry, samples, columns),
            digest=_digest(entry, rows, samples),
            metrics=labelled,
            specs=list(entry.metrics),
            notes=[spoken(note, flags=flags) for note in dict.fromkeys(notes)],
            by=by,
            macro=benchmark.subjects if benchmark and benchmark.subjects in by else None,
            cluster=entry.cluster and rows.title(entry.cluster),
            batch_by_text=entry.batch_by_text,
            repeats=samples.repeats,
            entry=entry,
            samples=samples,
            columns=columns,
            slices={
                rows.title(each): take(values[f"slice {each}"], kept)
                for each in [*entry.by, *filter(None, [entry.cluster])]
            },
            chunk=values.chunk,
            kept=kept,
            flags=flags,
        )


class _Problems:
    """Collects an entry's errors, so that they are all reported at once."""

    def __init__(self, name: str, flags: bool, line_of: LineOf) -> None:
        self._name, self._flags, self._line_of = name, flags, line_of
        self._found: list[str] = []

    def add(self, key: str | None, sentence: str) -> None:
        keys = () if self._flags else ("datasets", self._name, *filter(None, [key]))
        self._found.append(self._line_of(keys) + located(keys, sentence, flags=self._flags))

    def raise_any(self) -> None:
        if self._found:
            raise InputError(listed(self._found)) from None

    @contextlib.contextmanager
    def under(self, key: str | None, advice: str = "") -> Iterator[None]:
        """Note an error, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.add(key, f"{error} {advice}".strip())

    @contextlib.contextmanager
    def ending(self, key: str | None = None) -> Iterator[None]:
        """Raise an error at once, with those noted before it."""
        try:
            yield
        except InputError as error:
            self.add(key, str(error))
            self.raise_any()


def _metrics(
    entry: Task, problems: _Problems, resolve: Callable[[str], Metrics], own_models: bool
) -> Metrics:
    labelled = []
    for spec in entry.metrics:
        with problems.under("metrics"):
            labelled += resolve(spec)
    with problems.under("metrics"):
        MetricSet(labelled)
    for _, metric in labelled:
        for problem in (
            entry.misfits(metric, own_models=own_models) if declaration_of(metric).built_in else ()
        ):
            problems.add("metrics", problem)
    return labelled


def _wanted(entry: Task, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
    wanted = entry.columns(metrics)
    for key, columns in {"by": entry.by, "cluster": filter(None, [entry.cluster])}.items():
        wanted |= {f"slice {column}": Wanted(key, [column], "keys") for column in columns}
    if entry.benchmark and entry.benchmark.subjects:
        wanted["subject"] = Wanted("benchmark", [entry.benchmark.subjects], "keys")
    return wanted


def _kept(entry: Task, values: Values, limit: int | None) -> tuple[np.ndarray, list[str]]:
    """The rows that are samples, and a note if the limit leaves some out. It applies to each subject."""
    parts: dict[str, list[int]] = {}
    for row, subject in enumerate(values["subject"] if "subject" in values.fields else [""] * len(values)):
        parts.setdefault(subject, []).append(row)
    if entry.benchmark and (wanted := entry.benchmark.subject):
        if not (found := {name: rows for name, rows in parts.items() if fold(name) == fold(wanted)}):
            raise InputError(
                f"There is no part {wanted!r}.{suggestion(wanted, parts)} The parts are {', '.join(parts)}."
            )
        parts = found
    most, total = min(filter(None, [limit, entry.limit]), default=None), sum(map(len, parts.values()))
    kept = np.sort(np.concatenate([rows[:most] for rows in parts.values()]))
    if len(kept) == total:
        return kept, []
    used = (
        f"{most:,} rows of each part, {len(kept):,} of {total:,},"
        if len(parts) > 1
        else f"{most:,} of {total:,} rows"
    )
    return kept, [f"Only the first {used} were used, because of {'--limit' if most == limit else '`limit`'}."]


def _rows(entry: Task, data: Data | str | None, wanted: Mapping[str, Wanted]) -> Rows:
    """`data` is files, or a split of the entry's `hub`."""
    columns = [column for each in wanted.values() for column in each.columns]
    name = None
    if not isinstance(data, Data):
        assert entry.hub is not None
        assert data is not None
        name, data = (
            f"{near(entry.hub.name)} ({data})",
            Data(str(hub.saved_split(entry.hub, data, audio=entry.reads_audio)), {}),
        )
    rows = Rows(data, entry.options(), columns, name, entry.table(near(data.table)) if data.table else None)
    if entry.process:
        rows.process(entry.process)
    return rows


def _fields(
    rows: Rows, wanted: Mapping[str, Wanted], problems: _Problems, under: str = ""
) -> dict[str, Field]:
    fields = {}
    for name, (key, columns, kind, advice) in wanted.items():
        with problems.under(under or key, advice):
            fields[name] = rows.field(columns, kind)
            _ = fields[name].indices
    return fields


def _examples(entry: Task, rows: Rows, problems: _Problems) -> Values | None:
    """The few-shot examples, if they have data of their own."""
    if (data := entry.examples_from()) is None:
        return None
    wanted = entry.example_columns()
    with problems.under("few_shot"):
        for column in (column for each in wanted.values() for column in each.columns):
            if rows.is_elsewhere(column):
                raise InputError(
                    f"The examples cannot share {near(column)} with the samples. Give that file a column name "
                    "under `data`, and the same name to the examples' own file."
                )
        own = _rows(entry, data, wanted)
        if len(fields := _fields(own, wanted, problems, "few_shot")) == len(wanted):
            return own.read(fields)
    return None


def _every_column(rows: Rows, kept: np.ndarray, samples: Samples) -> dict[str, list[Any]]:
    """As plain data, and with whole paths for images and recordings."""
    columns = {name: _plain(take(column, kept)) for name, column in rows.whole().items()}
    if samples.file_column and (files := samples.model_input.files):
        key = rows.key_in_whole(samples.file_column, columns) or (
            "audio" if samples.model_input.audio else "image"
        )
        columns[key] = [path for path, _ in files]
    return columns


def _likely_inputs(
    rows: Rows, columns: Mapping[str, list[Any]], wanted: Mapping[str, Wanted]
) -> dict[str, Any]:
    """A user's model gets every column, so any that holds text and has no other use may be its input."""
    taken = {rows.key_in_whole(each, columns) for field in wanted.values() for each in field.columns}
    return {key: each for key, each in columns.items() if key not in taken and isinstance(each[0], str)}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(value) if set(map(type, value)) <= {str, int, float, bool} else list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _version(entry: Task, samples: Samples, columns: Mapping[str, list[Any]]) -> str:
    asked, settings = samples.model_input, entry.settings()
    version = Version(entry.task, *([json.dumps(settings)] if settings else []))
    texts = asked.texts or []
    inputs: list[Any] = [texts] if len(set(map(len, texts))) > 1 else [*zip(*texts, strict=True)]
    inputs += filter(None, [asked.prompts, asked.contexts, [digest for _, digest in asked.files or ()]])
    target = next(iter(samples.targets.values()), None)
    for column in (
        target,
        *(inputs or columns.values()),
        asked.shots,
        asked.choices,
        asked.seeds,
        asked.systems,
    ):
        if column is not None:
            version.add(column)
    return str(version)


def _digest(entry: Task, rows: Rows, samples: Samples) -> str:
    """The files' whole content stands for their columns, so it does not matter which of them the metrics read."""
    files = digests([table.source.path for table in rows.tables])
    keys = entry.model_dump(mode="json", exclude={"metrics", "models", "batch_size", "data", "hub"})
    parts = [files, keys, rows.homes, samples.model_input.size, samples.model_input.files]
    parts += [rows.records] if entry.process else []
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()
