"""Calibration and out-of-distribution detection."""

__all__: list[str] = []
