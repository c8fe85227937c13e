"""Calibration and out-of-distribution detection."""
