"""The built-in metrics. Each class's `name` is its spec: `F1(average="binary")` is `f1(average=binary)`."""

from typing import TYPE_CHECKING

from samescore._lazy import exports

# The exports, the specs' names and `samescore metrics` all follow from these lines. Each runs on first use.
if TYPE_CHECKING:
    from samescore.metrics._classification.accuracy import Accuracy as Accuracy
    from samescore.metrics._classification.agreement import Confusion as Confusion
    from samescore.metrics._classification.agreement import Kappa as Kappa
    from samescore.metrics._classification.agreement import Mcc as Mcc
    from samescore.metrics._classification.choices import AccuracyNorm as AccuracyNorm
    from samescore.metrics._classification.choices import RightProbability as RightProbability
    from samescore.metrics._classification.curves import PrecisionRecallCurve as PrecisionRecallCurve
    from samescore.metrics._classification.curves import RocCurve as RocCurve
    from samescore.metrics._classification.entities import EntityF1 as EntityF1
    from samescore.metrics._classification.error_rates import BalancedAccuracy as BalancedAccuracy
    from samescore.metrics._classification.error_rates import HammingLoss as HammingLoss
    from samescore.metrics._classification.f1 import F1 as F1
    from samescore.metrics._classification.f1 import Fbeta as Fbeta
    from samescore.metrics._classification.f1 import Precision as Precision
    from samescore.metrics._classification.f1 import Recall as Recall
    from samescore.metrics._classification.f1 import Specificity as Specificity
    from samescore.metrics._classification.likelihood import LogLoss as LogLoss
    from samescore.metrics._classification.likelihood import Perplexity as Perplexity
    from samescore.metrics._classification.ranking import Auroc as Auroc
    from samescore.metrics._classification.ranking import AveragePrecision as AveragePrecision
    from samescore.metrics._classification.text_likelihood import BitsPerByte as BitsPerByte
    from samescore.metrics._classification.text_likelihood import BytePerplexity as BytePerplexity
    from samescore.metrics._classification.text_likelihood import WordPerplexity as WordPerplexity
    from samescore.metrics._detection._coco import Coco as Coco
    from samescore.metrics._detection._lvis import Lvis as Lvis
    from samescore.metrics._detection._proposals import ProposalRecall as ProposalRecall
    from samescore.metrics._detection._voc import Voc as Voc
    from samescore.metrics._grading.choice import ChoiceMatch as ChoiceMatch
    from samescore.metrics._grading.maths import MathMatch as MathMatch
    from samescore.metrics._grading.numeric import NumericMatch as NumericMatch
    from samescore.metrics._regression.correlation import R2 as R2
    from samescore.metrics._regression.correlation import Kendall as Kendall
    from samescore.metrics._regression.correlation import Pearson as Pearson
    from samescore.metrics._regression.correlation import Spearman as Spearman
    from samescore.metrics._regression.errors import Mae as Mae
    from samescore.metrics._regression.errors import Mape as Mape
    from samescore.metrics._regression.errors import Mean as Mean
    from samescore.metrics._regression.errors import Mse as Mse
    from samescore.metrics._regression.errors import Rmse as Rmse
    from samescore.metrics._retrieval.ranked import HitRate as HitRate
    from samescore.metrics._retrieval.ranked import Mrr as Mrr
    from samescore.metrics._retrieval.ranked import Ndcg as Ndcg
    from samescore.metrics._retrieval.ranked import RetrievalMap as RetrievalMap
    from samescore.metrics._retrieval.ranked import RetrievalPrecision as RetrievalPrecision
    from samescore.metrics._retrieval.ranked import RetrievalRecall as RetrievalRecall
    from samescore.metrics._text.answers import ExactMatch as ExactMatch
    from samescore.metrics._text.answers import TokenF1 as TokenF1
    from samescore.metrics._text.bleu import Bleu as Bleu
    from samescore.metrics._text.chrf import Chrf as Chrf
    from samescore.metrics._text.error_rates import Cer as Cer
    from samescore.metrics._text.error_rates import Wer as Wer
    from samescore.metrics._text.rouge import Rouge as Rouge
    from samescore.metrics._text.ter import Ter as Ter
    from samescore.metrics._uncertainty.calibration import Brier as Brier
    from samescore.metrics._uncertainty.calibration import Ece as Ece
    from samescore.metrics._uncertainty.ood import Ood as Ood
    from samescore.metrics._uncertainty.ood import OodThreshold as OodThreshold
    from samescore.metrics._uncertainty.temperature import Temperature as Temperature
    from samescore.metrics._vision.cases import CaseDice as CaseDice
    from samescore.metrics._vision.cases import Hausdorff as Hausdorff
    from samescore.metrics._vision.frechet import Fid as Fid
    from samescore.metrics._vision.masked import MaskedMae as MaskedMae
    from samescore.metrics._vision.masked import MaskedMse as MaskedMse
    from samescore.metrics._vision.matting import ConnectivityError as ConnectivityError
    from samescore.metrics._vision.matting import GradientError as GradientError
    from samescore.metrics._vision.matting import MattingMse as MattingMse
    from samescore.metrics._vision.matting import Sad as Sad
    from samescore.metrics._vision.panoptic import PanopticQuality as PanopticQuality
    from samescore.metrics._vision.points import Epe as Epe
    from samescore.metrics._vision.points import JhmdbPck as JhmdbPck
    from samescore.metrics._vision.points import KeypointAuc as KeypointAuc
    from samescore.metrics._vision.points import MpiiPck as MpiiPck
    from samescore.metrics._vision.points import Nme as Nme
    from samescore.metrics._vision.points import Pck as Pck
    from samescore.metrics._vision.polygons import Hmean as Hmean
    from samescore.metrics._vision.quality import MsSsim as MsSsim
    from samescore.metrics._vision.quality import Psnr as Psnr
    from samescore.metrics._vision.quality import Snr as Snr
    from samescore.metrics._vision.quality import Ssim as Ssim
    from samescore.metrics._vision.segmentation import MeanIou as MeanIou
    from samescore.metrics._vision.words import CharOverlap as CharOverlap
    from samescore.metrics._vision.words import WordAccuracy as WordAccuracy
else:
    __getattr__, __dir__ = exports(__name__)
    __all__ = [name for name in __dir__() if name not in globals()]
