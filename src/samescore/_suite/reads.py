"""The files that a user's model or scorer reads, such as its weights. Saved batches hold only while these do.

Its code is fingerprinted before the work. What that code reads shows only as it runs, so each record lists it.
"""

import contextlib
import functools
import os
import site
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from samescore._core.records import Record
from samescore._errors import InputError
from samescore._files.digests import cache_folder, digests

#: A file that was read for an earlier batch may still be in memory. Beyond so many, they are taken to be samples.
_MOST_REMEMBERED = 64
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr")
_CODE = (".py", ".pyc", ".so", ".nbi", ".nbc")

_watching: list["Reads"] = []


class Reads:
    def __init__(self) -> None:
        #: Each file's stamp when it was opened, until its digest is taken.
        self._opened: dict[str, tuple[int, ...]] = {}
        self._written: set[str] = set()
        self._remembered: dict[str, str] = {}

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        _install()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.pop()

    def digests(self) -> dict[str, str]:
        """By path: of what was read since the last call, and earlier. What the code also writes is its own notes."""
        opened, self._opened = self._opened, {}
        found = self._remembered.copy()
        for path, stamp in opened.items():
            if path not in self._written and (digest := _digest(path)):
                is_as_read = _stamp(path) == stamp and found.get(path, digest) == digest
                found[path] = digest if is_as_read else "changed while in use"
        found = {path: digest for path, digest in found.items() if path not in self._written}
        self._remembered = dict(islice(found.items(), _MOST_REMEMBERED))
        return found

    def note(self, file: str | bytes | os.PathLike[str], *, writes: bool) -> None:
        path = os.path.abspath(os.fsdecode(file))  # noqa: PTH100 (a link may be pointed at other weights)
        if writes:
            self._written.add(path)
        elif _is_users(path) and (stamp := _stamp(path)):
            self._opened.setdefault(path, stamp)


def is_current(record: Record, known: dict[str, str | None]) -> bool:
    """`known` remembers the digests that were taken."""
    reads: Mapping[str, str] = record.data.get("reads", {})
    known |= {path: _digest(path) for path in reads.keys() - known.keys()}
    return all(known[path] == digest for path, digest in reads.items())


@functools.cache
def _install() -> None:
    """Python reports each file that it opens. safetensors opens its own, so it is asked to tell."""
    import safetensors

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watching and not isinstance(arguments[0], int):
            _watching[-1].note(arguments[0], writes=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))

    def safe_open(filename: Any, *arguments: Any, **options: Any) -> Any:
        hook("open", (filename, "r", os.O_RDONLY))
        return original(filename, *arguments, **options)

    sys.addaudithook(hook)
    original: Any = safetensors.safe_open
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "safetensors" and vars(module).get("safe_open") is original:
            vars(module)["safe_open"] = safe_open


def _is_users(path: str) -> bool:
    """Not code, nothing of the system, Python or a cache, and no hidden file, which may hold a secret."""
    folder, name = os.path.split(path)
    is_package_note = folder.endswith((".dist-info", ".egg-info"))
    return not (
        name.startswith(".") or name.endswith(_CODE) or is_package_note or path.startswith(_foreign())
    )


@functools.cache
def _foreign() -> tuple[str, ...]:
    python = [sys.prefix, sys.base_prefix, site.getusersitepackages(), Path(__file__).parents[1]]
    caches = [cache_folder().parent, *(os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE"))]
    folders = [Path(each).absolute() for each in (*_SYSTEM, *python, *caches) if each]
    # A project may lie in such a place, as in a container's /usr/src/app.
    return tuple(f"{each}{os.sep}" for each in folders if not Path.cwd().is_relative_to(each))


def _stamp(path: str) -> tuple[int, ...]:
    """Empty for all but a regular file."""
    with contextlib.suppress(OSError, ValueError):
        if Path(path).is_file():
            stat = Path(path).stat()
            return stat.st_ino, stat.st_size, stat.st_ctime_ns
    return ()


def _digest(path: str) -> str | None:
    with contextlib.suppress(InputError):
        return digests([Path(path)])[0] if _stamp(path) else None
    return None
