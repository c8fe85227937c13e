"""MMEval's metric classes, as in `mmeval.metrics`."""

import warnings
from typing import Any

from samescore.integrations.mmeval._ava import AVAMeanAP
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
from samescore.integrations.mmeval._dota import DOTAMeanAP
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
from samescore.integrations.mmeval._niqe import NaturalImageQualityEvaluator
from samescore.integrations.mmeval._ocr import CharRecallPrecision, HmeanIoU, WordAccuracy
from samescore.integrations.mmeval._open_images import OIDMeanAP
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
    "AVAMeanAP",
    "Accuracy",
    "AveragePrecision",
    "COCODetection",
    "CharRecallPrecision",
    "ConnectivityError",
    "DOTAMeanAP",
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
    "NaturalImageQualityEvaluator",
    "OIDMeanAP",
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


def __getattr__(name: str) -> Any:
    if name in _OLD_NAMES:
        warnings.warn(
            f"{name} is an old name of {_OLD_NAMES[name].__name__}.", DeprecationWarning, stacklevel=2
        )
        return _OLD_NAMES[name]
    raise AttributeError(f"samescore's MMEval has no attribute {name!r}")
