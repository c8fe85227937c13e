"""Evaluate models on one process or a thousand, and get the same score."""
