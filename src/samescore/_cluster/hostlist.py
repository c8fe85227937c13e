"""Slurm's compressed lists of hosts and of task counts."""

import itertools
import re
from collections.abc import Iterator

_HOST = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_COUNT = re.compile(r"([0-9]+)(?:\(x([0-9]+)\))?")


def expand_hosts(text: str) -> list[str]:
    """Every host that the list names, the first one first. Raises ValueError for a malformed list.

    >>> expand_hosts("gpu-a[08-10,15],login3")
    ['gpu-a08', 'gpu-a09', 'gpu-a10', 'gpu-a15', 'login3']
    >>> expand_hosts("r[1-2]n[01-02]-ib")
    ['r1n01-ib', 'r1n02-ib', 'r2n01-ib', 'r2n02-ib']
    """
    if re.search(r"[\[\]]", _HOST.sub("", text)):
        raise ValueError("its brackets do not match")
    hosts: list[str] = []
    for pattern in _HOST.findall(text):
        # Fixed text and the insides of brackets alternate.
        parts = re.split(r"[\[\]]", pattern)
        choices = [list(_numbers(part)) if index % 2 else [part] for index, part in enumerate(parts)]
        hosts += map("".join, itertools.product(*choices))
    if not hosts:
        raise ValueError("it names no host")
    return hosts


def _numbers(ranges: str) -> Iterator[str]:
    for item in ranges.split(","):
        match = _RANGE.fullmatch(item.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{item!r} is neither a number nor a rising range")
        for number in range(int(match[1]), int(match[2] or match[1]) + 1):
            yield str(number).zfill(len(match[1]))


def expand_counts(text: str) -> list[int]:
    """One count for each node. Raises ValueError for a malformed list.

    >>> expand_counts("12(x2),3")
    [12, 12, 3]
    """
    counts: list[int] = []
    for item in text.split(","):
        match = _COUNT.fullmatch(item.strip())
        if not match:
            raise ValueError(f"{item!r} is not a count such as 4 or 4(x2)")
        counts += [int(match[1])] * int(match[2] or 1)
    return counts
