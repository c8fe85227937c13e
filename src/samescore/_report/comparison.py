"""Two folders of results side by side: how the scores differ, on which samples, and which settings may explain it."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from samescore._errors import CoverageError, InputError
from samescore._report.document import FORMAT, Difference, Document, ModelResult
from samescore._report.reading import read_document
from samescore._report.saved_samples import SavedSamples, Table, cell_text
from samescore._report.significance import Contender, group_contenders
from samescore._results.intervals import Comparison
from samescore._results.result import strict_json

_EXAMPLES = 3
_CONTEXT = 40


@dataclass
class Setting:
    name: str
    baseline: Any
    value: Any


@dataclass
class Example:
    id: str
    #: "better" or "worse" by the pair's key, or "changed".
    outcome: str
    question: str
    target: str
    baseline: str
    prediction: str


@dataclass
class Pair:
    """A model and its baseline, on one dataset or group."""

    dataset: str
    model: str
    baseline: str
    count: int
    #: For each key: the baseline's score, the model's, and the test.
    scores: dict[str, tuple[float, float, Difference]]
    #: How many samples have another prediction, and how many score better and worse on `key`.
    #: The first is None where predictions are not saved, as COCO's are not.
    changed: int | None = 0
    key: str | None = None
    better: int = 0
    worse: int = 0
    examples: list[Example] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    #: Where two model inputs first part. Their texts from there are the setting `model_input`.
    parting: str | None = None


@dataclass
class FolderComparison:
    pairs: list[Pair]
    notes: list[str]

    def to_json(self) -> str:
        comparisons = [
            {
                "dataset": pair.dataset,
                "key": key,
                "model": pair.model,
                "baseline": pair.baseline,
                "count": pair.count,
            }
            | {name: getattr(test, name) for name in ("difference", "low", "high", "p_value", "method")}
            | {"changed": pair.changed}
            for pair in self.pairs
            for key, (_, _, test) in pair.scores.items()
        ]
        rows = ({"dataset": pair.dataset, **vars(each)} for pair in self.pairs for each in pair.settings)
        settings = list({json.dumps(row): row for row in rows}.values())
        tree = {"format": FORMAT, "comparisons": comparisons, "settings": settings}
        return json.dumps(strict_json(tree), allow_nan=False)


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.document, self.samples = path, read_document(path), SavedSamples(path)

    def table(self, result: ModelResult) -> Table:
        if result.samples is None:
            raise CoverageError(f"{self.path} has no table of samples for it")
        return Table.read(self.path, result)

    def settings(self, result: ModelResult) -> dict[str, Any]:
        run = self.document.sources.get(result.source or "", self.document.run)
        return {
            "task": result.mode,
            **result.settings,
            "data_version": result.version,
            **{f"signature of {key}": signature for key, signature in result.signatures.items()},
            **{f"device of {stage}": device for stage, device in result.devices.items()},
            "threads": result.threads,
            "gpu": run.gpu,
            "platform": run.platform,
            **{f"version of {name}": version for name, version in run.versions.items()},
        }


def compare_folders(baseline: Path, folder: Path) -> FolderComparison:
    """Datasets that have no match, or other samples, are left out, with a note. If that leaves none, it is an error."""
    old, new = _Folder(baseline), _Folder(folder)
    found = FolderComparison([], [])
    paired: dict[tuple[str, str, str], Pair] = {}
    matches = list(_matches(old.document, new.document))
    counts = Counter((result.dataset, base.model, result.model) for base, result in matches)
    for base, result in matches:
        title = result.dataset
        if counts[title, base.model, result.model] > 1:
            title = f"{title} against {base.dataset}"
        try:
            paired[title, base.model, result.model] = _pair(title, old, base, new, result, found.notes)
        except CoverageError as error:
            found.notes.append(f"{result.model} on {title} cannot be paired with {base.model}: {error}.")
    if not paired:
        names = (
            ", ".join(dict.fromkeys(each.dataset for each in side.document.results)) for side in (old, new)
        )
        unshared = f"{baseline} and {folder} share no dataset: one has {', and the other '.join(names)}."
        raise CoverageError(f"{' '.join(found.notes) or unshared} Evaluate both on the same samples.")
    for side, other, matched in zip((old, new), (new, old), zip(*matches, strict=True), strict=True):
        used = {each.dataset for each in matched}
        if rest := dict.fromkeys(each.dataset for each in side.document.results if each.dataset not in used):
            found.notes.append(f"Not compared, because {other.path} has no such dataset: {', '.join(rest)}.")
    found.pairs = [*paired.values(), *_group_pairs(old, new, paired, found.notes)]
    return found


def _matches(old: Document, new: Document) -> Iterator[tuple[ModelResult, ModelResult]]:
    """On each shared dataset, a model goes with the baseline's model of its name, or else with each of them.

    A dataset is known by its name, else by its version. A folder's only dataset may be another's of the same size.
    """
    singles = [len({each.dataset for each in side.results}) == 1 for side in (old, new)]
    for result in new.results:
        sized = [each for each in old.results if each.count == result.count or all(singles)]
        same = [each for each in old.results if each.dataset == result.dataset] or [
            each for each in sized if each.version == result.version or any(singles)
        ]
        for base in [each for each in same if each.model == result.model] or same:
            yield base, result


def _pair(
    title: str, old: _Folder, base: ModelResult, new: _Folder, result: ModelResult, notes: list[str]
) -> Pair:
    before = old.table(base)
    after = _aligned(new.table(result), before, is_same_version=base.version == result.version)
    contenders = (
        Contender(base.model, base, [[base]], old.samples),
        Contender(result.model, result, [[result]], new.samples),
    )
    pair = Pair(title, result.model, base.model, result.count, _tests(*contenders, title, notes))

    theirs, ours = old.settings(base), new.settings(result)
    # The first release saved no settings, and a library that one run did not import has no version there.
    optional = result.settings | base.settings if result.settings and base.settings else {}
    for name in (name for name in theirs | ours if name in optional or (name in theirs and name in ours)):
        if theirs.get(name) != ours.get(name):
            pair.settings.append(Setting(name, theirs.get(name), ours.get(name)))
    _add_parting(pair, before, after)
    _add_changes(pair, before, after)
    return pair


def _aligned(table: Table, baseline: Table, *, is_same_version: bool) -> Table:
    """The table in the baseline's order, if both have the same ids, targets and questions."""
    aligned = table.in_order_of(baseline)
    if aligned is None:
        sizes = f"{len(table.data):,} and {len(baseline.data):,}"
        raise CoverageError(f"they have different samples ({sizes}, not with the same ids)")
    labels = all("expected" in each.by_role("label") for each in (aligned, baseline))
    ours, theirs = (
        {"target": each.target if labels else each.by_role("target").get("target")}
        # A prompt is made by the settings, and an input that is a number may be the model's own.
        | {
            title: column
            for title, column in each.by_role("input").items()
            if title != "prompt" and column.type == pa.string()
        }
        for each in (aligned, baseline)
    )
    shared = [title for title, column in ours.items() if column is not None and theirs.get(title) is not None]
    if not shared and not is_same_version:
        raise CoverageError(
            "their data has different versions, and no target shows the samples to be the same"
        )
    for title in shared:
        if len(rows := _differing(ours[title], theirs[title])):
            first = baseline.data["id"][rows[0]].as_py()
            raise CoverageError(
                f"they have different samples ({title} differs on {len(rows):,}, first at id {first})"
            )
    return aligned


def _differing(ours: pa.ChunkedArray | None, theirs: pa.ChunkedArray | None) -> np.ndarray:
    """The rows in which two columns differ. The label 1 is the label "1"."""
    if ours is None or theirs is None or ours.equals(theirs):
        return np.empty(0, np.int64)
    pairs = zip(_cells(ours), _cells(theirs), strict=True)
    if ours.type == theirs.type:
        return np.flatnonzero([a != b for a, b in pairs])
    return np.flatnonzero([a != b and cell_text(a) != cell_text(b) for a, b in pairs])


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Mappings are dicts, whether saved as maps or, by the first release, as structs with null for an absent key."""
    cells: list[Any] = column.to_pylist()
    if not (pa.types.is_map(column.type) or pa.types.is_struct(column.type)):
        return cells
    return [{key: value for key, value in dict(cell or ()).items() if value is not None} for cell in cells]


def _tests(
    base: Contender, model: Contender, dataset: str, notes: list[str]
) -> dict[str, tuple[float, float, Difference]]:
    scores = {}
    for key in (key for key in model.tested.scores if key in base.tested.scores):
        before, after = base.tested.scores[key], model.tested.scores[key]
        try:
            test = model.against(base, key)
        except (CoverageError, InputError) as error:
            notes.append(f"On {dataset}, {key} was not tested. {error}")
            test = Comparison(math.nan, math.nan, math.nan, math.nan, "not tested")
        # The saved scores keep every bit, which those that were computed again may not.
        scores[key] = (
            before,
            after,
            Difference(baseline=base.model, **vars(replace(test, difference=after - before))),
        )
    if not scores:
        notes.append(f"On {dataset}, {model.model} and {base.model} share no metric.")
    return scores


def _group_pairs(
    old: _Folder, new: _Folder, paired: dict[tuple[str, str, str], Pair], notes: list[str]
) -> Iterator[Pair]:
    """The groups that both folders have, where each of their datasets could be paired."""
    theirs, ours = (
        [
            (name, mode, each)
            for (name, _, mode), rivals in group_contenders(side.document, side.samples).items()
            for each in rivals
        ]
        for side in (old, new)
    )
    for name, mode, model in ours:
        for base in (each for *place, each in theirs if place == [name, mode] and each.tested.scores):
            members = [paired.get((dataset, base.model, model.model)) for dataset in _datasets(model)]
            if all(members) and _datasets(base) == _datasets(model):
                title, counts = f"{name} ({mode})", [each.changed for each in members if each]
                changed = None if None in counts else sum(filter(None, counts))
                yield Pair(
                    title,
                    model.model,
                    base.model,
                    model.tested.count,
                    _tests(base, model, title, notes),
                    changed,
                )


def _datasets(contender: Contender) -> list[str]:
    return [each.dataset for part in contender.parts for each in part]


def _add_parting(pair: Pair, before: Table, after: Table) -> None:
    """The first release saved the prompt, without the chat template, in place of the model's input."""
    columns = [each.by_role("text") | each.by_role("input") for each in (before, after)]
    title = next(
        (title for title in ("model_input", "prompt") if all(title in each for each in columns)), None
    )
    if title is None or not len(rows := _differing(columns[0][title], columns[1][title])):
        return
    texts = [cell_text(each[title][rows[0]].as_py()) for each in columns]
    at = len(os.path.commonprefix(texts))  # noqa: RUF071
    start, end = max(0, at - _CONTEXT), at + _CONTEXT
    excerpts = ("…" * (start > 0) + text[start:end] + "…" * (end < len(text)) for text in texts)
    pair.settings.append(Setting("model_input", *excerpts))
    pair.parting = (
        f"The model's input differs on {len(rows):,} of {pair.count:,} samples, "
        f"first in sample {before.data['id'][rows[0]].as_py()} after {at:,} characters."
    )


def _add_changes(pair: Pair, before: Table, after: Table) -> None:
    rows = _differing(after.prediction, before.prediction)
    pair.changed = None if after.prediction is None or before.prediction is None else len(rows)
    gains = np.zeros(len(before.data))
    shared = (
        key for key, higher in after.directions.items() if higher is not None and key in before.directions
    )
    if (key := next(shared, None)) is not None:
        with np.errstate(invalid="ignore"):
            gains = np.nan_to_num(after.scores()[key] - before.scores()[key]) * (
                1 if after.directions[key] else -1
            )
        pair.key, pair.better, pair.worse = key, int((gains > 0).sum()), int((gains < 0).sum())
    rows = rows[np.argsort(-abs(gains[rows]), kind="stable")]
    outcomes = {"better": gains[rows] > 0, "worse": gains[rows] < 0, "changed": gains[rows] == 0}
    for outcome, flags in outcomes.items():
        if outcome != "changed" or not pair.examples:
            pair.examples += [
                _example(outcome, row, before, after) for row in rows[flags][:_EXAMPLES].tolist()
            ]


def _example(outcome: str, row: int, before: Table, after: Table) -> Example:
    def answer(table: Table, column: pa.ChunkedArray | None) -> str:
        text = "" if column is None else cell_text(column[row].as_py())
        listed = table.by_role("text").get("options")
        options: Sequence[str] = [] if listed is None else listed[row].as_py() or []
        return options[int(text)] if text.isdecimal() and int(text) < len(options) else text

    inputs = (each[row].as_py() for each in after.by_role("input").values())
    question = " | ".join(each for each in inputs if isinstance(each, str))
    return Example(
        cell_text(after.data["id"][row].as_py()),
        outcome,
        question,
        answer(after, after.target),
        answer(before, before.prediction),
        answer(after, after.prediction),
    )
