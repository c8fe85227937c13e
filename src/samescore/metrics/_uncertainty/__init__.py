"""Calibration and out-of-distribution detection."""

from typing import TYPE_CHECKING

from samescore._lazy import exports

if TYPE_CHECKING:
    from samescore.metrics._uncertainty.calibration import Brier, Ece
    from samescore.metrics._uncertainty.ood import Ood, OodThreshold
    from samescore.metrics._uncertainty.temperature import Temperature
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = ["Brier", "Ece", "Ood", "OodThreshold", "Temperature"]
