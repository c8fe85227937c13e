"""Running generated programs against their tests, in a sandbox."""
