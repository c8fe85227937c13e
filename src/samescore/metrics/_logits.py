"""Fitting a metric's options to a model whose predictions are known to be logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from samescore._engine.metric import BuiltIn, Metric
from samescore._engine.options import options_of, spell
from samescore._errors import InputError


def for_logits(model: str, labels: Sequence[str], metric: Metric, *, named: bool = False) -> Metric:
    """The metric with the options filled in that the user left open. `named` says that the targets are label names."""
    if not isinstance(metric, BuiltIn) or not dataclasses.is_dataclass(metric):
        return metric
    options = options_of(metric, defaults=True)
    unset = {option for option, value in options.items() if value is None}
    changes: dict[str, Any] = {}
    if options.get("scores") == "probabilities":
        raise InputError(f"{model} gives logits, but {metric.name} has scores=probabilities. Leave that out.")
    if "scores" in unset:
        changes["scores"] = "logits"
    if "threshold" in unset and (len(labels) == 1 or options.get("multilabel")):
        changes["threshold"] = 0.0
    positive = options.get("positive")
    if "classes" in unset and len(labels) > 1 and (named or isinstance(positive, str)):
        places = {label.casefold(): place for place, label in enumerate(labels)}
        place = positive if isinstance(positive, int) else places.get(str(positive).casefold())
        if place is None or place not in range(len(labels)):
            raise InputError(
                f"{metric.name} has positive={positive}, but the model's labels are {spell(labels)}."
            )
        changes |= {"classes": list(labels), "positive": labels[place]}
    if "classes" in unset and isinstance(options["ignore_index"], str):
        changes["ignore_index"] = -1
    return dataclasses.replace(metric, **changes)
