"""NumPy, torch, JAX and the rest behind one small interface.

Past this package an array is one of two things: a NumPy array on the host, or a torch tensor on an
accelerator. CPU tensors are viewed as NumPy arrays, so that every library gives the same bits.
"""

from samescore._arrays.convert import adopt, as_array, is_array, is_text, length_of, listed
from samescore._arrays.kernel import kernel
from samescore._arrays.operations import (
    Array,
    cast,
    copy,
    device_of,
    has_float64,
    kind,
    namespace,
    pick,
    take,
    to_device,
    to_host,
    to_host_together,
    widen,
)

__all__ = [
    "Array",
    "adopt",
    "as_array",
    "cast",
    "copy",
    "device_of",
    "has_float64",
    "is_array",
    "is_text",
    "kernel",
    "kind",
    "length_of",
    "listed",
    "namespace",
    "pick",
    "take",
    "to_device",
    "to_host",
    "to_host_together",
    "widen",
]
