"""Metrics, their statistics and the states that hold them. Nothing here talks to another rank."""
