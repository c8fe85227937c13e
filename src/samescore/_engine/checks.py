"""Checks that notice when the data contradicts the way it is being read. They add notes, and change no score.

A metric lists its checks in `_input_checks`. A check collects a small set of strings as evidence. Sets merge by
union, so the notes do not depend on batches, their order, repeated samples or the number of processes. Most
checks are ruled out by the first batch of clean data, and cost nothing from then on.
"""

import inspect
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from samescore._arrays import Array
from samescore._engine.batch import Batch

#: None means that the suspicion is ruled out, whatever other batches hold.
Evidence = set[str] | None
#: By a check's name, the rows of a batch on an accelerator that it has flagged.
Flags = list[tuple[str, Array]]

_CHECKS: dict[str, "InputCheck"] = {}
# A word of ASCII, or any other letter alone, since some scripts have no spaces.
_WORD = re.compile(r"[a-z0-9]+|\w")


class InputCheck(ABC):
    """One suspicion about the input. States store its evidence under the name of the class."""

    def __init_subclass__(cls) -> None:
        if not inspect.isabstract(cls):
            _CHECKS[cls.__name__] = cls()

    @abstractmethod
    def evidence(self, batch: Batch) -> Evidence:
        """What a batch that the metric accepted shows. It may be on an accelerator, and must not be waited for."""

    def bounded(self, evidence: set[str]) -> Evidence:
        """As little of the evidence as gives the same note, now and after any further batches."""
        return evidence

    @abstractmethod
    def note(self, evidence: set[str]) -> str | None:
        """What was seen, and what settles it."""


class RowCheck(InputCheck):
    """A suspicion that any one row confirms. So it can be checked on an accelerator, and read later."""

    @abstractmethod
    def flagged(self, batch: Batch) -> Array:
        """A bool for each row."""

    def evidence(self, batch: Batch) -> Evidence:
        return _any(self.flagged(batch))


class InputEvidence:
    """What the checks have found in the batches so far."""

    def __init__(self) -> None:
        #: None if some samples came from a state that was saved without evidence.
        self._found: dict[str, Evidence] | None = {}

    def add(self, batch: Batch, checks: Iterable[str]) -> Flags:
        """`checks` has the names of those to run. Give the flags to `add_flags` once they are on the host."""
        flags = []
        for name in checks:
            if batch.device is not None and isinstance(check := _CHECKS[name], RowCheck):
                flags.append((name, check.flagged(batch)))
            elif self._found is not None and self._found.get(name, ()) is not None:
                self._unite(name, _CHECKS[name].evidence(batch))
        return flags

    def add_flags(self, flags: Flags, rows: np.ndarray) -> None:
        for name, flagged in flags:
            self._unite(name, _any(flagged[rows]))

    def merge(self, other: "InputEvidence") -> None:
        if other._found is None:
            self._found = None
        for name, evidence in (other._found or {}).items():
            self._unite(name, evidence)

    def notes(self) -> list[str]:
        found = sorted((self._found or {}).items())
        notes = (_CHECKS[name].note(evidence) for name, evidence in found if evidence and name in _CHECKS)
        return [note for note in notes if note]

    def encode(self) -> dict[str, list[str] | None] | None:
        if self._found is None:
            return None
        return {name: None if each is None else sorted(each) for name, each in sorted(self._found.items())}

    @classmethod
    def decode(cls, tree: Any) -> Self:
        self = cls()
        self._found = (
            None
            if tree is None
            else {name: None if each is None else set(map(str, each)) for name, each in tree.items()}
        )
        return self

    def _unite(self, name: str, evidence: Evidence) -> None:
        if self._found is None:
            return
        known = self._found.get(name, set())
        if known is None or evidence is None:
            self._found[name] = None
        else:
            known |= evidence
            self._found[name] = _CHECKS[name].bounded(known) if name in _CHECKS else known


def slice_notes(slices: Mapping[str, Iterable[Any]]) -> list[str]:
    """A note for each column that has values which differ only in case or spacing."""
    notes: dict[str, str] = {}
    for column, values in sorted(slices.items()):
        spellings: dict[str, str] = {}
        for value in sorted(each for each in values if isinstance(each, str)):
            if (other := spellings.setdefault(" ".join(value.casefold().split()), value)) != value:
                notes.setdefault(column, f"{other!r} and {value!r} count as different slices of {column!r}.")
    return list(notes.values())


class NoSharedLabel(InputCheck):
    """No predicted label or id occurs among the targets. The evidence is the values of both sides."""

    _MAX_VALUES: ClassVar[int] = 2000
    _NOTE: ClassVar[str] = (
        "No predicted value occurs among the targets: the predictions hold {}, and the targets {}. "
        "Check that these are the right columns, and that both name things in the same way."
    )

    def evidence(self, batch: Batch) -> Evidence:
        if batch.device is not None or "target" not in batch.columns:
            return None
        sides: tuple[set[Any], set[Any]] = (set(), set())
        streams = [self._values(batch.columns[name]) for name in ("prediction", "target")]
        while any(parts := [list(islice(values, 16)) for values in streams]):
            if not all(isinstance(value, str | int | np.integer) for part in parts for value in part):
                return None
            for side, part in zip(sides, parts, strict=True):
                side.update(part)
            if sides[0] & sides[1] or sum(map(len, sides)) > self._MAX_VALUES:
                return None
        return {
            f"{mark}{'s' + value if isinstance(value, str) else f'i{int(value)}'}"
            for mark, side in zip("pt", sides, strict=True)
            for value in side
        }

    def bounded(self, evidence: set[str]) -> Evidence:
        # Beside names, integers are positions in `classes=`.
        is_mixed = len({each[1:2] for each in evidence}) > 1
        is_shared = len({each[1:] for each in evidence}) < len(evidence)
        return None if is_mixed or is_shared or len(evidence) > self._MAX_VALUES else evidence

    def note(self, evidence: set[str]) -> str | None:
        sides = [
            sorted(
                repr(each[2:42]) if each[1:2] == "s" else each[2:] for each in evidence if each[:1] == mark
            )
            for mark in "pt"
        ]
        if min(map(len, sides)) < 1 or len(sides[1]) < 2:  # A model may simply be wrong about one class.
            return None
        return self._NOTE.format(*(", ".join(side[:3]) + ", ..." * (len(side) > 3) for side in sides))

    def _values(self, column: Any) -> Iterator[Any]:
        return _leaves(column)


class NoSharedWord(NoSharedLabel):
    _NOTE = (
        "The outputs share no word with the references: they hold {}, and the references {}. "
        "Check that these are the right files and columns."
    )

    def _values(self, column: Any) -> Iterator[str]:
        return (word[0] for text in _leaves(column) for word in _WORD.finditer(text.casefold()))


class AmbiguousClassAxis(InputCheck):
    """Class scores whose second and last axes are equally long, in every batch."""

    def evidence(self, batch: Batch) -> Evidence:
        scores, target = (_shape(batch.columns.get(name)) for name in ("prediction", "target"))
        is_ambiguous = len(scores) == len(target) + 1 > 2 and len(set(scores[1:])) == 1 and scores[1] > 1
        if is_ambiguous and isinstance(samples := batch.columns["prediction"], list | tuple):
            is_ambiguous = all(_shape(each) == scores[1:] for each in samples)  # Ragged lists leave no doubt.
        return {", ".join(map(str, scores[1:]))} if is_ambiguous else None

    def bounded(self, evidence: set[str]) -> Evidence:
        return evidence if len(evidence) == 1 else None

    def note(self, evidence: set[str]) -> str:
        return (
            f"The class scores have the shape (N, {min(evidence)}), and the last axis was taken for the classes. "
            "If they come second, as for torch's cross_entropy, pass np.moveaxis(scores, 1, -1)."
        )


class TabbedReferences(InputCheck):
    """Every reference holds a tab, and no output does."""

    def evidence(self, batch: Batch) -> Evidence:
        outputs, references = (_leaves(batch.columns[name]) for name in ("prediction", "target"))
        is_tabbed = all("\t" in text.strip() for text in references) and not any(
            "\t" in text for text in outputs
        )
        return {"tab"} if is_tabbed else None

    def note(self, evidence: set[str]) -> str:
        return (
            "Every reference holds a tab, and was scored as one text. If tabs separate several references, "
            "pass --num-refs, or in Python a list for each sample."
        )


class EmptyReference(InputCheck):
    """An empty reference is the closest in length to any short output, which then escapes BLEU's brevity penalty."""

    def evidence(self, batch: Batch) -> Evidence:
        column = batch.columns["target"]
        # The usual cases are settled without a loop in Python, which would take a tenth of BLEU's time.
        if hasattr(column, "texts"):
            is_fine = len(column.texts) == len(column) or all(column.texts)
        else:
            types = set(map(type, column))
            is_fine = types == {str} or (types == {list} and all(map(all, column)))
        samples = () if is_fine else (list(_leaves([sample])) for sample in column)
        return {"empty" for texts in samples if len(texts) > 1 and "" in texts}

    def note(self, evidence: set[str]) -> str:
        return (
            "Some samples have an empty reference beside others. As in sacreBLEU, its length of 0 counts, which "
            "can lift BLEU's brevity penalty. To leave a reference out, give None, or null in JSON."
        )


class TokenizedOutputs(InputCheck):
    """As in sacreBLEU, 100 outputs end in a period that stands alone. The evidence is their hashes.

    One output that ends in a long word with its period attached shows that no tokenizer was at work.
    """

    _ENOUGH: ClassVar[int] = 100

    def evidence(self, batch: Batch) -> Evidence:
        hashes = set()
        for text in _leaves(batch.columns["prediction"]):
            if text.endswith(" ."):
                hashes.add(str(zlib.crc32(text.encode(errors="replace"))))
            elif text.endswith((".", "。")) and text[-7:-1].isalpha() and len(text) > 6:
                return None
        return hashes

    def bounded(self, evidence: set[str]) -> Evidence:
        return set(sorted(evidence)[: self._ENOUGH])

    def note(self, evidence: set[str]) -> str | None:
        if len(evidence) < self._ENOUGH:
            return None
        return (
            f"{self._ENOUGH} or more outputs end in ' .', so they look tokenized. BLEU tokenizes by itself, and is "
            "comparable only on plain text. Detokenize them, or use bleu(tokenizer=none) if this is meant."
        )


def _any(flagged: np.ndarray) -> Evidence:
    return {"seen"} if flagged.any() else set()


def _leaves(column: Any) -> Iterator[Any]:
    """The single values of a column, at any depth and without None. Of a mapping, its keys."""
    if isinstance(column, np.ndarray):
        for start in range(0, column.size, 256):
            yield from column.flat[start : start + 256].tolist()
        return
    for item in getattr(column, "texts", column):  # `References` holds its texts in one list.
        if isinstance(item, str):
            yield item
        elif isinstance(item, np.ndarray | Sequence | Mapping | set | frozenset):
            yield from _leaves(item)
        elif item is not None:
            yield item


def _shape(column: Any) -> tuple[int, ...]:
    """The shape of an array, or that of nested lists by their first items."""
    if isinstance(column, list | tuple):
        return (len(column), *_shape(column[0])) if column else (0,)
    return tuple(getattr(column, "shape", ()))
