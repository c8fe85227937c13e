"""The built-in metrics. Each class's `name` is its spec: `F1(average="binary")` is `f1(average=binary)`."""

from typing import TYPE_CHECKING

from samescore._lazy import exports

if TYPE_CHECKING:
    from samescore.metrics._classification.accuracy import Accuracy
    from samescore.metrics._classification.agreement import Confusion, Kappa, Mcc
    from samescore.metrics._classification.f1 import F1, Precision, Recall
    from samescore.metrics._classification.likelihood import LogLoss, Perplexity
    from samescore.metrics._classification.ranking import Auroc, AveragePrecision
    from samescore.metrics._detection import Coco, ProposalRecall, Voc
    from samescore.metrics._regression.correlation import R2, Kendall, Pearson, Spearman
    from samescore.metrics._regression.errors import Mae, Mean, Mse, Rmse
    from samescore.metrics._retrieval.ranked import Mrr, Ndcg, RetrievalMap, RetrievalRecall
    from samescore.metrics._text import Bleu, Cer, Chrf, ExactMatch, Rouge, Ter, TokenF1, Wer
    from samescore.metrics._uncertainty import Brier, Ece, Ood, OodThreshold, Temperature
    from samescore.metrics._vision import (
        CharOverlap,
        ConnectivityError,
        Epe,
        GradientError,
        Hmean,
        JhmdbPck,
        KeypointAuc,
        MaskedMae,
        MaskedMse,
        MattingMse,
        MeanIou,
        MpiiPck,
        Nme,
        Pck,
        Psnr,
        Sad,
        Snr,
        Ssim,
        WordAccuracy,
    )
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = [
    "F1",
    "R2",
    "Accuracy",
    "Auroc",
    "AveragePrecision",
    "Bleu",
    "Brier",
    "Cer",
    "CharOverlap",
    "Chrf",
    "Coco",
    "Confusion",
    "ConnectivityError",
    "Ece",
    "Epe",
    "ExactMatch",
    "GradientError",
    "Hmean",
    "JhmdbPck",
    "Kappa",
    "Kendall",
    "KeypointAuc",
    "LogLoss",
    "Mae",
    "MaskedMae",
    "MaskedMse",
    "MattingMse",
    "Mcc",
    "Mean",
    "MeanIou",
    "MpiiPck",
    "Mrr",
    "Mse",
    "Ndcg",
    "Nme",
    "Ood",
    "OodThreshold",
    "Pck",
    "Pearson",
    "Perplexity",
    "Precision",
    "ProposalRecall",
    "Psnr",
    "Recall",
    "RetrievalMap",
    "RetrievalRecall",
    "Rmse",
    "Rouge",
    "Sad",
    "Snr",
    "Spearman",
    "Ssim",
    "Temperature",
    "Ter",
    "TokenF1",
    "Voc",
    "Wer",
    "WordAccuracy",
]
