"""Extractive question answering: a model marks the span of a context that answers a question, as in SQuAD."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data.dataset import Predicted
from samescore._data.keys import Count, Natural
from samescore._data.task import Answers, Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._errors import InputError
from samescore._models.requests import Request
from samescore._tasks._unprompted import UnpromptedTask, checked_texts


class QuestionAnswering(UnpromptedTask):
    request = Request.SPAN
    usual_metrics = ("exact_match(normalized=true)", "token_f1")
    suits = ("text",)
    asks_with = ("window", "overlap", "max_answer_tokens")
    takes_pair = True
    inputs_hold = ("questions", "their contexts")
    target_holds = "right answers"

    window: Count | None = None
    overlap: Natural | None = None
    max_answer_tokens: Count = 30

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        return self.wanted("references", "text")

    def samples(self, source: Source) -> Samples:
        given = take(source.values["target"], source.kept)
        targets = [[answer for answer in each if answer.strip()] for each in given]
        if [] in targets:
            raise source.values.refusal(
                "target",
                int(source.kept[targets.index([])]),
                "has no answer, but the model always marks one. Leave such questions out with `process`.",
            )
        pairs = list(map(list, zip(*self.inputs_of(source), strict=True)))
        return Samples(
            model_input=self.model_input(len(pairs), texts=pairs),
            targets={None: targets},
            shown=self.titled(source),
        )

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        texts = checked_texts(output.prediction, self.task)
        return super().answers(samples, replace(output, prediction=texts), readings)

    @field_validator("overlap")
    @classmethod
    def _is_within_window(cls, overlap: int, info: ValidationInfo) -> int:
        if (window := info.data.get("window")) and overlap >= window:
            raise InputError(f"It is {overlap:,}, but it must be less than `window`, which is {window:,}.")
        return overlap
