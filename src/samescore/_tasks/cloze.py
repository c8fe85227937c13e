"""Cloze: a language model gives the likelihood of the right continuation, and whether it would have written it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from samescore._arrays import take
from samescore._data.dataset import Predicted
from samescore._data.rows import Values
from samescore._data.task import Answers, Problems, Samples, Source
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Metric, declaration_of, name_of
from samescore._errors import InputError
from samescore._files.columns.cells import is_empty, refusal, text
from samescore._models.backend import Backend
from samescore._models.requests import Request
from samescore._tasks._prompted import PromptedTask


class Cloze(PromptedTask):
    """For `accuracy` the prediction is 1 if greedy decoding gives the target. `perplexity` is per continuation."""

    request = Request.CONTINUATION
    usual_metrics = ("accuracy", "perplexity")
    suits = ("labels", "tokens")

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        if "target" not in given or (isinstance(given["target"], list) and len(given["target"]) > 1):
            yield (), "cloze needs one `target`: the column of continuations."
        for name in (name for name, backend in backends.items() if backend.runs_user_code):
            yield (
                (),
                f"The Python model {name!r} cannot say what greedy decoding gives, so it cannot do cloze.",
            )
        yield from super().problems(given, backends, flags)

    def misfits(self, metric: Metric, *, own_models: bool) -> Iterator[str]:
        declared = declaration_of(metric)
        is_accuracy = declared.takes == "labels" and declared.right_or_wrong
        if not (is_accuracy or declared.takes == "tokens") or declared.inputs or metric != type(metric)():
            yield f"{name_of(metric)} does not suit cloze, which takes accuracy and perplexity without options."

    def reading_of(self, metric: Declaration) -> bool:
        """Whether the metric takes losses."""
        return metric.takes == "tokens"

    def samples(self, source: Source) -> Samples:
        kept, notes = source.kept, self.text_notes(source)
        every, examples = self._solved(source.values, "target"), source.examples or source.values
        pool = self._solved(examples, "answer" if "answer" in examples.fields else "target")
        draws = self.draws(source, [each[0] for each in every], [each[0] for each in pool], notes)
        prompts, targets = map(list, zip(*take(every, kept), strict=True))
        model_input = self.model_input(
            len(kept),
            prompts=prompts,
            choices=[[each] for each in targets],
            shots=draws and [[pool[each] for each in drawn] for drawn in draws],
            greedy=True,
            **self.systems(source),
        )
        return Samples(
            model_input=model_input, shown={"prompt": prompts, "continuation": targets}, notes=notes
        )

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        if "greedy" not in output.details:
            raise InputError("The model does not say what greedy decoding gives, so it cannot do cloze.")
        is_greedy = np.array([flags[0] for flags in output.details["greedy"]], np.int64)
        losses = -np.array([each[0] for each in output.prediction], np.float64)
        columns = {False: (is_greedy, np.ones_like(is_greedy)), True: (losses, None)}
        return Answers({reading: columns[reading] for reading in readings})

    def _solved(self, values: Values, answer: str) -> list[list[str]]:
        targets = values.converted(answer, _continuation)
        return [list(pair) for pair in zip(self.prompts(values) or [], targets, strict=True)]


def _continuation(cell: Any) -> str:
    if is_empty(cell):
        raise refusal(cell, "a continuation")
    return text(cell)
