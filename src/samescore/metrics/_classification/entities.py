"""Precision, recall and F1 of the entities or chunks that tags mark."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samescore._engine.metric import Catalogued, Score, undefined
from samescore._errors import RowError
from samescore._stats.statistics import Tally

_TAG = re.compile(r"O|[BIESLU](?:[-_].+)?", re.DOTALL)
#: For each strict scheme, the first letters that its tags have, and those of a whole entity.
_SCHEMES = {"BIO": ("BIO", re.compile("BI*")), "BIOES": ("BIOESLU", re.compile("[SU]|BI*[EL]"))}
_RIGHT, _PREDICTED, _TRUE = range(3)
#: Its type, first token and last token.
_Entity = tuple[str, int, int]


@dataclass(frozen=True, kw_only=True)
class EntityF1(Catalogued):
    """The F1 of entities over all sentences, as in conlleval: 2 right / (predicted + true), with precision and recall.

    A prediction and a target are lists of one tag for each token of a sentence, in IOB1, IOB2, IOBES or BILOU. An
    entity is right if its type and both its ends are. An I- tag that continues no entity of its type starts one,
    unless `strict` is given. `details` has each type's value, and its number of true entities.

    >>> EntityF1()([["B-PER", "O", "B-LOC", "O"]], [["B-PER", "O", "B-LOC", "I-LOC"]])
    Result(entity_f1=0.5, entity_precision=0.5, entity_recall=0.5, count=1)
    """

    name = "entity_f1"
    _aliases = ("seqeval", "conlleval")
    takes = "tags"
    _family = "classification"
    _inputs = "a list of tags for each sentence; the same"
    _reference = "conlleval"
    higher_is_better = True
    ragged = True

    #: Count only the entities that are well formed in this scheme, as seqeval's strict mode does: B I..., or S and
    #: B I... E. BILOU's U and L stand for S and E.
    strict: Literal["BIO", "BIOES"] | None = None

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> dict[str, Tally]:
        if target is None:
            raise RowError("target", 0, "is missing, but entity_f1 needs one.", "Pass the target.")
        kinds, sides = [], []
        for row, (guessed, given) in enumerate(zip(prediction, target, strict=True)):
            predicted, true = self._entities(guessed, "prediction", row), self._entities(given, "target", row)
            if len(guessed) != len(given):
                raise RowError(
                    "prediction", row, f"has {len(guessed)} tags, but its target has {len(given)}."
                )
            groups = {_RIGHT: sorted(predicted & true), _PREDICTED: sorted(predicted), _TRUE: sorted(true)}
            kinds.append([kind for group in groups.values() for kind, _, _ in group])
            sides.append([side for side, group in groups.items() for _ in group])
        return {"entities": Tally(kinds, sides)}

    def value(self, totals: Mapping[str, Any]) -> dict[str, Score]:
        (kinds, sides), counts = totals["entities"]._read()
        classes, places = np.unique(kinds, return_inverse=True)
        table = np.zeros((3, len(classes)), counts.dtype)
        table[sides.astype(np.int64), places] = counts
        right, predicted, true = table
        details = {
            **dict(zip(["right", "predicted", "true"], table.sum(1).tolist(), strict=True)),
            "classes": classes.tolist(),
            "support": true.tolist(),
        }

        def score(above: np.ndarray, below: np.ndarray, reason: str) -> Score:
            own = details | {"per_class": (above / np.where(below > 0, below, 1)).tolist()}
            return Score(above.sum() / below.sum(), own) if below.any() else undefined(reason, own)

        return {
            "entity_f1": score(2 * right, predicted + true, "neither side has an entity"),
            "entity_precision": score(right, predicted, "no entity was predicted"),
            "entity_recall": score(right, true, "the targets have no entity"),
        }

    def _entities(self, tags: Sequence[str], argument: str, row: int) -> set[_Entity]:
        entities = _conll_entities(tags, argument, row)
        if self.strict is None:
            return entities
        letters, whole = _SCHEMES[self.strict]
        roles = "".join(tag[0] for tag in tags)
        for tag in tags:
            if tag[0] not in letters:
                remedy = "Pass strict=BIOES."
                raise RowError(argument, row, f"has the tag {reprlib.repr(tag)}, which is not BIO.", remedy)
        return {each for each in entities if whole.fullmatch(roles, each[1], each[2] + 1)}


def _conll_entities(tags: Sequence[str], argument: str, row: int) -> set[_Entity]:
    if not isinstance(tags, list | tuple | np.ndarray):
        raise RowError(argument, row, f"is {reprlib.repr(tags)}, but a list of tags is needed.")
    spans: list[_Entity] = []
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
