"""Metrics that compare generated text with references."""
