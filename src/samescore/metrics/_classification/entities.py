"""Precision, recall and F1 of the entities or chunks that tags mark."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samescore._engine.metric import Catalogued, Score, undefined
from samescore._errors import RowError
from samescore._stats.statistics import Sum

_TAG = re.compile(r"O|[BIESLU](?:[-_].+)?", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class EntityF1(Catalogued):
    """The F1 of entities over all sentences, as in conlleval: 2 right / (predicted + true), with precision and recall.

    A prediction and a target are lists of one tag for each token of a sentence, in IOB1, IOB2, IOBES or BILOU. An
    entity is right if its type and both its ends are. An I- tag that continues no entity of its type starts one.

    >>> EntityF1()([["B-PER", "O", "B-LOC", "O"]], [["B-PER", "O", "B-LOC", "I-LOC"]])
    Result(entity_f1=0.5, entity_precision=0.5, entity_recall=0.5, count=1)
    """

    name = "entity_f1"
    takes = "tags"
    _family = "classification"
    _inputs = "a list of tags for each sentence; the same"
    _reference = "conlleval"
    higher_is_better = True
    ragged = True

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> dict[str, Sum]:
        if target is None:
            raise RowError("target", 0, "is missing, but entity_f1 needs one.", "Pass the target.")
        counts = []
        for row, (guessed, given) in enumerate(zip(prediction, target, strict=True)):
            predicted, true = _entities(guessed, "prediction", row), _entities(given, "target", row)
            if len(guessed) != len(given):
                raise RowError(
                    "prediction", row, f"has {len(guessed)} tags, but its target has {len(given)}."
                )
            counts.append([len(predicted & true), len(predicted), len(true)])
        return {"entities": Sum(np.array(counts))}

    def value(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        right, predicted, true = totals["entities"].sum.tolist()
        details = {"right": right, "predicted": predicted, "true": true}
        ratios = {
            "entity_f1": (2 * right, predicted + true, "neither side has an entity"),
            "entity_precision": (right, predicted, "no entity was predicted"),
            "entity_recall": (right, true, "the targets have no entity"),
        }
        return {
            key: Score(above / below, details) if below else undefined(reason, details)
            for key, (above, below, reason) in ratios.items()
        }


def _entities(tags: Sequence[str], argument: str, row: int) -> set[tuple[str, int, int]]:
    """The type, first token and last token of each entity."""
    if not isinstance(tags, list | tuple | np.ndarray):
        raise RowError(argument, row, f"is {reprlib.repr(tags)}, but a list of tags is needed.")
    spans: list[tuple[str, int, int]] = []
    is_open = False
    for place, tag in enumerate(tags):
        if not (isinstance(tag, str) and _TAG.fullmatch(tag)):
            raise RowError(
                argument, row, f"has the tag {reprlib.repr(tag)}, but one like O, B-PER or I-PER is needed."
            )
        role, kind = tag[0], tag[2:]
        if is_open and role in "IEL" and spans[-1][0] == kind:
            spans[-1] = (kind, spans[-1][1], place)
        elif role != "O":
            spans.append((kind, place, place))
        is_open = role in "BI"
    return set(spans)
