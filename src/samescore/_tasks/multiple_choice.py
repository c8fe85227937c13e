"""Multiple choice: a language model gives the log-likelihood of each option after the prompt."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator, ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data import paths
from samescore._data.dataset import Predicted
from samescore._data.keys import as_list, base_of, distinct, is_texts
from samescore._data.rows import Values
from samescore._data.task import Answers, Problems, Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Metric
from samescore._errors import InputError, RowError
from samescore._models.backend import Backend
from samescore._models.requests import Request
from samescore._tasks import _options
from samescore._tasks._prompted import PromptedTask


@dataclass(frozen=True)
class Choices:
    #: One column of lists, or one column for each option.
    columns: tuple[str, ...] = ()
    #: Or options that all questions share.
    texts: tuple[str, ...] = ()


def _choices(value: Any, info: ValidationInfo) -> Choices:
    if isinstance(value, Mapping) and list(value) == ["texts"] and is_texts(value["texts"]):
        if len(set(value["texts"])) < max(2, len(value["texts"])):
            raise InputError("Give at least two texts, and none twice.")
        return Choices(texts=tuple(value["texts"]))
    if not (value and is_texts(value := as_list(value))):
        raise InputError(
            "Give a column of lists, a list with one column for each option, or {texts: [yes, no]} for options "
            "that all questions share."
        )
    return Choices(columns=tuple(distinct([paths.column(text, base_of(info)) for text in value])))


def _choices_as_given(choices: Choices) -> Any:
    return list(choices.columns) or {"texts": list(choices.texts)}


class MultipleChoice(PromptedTask):
    request = Request.CONTINUATION
    usual_metrics = ("accuracy", "accuracy_norm")
    suits = ("labels", "scores", "rankings")
    supplies = ("choices",)

    choices: Annotated[Choices, PlainValidator(_choices), PlainSerializer(_choices_as_given)] | None = None
    #: How a target names its option. An index counts from 0, and a number from 1.
    target_is: Literal["index", "number", "letter", "text"] | None = None

    @field_validator("target")
    @classmethod
    def _is_one_column(cls, columns: list[str]) -> list[str]:
        if len(columns) > 1:
            raise InputError("Give one column: the one that names the right option.")
        return columns

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        if "target" not in given:
            yield (), "multiple_choice needs `target`: the column of right answers."
        if "choices" not in given:
            yield (), "multiple_choice needs `choices`: a column of lists, or one column for each option."
        if {"prompt", "input"} <= given.keys():
            yield ("input",), "Give `prompt` or `input`, not both."
        yield from super().problems(given, backends, flags)

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        columns = enumerate(self.choices.columns if self.choices else ())
        return super().columns(metrics) | {
            f"choice {place}": Wanted("choices", [each]) for place, each in columns
        }

    def samples(self, source: Source) -> Samples:
        kept, notes = source.kept, self.text_notes()
        options, targets = self._options(source.values, notes)
        prompts, options = take(self.prompts(source.values), kept), take(options, kept)
        shots = self.shots(source, lambda values: self._solved(values, notes))
        return Samples(
            model_input=self.model_input(len(kept), prompts=prompts, choices=options, shots=shots),
            targets={None: np.array(targets, np.int64)[kept]},
            inputs={"choices": options},
            shown={"prompt": prompts, "choices": options},
            classes=[str(place) for place in range(max(map(len, options)))],
            notes=notes,
        )

    def score_type(self, model: Backend) -> Literal["logits"]:
        return "logits"

    def fitted(
        self, samples: Samples, metrics: Sequence[Metric], name: str, model: Backend
    ) -> tuple[Samples, Sequence[Metric]]:
        from samescore.metrics._logits import for_logits

        return samples, [for_logits(name, samples.classes, metric) for metric in metrics]

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        rows = np.asarray(output.rows)
        options = take(samples.inputs["choices"], rows)
        scores = _options.padded_scores(output.prediction, options, len(samples.classes))
        return Answers({None: (scores, samples.targets[None][rows])}, texts={"options": options})

    def _solved(self, values: Values, notes: list[str]) -> tuple[list[Hashable], list[list[str]]]:
        rows = list(zip(self.prompts(values) or [], *self._options(values, notes), strict=True))
        questions: list[Hashable] = [(prompt, tuple(options)) for prompt, options, _ in rows]
        return questions, [[prompt, options[target]] for prompt, options, target in rows]

    def _options(self, values: Values, notes: list[str]) -> tuple[list[list[str]], list[int]]:
        """Each row's options, and the right one."""
        assert self.choices is not None
        names = [f"choice {place}" for place in range(len(self.choices.columns))]
        try:
            if not names:
                options = [list(self.choices.texts)] * len(values)
            elif len(names) == 1:
                options = values.converted(names[0], _options.listed_options)
            else:
                columns = [values.converted(name, _options.option_or_none) for name in names]
                options = [
                    _options.options_of(cells, row) for row, cells in enumerate(zip(*columns, strict=True))
                ]
            targets, form = _options.right_options(values["target"], options, self.target_is)
        except RowError as error:
            raise values.refusal(error.argument, error.row, error.problem) from None
        if form == "index" and self.target_is is None and 0 not in targets:
            notes.append(
                f"{values.fields['target'].table.name}: the targets were read as indices from 0, but none is 0. "
                "If they count from 1, give `target_is: number`."
            )
        return options, targets
