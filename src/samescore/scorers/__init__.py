"""The built-in model-backed metrics. They need the `models` extra, and import it only when they load."""

from samescore.scorers._bertscore import BertScore
from samescore.scorers._comet import Comet
from samescore.scorers._similarity import Similarity

__all__ = ["BertScore", "Comet", "Similarity"]
