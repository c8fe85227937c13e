"""COMET and CometKiwi: learned estimates of a translation's quality."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from samescore._engine.batch import Batch
from samescore._engine.declaration import Declaration
from samescore.scorers._base import Scored, TextScorer, any_of_sample, predictions, references, sources

if TYPE_CHECKING:
    from samescore.scorers._comet_model import CometModel


@dataclass(frozen=True, kw_only=True)
class Comet(TextScorer):
    """The mean of a COMET model's scores for each translation, given its source and, if it uses one, its reference.

    The sources are `inputs={"source": [...]}`. With several references, a sample gets the mean of its scores.
    A text keeps its first 510 tokens, and CometKiwi's joined sequence its first 512.

    Args:
        model: A name on the Hugging Face hub, a folder with `hparams.yaml` and `checkpoints/model.ckpt`, or a
            `.ckpt` file in such a folder.
        encoder: Where the encoder's `config.json` and tokenizer are, in place of the name in the checkpoint.
        dtype: That of the encoder. Pooling and the head use float32.
        batch_size: The most texts in one forward pass.

    >>> comet = Comet(model="Unbabel/wmt22-cometkiwi-da")
    >>> comet(["Good morning."], inputs={"source": ["Dobré ráno."]})  # doctest: +SKIP
    """

    name: ClassVar[str] = "comet"
    _inputs = "text; one or more references, if the model needs them; `source`"
    _reference = "unbabel-comet"

    model: str = "Unbabel/wmt22-comet-da"
    encoder: str | None = None

    def _recipe(self) -> tuple[Any, ...]:
        from samescore.scorers._comet_model import open_comet

        return open_comet, self.model, self.encoder

    def _run(self, model: "CometModel", batch: Batch) -> Scored:
        segments = model.settings.segments(given={"source", "target"} & batch.columns.keys())
        source = batch.read(sources) if "source" in segments else None
        among = batch.read(references) if "target" in segments else None
        scores, cut = model.score(batch.read(predictions), source, among, self.batch_size)
        if among is not None:
            scores, cut = np.add.reduceat(scores, among.groups[:-1]) / among.counts, any_of_sample(cut, among)
        return Scored(scores[:, None], cut)

    def _declaration(self) -> Declaration:
        # Only its files tell whether a model other than the default one reads references.
        return replace(super()._declaration(), inputs=("source",), needs_target=self.model == Comet.model)
