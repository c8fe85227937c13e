"""The built-in metrics. Each class's `name` is its spec: `F1(average="binary")` is `f1(average=binary)`."""

from samescore.metrics._accuracy import Accuracy
from samescore.metrics._agreement import Confusion, Kappa, Mcc
from samescore.metrics._correlation import R2, Kendall, Pearson, Spearman
from samescore.metrics._f1 import F1, Precision, Recall
from samescore.metrics._likelihood import LogLoss, Perplexity
from samescore.metrics._ranking import Auroc, AveragePrecision
from samescore.metrics._regression import Mae, Mean, Mse, Rmse

__all__ = [
    "F1",
    "R2",
    "Accuracy",
    "Auroc",
    "AveragePrecision",
    "Confusion",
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
    "Spearman",
]
