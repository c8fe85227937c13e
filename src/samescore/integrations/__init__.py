"""Adapters for the libraries that run the loop. Each module imports its library, so import the one you need."""
