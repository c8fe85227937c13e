"""The libraries that come with samescore's extras."""

import importlib
from typing import Any

from samescore._errors import install


def library(module: str, *, extra: str) -> Any:
    """The module, or an `ImportError` that names the extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"This integration needs {error.name}. {install(extra)}"
        raise ModuleNotFoundError(message, name=error.name) from None
