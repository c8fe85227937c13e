"""An earlier name of what is now in `backends.py`."""

from samescore._models.backends import open_model

__all__ = ["open_model"]
