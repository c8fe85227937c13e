"""Segmentation, image quality, matting, pose, flow and OCR."""

from typing import TYPE_CHECKING

from samescore._lazy import exports

if TYPE_CHECKING:
    from samescore.metrics._vision.masked import MaskedMae, MaskedMse
    from samescore.metrics._vision.matting import ConnectivityError, GradientError, MattingMse, Sad
    from samescore.metrics._vision.points import Epe, JhmdbPck, KeypointAuc, MpiiPck, Nme, Pck
    from samescore.metrics._vision.polygons import Hmean
    from samescore.metrics._vision.quality import Psnr, Snr, Ssim
    from samescore.metrics._vision.segmentation import MeanIou
    from samescore.metrics._vision.words import CharOverlap, WordAccuracy
else:
    __getattr__, __dir__ = exports(__name__)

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
