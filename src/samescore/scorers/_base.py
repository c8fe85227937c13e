"""What the built-in scorers share: their options, reading a batch of text, loading, and notes."""

import importlib.util
import re
import reprlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samescore._arrays import listed
from samescore._comm import choose_device
from samescore._engine.batch import Batch
from samescore._engine.metric import BuiltIn, Measurement, Score, identity_of, undefined
from samescore._engine.scorer import Scorer, opened_once
from samescore._errors import DeviceError, InputError, RowError, install
from samescore._stats.statistics import Statistic, Sum
from samescore.metrics._text.references import References

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

_SURROGATE = re.compile("[\ud800-\udfff]")
_LETTER, _LATIN = re.compile(r"[^\W\d_]"), re.compile("[A-Za-z\u00c0-\u024f\u1e00-\u1eff]")


class Scored(NamedTuple):
    """Each sample's scores, (N, keys), and whether any of its texts was cut."""

    scores: Floats
    cut: Flags


@dataclass(frozen=True, kw_only=True)
class TextScorer(BuiltIn, Scorer):
    """A prediction is a string. A target is a string, or a list of that sample's references."""

    takes = "text"
    _family = "model-backed"
    _inputs = "text; one or more references"
    higher_is_better: ClassVar[bool | None] = True
    #: Models that know only English, and so deserve a note on text in another script.
    _english_models: ClassVar[Sequence[str]] = ()

    model: str
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    batch_size: int = field(default=32, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        super().__post_init__()
        if self.batch_size < 1:
            raise InputError(f"{self.name}: batch_size is {self.batch_size}, but it must be 1 or more.")

    def __init_subclass__(cls) -> None:
        if vars(cls).keys() & {"load", "score"}:  # The measurement would pass over a user's own.
            for method in ("measure", "value"):
                setattr(cls, method, vars(cls).get(method, getattr(Scorer, method)))

    @abstractmethod
    def _recipe(self) -> tuple[Any, ...]:
        """A function that opens the model, and the arguments that it takes before the dtype and the device."""

    @abstractmethod
    def _run(self, model: Any, batch: Batch) -> Scored: ...

    def load(self, device: str) -> Any:
        """Open the model now rather than at the first batch, and stay on this device."""
        model = self._model(choose_device(device))
        object.__setattr__(self, "device", device)
        return model

    def _model(self, device: str) -> Any:
        for package in ("torch", "transformers"):
            if importlib.util.find_spec(package) is None:
                raise InputError(f"{self.name} needs {package}. {install('models')}")
        return opened_once(*self._recipe(), self.dtype, device)

    def score(self, prediction: Any, target: Any = None, inputs: Mapping[str, Any] | None = None) -> Any:
        """Each sample's own score, as an array; or a mapping of such, if there are several result keys."""
        scores = self._scored(Batch(prediction, target, inputs)).scores
        return scores[:, 0] if scores.shape[1] == 1 else dict(zip(self._keys(), scores.T, strict=True))

    def _scored(self, batch: Batch) -> Scored:
        if not batch.read(predictions):
            return Scored(np.zeros((0, len(self._keys()))), np.zeros(0, np.bool_))
        device = self.device
        model = self._model(device)
        import torch

        from samescore._models.hf.precision import full_float32

        try:
            # A training loop's autocast or TF32 would otherwise overrule `dtype`.
            with (
                torch.inference_mode(),
                full_float32(),
                torch.autocast(device.partition(":")[0], enabled=False),
            ):
                scored = self._run(model, batch)
        except torch.cuda.OutOfMemoryError as error:
            raise DeviceError(
                f"{self.name} ran out of memory on {device} with batch_size={self.batch_size} and "
                f"dtype={self.dtype}. Lower batch_size, or use bfloat16."
            ) from error
        problem = f"has no finite score: {self.model} overflows in {self.dtype}, or its weights are damaged."
        batch.refuse("prediction", ~np.isfinite(scored.scores).all(1), problem, remedy="")
        return scored

    def _notes(self) -> list[str]:
        return []

    def _measurements(self) -> Sequence[Measurement]:
        return [_ModelMeasurement(self)]

    def _many_scores(
        self, sums: Mapping[str, Floats], weights: Floats, *, alone: bool
    ) -> Mapping[str, Floats]:
        return dict(zip(self._keys(), sums["scores"].T / weights, strict=True))

    def _scores(self, totals: Mapping[str, Any]) -> Mapping[str, Score | float]:
        census = totals["census"]
        if not census.weight:
            return dict.fromkeys(self._keys(), undefined("all weights are zero"))
        remarks = (
            "had a text that is too long for the model, and was cut at its end",
            "had an empty output, which is scored like any other",
            f"had an output in another script than Latin, but {self.model} is a model of English. "
            "Name a multilingual one with model=",
        )
        notes = self._notes()
        for remark, count, share in zip(remarks, census.sum, census.mean, strict=True):
            if count and isinstance(census.weight, int):
                notes.append(f"{count:,} of {census.weight:,} samples {remark}.")
            elif count:
                notes.append(f"samples with {share:.1%} of the weight {remark}.")
        return {
            key: Score(mean, None, () if place else notes)
            for place, (key, mean) in enumerate(zip(self._keys(), totals["scores"].mean, strict=True))
        }


@dataclass(frozen=True)
class _ModelMeasurement(Measurement):
    scorer: TextScorer

    @property
    def key(self) -> str:
        return identity_of(self.scorer)

    def measure(self, batch: Batch) -> Mapping[str, Statistic]:
        scores, cut = self.scorer._scored(batch)
        outputs = batch.read(predictions)
        english = self.scorer.model.rpartition("/")[2] in self.scorer._english_models
        empty = [not text.strip() for text in outputs]
        foreign = [english and 2 * len(_LATIN.findall(text)) < len(_LETTER.findall(text)) for text in outputs]
        return {"scores": Sum(scores), "census": Sum(np.array([cut, empty, foreign], np.int32).T)}


def predictions(batch: Batch) -> list[str]:
    return strings(batch, "prediction")


def sources(batch: Batch) -> list[str]:
    return strings(batch, "source")


def references(batch: Batch) -> References:
    target = listed(batch.given("target"))
    found = target if isinstance(target, References) else References(target, remember=False)
    for text, row in zip(found.texts, found.owners.tolist(), strict=True):
        _require_string(text, "target", row)
    return found


def any_of_sample(flags: Flags, among: References) -> Flags:
    """Whether any of each sample's references is flagged."""
    return np.logical_or.reduceat(flags, among.groups[:-1])


def strings(batch: Batch, name: str) -> list[str]:
    texts = list(listed(batch.given(name)))
    for row, text in enumerate(texts):
        _require_string(text, name, row)
    return texts


def _require_string(text: Any, name: str, row: int) -> None:
    if not isinstance(text, str):
        problem = f"is {reprlib.repr(text)}, but a string is needed."
        raise RowError(name, row, problem, 'Decode token ids first, and pass "" for no text.')
    if half := _SURROGATE.search(text):
        raise RowError(name, row, f"holds the lone surrogate U+{ord(half[0]):04X}, which no tokenizer reads.")
