"""The built-in metrics that run a model or a program. Models need the `models` extra, imported on loading."""

from samescore.scorers._bertscore import BertScore
from samescore.scorers._code.code_tests import CodeTests
from samescore.scorers._comet import Comet
from samescore.scorers._judge import Judge
from samescore.scorers._similarity import Similarity

__all__ = ["BertScore", "CodeTests", "Comet", "Judge", "Similarity"]
