"""Suites: many models on many datasets, as resumable jobs."""
