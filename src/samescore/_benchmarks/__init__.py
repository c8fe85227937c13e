"""Benchmarks by name: a library of suite entries, and lm-eval's tasks."""
