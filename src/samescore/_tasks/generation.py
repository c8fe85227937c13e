"""Generation: a model writes the text that follows a prompt, and that is compared with references."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data.dataset import Predicted
from samescore._data.keys import Count, Section, Text, as_list, given_keys, short_for
from samescore._data.rows import Values
from samescore._data.task import Answers, Problems, Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Metric, declaration_of, name_of
from samescore._errors import InputError, RowError
from samescore._files.columns.cells import is_empty, shown, text
from samescore._models.backend import Backend
from samescore._models.requests import ModelInput, Request
from samescore._tasks._draws import sample_seed
from samescore._tasks._prompted import PromptedTask
from samescore._tasks._template import Template

_NOT_FOUND = "had an output in which `extract` found nothing, and were scored as if it were empty"


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{text!r} is no regular expression: {error}.") from None
    return text


class Extract(Section):
    prediction: Annotated[Text, AfterValidator(_pattern)] | None = None
    target: Annotated[Text, AfterValidator(_pattern)] | None = None


class Generation(PromptedTask):
    request = Request.GENERATION
    usual_metrics = ("exact_match", "bleu", "chrf")
    suits = ("text", "labels")
    supplies = ("source",)
    asks_with = (*PromptedTask.asks_with, "max_new_tokens", "temperature", "top_p", "stop")

    max_new_tokens: Count = ModelInput.max_new_tokens
    temperature: Annotated[float, Field(ge=0)] = ModelInput.temperature
    top_p: Annotated[float, Field(gt=0, le=1)] = ModelInput.top_p
    stop: Annotated[list[Text], BeforeValidator(as_list)] = []  # noqa: RUF012
    extract: Annotated[Extract, short_for("prediction")] | None = None

    @field_validator("prompt")
    @classmethod
    def _names_a_column(cls, prompt: str) -> str:
        if not Template(prompt).columns:
            raise InputError("It names no {column}, so every sample would get the same prompt.")
        return prompt

    @field_validator("top_p")
    @classmethod
    def _is_sampled(cls, top_p: float, info: ValidationInfo) -> float:
        if top_p < 1 and info.data.get("temperature") == 0:
            raise InputError(
                "Generation is greedy unless `temperature` is above 0. Give one, or leave `top_p` out."
            )
        return top_p

    @classmethod
    def problems(
        cls, given: Mapping[str, Any], backends: Mapping[str, type[Backend]], flags: bool
    ) -> Problems:
        yield from super().problems(given, backends, flags)
        if given_keys(given.get("few_shot")).get("count", given.get("few_shot")) not in (None, 0, "0"):
            if "target" not in given:
                yield ("few_shot",), "The examples need their answers. Give `target`."
            if not (cls.needs_prompt(backends) or cls.has_prompt(given)):
                yield ("few_shot",), "The examples need `prompt` or `input`."
        if "target" in given_keys(given.get("extract")) and "target" not in given:
            yield ("extract", "target"), "There is nothing to extract from. Give `target`."

    @classmethod
    def needs_prompt(cls, backends: Mapping[str, type[Backend]]) -> bool:
        """A user's Python model gets every column."""
        return not all(each.runs_user_code for each in backends.values())

    def misfits(self, metric: Metric, *, own_models: bool) -> Iterator[str]:
        problems = list(super().misfits(metric, own_models=own_models))
        if not (problems or self.target) and declaration_of(metric).needs_target:
            problems.append(f"{name_of(metric)} needs the right answers. Give `target`.")
        return iter(problems)

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        wanted = super().columns(metrics)
        if self.input:
            wanted["source"] = Wanted("input", self.input)
        elif any("source" in each.inputs for each in metrics):
            advice = "A metric reads the source text from it. Name another column as `input`."
            wanted["source"] = Wanted("metrics", ["source"], advice=advice)
        return wanted

    def settings(self) -> dict[str, Any]:
        pattern = self.extract and self.extract.prediction
        return super().settings() | ({"extract": pattern} if pattern else {})

    def samples(self, source: Source) -> Samples:
        values, kept, notes = source.values, source.kept, self.text_notes(source, stop=self.stop)
        prompts = (every := self.prompts(values)) and take(every, kept)
        seeds = [sample_seed(self.seed, row) for row in kept.tolist()] if self.temperature else None
        declared = [declaration_of(metric) for metric in source.metrics]
        reads_source = "source" in values.fields and any(
            "source" in each.inputs or not each.built_in for each in declared
        )
        return Samples(
            targets={None: self._targets(source)} if self.target else {},
            model_input=self.model_input(
                len(kept),
                prompts=prompts,
                seeds=seeds,
                shots=self._shots(source, every or [], notes),
                **self.systems(source),
            ),
            inputs={"source": take(values.converted("source", text), kept)} if reads_source else {},
            shown={"prompt": prompts} if prompts else {},
            notes=notes,
        )

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        for row, each in enumerate(output.prediction):
            if not isinstance(each, str):
                raise RowError("prediction", row, f"is {shown(each)}, but generation needs a string.")
        outputs = [str(each) for each in output.prediction]
        target = take(samples.targets[None], np.asarray(output.rows)) if self.target else None
        if not (self.extract and self.extract.prediction):
            return Answers({None: ([each.strip() for each in outputs], target)})
        found = extracted(self.extract.prediction, outputs)
        columns = {None: ([each or "" for each in found], target)}
        return Answers(columns, {_NOT_FOUND: found.count(None)}, texts={"output": outputs})

    def _shots(self, source: Source, prompts: list[str], notes: list[str]) -> list[list[list[str]]] | None:
        examples = source.examples or source.values
        pool = (self.prompts(examples) or []) if source.examples else prompts
        if (draws := self.draws(source, prompts, pool, notes)) is None:
            return None
        if "answer" in examples.fields:
            answers = examples.converted("answer", text)
        else:
            answers = [references[0] for references in self._references(examples)]
        solved = [list(pair) for pair in zip(pool, answers, strict=True)]
        return [[solved[each] for each in drawn] for drawn in draws]

    def _references(self, values: Values) -> list[list[str]]:
        """Beside a real reference, an empty cell is left out: an empty output would match it."""

        def texts(cell: Any) -> list[str]:
            items = cell if isinstance(cell, list) else [cell]
            return [text(item) for item in items if isinstance(item, str) or not is_empty(item)]

        columns = [values.converted(name, texts) for name in values.fields if name.startswith("target")]
        rows = [[each for cell in row for each in cell] for row in zip(*columns, strict=True)]
        if [] in rows:
            raise InputError(f"{values.chunk.place(rows.index([]), 'target')}: there is no reference.")
        return [[each for each in row if each.strip()] or row[:1] for row in rows]

    def _targets(self, source: Source) -> list[Any]:
        """One text for each sample, or lists if any sample has several."""
        values, every, targets = source.values, self._references(source.values), []
        pattern = self.extract and self.extract.target
        for row in source.kept.tolist():
            references = [each.strip() for each in every[row]]
            targets.append(list(filter(None, extracted(pattern, references))) if pattern else references)
            if not targets[-1]:
                raise values.refusal(
                    "target", row, f"is {shown(references[0])}, in which {pattern!r} finds nothing."
                )
        several = next((row for row, each in zip(source.kept, targets, strict=True) if len(each) > 1), None)
        if several is None:
            return [each[0] for each in targets]
        for metric in source.metrics:
            if declaration_of(metric).takes == "labels":
                problem = f"has several references, but {name_of(metric)} takes one. Use exact_match."
                raise InputError(f"{values.chunk.place(several, 'target')}: the sample {problem}")
        return targets


def extracted(pattern: str, texts: Sequence[str]) -> list[str | None]:
    r"""Of each text's first match, the first group that took part in it, or else all of it.

    >>> extracted(r"is (\d+)|(\w+)!", ["It is 12, or is 13", "Twelve!", "No idea"])
    ['12', 'Twelve', None]
    """
    matches = map(re.compile(pattern).search, texts)
    return [
        found and next((group for group in found.groups() if group is not None), found[0]).strip()
        for found in matches
    ]
