"""A language model's loss per word or byte, which unlike perplexity per token can be compared across tokenizers."""

import math
import re
import reprlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from samescore._arrays import as_array, kind, to_host
from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore._engine.metric import Catalogued
from samescore._errors import RowError
from samescore._stats.statistics import Sum


class _LossPerUnit(Catalogued):
    takes = "tokens"
    _family = "classification"
    _inputs = "token losses; none; `text`"
    _reference = "lm-eval's formula"
    higher_is_better = False
    ragged = True

    def _units(self, text: str) -> int:
        return len(text.encode(errors="surrogatepass"))

    def _from_loss(self, loss: float) -> float:
        return math.inf if loss > math.log(sys.float_info.max) else math.exp(loss)

    def measure(self, prediction: Any, target: Any, inputs: Mapping[str, Any]) -> dict[str, Sum]:
        texts = Batch(prediction, None, inputs).given("text")
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise RowError("text", row, f"is {reprlib.repr(text)}, but a string is needed.")
        losses = [_total_loss(each, row) for row, each in enumerate(prediction)]
        return {"loss": Sum(losses), "units": Sum([self._units(text) for text in texts])}

    def value(self, totals: Mapping[str, Any]) -> dict[str, float]:
        return {self.name: self._from_loss(totals["loss"].sum / totals["units"].sum)}

    def _declaration(self) -> Declaration:
        return replace(super()._declaration(), inputs=("text",), needs_target=False)


@dataclass(frozen=True, kw_only=True)
class WordPerplexity(_LossPerUnit):
    """exp(the loss of all tokens / the number of words).

    A prediction is the loss in nats of each of a text's tokens, and `inputs["text"]` has the texts. As in lm-eval,
    a text has one word more than it has runs of whitespace.

    >>> WordPerplexity()([[0.5, 0.5, 1.0]], inputs={"text": ["unhappy cats"]})["word_perplexity"] == math.e
    True
    """

    name = "word_perplexity"

    def _units(self, text: str) -> int:
        return len(re.split(r"\s+", text))


@dataclass(frozen=True, kw_only=True)
class BytePerplexity(_LossPerUnit):
    """exp(the loss of all tokens / the number of bytes in UTF-8). Inputs are as for `WordPerplexity`.

    >>> BytePerplexity()([[1.0, 1.0]], inputs={"text": ["é"]})["byte_perplexity"] == math.e
    True
    """

    name = "byte_perplexity"


@dataclass(frozen=True, kw_only=True)
class BitsPerByte(_LossPerUnit):
    """The loss of all tokens / ln 2 / the number of bytes in UTF-8. Inputs are as for `WordPerplexity`.

    >>> BitsPerByte()([[math.log(4)]], inputs={"text": ["ab"]})["bits_per_byte"]
    1.0
    """

    name = "bits_per_byte"

    def _from_loss(self, loss: float) -> float:
        return loss / math.log(2)


def _total_loss(sample: Any, row: int) -> float:
    losses = to_host(as_array([sample], f"prediction[{row}]"))
    if kind(losses) == "U":
        raise RowError("prediction", row, "holds strings, but each token's loss is needed.")
    if losses.ndim > 2:
        problem = f"has the shape {losses.shape[1:]}, which looks like logits."
        raise RowError("prediction", row, problem, "Pass one loss for each token.")
    if not (losses >= 0).all():
        problem = "holds NaN or a negative number, but a loss is a negative log-likelihood, never below 0."
        raise RowError("prediction", row, problem, "Negate log-probabilities.")
    return math.fsum(losses.ravel())
