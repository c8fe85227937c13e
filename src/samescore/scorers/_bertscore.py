"""BERTScore: how well the tokens of an output and its reference match, by their embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from samescore._engine.batch import Batch
from samescore._errors import InputError
from samescore.scorers._base import Scored, TextScorer, predictions, references

if TYPE_CHECKING:
    from samescore.scorers._bertscore_model import Matcher

# The layers that BERTScore's authors chose on WMT16, by the last part of a model's name.
_LAYERS = {
    "bart-base": 6,
    "bart-large": 10,
    "bart-large-cnn": 10,
    "bart-large-mnli": 11,
    "bert-base-chinese": 8,
    "bert-base-multilingual-cased": 9,
    "bert-base-uncased": 9,
    "bert-large-uncased": 18,
    "deberta-base-mnli": 9,
    "deberta-large-mnli": 18,
    "deberta-v2-xlarge-mnli": 17,
    "deberta-v2-xxlarge-mnli": 22,
    "deberta-xlarge-mnli": 40,
    "distilbert-base-multilingual-cased": 5,
    "distilbert-base-uncased": 5,
    "distilroberta-base": 5,
    "roberta-base": 10,
    "roberta-large": 17,
    "roberta-large-mnli": 19,
    "t5-base": 11,
    "t5-large": 23,
    "t5-small": 6,
    "xlm-roberta-base": 9,
    "xlm-roberta-large": 17,
}


@dataclass(frozen=True, kw_only=True)
class BertScore(TextScorer):
    """The mean over the samples of F1 = 2PR / (P + R), without idf weights or rescaling.

    P is the mean, over the output's tokens, of the highest cosine with any token of the reference; R is the
    reverse. With several references, each of the three takes its highest value. An empty text scores 0.
    A text keeps as many of its first tokens as the model takes.

    Args:
        model: A name on the Hugging Face hub, or a folder. The default is the customary one for English.
        layer: Whose output to compare. By default the customary one for a well-known model, else the last.
        parts: Adds the keys `bertscore_precision` and `bertscore_recall`.
        prefix_space: Puts a space before each text, as `bert-score` did for RoBERTa until transformers 5.
        dtype: That of the encoder. Cosines use float32.
        batch_size: The most texts in one forward pass.

    >>> BertScore(model="FacebookAI/xlm-roberta-large").layer
    17
    """

    name: ClassVar[str] = "bertscore"
    _reference = "bert-score"
    _english_models: ClassVar[Sequence[str]] = tuple(
        name for name in _LAYERS if not any(word in name for word in ("chinese", "multilingual", "xlm"))
    )

    model: str = "FacebookAI/roberta-large"
    layer: int | None = None
    parts: bool = False
    prefix_space: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer is None:
            object.__setattr__(self, "layer", _LAYERS.get(self.model.rstrip("/").rpartition("/")[2]))
        elif self.layer < 1:
            raise InputError(f"bertscore: layer is {self.layer}, but layers count from 1.")

    def _keys(self) -> Sequence[str]:
        return ["bertscore", "bertscore_precision", "bertscore_recall"] if self.parts else ["bertscore"]

    def _notes(self) -> list[str]:
        return (
            [] if self.layer else [f"no customary layer is known for {self.model}, so its last one is used."]
        )

    def _recipe(self) -> tuple[Any, ...]:
        from samescore.scorers._bertscore_model import open_matcher

        return open_matcher, self.model, self.layer

    def _run(self, model: "Matcher", batch: Batch) -> Scored:
        prefix = " " if self.prefix_space else ""
        scores, cut = model.score(batch.read(predictions), batch.read(references), prefix, self.batch_size)
        return Scored(scores[:, : len(self._keys())], cut)
