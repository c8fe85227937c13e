"""`samescore compile`: fill the cache of kernels."""

from samescore._cluster import log
from samescore.metrics._precompile import compile_kernels


def compile() -> None:
    """Compile the metrics' kernels for the usual input types, so that no later run waits for them."""
    compile_kernels(log.info)
