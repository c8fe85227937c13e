"""Perplexity: a language model gives the loss of each token of a text."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator

from samescore._arrays import take
from samescore._data.keys import Count, Targets
from samescore._data.task import Samples, Source, Task, Wanted
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Metric, declaration_of, name_of
from samescore._errors import InputError
from samescore._files.columns.cells import text
from samescore._models.requests import Request


class Perplexity(Task):
    request = Request.WHOLE_TEXT
    usual_metrics = ("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte")
    suits = ("tokens",)
    supplies = ("text",)
    asks_with = ("window", "stride")

    #: The text whose words and bytes are counted, if not the input.
    target: Annotated[Targets, Field(max_length=1)] = []  # noqa: RUF012
    window: Annotated[int, Field(ge=2)] | None = None
    stride: Count | None = None

    @field_validator("stride")
    @classmethod
    def _skips_no_token(cls, stride: int, info: ValidationInfo) -> int:
        if stride > (window := info.data.get("window") or stride):
            raise InputError(f"It is more than `window`, which is {window}, so tokens would be skipped.")
        return stride

    def misfits(self, metric: Metric, *, own_models: bool) -> Iterator[str]:
        problems = list(super().misfits(metric, own_models=own_models))
        if not problems and metric != type(metric)():
            problems.append(f"Here {name_of(metric)} gets each token's loss, and takes no options.")
        return iter(problems)

    def completed(self, titles: Sequence[str]) -> Self:
        if not self.input and len(titles) > 1:
            raise InputError(f"perplexity needs `input`: the column of text, of {', '.join(titles[:20])}.")
        return self.model_copy(update={"input": self.input or list(titles)})

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        return {
            key: Wanted(key, columns)
            for key, columns in [("input", self.input), ("target", self.target)]
            if columns
        }

    def samples(self, source: Source) -> Samples:
        texts = take(source.values.converted("input", text), source.kept)
        counted = take(source.values.converted("target", text), source.kept) if self.target else texts
        is_raw = self.benchmark is not None and self.benchmark.rolling
        is_read = any("text" in declaration_of(metric).inputs for metric in source.metrics)
        return Samples(
            model_input=self.model_input(len(texts), texts=[[each] for each in texts], raw=is_raw),
            inputs={"text": counted} if is_read else {},
            shown={source.values.rows.title(self.input[0]): texts},
        )
