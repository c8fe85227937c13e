"""The built-in metrics. Each class's `name` is its spec: `F1(average="binary")` is `f1(average=binary)`."""

from samescore.metrics._accuracy import Accuracy
from samescore.metrics._agreement import Confusion, Kappa, Mcc
from samescore.metrics._correlation import R2, Kendall, Pearson, Spearman
from samescore.metrics._f1 import F1, Precision, Recall
from samescore.metrics._likelihood import LogLoss, Perplexity
from samescore.metrics._ranking import Auroc, AveragePrecision
from samescore.metrics._regression import Mae, Mean, Mse, Rmse
from samescore.metrics._text import Bleu, Cer, Chrf, ExactMatch, Rouge, Ter, TokenF1, Wer

__all__ = [
    "F1",
    "R2",
    "Accuracy",
    "Auroc",
    "AveragePrecision",
    "Bleu",
    "Cer",
    "Chrf",
    "Confusion",
    "ExactMatch",
    "Kappa",
    "Kendall",
    "LogLoss",
    "Mae",
    "Mcc",
    "Mean",
    "Mse",
    "Pearson",
    "Perplexity",
    "Precision",
    "Recall",
    "Rmse",
    "Rouge",
    "Spearman",
    "Ter",
    "TokenF1",
    "Wer",
]

from samescore.metrics import _detection, _retrieval, _uncertainty, _vision  # noqa: E402
from samescore.metrics._detection import *  # noqa: E402, F403
from samescore.metrics._retrieval import *  # noqa: E402, F403
from samescore.metrics._uncertainty import *  # noqa: E402, F403
from samescore.metrics._vision import *  # noqa: E402, F403

__all__ += _detection.__all__ + _retrieval.__all__ + _uncertainty.__all__ + _vision.__all__
