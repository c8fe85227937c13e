"""Generation: a model writes the text that follows a prompt, and that is compared with references."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data.dataset import Predicted
from samescore._data.extract import NOT_FOUND, Extract
from samescore._data.keys import Count, Repeats, Text, as_list, given_keys, short_for
from samescore._data.rows import Values
from samescore._data.task import Answers, Problems, Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Metric, declaration_of, name_of
from samescore._errors import InputError, RowError
from samescore._files.columns.cells import is_empty, printed_strings, shown, text
from samescore._models.backend import Backend
from samescore._models.reasoning import read_reply
from samescore._models.requests import ModelInput, Request
from samescore._tasks._draws import sample_seed
from samescore._tasks._prompted import PromptedTask
from samescore._tasks._template import Template

_EMPTY = "had an empty output, in which `extract` had nothing to find"
_OWN_SEED = (
    "The data has a column `seed`, which a Python model gets in place of each repeat's own seed. Rename it."
)


class Generation(PromptedTask):
    request = Request.GENERATION
    usual_metrics = ("exact_match", "bleu", "chrf")
    suits = ("text", "labels")
    asks_with = (*PromptedTask.asks_with, "max_new_tokens", "temperature", "top_p", "stop")

    max_new_tokens: Count = ModelInput.max_new_tokens
    temperature: Annotated[float, Field(ge=0)] = ModelInput.temperature
    top_p: Annotated[float, Field(gt=0, le=1)] = ModelInput.top_p
    stop: Annotated[list[Text], BeforeValidator(as_list)] = []  # noqa: RUF012
    extract: Annotated[Extract, short_for("prediction")] | None = None
    repeats: Annotated[Repeats, short_for("count")] | None = None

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
        if "repeats" in given and _is_zero(given.get("temperature") or 0) and cls.needs_prompt(backends):
            yield (
                ("repeats",),
                "Greedy decoding gives the same output each time. Give a `temperature` above 0.",
            )
        if "target" in given_keys(given.get("extract")) and "target" not in given:
            yield ("extract", "target"), "There is nothing to extract from. Give `target`."

    @classmethod
    def needs_prompt(cls, backends: Mapping[str, type[Backend]]) -> bool:
        """A user's Python model gets every column."""
        return not all(each.runs_user_code for each in backends.values())

    def misfits(self, metric: Metric, *, own_models: bool) -> Iterator[str]:
        """A metric may ask for any column."""
        declared = declaration_of(metric)
        if declared.takes not in self.suits:
            yield from super().misfits(metric, own_models=own_models)
        elif declared.needs_target and not self.target:
            yield f"{name_of(metric)} needs the right answers. Give `target`."

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        wanted = super().columns(metrics)
        if self.input:
            wanted["source"] = Wanted("input", self.input)
        elif any("source" in each.inputs for each in metrics):
            advice = "A metric reads the source text from it. Name another column as `input`."
            wanted["source"] = Wanted("metrics", ["source"], advice=advice)
        for name in sorted({name for each in metrics for name in each.inputs} - {"source", "output"}):
            wanted[f"input {name}"] = Wanted("metrics", [name], advice="A metric reads it.")
        return wanted

    @property
    def batch_by_text(self) -> bool:
        return super().batch_by_text or self.repeats is not None

    def reading_of(self, metric: Declaration) -> bool:
        """Whether the metric needs the white space at a reply's ends, as code does."""
        return metric.verbatim

    def settings(self) -> dict[str, Any]:
        if not (self.extract and self.extract.prediction):
            return super().settings()
        return (
            super().settings()
            | {"extract": self.extract.prediction}
            | self.extract.model_dump(include={"match"}, exclude_defaults=True)
        )

    def samples(self, source: Source) -> Samples:
        values, kept, notes = source.values, source.kept, self.text_notes(source, stop=self.stop)
        targets = {None: self._targets(source)} if self.target else {}
        prompts = (every := self.prompts(values)) and take(every, kept)
        shots, count = self._shots(source, every or [], notes), self.repeats.count if self.repeats else 1
        model_input = self.model_input(len(kept), prompts=prompts, shots=shots, **self.systems(source))
        if self.temperature or self.repeats:
            seeds = [sample_seed(self.seed, row, repeat) for repeat in range(count) for row in kept.tolist()]
            model_input = replace(model_input.take([*range(len(kept))] * count), seeds=seeds)
        if self.repeats and "seed" in values.rows.titles:
            notes.append(_OWN_SEED)
        declared = [declaration_of(metric) for metric in source.metrics]
        fields = {name: f"input {name}" for each in declared for name in each.inputs}
        if "source" in fields or not all(each.built_in for each in declared):
            fields["source"] = "source"
        # A scorer's inputs are part of its saved batches' keys, so one that declares nothing gets no new one.
        is_wanted = any(not each.built_in and (each.takes or not each.is_scorer) for each in declared)
        is_free = self.repeats is not None or "output" not in source.values.rows.titles
        return Samples(
            model_input=model_input,
            targets=targets,
            inputs={
                name: take(values.converted(field, text), kept)
                for name, field in fields.items()
                if field in values.fields
            },
            shown={"prompt": prompts} if prompts else {},
            notes=notes,
            reads_output="output" in fields or (is_wanted and is_free),
            repeats=self.repeats,
        )

    def answers(self, samples: Samples, output: Predicted, readings: Sequence[Any]) -> Answers:
        for row, each in enumerate(output.prediction):
            if not isinstance(each, str):
                raise RowError("prediction", row, f"is {shown(each)}, but generation needs a string.")
        replies = [str(each) for each in output.prediction]
        outputs = output.details.get("output", replies)
        if "output" not in output.details:  # The first release saved replies with their reasoning.
            replies = [read_reply(each).answer for each in replies]
        target = take(samples.targets[None], np.asarray(output.rows)) if self.target else None
        extract = self.extract or Extract()
        found = {verbatim: extract.predictions(replies, strip=not verbatim) for verbatim in readings}
        missed = sum(
            answer is None and bool(reply.strip())
            for answer, reply in zip(found[readings[0]], replies, strict=True)
        )
        return Answers(
            {reading: ([each or "" for each in answers], target) for reading, answers in found.items()},
            {NOT_FOUND: missed, _EMPTY: found[readings[0]].count(None) - missed}
            if extract.prediction
            else {},
            {"output": outputs} if samples.reads_output else {},
            {"output": outputs},
        )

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

        def texts(cell: Any, *, is_printed: bool) -> list[str]:
            items = cell if isinstance(cell, list) else (is_printed and printed_strings(cell)) or [cell]
            return [text(item) for item in items if isinstance(item, str) or not is_empty(item)]

        columns = []
        for name, field in values.fields.items():
            if name.startswith("target"):
                columns.append(values.converted(name, partial(texts, is_printed=field.holds_printed_lists)))
                if field.holds_printed_lists:
                    field.table.note(
                        name,
                        "each target was read as a list of references. JSON Lines keeps such text as it is.",
                    )
        rows = [[each for cell in row for each in cell] for row in zip(*columns, strict=True)]
        if [] in rows:
            raise InputError(f"{values.chunk.place(rows.index([]), 'target')}: there is no reference.")
        return [[each for each in row if each.strip()] or row[:1] for row in rows]

    def _targets(self, source: Source) -> list[Any]:
        """One text for each sample, or lists if any sample has several."""
        values, every, targets = source.values, self._references(source.values), []
        extract = self.extract or Extract()
        for row in source.kept.tolist():
            try:
                found = extract.targets([each.strip() for each in every[row]])
            except RowError as error:
                raise values.refusal("target", row, error.problem) from None
            targets.append([each for each in found if each or not extract.target])
            if not targets[-1]:
                raise values.refusal(
                    "target", row, f"is {shown(every[row][0])}, in which {extract.target!r} finds nothing."
                )
        several = next((row for row, each in zip(source.kept, targets, strict=True) if len(each) > 1), None)
        if several is None:
            return [each[0] for each in targets]
        for metric in source.metrics:
            if declaration_of(metric).takes == "labels":
                problem = f"has several references, but {name_of(metric)} takes one. Use exact_match."
                raise InputError(f"{values.chunk.place(several, 'target')}: the sample {problem}")
        return targets


def _is_zero(given: Any) -> bool:
    try:
        return float(given) == 0
    except (TypeError, ValueError):  # The key's own check reports it.
        return False
