"""A user's own model: `file.py:name`."""

import contextlib
import copy
import inspect
import reprlib
import sys
from typing import Any, NoReturn

from samescore._arrays import length_of
from samescore._errors import InputError, RowError
from samescore._models.plain import plain
from samescore._models.prompts import as_text, before_stop
from samescore._models.questions import Answers, Questions
from samescore._models.source import load_object


class OwnModel:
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

    def __call__(self, questions: Questions) -> Answers:
        torch = sys.modules.get("torch")
        with torch.inference_mode() if torch else contextlib.nullcontext():
            prediction = self._function(_batch(questions))
        if (length := length_of(prediction)) != questions.size:
            came = type(prediction).__name__ if length is None else f"{length:,} predictions"
            raise InputError(
                f"{self._reference} returned {came} for {questions.size:,} rows. Return one for each row."
            )
        prediction = plain(prediction, "prediction", self._refuse)
        if questions.task == "generation":
            prediction = [before_stop(_string(*item), questions.stop) for item in enumerate(prediction)]
        return Answers(prediction)

    def _refuse(self, value: Any) -> NoReturn:
        raise InputError(
            f"{self._reference} returned a value of type {type(value).__name__}. Return text, numbers or arrays, or "
            "lists and dicts of them."
        )


def _string(row: int, output: Any) -> str:
    """Checked here, and not only when it is scored: a None for a failed request must not be saved as finished."""
    if not isinstance(output, str):
        raise RowError("prediction", row, f"is {reprlib.repr(output)}, but generation needs a string.")
    return str(output)


def _batch(questions: Questions) -> dict[str, list[Any]]:
    """A copy, which the model may change."""
    batch = dict(questions.columns or {})
    if questions.prompts is not None:
        batch["prompt"] = [as_text(questions, row) for row in range(questions.size)]
    if questions.choices is not None:
        batch["choices"] = questions.choices
    if questions.seeds is not None:
        batch.setdefault("seed", questions.seeds)
    return copy.deepcopy(batch)
