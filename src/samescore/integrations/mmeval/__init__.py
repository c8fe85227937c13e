"""MMEval 0.2.1's classes, computed by samescore. Change the import and keep the rest; see docs/mmeval.md.

>>> from samescore.integrations.mmeval import Accuracy
>>> accuracy = Accuracy(topk=(1, 2))
>>> accuracy.add([[0.1, 0.7, 0.2], [0.5, 0.3, 0.2]], [1, 1])
>>> accuracy.compute()
{'top1': 0.5, 'top2': 1.0}
"""

import warnings
from typing import Any

from samescore.integrations.mmeval._backends import (
    get_dist_backend,
    list_all_backends,
    set_default_dist_backend,
)
from samescore.integrations.mmeval._base import BaseMetric
from samescore.integrations.mmeval._boxes import ProposalRecall, VOCMeanAP
from samescore.integrations.mmeval._classification import (
    Accuracy,
    AveragePrecision,
    F1Score,
    MultiLabelPrecisionRecallF1score,
    PrecisionRecallF1score,
    SingleLabelPrecisionRecallF1score,
)
from samescore.integrations.mmeval._coco import COCODetection
from samescore.integrations.mmeval._images import (
    ConnectivityError,
    EndPointError,
    GradientError,
    MattingMeanSquaredError,
    MeanAbsoluteError,
    MeanIoU,
    MeanSquaredError,
    PeakSignalNoiseRatio,
    SignalNoiseRatio,
    StructuralSimilarity,
    SumAbsoluteDifferences,
)
from samescore.integrations.mmeval._ocr import CharRecallPrecision, HmeanIoU, WordAccuracy
from samescore.integrations.mmeval._pose import (
    JhmdbPCKAccuracy,
    KeypointAUC,
    KeypointEndPointError,
    KeypointNME,
    MpiiPCKAccuracy,
    PCKAccuracy,
)
from samescore.integrations.mmeval._text import BLEU, ROUGE, Perplexity

__all__ = [
    "BLEU",
    "ROUGE",
    "Accuracy",
    "AveragePrecision",
    "BaseMetric",
    "COCODetection",
    "CharRecallPrecision",
    "ConnectivityError",
    "EndPointError",
    "F1Score",
    "GradientError",
    "HmeanIoU",
    "JhmdbPCKAccuracy",
    "KeypointAUC",
    "KeypointEndPointError",
    "KeypointNME",
    "MattingMeanSquaredError",
    "MeanAbsoluteError",
    "MeanIoU",
    "MeanSquaredError",
    "MpiiPCKAccuracy",
    "MultiLabelPrecisionRecallF1score",
    "PCKAccuracy",
    "PeakSignalNoiseRatio",
    "Perplexity",
    "PrecisionRecallF1score",
    "ProposalRecall",
    "SignalNoiseRatio",
    "SingleLabelPrecisionRecallF1score",
    "StructuralSimilarity",
    "SumAbsoluteDifferences",
    "VOCMeanAP",
    "WordAccuracy",
    "get_dist_backend",
    "list_all_backends",
    "set_default_dist_backend",
]

_OLD_NAMES = {
    "COCODetectionMetric": COCODetection,
    "F1Metric": F1Score,
    "MAE": MeanAbsoluteError,
    "MSE": MeanSquaredError,
    "MattingMSE": MattingMeanSquaredError,
    "MultiLabelMetric": MultiLabelPrecisionRecallF1score,
    "PSNR": PeakSignalNoiseRatio,
    "SAD": SumAbsoluteDifferences,
    "SNR": SignalNoiseRatio,
    "SSIM": StructuralSimilarity,
    "SingleLabelMetric": SingleLabelPrecisionRecallF1score,
}
_ABSENT = ("AVAMeanAP", "DOTAMeanAP", "NaturalImageQualityEvaluator", "OIDMeanAP")


def __getattr__(name: str) -> Any:
    if name in _OLD_NAMES:
        warnings.warn(
            f"{name} is an old name of {_OLD_NAMES[name].__name__}.", DeprecationWarning, stacklevel=2
        )
        return _OLD_NAMES[name]
    if name in _ABSENT:  # `from ... import` would replace the message of an AttributeError.
        raise ImportError(
            f"samescore has no {name} yet. Import that one from mmeval; the two work side by side."
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
