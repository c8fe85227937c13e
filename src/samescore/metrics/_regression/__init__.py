"""Regression and correlation metrics."""
