"""Earlier names of what is now in `backends.py`."""

from samescore._models.backend import Backend as ModelInfo
from samescore._models.backends import find_model as read_model_info
from samescore._models.hf.snapshots import files_fingerprint
from samescore._models.python.source import source_fingerprint

__all__ = [
    "ModelInfo",
    "files_fingerprint",
    "read_model_info",
    "source_fingerprint",
]
