"""Segmentation, image quality, matting, pose, flow and OCR."""

from samescore.metrics._vision.masked import MaskedMae, MaskedMse
from samescore.metrics._vision.matting import ConnectivityError, GradientError, MattingMse, Sad
from samescore.metrics._vision.points import Epe, JhmdbPck, KeypointAuc, MpiiPck, Nme, Pck
from samescore.metrics._vision.polygons import Hmean
from samescore.metrics._vision.quality import Psnr, Snr, Ssim
from samescore.metrics._vision.segmentation import MeanIou
from samescore.metrics._vision.words import CharOverlap, WordAccuracy

__all__ = [
    "CharOverlap",
    "ConnectivityError",
    "Epe",
    "GradientError",
    "Hmean",
    "JhmdbPck",
    "KeypointAuc",
    "MaskedMae",
    "MaskedMse",
    "MattingMse",
    "MeanIou",
    "MpiiPck",
    "Nme",
    "Pck",
    "Psnr",
    "Sad",
    "Snr",
    "Ssim",
    "WordAccuracy",
]
