"""The SHA-256 of files, cached for as long as the files are unchanged, since weights take minutes to read."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

from samescore._errors import InputError
from samescore._store.writing import atomically

#: A file that changed this lately can change again within the same tick of a coarse file system's clock.
_SETTLED_NANOSECONDS = 2 * 10**9
_FEWEST_BYTES_CACHED = 2**24


def digests(paths: Sequence[Path]) -> list[str]:
    """A file counts as unchanged by its inode, size and change time, which no copy or `touch` can preserve."""
    try:
        stats = [path.stat() for path in paths]
        if sum(stat.st_size for stat in stats) < _FEWEST_BYTES_CACHED:
            return [digest(path) for path in paths]
        stamps = [
            (os.path.realpath(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for path, stat in zip(paths, stats, strict=True)
        ]
        memo = cache_folder() / "digests" / hashlib.sha256(json.dumps(stamps).encode()).hexdigest()
        with contextlib.suppress(OSError, ValueError):
            if len(found := memo.read_text().split()) == len(paths) and {len(each) for each in found} == {64}:
                return found
        is_settled = time.time_ns() - max(stat.st_ctime_ns for stat in stats) > _SETTLED_NANOSECONDS
        found = [digest(path) for path in paths]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if is_settled:
        with contextlib.suppress(InputError), atomically(memo) as file:  # The home may be read-only.
            file.write("\n".join(found).encode())
    return found


def tree_digests(paths: Sequence[str]) -> list[dict[str, str]]:
    """For each file or folder, the digest of every file in it, by its relative name. Their place does not count."""
    trees = []
    for root in (Path(each).expanduser() for each in paths):
        files = [Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names]
        files = sorted(files) if root.is_dir() else [root]
        names = (file.relative_to(root).as_posix() for file in files)
        trees.append(dict(zip(names, digests(files), strict=True)))
    return trees


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "samescore")  # noqa: PTH111


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to samescore. No hash covers those."""
    folders = (Path(os.__file__).parent, Path(__file__).parents[1], cache_folder())
    is_package = "site-packages" in path or "dist-packages" in path
    return is_package or path.startswith(tuple(f"{each}{os.sep}" for each in folders))
