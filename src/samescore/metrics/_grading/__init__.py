"""Graders of generated answers: each output is right or wrong."""
