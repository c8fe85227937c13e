from typing import Any


def add_winner_tests(entries: Any, how: Any) -> None:
    """`write_folder` runs them."""
