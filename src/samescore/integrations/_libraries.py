"""The libraries that come with samescore's extras."""

import importlib
from typing import Any


def library(module: str, *, extra: str) -> Any:
    """The module, or an `ImportError` that names the extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This integration needs {error.name}. Install samescore with the extra `{extra}`.",
            name=error.name,
        ) from None
