"""COCO's JSON files in `samescore score`: results, with their annotations as the references."""

from collections.abc import Sequence
from dataclasses import replace

from samescore._cli.outputs import Piece, Request, System
from samescore._engine.metric import BuiltIn, Metric, name_of
from samescore._errors import InputError, RowError, suggestion
from samescore._files.formats.coco import Detections, read_annotations, read_detections
from samescore._store.data_version import Version
from samescore.metrics._detection._base import DetectionMetric


def wants_coco(metrics: Sequence[Metric]) -> bool:
    return any(isinstance(metric, DetectionMetric) for metric in metrics)


def for_files(metric: Metric) -> Metric:
    """The metric, reading boxes as the files spell them."""
    return replace(metric, box_format="xywh") if isinstance(metric, DetectionMetric) else metric


class CocoOutputs:
    """A sample is an image of the annotations. `--by` and `--cluster` name keys of its entry in `images`."""

    def __init__(self, request: Request, metrics: Sequence[Metric]) -> None:
        _refuse_misfits(request, metrics)
        self.request = request
        geometries = {metric._geometry for metric in metrics if isinstance(metric, DetectionMetric)}
        self._annotations = read_annotations(request.references[0], geometries, request.options.encoding)
        self._slices = {key: self._slice(key) for key in request.slices}
        self._version = Version()
        self._version.add(self._annotations.images)

    def system(self, path: str) -> System:
        annotations = self._annotations
        detections = read_detections(path, annotations, self.request.options.encoding)
        size = self.request.batch_size
        pieces = [
            self._piece(detections, slice(at, at + size)) for at in range(0, len(annotations.ids), size)
        ]
        titles, notes = {key: key for key in self._slices}, annotations.notes + detections.notes
        return System(annotations.name, iter(pieces), titles, self._version, lambda: notes, len(pieces))

    def _piece(self, detections: Detections, rows: slice) -> Piece:
        def restate(error: RowError) -> InputError:
            file = detections if error.argument == "prediction" else self._annotations
            return InputError(f"{file.name} {error.problem}")

        arguments = {
            "prediction": detections.images[rows],
            "target": self._annotations.images[rows],
            "slices": {key: values[rows] for key, values in self._slices.items()},
        }
        return Piece(arguments, self._annotations.ids[rows], restate)

    def _slice(self, key: str) -> list[str]:
        facts = self._annotations.facts
        known = dict.fromkeys(name for image in facts for name in image)
        if key not in known:
            raise InputError(
                f"No image of {self._annotations.name} has {key!r}.{suggestion(key, known)} "
                f"They have: {', '.join(known) or 'nothing'}."
            )
        return [str(image.get(key, "")) for image in facts]


def _refuse_misfits(request: Request, metrics: Sequence[Metric]) -> None:
    name = next(metric.name for metric in metrics if isinstance(metric, DetectionMetric))
    for metric in metrics:
        if isinstance(metric, BuiltIn) and not isinstance(metric, DetectionMetric):
            raise InputError(
                f"{name} reads COCO's JSON files, which {name_of(metric)} cannot. Score them apart."
            )
    if len(request.references) != 1:
        raise InputError(f"{name} needs one file of COCO annotations, as in --references instances.json.")
    flags = {
        "--prediction": request.prediction,
        "--target": request.target,
        "--source": request.source,
        "--id": request.id,
        "--input": request.inputs,
        "--weight": request.weight,
    }
    if given := [flag for flag, value in flags.items() if value]:
        raise InputError(
            f"{name} reads COCO's JSON files, which have no columns. Leave out {', '.join(given)}."
        )
