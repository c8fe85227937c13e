"""From a suite's entry to a dataset. All its files, columns and metrics are checked before any model loads."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from samescore._engine.metric import Metric
from samescore._engine.metric_set import MetricSet
from samescore._errors import InputError
from samescore._files import Field
from samescore._files.columns.cells import text
from samescore._specs import resolve
from samescore._store.data_version import Version
from samescore._store.digests import digests
from samescore._suite.code_dependencies.origin import file_of
from samescore._suite.code_dependencies.reads import Reads
from samescore._suite.config.paths import near
from samescore._suite.config.schema import TABLE_OPTIONS, Data, DatasetEntry
from samescore._suite.config.template import BRACES
from samescore._suite.config.wording import LineOf, listed, located, no_line, spoken
from samescore._suite.data import hub, prompts, tasks
from samescore._suite.data.dataset import Dataset, Samples
from samescore._suite.data.metrics import built_in_name, misfits
from samescore._suite.data.rows import Rows, Values
from samescore._suite.data.tasks import Wanted

#: The keys, beside those of the questions, that say what is scored against what.
_SCORING_KEYS = {"task", "input", "image", "choices", "target", "target_is", "extract", "by", "cluster"}


def read_dataset(
    name: str,
    entry: DatasetEntry,
    *,
    limit: int | None,
    own_models: bool,
    flags: bool = False,
    line_of: LineOf = no_line,
) -> Dataset:
    """`own_models` says whether a user's own model runs on it. Of `limit` and the entry's, the lower holds."""
    problems = _Problems(name, flags, line_of)
    labelled = _metrics(entry, problems, own_models)
    metrics = [metric for _, metric in labelled]
    names = set(map(built_in_name, metrics))
    entry, rows, wanted = _opened(entry, metrics, problems, own_models)
    fields = _fields(rows, wanted, problems)
    pool = _examples(entry, rows, problems)
    problems.raise_any()

    with problems.ending():
        values = rows.read(fields)
        size = min(each for each in (len(values), limit, entry.limit) if each is not None)
        if entry.task in ("generation", "multiple_choice"):
            samples = tasks.prompted_samples(entry, values, size, pool and pool[1], metrics)
        else:
            samples = tasks.plain_samples(entry, rows, values, size, own_models=own_models)
        if entry.hub and entry.task == "classification" and rows.table and len(entry.target) == 1:
            classes = hub.classes_of(rows.table.source.path, rows.title(entry.target[0]))
            samples = dataclasses.replace(samples, classes=classes)
        columns = _every_column(entry, rows, samples) if own_models or None in names else None
        if columns and not samples.titled:
            samples = dataclasses.replace(samples, titled=_likely_inputs(rows, columns, wanted))
        notes = _notes(entry, rows, pool and pool[0], samples, values, limit)
        groups = [*entry.by, *filter(None, [entry.cluster])]
        return Dataset(
            name=name,
            size=size,
            version=_version(entry, samples, columns),
            digest=_digest(entry, rows, samples),
            notes=[spoken(note, flags=flags) for note in notes],
            by=list(dict.fromkeys(map(rows.title, entry.by))),
            cluster=entry.cluster and rows.title(entry.cluster),
            specs=list(entry.metrics),
            metrics=labelled,
            _entry=entry,
            _samples=samples,
            _columns=columns,
            _inputs=_inputs(names, columns or {}, values, samples),
            _slices={rows.title(each): np.array(values[f"slice {each}"][:size]) for each in groups},
            _chunk=values.chunk,
            _flags=flags,
        )


class _Problems:
    def __init__(self, name: str, flags: bool, line_of: LineOf) -> None:
        self._name, self._flags, self._line_of = name, flags, line_of
        self._found: list[str] = []

    def add(self, key: str | None, sentence: str) -> None:
        """The readers' and the metrics' own errors say enough for flags."""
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
        """For what the rest cannot do without."""
        try:
            yield
        except InputError as error:
            self.add(key, str(error))
            self.raise_any()


def _metrics(entry: DatasetEntry, problems: _Problems, own_models: bool) -> list[tuple[str | None, Metric]]:
    labelled = []
    for spec in entry.metrics:
        # A user's file runs here, and not again if this process becomes a worker.
        file = file_of(spec)
        with problems.under("metrics"), Reads.of(file).watched() if file else contextlib.nullcontext():
            labelled += resolve(spec)
    with problems.under("metrics"):
        MetricSet(labelled)
    for problem in misfits([metric for _, metric in labelled], entry, own_models=own_models):
        problems.add("metrics", problem)
    return labelled


def _opened(
    entry: DatasetEntry, metrics: Sequence[Metric], problems: _Problems, own_models: bool
) -> tuple[DatasetEntry, Rows, dict[str, Wanted]]:
    """The files, and what is wanted of them. The entry comes back with what only the files could fill in."""
    wanted = tasks.fields_of(entry, metrics, own_models=own_models)
    for key, columns in {"by": entry.by, "cluster": filter(None, [entry.cluster])}.items():
        wanted |= {f"slice {column}": Wanted(key, [column], "keys") for column in columns}
    names = set(map(built_in_name, metrics))
    is_named = entry.task == "generation" and entry.input
    if is_named:
        wanted["input"] = Wanted("input", entry.input)
    if "comet" in names or (is_named and None in names):
        wanted["source"] = wanted.get("input", Wanted("metrics", ["source"]))
    with problems.ending("hub" if entry.hub else "data"):
        rows = _rows(entry, entry.data, entry.hub.split if entry.hub else None, wanted)
    if entry.task == "perplexity" and not entry.input:
        if len(rows.titles) > 1:
            problems.add(
                None, f"perplexity needs `input`: the column of text, of {', '.join(rows.titles[:20])}."
            )
        entry = entry.model_copy(update={"input": rows.titles[:1]})
        wanted = tasks.fields_of(entry, metrics, own_models=own_models) | wanted
    return entry, rows, wanted


def _rows(entry: DatasetEntry, data: Data | None, split: str | None, wanted: Mapping[str, Wanted]) -> Rows:
    columns = [column for each in wanted.values() for column in each.columns]
    if data is not None:
        return Rows(data, entry.options(), columns)
    assert entry.hub is not None
    assert split is not None
    saved = Data(str(hub.saved_split(entry.hub, split)), {})
    return Rows(saved, entry.options(), columns, name=f"{near(entry.hub.name)} ({split})")


def _fields(
    rows: Rows, wanted: Mapping[str, Wanted], problems: _Problems, under: str = ""
) -> dict[str, Field]:
    advice = {
        "prompt": BRACES,
        "metrics": "comet reads the source text from it. Name another column as `input`.",
    }
    fields = {}
    for name, (key, columns, kind) in wanted.items():
        with problems.under(under or key, advice.get(key, "")):
            fields[name] = rows.field(columns, kind)
            _ = fields[name].indices
    return fields


def _examples(entry: DatasetEntry, rows: Rows, problems: _Problems) -> tuple[Rows, prompts.Prompted] | None:
    """The few-shot examples, if they have data of their own."""
    few_shot = entry.few_shot
    if not (few_shot and few_shot.count and (few_shot.data or few_shot.split)):
        return None
    wanted = tasks.fields_of(entry, [], own_models=False)
    with problems.under("few_shot"):
        for column in (column for each in wanted.values() for column in each.columns):
            if rows.is_elsewhere(column):
                raise InputError(
                    f"The examples cannot share {near(column)} with the samples. Give that file a column name "
                    "under `data`, and the same name to the examples' own file."
                )
        own = _rows(entry, few_shot.data, few_shot.split, wanted)
        if len(fields := _fields(own, wanted, problems, "few_shot")) == len(wanted):
            return own, prompts.prompted(entry, own.read(fields))
    return None


def _every_column(entry: DatasetEntry, rows: Rows, samples: Samples) -> dict[str, list[Any]]:
    """As plain data, and with whole paths for the images."""
    model_input = samples.model_input
    columns = {name: _plain(column[: model_input.size]) for name, column in rows.whole().items()}
    if entry.image and model_input.images:
        columns[rows.key_in_whole(entry.image, columns) or "image"] = [path for path, _ in model_input.images]
    return columns


def _likely_inputs(
    rows: Rows, columns: Mapping[str, list[Any]], wanted: Mapping[str, Wanted]
) -> dict[str, Any]:
    """A user's model gets every column, so any that holds text and has no other use may be its input."""
    taken = {rows.key_in_whole(each, columns) for field in wanted.values() for each in field.columns}
    return {key: each for key, each in columns.items() if key not in taken and isinstance(each[0], str)}


def _inputs(
    names: Set[str | None], columns: Mapping[str, list[Any]], values: Values, samples: Samples
) -> dict[str, Any]:
    """What the metrics read. None among their names stands for a user's own, which may read any column."""
    inputs = {
        key: each for key, each in columns.items() if None in names and key not in ("prediction", "target")
    }
    if "source" in values.fields:
        inputs["source"] = values.converted("source", text)[: samples.model_input.size]
    if samples.model_input.choices and names & {None, "accuracy_norm"}:
        inputs["choices"] = samples.model_input.choices
    return inputs


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(value) if set(map(type, value)) <= {str, int, float, bool} else list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _version(entry: DatasetEntry, samples: Samples, columns: Mapping[str, list[Any]] | None) -> str:
    model_input, settings = samples.model_input, tasks.settings_of(entry)
    if entry.extract and entry.extract.prediction:
        settings["extract"] = entry.extract.prediction
    version = Version(entry.task, *([json.dumps(settings)] if settings else []))
    asked: list[Any] = [*zip(*model_input.texts or [], strict=True)]
    asked += filter(None, [model_input.prompts, _image_digests(samples)])
    if not asked:
        asked = list((columns or {}).values())
    for column in (samples.target, *asked, model_input.shots, model_input.choices, model_input.seeds):
        if column is not None:
            version.add(column)
    return str(version)


def _digest(entry: DatasetEntry, rows: Rows, samples: Samples) -> str:
    """The files' whole content stands for their columns, so it does not matter which of them the metrics read."""
    files = digests([table.source.path for table in rows.tables])
    keys = entry.model_dump(mode="json", include=_SCORING_KEYS | set(TABLE_OPTIONS))
    target = samples.target.tolist() if isinstance(samples.target, np.ndarray) else samples.target
    parts = [files, keys, rows.homes, samples.model_input.size, target, _image_digests(samples)]
    return hashlib.sha256(json.dumps(parts, default=np.ndarray.tolist).encode()).hexdigest()


def _image_digests(samples: Samples) -> list[str]:
    return [digest for _, digest in samples.model_input.images or ()]


def _notes(
    entry: DatasetEntry, rows: Rows, pool: Rows | None, samples: Samples, values: Values, limit: int | None
) -> list[str]:
    tables = [*rows.tables, *(pool.tables if pool else ())]
    notes = [*(note for table in tables for note in table.notes), *samples.notes]
    texts = {
        key: [getattr(entry, key) or ""] for key in ("prompt", "system", "answer_separator", "shot_separator")
    }
    for key, given in (texts | {"stop": entry.stop}).items():
        if any("\\n" in each and "\n" not in each for each in given):
            notes.append(
                f"`{key}` holds a backslash and an n, not a line break. "
                "For a line break, write \"\\n\" in YAML, or $'\\n' in a shell."
            )
    if (size := samples.model_input.size) < len(values):
        cause = "--limit" if size == limit else "`limit`"
        notes.append(f"Only the first {size:,} of {len(values):,} rows were used, because of {cause}.")
    return list(dict.fromkeys(notes))
