"""Metrics and targets in the terms of a model's head, of which only the labels need be known."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from samescore._engine.metric import BuiltIn, Metric
from samescore._engine.options import spell
from samescore._errors import InputError, RowError


def check_outputs(name: str, labels: Sequence[str], target: Any) -> None:
    """For regression."""
    outputs = int(np.prod(np.shape(target)[1:]))
    if outputs != len(labels):
        raise InputError(
            f"{name} has {len(labels)} outputs, but the target has {outputs}. "
            "If they are classes, pass `task: classification`."
        )


def fit(
    name: str, labels: Sequence[str], metrics: Sequence[Metric], target: Any, classes: Sequence[str] = ()
) -> tuple[list[Metric], Any]:
    """Tell the metrics that the scores are logits, and turn the model's label names into positions.

    `classes` are the data's own names for its numbers. Where the model knows them all, they decide.
    """
    named = isinstance(target, list)
    fitted = [for_logits(name, labels, metric, named=named) for metric in metrics]
    if np.ndim(target) > 1 or any(getattr(metric, "classes", None) for metric in metrics):
        return fitted, target  # Several labels for each row, or the user has named the classes.
    ignored = {getattr(metric, "ignore_index", None) for metric in metrics} - {None}
    return fitted, _positions(labels, target, ignored, classes)


def for_logits(name: str, labels: Sequence[str], metric: Metric, *, named: bool = False) -> Metric:
    if not isinstance(metric, BuiltIn) or not dataclasses.is_dataclass(metric):
        return metric
    options: dict[str, Any] = {
        field.name: getattr(metric, field.name) for field in dataclasses.fields(metric)
    }
    changes: dict[str, Any] = {}
    if options.get("scores") == "probabilities":
        raise InputError(f"{name} gives logits, but {metric.name} has scores=probabilities. Leave that out.")
    if options.get("scores", "") is None:
        changes["scores"] = "logits"
    one_each = len(labels) == 1 or options.get("multilabel")
    if one_each and options.get("threshold", "") is None:
        changes["threshold"] = 0.0
    positive = options.get("positive")
    if options.get("classes", "") is None and len(labels) > 1 and (named or isinstance(positive, str)):
        place = positive if isinstance(positive, int) else _places(labels).get(str(positive).casefold())
        if place is None or place not in range(len(labels)):
            raise InputError(
                f"{metric.name} has positive={positive}, but the model's labels are {spell(labels)}."
            )
        changes |= {"classes": list(labels), "positive": labels[place]}
    if isinstance(options.get("ignore_index"), str) and options["classes"] is None:
        changes["ignore_index"] = -1
    return dataclasses.replace(metric, **changes)


def _places(labels: Sequence[str]) -> dict[str, int]:
    return {label.casefold(): place for place, label in enumerate(labels)}


def _positions(labels: Sequence[str], target: Any, ignored: set[Any], classes: Sequence[str]) -> np.ndarray:
    """Numbers are positions among the labels, unless the labels are named by numbers themselves."""
    places = _places(labels)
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
