"""Object detection: a model finds boxes in the images that a file of COCO annotations lists."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from samescore._data.coco import for_files
from samescore._data.dataset import Metrics, Predicted
from samescore._data.keys import Text, anchored
from samescore._data.records import RecordTable
from samescore._data.task import Answers, Problems, Samples, Source, Task, Wanted
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Metric, declaration_of, name_of
from samescore._errors import InputError, RowError, suggestion
from samescore._files import Options
from samescore._files.formats.coco import Id, read_annotations
from samescore._files.source import Source as File
from samescore._models.backend import Backend
from samescore._models.requests import Request
from samescore._tasks._head import hashed_files
from samescore._tasks._unprompted import unable

_PARTS = ("boxes", "scores", "labels")


class _ImageTable(RecordTable):
    """A row for each entry of the annotations' `images`."""

    unit = "image"

    def __init__(self, path: str, options: Options) -> None:
        super().__init__(File(path, options.encoding), options)
        self.annotations = read_annotations(path, {"boxes"}, options.encoding)
        if not (images := self.annotations.facts):
            raise InputError(f"{self.name} lists no images.")
        self.fill(images, range(1, len(images) + 1))


@dataclass(frozen=True, kw_only=True)
class _Images(Samples):
    #: Each category's name, by its id.
    categories: Mapping[Id, str]
    #: The category of each of a head's labels that has one. None if the model gives categories itself.
    ids_of_labels: Mapping[int, Id] | None = None


class ObjectDetection(Task):
    request = Request.BOXES
    usual_metrics = ("coco",)
    suits = ("detections",)

    #: The folder in which each `file_name` lies. By default, that of the annotations.
    images: Annotated[Text, anchored(lambda text, base: str(base / Path(text).expanduser()))] | None = None
    #: The data's name for each label that the model spells differently.
    categories: dict[Text, Text] | None = None

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        for key in sorted(given.keys() & {"hub", "process", "input"}):
            yield (key,), f"object_detection reads a file of COCO annotations as `data`. Leave `{key}` out."
        if not isinstance(given.get("data", ""), str | Path):
            yield ("data",), "Give one file of COCO annotations."
        yield from unable(cls, given["task"], backends)

    def misfits(self, metric: Metric, *, own_models: bool) -> Iterator[str]:
        yield from super().misfits(metric, own_models=own_models)
        if (geometry := declaration_of(metric).geometry) not in (None, "boxes"):
            yield f"{name_of(metric)} compares {geometry}, but object_detection gives only boxes."

    def table(self, path: str) -> _ImageTable:
        return _ImageTable(path, self.options())

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        return {"target": Wanted("data", ["id"]), "image": Wanted("data", ["file_name"])}

    def samples(self, source: Source) -> Samples:
        table, kept = source.values.rows.table, source.kept.tolist()
        assert isinstance(table, _ImageTable)
        annotations = table.annotations
        files = hashed_files(source, "image", "file_name", self.images, "Give their folder as `images`.")
        return _Images(
            model_input=self.model_input(len(kept), images=files),
            targets={None: [annotations.images[row] for row in kept]},
            shown={"file_name": [annotations.facts[row]["file_name"] for row in kept]},
            file_column="file_name",
            notes=annotations.notes,
            categories=annotations.categories,
        )

    def fitted(
        self, samples: Samples, metrics: Metrics, name: str, model: Backend
    ) -> tuple[Samples, Metrics]:
        assert isinstance(samples, _Images)
        super().fitted(samples, metrics, name, model)
        if model.labels is not None:
            samples = replace(samples, ids_of_labels=self._ids_of(model.labels, samples, name))
        return samples, [(label, for_files(metric)) for label, metric in metrics]

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        assert isinstance(samples, _Images)
        targets = [samples.targets[None][row] for row in output.rows]
        predictions, lossy = [], 0
        for row, (found, target) in enumerate(zip(output.prediction, targets, strict=True)):
            _check(row, found, target)
            predictions.append(_in_categories(found, samples.ids_of_labels))
            lossy += len(predictions[-1]["labels"]) < len(found["labels"])
        remark = "had boxes whose label is no category of the data, and those were left out"
        return Answers(dict.fromkeys(readings, (predictions, targets)), {remark: lossy})

    def _ids_of(self, labels: Sequence[str], samples: _Images, name: str) -> dict[int, Id]:
        """By name, since models number COCO's categories in at least two ways."""
        ids = {each.casefold(): id for id, each in samples.categories.items()}
        renamed = self.categories or {}
        for each in renamed.values():
            if each.casefold() not in ids:
                hint = suggestion(each, samples.categories.values())
                raise InputError(f"`categories` names {each!r}, which is no category of the data.{hint}")
        names = [renamed.get(label, label).casefold() for label in labels]
        found = {place: ids[each] for place, each in enumerate(names) if each in ids}
        present = {id for target in samples.targets[None] for id in target["labels"].tolist()}
        if unknown := sorted(samples.categories[id] for id in present - set(found.values())):
            spare = [label for place, label in enumerate(labels) if place not in found]
            raise InputError(
                f"{name} has no label for {', '.join(map(repr, unknown[:12]))}. Say which label means which, as "
                f"`categories: {{LABEL: {unknown[0]}}}`, or delete such objects from the annotations. "
                f"Its unused labels are: {', '.join(spare[:20]) or 'none'}."
            )
        return found


def _check(row: int, found: Any, target: Mapping[str, Any]) -> None:
    if not (isinstance(found, Mapping) and found.keys() >= set(_PARTS)):
        problem = f"is {reprlib.repr(found)}, but a dict of boxes, scores and labels is needed."
        raise RowError("prediction", row, problem)
    for side in ("width", "height"):
        if side in found and found[side] != target.get(side, found[side]):
            raise RowError(
                "target",
                row,
                f"has the {side} {target[side]!r}, but that of its file is {found[side]}, so its boxes would not "
                "fit. Give the images that were annotated.",
            )


def _in_categories(found: Mapping[str, Any], ids: Mapping[int, Id] | None) -> dict[str, Any]:
    if ids is None:
        return {part: found[part] for part in _PARTS}
    known = np.isin(found["labels"], list(ids))
    labels = np.array([ids[label] for label in found["labels"][known].tolist()])
    return {"boxes": found["boxes"][known], "scores": found["scores"][known], "labels": labels}
