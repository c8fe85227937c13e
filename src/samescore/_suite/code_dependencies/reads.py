"""The files that a user's model or scorer opens. Each saved batch lists them, with their SHA-256."""

import contextlib
import functools
import glob
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Self

from samescore._errors import InputError
from samescore._models.python.imports import string_literals, with_neighbours
from samescore._models.python.source import forget_modules
from samescore._store.digests import digests, is_installed
from samescore._store.fingerprint import fingerprint

#: Stands in place of a digest.
CHANGED = "changed while in use"
#: So many files that later batches open count for all batches after them. Each further one counts for its own batch.
_MOST_CARRIED = 64

_watching: list["Reads"] = []
_by_source: dict[Path, "Reads"] = {}
#: A module runs once in a process, so it counts for all code that runs after it.
_modules: set[str] = set()


class Reads:
    def __init__(self, file: Path) -> None:
        """Code that shares a source file with earlier code inherits its reads, or is loaded anew if they changed."""
        sources = with_neighbours(file := file.expanduser().resolve())
        #: Each path's stamp when it was opened, until it is hashed.
        self._opened: dict[str, tuple[int, ...]] = {}
        self._hashed: dict[str, str] = {}
        self._written: set[str] = set()
        self._searched: set[Path] = set()
        self._capacity: int | None = None
        self._working_folder: Path | None = None
        for earlier in {_by_source[each] for each in sources if each in _by_source}:
            self._hashed |= earlier._hash_opened()
            self._working_folder = earlier._working_folder
        if any(digest_of(path) != digest for path, digest in self._hashed.items()):
            forget_modules({*map(str, sources), *self._hashed})
            self._hashed = {}
        _by_source.update(dict.fromkeys(sources, self))
        packages = [each for each in file.parents if (each / "__init__.py").is_file()]
        self._package = tuple(f"{each}{os.sep}" for each in packages)
        for literal in string_literals(file):
            for folder in (file.parent, Path.cwd()):
                self._note_safetensors(folder / literal)

    @classmethod
    def of(cls, file: str | Path) -> Self:
        return cls(Path(file))

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """If the code changes the working folder, that holds for it alone, as in a process of its own."""
        _install_hook()
        ours = Path.cwd()
        os.chdir(self._working_folder or ours)
        _watching.append(self)
        try:
            yield
        finally:
            _watching.pop()
            self._working_folder = None if Path.cwd() == ours else Path.cwd()
            os.chdir(ours)

    def digests(self) -> dict[str, str]:
        """By path, for the batch that has just ended. Source files are left out, since they are in its key."""
        for path in _modules - self._hashed.keys():
            self._opened.setdefault(path, _stamp(path))
        found = self._hash_opened()
        self._capacity = self._capacity or len(found) + _MOST_CARRIED
        self._hashed = dict(islice(found.items(), self._capacity))
        return {path: digest for path, digest in found.items() if Path(path) not in _by_source}

    def note(self, path: str, flags: int) -> None:
        if is_import := path.endswith(".pyc"):
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if flags & (os.O_WRONLY | os.O_CREAT):  # A log or a cache of the code's own is no input.
            self._written.add(path)
        elif (path.startswith(self._package) or not is_installed(path)) and (stamp := _stamp(path)):
            self._opened.setdefault(path, stamp)
            self._note_safetensors(Path(path).parent)
            if is_import:
                _modules.add(path)

    def _note_safetensors(self, path: Path) -> None:
        """safetensors opens files unseen, so they count if the code names them, or opens a file beside them."""
        if path not in self._searched:
            self._searched.add(path)
            with contextlib.suppress(OSError, ValueError):
                if path.is_dir():
                    names = [name for name in os.listdir(path) if name.endswith(".safetensors")]  # noqa: PTH208
                    self._opened |= {str(path / name): _stamp(str(path / name)) for name in names}
                elif path.is_file():
                    with path.open("rb") as file:
                        if file.read(9).endswith(b"\0{"):
                            self._opened[str(path)] = _stamp(str(path))

    def _hash_opened(self) -> dict[str, str]:
        opened, self._opened = self._opened, {}
        for path, stamp in opened.items():
            if path not in self._written and (digest := digest_of(path)):
                is_as_read = _stamp(path) == stamp and self._hashed.get(path, digest) == digest
                self._hashed[path] = digest if is_as_read else CHANGED
        return {path: digest for path, digest in self._hashed.items() if path not in self._written}


def digest_of(path: str) -> str | None:
    """The hash of a file's content, or of the names in a folder. None if there is neither."""
    folder, name = os.path.split(path)
    with contextlib.suppress(InputError, OSError):
        if "\0" in name:  # Release 0.1 recorded numbered names, with this in place of the digits.
            names = glob.glob(glob.escape(name).replace("\0", "[0-9]*"), root_dir=folder)  # noqa: PTH207
            return fingerprint(sorted(names)) if names else None
        if Path(path).is_dir():
            return fingerprint(sorted({each.name for each in Path(path).iterdir()} - {"__pycache__"}))
        return digests([Path(path)])[0] if _stamp(path) else None
    return None


@functools.cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watching and event in ("open", "os.listdir", "os.scandir") and type(arguments[0]) is not int:
            if threading.current_thread().name.startswith("samescore-"):
                return
            caller = sys._getframe(1).f_code.co_filename
            # Every import lists the folders of sys.path, and so does the search for safetensors files.
            if event == "open" or not ("importlib" in caller or caller == __file__):
                path = os.path.abspath(os.fsdecode(arguments[0] or "."))  # noqa: PTH100 (it keeps links)
                _watching[-1].note(path, arguments[2] if event == "open" else 0)

    sys.addaudithook(hook)


def _stamp(path: str) -> tuple[int, ...]:
    """What shows that a file was replaced. Empty for what has no lasting content, such as a device or a pipe."""
    with contextlib.suppress(OSError, ValueError):
        stat = Path(path).stat()
        if not path.startswith(("/proc/", "/sys/")) and (Path(path).is_file() or Path(path).is_dir()):
            return (stat.st_ino, stat.st_size, stat.st_ctime_ns) if Path(path).is_file() else (stat.st_ino,)
    return ()
