"""The cosine between the sentence embeddings of an output and its reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from samescore._engine.batch import Batch
from samescore.scorers._base import Scored, TextScorer, any_of_sample, predictions, references

if TYPE_CHECKING:
    from samescore._models.hf.encoders.embedder import Embedder


@dataclass(frozen=True, kw_only=True)
class Similarity(TextScorer):
    """The mean over the samples of the cosine, from -1 to 1. With several references, the highest counts.

    A sentence-transformers model is run as its files say: its length limit, pooling, dense layers and default
    prompt. Any other encoder gives the mean of its last layer. A text keeps as many of its first tokens as fit.

    Args:
        model: A name on the Hugging Face hub, or a folder. The default is for English.
        dtype: That of the encoder. Pooling and cosines use float32.
        batch_size: The most texts in one forward pass.

    >>> similarity = Similarity(model="sentence-transformers/all-MiniLM-L6-v2")
    >>> similarity(["A man plays the guitar."], ["Someone is making music."])  # doctest: +SKIP
    """

    name: ClassVar[str] = "similarity"
    _reference = "sentence-transformers"
    _english_models: ClassVar[Sequence[str]] = ("all-mpnet-base-v2", "all-MiniLM-L6-v2", "all-MiniLM-L12-v2")

    model: str = "sentence-transformers/all-mpnet-base-v2"

    def _recipe(self) -> tuple[Any, ...]:
        from samescore._models.hf.encoders.embedder import open_embedder

        return open_embedder, self.model

    def _run(self, model: "Embedder", batch: Batch) -> Scored:
        among = batch.read(references)
        ours = model.encode(batch.read(predictions), self.batch_size)
        theirs = model.memory.recall(model.encode, among.texts, self.batch_size)
        cosines = (ours.vectors[among.owners.tolist()] * theirs.vectors).sum(1).clamp(-1, 1)
        best = np.maximum.reduceat(cosines.cpu().numpy().astype(np.float64), among.groups[:-1])
        return Scored(best[:, None], ours.cut | any_of_sample(theirs.cut, among))
