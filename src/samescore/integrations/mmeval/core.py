"""The base class and the choice of ranks, as in `mmeval.core`."""

from samescore.integrations.mmeval._backends import (
    get_dist_backend,
    list_all_backends,
    set_default_dist_backend,
)
from samescore.integrations.mmeval._base import BaseMetric

__all__ = ["BaseMetric", "get_dist_backend", "list_all_backends", "set_default_dist_backend"]
