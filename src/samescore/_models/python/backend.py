"""The back end for a user's own Python: `file.py:name` or `package.module:name`."""

import contextlib
import copy
import inspect
import reprlib
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

from samescore._arrays import length_of
from samescore._errors import InputError, RowError
from samescore._models.backend import Backend, hashed
from samescore._models.prompts import as_text, plain_inputs
from samescore._models.python.plain import plain
from samescore._models.python.source import REFERENCE, load_object, source_file, source_fingerprint
from samescore._models.reasoning import Completion, generated
from samescore._models.requests import Model, ModelInput, ModelOutput, Request
from samescore._models.spec import ModelSpec
from samescore._store.digests import tree_digests


class PythonBackend(Backend):
    description = "a model of your own"
    keys = ("files",)
    runs_user_code = True

    @classmethod
    def recognises(cls, spec: ModelSpec) -> bool:
        match = REFERENCE.fullmatch(spec.path)
        # A folder may be named run:best.
        return bool(match and (match["file"] or not Path(spec.path).is_dir()))

    @classmethod
    def find(cls, spec: ModelSpec, *, download: bool) -> Self:
        place, _, name = spec.path.rpartition(":")
        file = source_file(spec.path)
        fingerprint = hashed(
            "own", name, source_fingerprint(file), spec.revision, *tree_digests(spec.files or ())
        )
        path = f"{file.absolute()}:{name}" if place.endswith(".py") else spec.path
        return cls(replace(spec, path=path, pinned=fingerprint), fingerprint)

    def open(self, device: str) -> Model:
        return PythonModel(self.spec.path, device)

    @property
    def source_file(self) -> Path:
        return source_file(self.spec.path)


class PythonModel:
    """A function from a batch, a mapping of column to list, to one prediction per row; or a class that is built
    once with `device=` and then called like that."""

    def __init__(self, reference: str, device: str) -> None:
        found = load_object(reference)
        if bool(inspect.isclass(found)):
            try:
                inspect.signature(found).bind(device=device)
            except TypeError as error:
                raise InputError(
                    f"{reference} is a class, so it must be built by {found.__name__}(device=...): {error}."
                ) from None
            found = found(device=device)
        if not callable(found):
            raise InputError(f"{reference} cannot be called. Name a function, or a class with __call__.")
        torch = sys.modules.get("torch")
        if torch and isinstance(found, torch.nn.Module):
            found.eval()
        self._reference, self._function, self.device = reference, found, device

    def __call__(self, model_input: ModelInput) -> ModelOutput:
        torch = sys.modules.get("torch")
        with torch.inference_mode() if torch else contextlib.nullcontext():
            prediction = self._function(_batch(model_input))
        if (length := length_of(prediction)) != model_input.size:
            came = type(prediction).__name__ if length is None else f"{length:,} predictions"
            raise InputError(
                f"{self._reference} returned {came} for {model_input.size:,} rows. Return one for each row."
            )
        prediction = plain(prediction, "prediction", self._refuse)
        if model_input.request is Request.GENERATION:
            for row, text in enumerate(prediction):
                if not isinstance(text, str):
                    raise RowError(
                        "prediction", row, f"is {reprlib.repr(text)}, but generation needs a string."
                    )
            prompts = plain_inputs(model_input) if model_input.prompts else [None] * model_input.size
            pairs = zip(prediction, prompts, strict=True)
            return generated(model_input, [Completion(str(text), prompt=prompt) for text, prompt in pairs])
        if model_input.request == Request.CONTINUATION and (model_input.prompts or model_input.contexts):
            return ModelOutput(prediction, details={"model_input": plain_inputs(model_input)})
        return ModelOutput(prediction)

    def _refuse(self, value: Any) -> NoReturn:
        raise InputError(
            f"{self._reference} returned a value of type {type(value).__name__}. Return text, numbers or arrays, or "
            "lists and dicts of them."
        )


def _batch(model_input: ModelInput) -> dict[str, list[Any]]:
    """A copy, which the model may change."""
    batch = dict(model_input.columns or {})
    if model_input.prompts is not None:
        batch["prompt"] = [as_text(model_input, row) for row in range(model_input.size)]
    if model_input.contexts is not None:
        batch["contexts"] = [
            [as_text(model_input, row, option) for option in range(len(contexts))]
            for row, contexts in enumerate(model_input.contexts)
        ]
    if model_input.choices is not None:
        batch["choices"] = model_input.choices
    if model_input.seeds is not None:
        batch.setdefault("seed", model_input.seeds)
    return copy.deepcopy(batch)
