"""The evaluator, and the one loop that feeds it."""
