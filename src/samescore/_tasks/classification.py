"""Classification: a model's head gives a logit for each class of a text, a pair of texts or an image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samescore._data import hub
from samescore._data.dataset import Metrics
from samescore._data.task import Samples, Source
from samescore._engine.declaration import COLUMNS
from samescore._engine.metric import declaration_of
from samescore._errors import RowError
from samescore._models.backend import Backend
from samescore._models.requests import Request
from samescore._tasks._head import HeadTask


class Classification(HeadTask):
    request = Request.LOGITS
    usual_metrics = ("accuracy",)
    suits = ("labels", "scores", "rankings")
    reading = COLUMNS["labels"]

    def samples(self, source: Source) -> Samples:
        samples, field = super().samples(source), source.values.fields["target"]
        if len(self.target) > 1:
            return samples
        table, [index] = field.table, field.indices
        names = (
            hub.classes_of(table.source.path, table.columns[index])
            if self.hub and table is source.values.rows.table
            else table.class_names.get(index, [])
        )
        return replace(samples, classes=names)

    def fitted(
        self, samples: Samples, metrics: Metrics, name: str, model: Backend
    ) -> tuple[Samples, Metrics]:
        """Tell the metrics that the scores are logits, and turn label names into positions among the model's."""
        from samescore.metrics._logits import for_logits

        super().fitted(samples, metrics, name, model)
        if (labels := model.labels) is None or self.reading not in samples.targets:
            return samples, metrics
        samples, target = replace(samples, score_type="logits"), samples.targets[self.reading]
        fitted = [
            (label, for_logits(name, labels, each, named=isinstance(target, list))) for label, each in metrics
        ]
        options = [declaration_of(metric).class_options or {} for _, metric in metrics]
        if np.ndim(target) > 1 or any(each.get("classes") for each in options):
            return samples, fitted  # Several labels for each row, or the user has named the classes.
        ignored = {each.get("ignore_index") for each in options} - {None}
        positions = _positions(labels, target, ignored, samples.classes)
        return replace(samples, targets={**samples.targets, self.reading: positions}), fitted


def _positions(labels: Sequence[str], target: Any, ignored: set[Any], classes: Sequence[str]) -> np.ndarray:
    """A number is a position among the labels, unless the data's `classes` name it or the labels are numbers."""
    places = {label.casefold(): place for place, label in enumerate(labels)}
    numerals = all(label.lstrip("-").isdecimal() for label in labels) and len(labels) > 1
    if classes and len(places) == len(labels) and all(each.casefold() in places for each in classes):
        known = {str(number): places[each.casefold()] for number, each in enumerate(classes)}
    elif isinstance(target, list) or numerals:
        known = places
    else:
        known = {str(place): place for place in range(max(2, len(labels)))}
    known |= {str(label).casefold(): label if isinstance(label, int) else -1 for label in ignored}
    given = target if isinstance(target, list) else target.tolist()
    for row, label in enumerate(given):
        if str(label).casefold() not in known:
            listing = ", ".join(f"{place} ({name})" for place, name in enumerate(labels[:20]))
            raise RowError("target", row, f"is {label!r}, but the model's labels are {listing}.")
    return np.array([known[str(label).casefold()] for label in given])
