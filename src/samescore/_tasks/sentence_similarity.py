"""Sentence similarity: the cosine between two texts' embeddings is compared with a human score, as in STS-B."""

from collections.abc import Sequence

from samescore._arrays import take
from samescore._data.task import Samples, Source, Wanted
from samescore._engine.declaration import Declaration
from samescore._models.requests import Request
from samescore._tasks._unprompted import UnpromptedTask


class SentenceSimilarity(UnpromptedTask):
    request = Request.COSINE
    usual_metrics = ("spearman", "pearson")
    suits = ("numbers",)
    takes_pair = True
    inputs_hold = ("first texts", "second texts")
    target_holds = "their similarity"

    def columns(self, metrics: Sequence[Declaration]) -> dict[str, Wanted]:
        return self.wanted("numbers", "text")

    def samples(self, source: Source) -> Samples:
        pairs = list(map(list, zip(*self.inputs_of(source), strict=True)))
        return Samples(
            model_input=self.model_input(len(pairs), texts=pairs),
            targets={None: take(source.values["target"], source.kept)},
            shown=self.titled(source),
        )
