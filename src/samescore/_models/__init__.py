"""Models as functions from a batch of columns to one prediction per row."""
