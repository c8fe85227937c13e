"""AVA: Pascal VOC for the actions in the key frames of videos, against an annotation file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore import metrics
from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError
from samescore._files import Field, Kind, Options, open_lines, open_table, read
from samescore._files.source import Source
from samescore.integrations.mmeval._adapter import Adapter, Results, entry, host
from samescore.integrations.mmeval._measured import Columns, Measured, Translation

_ACTION_ID = re.compile(r"\b(?:label_)?id\s*:\s*(\d+)")
_BOX = ("x1", "y1", "x2", "y2", "action")


@dataclass(eq=False)
class AVAMeanAP(Adapter):
    """AVA's mean average precision at an IoU of 0.5, from 0 to 1. `num_classes` has no effect.

    A prediction has a `video_id`, a `timestamp` and `outputs`: for each action, rows of x1, y1, x2, y2 and a score.
    As in MMEval, these are rounded to three decimals, and boxes without an area are dropped.
    """

    ann_file: str
    label_file: str
    exclude_file: str | None = None
    num_classes: int = 81
    custom_classes: Sequence[int] | None = None
    verbose: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._actions = _read_actions(self.label_file)
        if self.custom_classes is not None:
            if unknown := set(self.custom_classes) - self._actions:
                raise InputError(f"custom_classes has {min(unknown)}, which is not in {self.label_file}.")
            self._actions = set(self.custom_classes)
        self._excluded = set() if self.exclude_file is None else set(_read_rows(self.exclude_file, ())[0])
        self._targets: dict[str, list[list[float]]] = defaultdict(list)
        for frame, *box in zip(*_read_rows(self.ann_file, _BOX), strict=True):
            if not (box[0] <= box[2] and box[1] <= box[3]):
                raise InputError(
                    f"{self.ann_file} has the box {box[:4]} for {frame}, whose size is negative."
                )
            if box[4] in self._actions and frame not in self._excluded:
                self._targets[frame].append(box)

    def add(self, predictions: Any) -> None:  # type: ignore[override]
        self._add(predictions=predictions)

    def compute_metric(self, results: list[Any]) -> dict[Any, Any]:
        parts = [whole := Measured.join(results, self._advice)]
        if whole.tables:
            seen = set(np.asarray(whole.tables["boxes"].ids).tolist())
            if unseen := [frame for frame in self._targets if frame not in seen]:
                self.logger.warning(
                    f"{self.name}: {len(unseen):,} frames of {self.ann_file} were never added. "
                    "Their actions count as missed."
                )
                missed = self._paired(unseen, [np.empty((0, 6))] * len(unseen))
                parts.append(Measured.of(len(unseen), missed, self._metric_sets()))
        return super().compute_metric(parts)

    def _metrics(self) -> dict[str, Metric]:
        return {"boxes": metrics.Voc()}

    def _translate(self, *columns: Any) -> Translation:
        (predictions,) = columns
        frames = [_frame_of(predictions, row) for row in range(len(predictions))]
        found = [self._detections(predictions, row) for row in range(len(predictions))]
        return self._paired(frames, found)

    def _paired(self, frames: list[str], detections: list[np.ndarray]) -> Translation:
        found, wanted = [], []
        for frame, rows in zip(frames, detections, strict=True):
            kept = rows[:0] if frame in self._excluded else rows
            targets = np.array(self._targets.get(frame, ())).reshape(-1, 5)
            found.append({"boxes": kept[:, :4], "scores": kept[:, 4], "labels": kept[:, 5].astype(np.int64)})
            wanted.append({"boxes": targets[:, :4], "labels": targets[:, 4].astype(np.int64)})
        return Translation({"boxes": Columns(found, wanted)}, ids=np.array(frames, object))

    def _detections(self, predictions: Any, row: int) -> np.ndarray:
        """Rows of x1, y1, x2, y2, score and action."""
        outputs = entry(predictions, "predictions", row, "outputs")
        actions = self.custom_classes or range(1, len(outputs) + 1)
        if len(outputs) > len(actions):
            problem = f"has outputs for {len(outputs):,} actions, but custom_classes has {len(actions):,}."
            raise RowError("predictions", row, problem)
        rows = []
        for action, given in zip(actions, outputs, strict=False):
            boxes = host(given, "outputs")
            if boxes.size and (boxes.shape[1:] != (5,) or boxes.dtype.kind not in "iuf"):
                problem = f"has outputs of the shape {boxes.shape}, but each action needs numbers (n, 5)."
                raise RowError("predictions", row, problem)
            if action in self._actions:
                rows += [[*(round(value, 3) for value in box), action] for box in boxes.tolist()]
        table = np.array(rows, np.float64).reshape(-1, 6)
        return table[~(table[:, :2] >= table[:, 2:4]).any(1)]

    def _report(self, results: Results) -> dict[str, float]:
        report = {"mAP@0.5IOU": results["boxes"]["voc"]}
        if self.verbose:
            details = results["boxes"].details["voc"]
            actions = (f"action {action}" for action in details["classes"])
            self._show(report | dict(zip(actions, details["per_class"], strict=True)))
        return report


def _frame_of(predictions: Any, row: int) -> str:
    video, timestamp = (entry(predictions, "predictions", row, key) for key in ("video_id", "timestamp"))
    try:
        return _frame(video, timestamp)
    except (OverflowError, TypeError, ValueError):
        raise RowError(
            "predictions", row, f"has the timestamp {timestamp!r}, but a number is needed."
        ) from None


def _frame(video: Any, timestamp: Any) -> str:
    return f"{video},{float(timestamp):.15g}"


def _read_actions(path: str) -> set[int]:
    """The ids in a label map, which is in protobuf's text format."""
    lines = read({"line": Field(open_lines(path), "1", "text")})["line"]
    actions = {int(number) for line in lines for number in _ACTION_ID.findall(line.partition("#")[0])}
    if not actions:
        raise InputError(f"{path} has no line such as 'id: 1'. Pass AVA's action list, a .pbtxt file.")
    return actions


def _read_rows(path: str, numbers: Sequence[str]) -> list[list[Any]]:
    """The columns of a CSV file without a header: each row's frame, and then the numbers that follow it."""
    source = Source(path)
    if not source.start.strip():
        return [[] for _ in range(1 + len(numbers))]
    kinds: dict[str, Kind] = {"video": "text", "timestamp": "numbers", **dict.fromkeys(numbers, "numbers")}
    places = [str(place) for place in range(1, len(kinds) + 1)]
    table = open_table(source, Options(header=False), places)
    rows = read({name: Field(table, place, kinds[name]) for place, name in zip(places, kinds, strict=True)})
    frames = list(map(_frame, (video.strip() for video in rows["video"]), rows["timestamp"]))
    return [frames, *(rows[name].tolist() for name in numbers)]
