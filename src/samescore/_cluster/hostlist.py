"""Slurm's compressed lists of hosts and of task counts."""

import itertools
import math
import re

_HOST = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_COUNT = re.compile(r"([1-9][0-9]{0,17})(?:\(x([1-9][0-9]{0,17})\))?")
# A few characters can stand for more than any machine can hold, so lists are measured before they are spelled out.
_MOST_NODES = 1_000_000
_LONGEST_NAME = 255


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
        brackets = [list(map(_range, part.split(","))) for part in parts[1::2]]
        _check_nodes(len(hosts) + math.prod(sum(len(numbers) for numbers, _ in each) for each in brackets))
        if len("0".join(parts[::2])) > _LONGEST_NAME:
            raise ValueError(f"a host's name has over {_LONGEST_NAME} characters")
        choices = [[part] for part in parts]
        choices[1::2] = [[f"{n:0{width}}" for numbers, width in each for n in numbers] for each in brackets]
        hosts += map("".join, itertools.product(*choices))
    if not hosts:
        raise ValueError("it names no host")
    return hosts


def _range(item: str) -> tuple[range, int]:
    """The numbers, and the width to which zeros fill them."""
    match = _RANGE.fullmatch(item.strip())
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise ValueError(f"{item!r} is neither a number nor a rising range")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])


def _check_nodes(count: int) -> None:
    if count > _MOST_NODES:
        raise ValueError(f"it stands for over {_MOST_NODES:,} nodes")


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
        nodes = int(match[2] or 1)
        _check_nodes(len(counts) + nodes)
        counts += [int(match[1])] * nodes
    return counts
