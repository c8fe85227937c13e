"""Calibration and out-of-distribution detection."""

from samescore.metrics._uncertainty.calibration import Brier, Ece
from samescore.metrics._uncertainty.ood import Ood, OodThreshold
from samescore.metrics._uncertainty.temperature import Temperature

__all__ = ["Brier", "Ece", "Ood", "OodThreshold", "Temperature"]
