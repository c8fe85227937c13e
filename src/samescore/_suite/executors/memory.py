"""How much memory this machine can give to workers."""

import contextlib
import re
from pathlib import Path, PurePosixPath


def free_memory(root: Path = Path("/")) -> int:
    """In bytes: what Linux calls available, or a control group's limit if that is less. 0 where it is unknown."""
    available = re.search(r"MemAvailable:\s*(\d+) kB", _text(root / "proc/meminfo"))
    limits = [int(available[1]) * 1024 if available else 0]
    for controller, name in re.findall(r"(?m)^\d+:(memory|):/(.*)", _text(root / "proc/self/cgroup")):
        file = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (PurePosixPath(name), *PurePosixPath(name).parents):
            if (limit := _text(root / "sys/fs/cgroup" / controller / level / file).strip()).isdecimal():
                limits.append(int(limit))
    return min(limits)


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""
