"""Multiple choice: a language model gives the log-likelihood of each option after the prompt."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator, ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data import paths
from samescore._data.dataset import Metrics, Predicted
from samescore._data.keys import ColumnName, Count, as_list, base_of, distinct, given_keys, is_texts
from samescore._data.rows import Values
from samescore._data.task import Answers, Problems, Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._engine.metric import declaration_of, name_of
from samescore._errors import InputError, RowError
from samescore._files.columns.cells import text
from samescore._models.backend import Backend
from samescore._models.requests import Request
from samescore._specs import resolve
from samescore._tasks import _options
from samescore._tasks._prompted import PromptedTask

_IN_WRITING = "were answered in writing and graded by choice_match, because the model gives no likelihoods"
_INSTRUCTION = "Choose one option. End your reply with a line of the form: Answer: LETTER"


@dataclass(frozen=True)
class Question:
    prompt: str
    options: list[str]
    right: list[int]
    #: What is scored after the prompt and an option, if the options are part of the context.
    continuation: str | None

    def identity(self) -> tuple[Any, ...]:
        return self.prompt, frozenset(self.options), self.continuation

    def solved(self) -> list[str]:
        """The prompt and the answer, as an example."""
        option = self.options[self.right[0]]
        return (
            [self.prompt, option] if self.continuation is None else [self.prompt + option, self.continuation]
        )

    def in_writing(self) -> tuple[str, str]:
        """A prompt that lists the options by letter, unless they are letters already; and the right letter."""
        letters = string.ascii_uppercase[: len(self.options)]
        if len(self.right) > 1 or len(letters) < len(self.options):
            raise InputError(
                "A question with several right options, or more than 26 options, needs a model that gives "
                "likelihoods. If this endpoint does, give it `chat: false`."
            )
        prompt, options = self.prompt, [each.strip() for each in self.options]
        if self.continuation is not None:
            prompt = "Which of these is the most plausible?"
            options = [f"{self.prompt}{each} {self.continuation}" for each in self.options]
        if [each.strip("()") for each in options] != list(letters):
            prompt += "".join(f"\n{letter}. {each}" for letter, each in zip(letters, options, strict=True))
        return f"{prompt}\n\n{_INSTRUCTION}", letters[self.right[0]]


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
    supplies = ("choices", "right")

    choices: Annotated[Choices, PlainValidator(_choices), PlainSerializer(_choices_as_given)] | None = None
    #: How a target names its option. An index counts from 0, and a number from 1.
    target_is: Literal["index", "number", "letter", "text"] | None = None
    #: A column of text that is scored after the prompt and each option. The options are then part of the context.
    continuation: ColumnName | None = None
    #: For a model that gives no likelihoods, and so answers in writing.
    max_new_tokens: Count = 2048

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
        if "target" in given_keys(given.get("few_shot")):
            yield ("few_shot", "target"), "An example's answer is its right option. Leave it out."
        if "input" in given and given.keys() & {"prompt", "template"}:
            yield ("input",), "Give `prompt` or `input`, not both."
        yield from super().problems(given, backends, flags)

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        wanted = super().columns(metrics)
        for place, column in enumerate(self.choices.columns if self.choices else ()):
            wanted[f"choice {place}"] = Wanted("choices", [column])
        return wanted | (
            {"continuation": Wanted("continuation", [self.continuation])} if self.continuation else {}
        )

    def reading_of(self, metric: Declaration) -> bool:
        """Whether the metric divides by the options' lengths. That decides which of several right ones is best."""
        return metric.built_in and "choices" in metric.inputs

    def samples(self, source: Source) -> Samples:
        notes = self.text_notes(source)
        every = self._questions(source.values, notes)
        pool = self._questions(source.examples, notes) if source.examples else every
        draws = self.draws(
            source, [each.identity() for each in every], [each.identity() for each in pool], notes
        )
        questions: list[Question] = take(every, source.kept)
        prompts, options = [each.prompt for each in questions], [each.options for each in questions]
        solved = [each.solved() for each in pool]
        asked: dict[str, Any] = {"prompts": prompts, "choices": options}
        if self.continuation:
            asked = {
                "contexts": [[each.prompt + option for option in each.options] for each in questions],
                "choices": [[each.continuation] * len(each.options) for each in questions],
            }
        shots = [[solved[each] for each in drawn] for drawn in draws] if draws else None
        right = np.zeros((len(questions), max(map(len, options))), bool)
        for row, question in enumerate(questions):
            right[row, question.right] = True
        has_several = bool(right.sum() > len(right))
        declared = [declaration_of(metric) for metric in source.metrics]
        for metric, each in zip(source.metrics, declared, strict=True):
            if has_several and each.built_in and not (each.right_or_wrong or "right" in each.inputs):
                raise InputError(
                    f"{name_of(metric)} takes one right option, but some questions have several."
                )
        wants_right = has_several or any("right" in each.inputs for each in declared)
        samples = Samples(
            model_input=self.model_input(len(questions), shots=shots, **asked, **self.systems(source)),
            targets={None: right if has_several else right.argmax(1).astype(np.int64)},
            inputs={"choices": asked["choices"]} | ({"right": right} if wants_right else {}),
            shown={"prompt": prompts, "choices": options},
            classes=[str(place) for place in range(right.shape[1])],
            score_type="logits",
            notes=notes,
        )
        return replace(samples, in_writing=cache(lambda: self._in_writing(samples, questions, pool, draws)))

    def fitted(
        self, samples: Samples, metrics: Metrics, name: str, model: Backend
    ) -> tuple[Samples, Metrics]:
        """An endpoint may give likelihoods after all, so a user's own questions are asked in writing only in a chat."""
        from samescore.metrics._logits import for_logits

        if samples.in_writing and not model.gives_likelihoods and (self.benchmark or model.spec.chat):
            return super().fitted(*samples.in_writing(), name, model)
        fitted = [(label, for_logits(name, samples.classes, metric)) for label, metric in metrics]
        return super().fitted(samples, fitted, name, model)

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        rows = np.asarray(output.rows)
        target = take(samples.targets[None], rows)
        if samples.model_input.request == Request.GENERATION:
            return Answers(
                dict.fromkeys(readings, (list(output.prediction), target)), {_IN_WRITING: len(rows)}
            )
        choices = take(samples.inputs["choices"], rows)
        scores = _options.padded_scores(output.prediction, choices, len(samples.classes))
        columns = dict.fromkeys(readings, (scores, target))
        if target.ndim > 1:  # The target is the right option that a metric would rank highest.
            lengths = np.array([[*map(len, each), *[1] * (scores.shape[1] - len(each))] for each in choices])
            for per_character in readings:
                ranked = np.nan_to_num(scores / lengths if per_character else scores)
                columns[per_character] = scores, np.where(target, ranked, -np.inf).argmax(1)
        return Answers(columns, texts={"options": take(samples.shown["choices"], rows)})

    def _in_writing(
        self, samples: Samples, questions: list[Question], pool: list[Question], draws: list[list[int]] | None
    ) -> tuple[Samples, Metrics]:
        prompts, letters = map(list, zip(*(each.in_writing() for each in questions), strict=True))
        written = {row: pool[row].in_writing() for drawn in draws or () for row in drawn}
        solved = {row: [prompt, f"Answer: {letter}"] for row, (prompt, letter) in written.items()}
        model_input = replace(
            samples.model_input,
            task=Request.GENERATION,
            prompts=prompts,
            shots=[[solved[each] for each in drawn] for drawn in draws] if draws else None,
            choices=None,
            contexts=None,
            answer_separator=" ",
            max_new_tokens=self.max_new_tokens,
        )
        metrics = resolve(f"choice_match(letters={string.ascii_uppercase[: len(samples.classes)]})")
        return Samples(model_input=model_input, targets={None: letters}, shown={"prompt": prompts}), metrics

    def _questions(self, values: Values, notes: list[str]) -> list[Question]:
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
        table = values.fields["target"].table.name
        if form == "mixed":
            notes.append(
                f"{table}: the targets mix letters and numbers. A and 1 were both read as the first option."
            )
        if form == "index" and self.target_is is None and not any(0 in each for each in targets):
            notes.append(
                f"{table}: the targets were read as indices from 0, but none is 0. "
                "If they count from 1, give `target_is: number`."
            )
        continuations = values.converted("continuation", text) if self.continuation else [None] * len(values)
        return list(map(Question, self.prompts(values) or [], options, targets, continuations))
