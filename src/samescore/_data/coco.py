"""COCO's JSON files as datasets whose predictions exist: results, with their annotations as the references."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samescore._data.dataset import Dataset, Graded, Metrics, Predicted
from samescore._data.output_files import OutputFiles
from samescore._engine.metric import declaration_of, name_of
from samescore._errors import InputError, RowError, suggestion
from samescore._files.formats.coco import Annotations, read_annotations, read_detections
from samescore._store.data_version import Version
from samescore._store.digests import digests
from samescore._store.fingerprint import fingerprint

if TYPE_CHECKING:
    from samescore._models.backend import Backend

_BATCH = 64


def read_coco(files: OutputFiles, metrics: Metrics, specs: Sequence[str]) -> list[Dataset]:
    _refuse_misfits(files, metrics)
    geometries = {found for _, metric in metrics if (found := declaration_of(metric).geometry)}
    annotations = read_annotations(files.references[0], geometries, files.options.encoding)
    fitted = [(label, for_files(metric)) for label, metric in metrics]
    return [_Detections(path, files, annotations, fitted, specs) for path in files.outputs]


class _Detections(Dataset):
    """A sample is an image of the annotations. `--by` and `--cluster` name keys of its entry in `images`."""

    task = "score"

    def __init__(
        self,
        path: str,
        files: OutputFiles,
        annotations: Annotations,
        metrics: Metrics,
        specs: Sequence[str],
    ) -> None:
        self.name, self.size, self.metrics, self.specs = (
            annotations.name,
            len(annotations.ids),
            metrics,
            specs,
        )
        self.by, self.cluster = files.by, files.cluster
        self._path, self._files, self._annotations = path, files, annotations
        self._slices = {key: _slice(annotations, key) for key in files.slices}
        version = Version()
        version.add(annotations.images)
        self.version = str(version)

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        paths = [Path(self._path), Path(self._files.references[0])]
        # A pipe cannot be read again, so its results never serve another run.
        return fingerprint(
            digests(paths) if all(map(Path.is_file, paths)) else uuid.uuid4().hex, repr(self._files)
        )

    def graded(self, name: str, model: "Backend | None", outputs: Iterable[Predicted]) -> Iterator[Graded]:
        annotations = self._annotations
        detections = read_detections(self._path, annotations, self._files.options.encoding)
        self.notes = annotations.notes + detections.notes
        readings = {self.reading_of(metric) for _, metric in self.metrics}

        def restate(error: RowError) -> InputError:
            return InputError(
                f"{(detections if error.argument == 'prediction' else annotations).name} {error.problem}"
            )

        for rows in (slice(start, start + _BATCH) for start in range(0, self.size, _BATCH)):
            yield Graded(
                rows=range(self.size)[rows],
                columns=dict.fromkeys(readings, (detections.images[rows], annotations.images[rows])),
                restate=restate,
                ids=annotations.ids[rows],
                slices={key: values[rows] for key, values in self._slices.items()},
            )


def for_files(metric: Any) -> Any:
    """The metric, reading boxes as the files spell them."""
    return replace(metric, box_format="xywh") if declaration_of(metric).geometry else metric


def _slice(annotations: Annotations, key: str) -> list[str]:
    known = dict.fromkeys(name for image in annotations.facts for name in image)
    if key not in known:
        raise InputError(
            f"No image of {annotations.name} has {key!r}.{suggestion(key, known)} "
            f"They have: {', '.join(known) or 'nothing'}."
        )
    return [str(image.get(key, "")) for image in annotations.facts]


def _refuse_misfits(files: OutputFiles, metrics: Metrics) -> None:
    declared = {name_of(metric): declaration_of(metric) for _, metric in metrics}
    name = next(name for name, each in declared.items() if each.geometry)
    for other, each in declared.items():
        if each.built_in and not each.geometry:
            raise InputError(f"{name} reads COCO's JSON files, which {other} cannot. Score them apart.")
    if len(files.references) != 1:
        raise InputError(f"{name} needs one file of COCO annotations, as in --references instances.json.")
    flags = {
        "--prediction": files.prediction,
        "--target": files.target,
        "--source": files.source,
        "--id": files.id,
        "--input": files.inputs,
        "--weight": files.weight,
        "--extract": files.extract,
        "--repeats-by": files.repeats_by,
    }
    if given := [flag for flag, value in flags.items() if value]:
        raise InputError(
            f"{name} reads COCO's JSON files, which have no columns. Leave out {', '.join(given)}."
        )
