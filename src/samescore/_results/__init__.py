"""Results, with their intervals and significance tests."""
