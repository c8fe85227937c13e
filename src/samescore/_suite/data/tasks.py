"""For each task: the fields that it reads, and the samples that it makes of them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from samescore._engine.metric import Metric
from samescore._errors import InputError
from samescore._files import Kind
from samescore._files.columns.cells import CellError, shown, text
from samescore._models.requests import ModelInput
from samescore._store.digests import digests
from samescore._suite.config.schema import DatasetEntry
from samescore._suite.data import prompts
from samescore._suite.data.dataset import Samples
from samescore._suite.data.draws import sample_seed
from samescore._suite.data.metrics import reads_labels, reads_text
from samescore._suite.data.rows import Rows, Values

_SETTINGS = {
    "multiple_choice": ("system", "answer_separator", "shot_separator"),
    "generation": (
        "system",
        "answer_separator",
        "shot_separator",
        "max_new_tokens",
        "temperature",
        "top_p",
        "stop",
    ),
    "perplexity": ("window", "stride"),
}


class Wanted(NamedTuple):
    """A field to read, and the suite's key that asks for it."""

    key: str
    columns: Sequence[str]
    kind: Kind = "cells"


def settings_of(entry: DatasetEntry) -> dict[str, Any]:
    """The part of the questions that all samples share."""
    return {name: getattr(entry, name) for name in _SETTINGS.get(entry.task, ())}


def fields_of(entry: DatasetEntry, metrics: Sequence[Metric], *, own_models: bool) -> dict[str, Wanted]:
    """The target comes first, so that a complaint about a prediction names its line."""
    if entry.task in ("generation", "multiple_choice"):
        return {name: Wanted(key, [column]) for name, (key, column) in prompts.columns_of(entry).items()}
    fields = {}
    if entry.target:
        kind: Kind = "labels" if entry.task == "classification" else "numbers"
        fields["target"] = Wanted(
            "target", entry.target, "text" if own_models and any(map(reads_text, metrics)) else kind
        )
    fields |= {f"input {place}": Wanted("input", [column]) for place, column in enumerate(entry.input)}
    return fields | ({"image": Wanted("image", [entry.image])} if entry.image else {})


def plain_samples(entry: DatasetEntry, rows: Rows, values: Values, size: int, *, own_models: bool) -> Samples:
    """For classification, regression and perplexity."""
    titled: dict[str, list[Any]] = {}
    texts, images, unreadable = None, None, None
    if entry.input:
        try:
            columns = [values.converted(f"input {place}", text)[:size] for place in range(len(entry.input))]
            texts = list(map(list, zip(*columns, strict=True)))
        except InputError as error:
            if not own_models:
                raise
            columns, unreadable = (
                [values[f"input {place}"][:size] for place in range(len(entry.input))],
                str(error),
            )
        titled = {rows.title(name): column for name, column in zip(entry.input, columns, strict=True)}
    if entry.image:
        files = values.converted("image", _finder(rows.folder(entry.image)), size)
        images = [[str(file), digest] for file, digest in zip(files, digests(files), strict=True)]
        titled[rows.title(entry.image)] = values.converted("image", text, size)
    return Samples(
        model_input=ModelInput(task=entry.task, size=size, texts=texts, images=images, **settings_of(entry)),
        target=values["target"][:size] if entry.target else None,
        titled=titled,
        unreadable=unreadable,
    )


def prompted_samples(
    entry: DatasetEntry, values: Values, size: int, pool: prompts.Prompted | None, metrics: Sequence[Metric]
) -> Samples:
    """For generation and multiple choice. Without a `pool`, examples come from the data itself."""
    whole = prompts.prompted(entry, values)
    model_input = ModelInput(
        task=entry.task,
        size=size,
        prompts=whole.prompts and whole.prompts[:size],
        choices=whole.options and whole.options[:size],
        seeds=[sample_seed(entry.seed, row) for row in range(size)] if entry.temperature else None,
        **settings_of(entry),
    )
    if entry.few_shot and entry.few_shot.count:
        shots = prompts.shots(whole, size, pool or whole, entry.few_shot.count, entry.seed)
        model_input = dataclasses.replace(model_input, shots=shots)
    target: Any = whole.targets and whole.targets[:size]
    if model_input.choices:
        target = np.array(target, np.int64)
    elif target:
        target = [[each.strip() for each in references] for references in target]  # As outputs are.
        if entry.extract and entry.extract.target:
            target = prompts.extracted_targets(entry.extract.target, target, values)
        several = next((row for row, references in enumerate(target) if len(references) > 1), None)
        if several is None:
            target = [references[0] for references in target]
        elif labelling := next(filter(reads_labels, metrics), None):
            problem = (
                f"has several references, but {vars(type(labelling))['name']} takes one. Use exact_match."
            )
            raise InputError(f"{values.chunk.place(several, 'target')}: the sample {problem}")
    titled: Mapping[str, Any] = {"prompt": model_input.prompts, "choices": model_input.choices}
    return Samples(
        model_input=model_input,
        target=target,
        titled={title: column for title, column in titled.items() if column},
        notes=[*whole.notes, *(pool.notes if pool else ())],
    )


def _finder(folder: Path) -> Callable[[Any], Path]:
    def found(cell: Any) -> Path:
        if isinstance(cell, dict):
            raise CellError("holds an image, not its path. Give the folder of such files as `hub`.")
        path = folder / text(cell)
        try:
            if path.is_file():
                return path
        except OSError:
            pass
        raise CellError(f"is {shown(cell)}, but there is no such file from {folder}.")

    return found
