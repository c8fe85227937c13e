"""Metrics that compare generated text with references."""

from typing import TYPE_CHECKING

from samescore._lazy import exports

if TYPE_CHECKING:
    from samescore.metrics._text.answers import ExactMatch, TokenF1
    from samescore.metrics._text.bleu import Bleu
    from samescore.metrics._text.chrf import Chrf
    from samescore.metrics._text.error_rates import Cer, Wer
    from samescore.metrics._text.references import References
    from samescore.metrics._text.rouge import Rouge
    from samescore.metrics._text.ter import Ter
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = ["Bleu", "Cer", "Chrf", "ExactMatch", "References", "Rouge", "Ter", "TokenF1", "Wer"]
