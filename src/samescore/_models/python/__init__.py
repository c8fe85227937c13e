"""The back end for a user's own Python model."""
