"""The files that a user's model or scorer reads, such as its weights. Saved batches hold only while these do.

Its code is fingerprinted before the work. What that code reads shows only as it runs, so each record lists it.
"""

import contextlib
import functools
import glob
import os
import re
import site
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from samescore._errors import InputError
from samescore._models.python.imports import with_neighbours
from samescore._store.digests import cache_folder, digests
from samescore._store.fingerprint import fingerprint

#: In place of a digest.
CHANGED = "changed while in use"

#: A file that was read for an earlier batch may still be in memory. Beyond so many, they are taken to be samples.
_MOST_REMEMBERED = 64
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr")
_CODE = (".py", ".pyc", ".so", ".nbi", ".nbc")
#: In the hub's cache a commit's files never change, so it is enough to know which commit was read.
_HUB_COMMIT = re.compile(r"/models--[^/]+/(refs/.+|snapshots/[^/]+/config\.json)$")
#: No path holds it. It stands for the digits in a series of names, such as that of a trainer's checkpoints.
_ANY_NUMBER = "\0"

_watching: list["Reads"] = []
_by_source: dict[Path, "Reads"] = {}
#: The files of modules that users' code has imported from elsewhere, as through PYTHONPATH.
_imported: set[str] = set()


class Reads:
    def __init__(self) -> None:
        #: Each file's stamp when it was opened, until its digest is taken.
        self._opened: dict[str, tuple[int, ...]] = {}
        self._listed: set[str] = set()
        self._written: set[str] = set()
        self._loaded: dict[str, str] = {}
        self._remembered: dict[str, str] = {}
        self._working_folder: Path | None = None

    @staticmethod
    def of(file: str | Path) -> "Reads":
        """A module runs once in a process, so all Python files that share one also share what was read."""
        sources = with_neighbours(Path(file).expanduser().resolve())
        known = dict.fromkeys(_by_source[each] for each in sources if each in _by_source)
        reads = next(iter(known), None) or Reads()
        for other in known:
            reads._opened |= other._opened
            reads._loaded |= other._loaded | other._remembered
        _by_source.update(dict.fromkeys(sources, reads))
        return reads

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Where the code changes the working folder, that holds for it alone, as in a process of its own."""
        _install()
        modules, ours = set(sys.modules), Path.cwd()
        if self._working_folder:
            os.chdir(self._working_folder)
        _watching.append(self)
        try:
            yield
        finally:
            _watching.pop()
            _imported.update(_users_modules(sys.modules.keys() - modules))
            if (theirs := Path.cwd()) != ours:
                self._working_folder = theirs
                os.chdir(ours)

    def digests(self, *, is_first: bool) -> dict[str, str]:
        """By path: of what was read since the last call, and earlier. What the code also writes is its own notes.

        All that is read up to the end of a model's first batch counts as loaded, and is never forgotten.
        """
        opened, self._opened = self._opened, {}
        found = self._loaded | self._remembered
        for path, stamp in opened.items():
            if path not in self._written and (digest := digest_of(path)):
                is_as_read = _stamp(path) == stamp and found.get(path, digest) == digest
                found[path] = digest if is_as_read else CHANGED
                self._keep(self._series_of(path), found)
        self._keep(_imported, found)
        found = {path: digest for path, digest in found.items() if path not in self._written}
        self._loaded = {path: digest for path, digest in found.items() if is_first or path in self._loaded}
        later = (item for item in found.items() if item[0] not in self._loaded)
        self._remembered = dict(islice(later, _MOST_REMEMBERED))
        return found

    def _keep(self, paths: set[str], found: dict[str, str]) -> None:
        for path in paths - found.keys():
            if digest := digest_of(path):
                found[path] = self._loaded[path] = digest

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = os.path.abspath(os.fsdecode(arguments[0] or "."))  # noqa: PTH100 (a link may be pointed elsewhere)
        if event != "open":
            self._listed.add(path)
        elif arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        elif not path.endswith(_CODE) and _is_users(path) and (stamp := _stamp(path)):
            self._opened.setdefault(path, stamp)

    def _series_of(self, path: str) -> set[str]:
        """Code that lists a folder and reads step-500 from it would read step-600, were that there."""
        steps = (Path(path), *Path(path).parents) if self._listed else ()
        listed = (each for each in steps if str(each.parent) in self._listed)
        named = (each.parent / re.sub(r"\d+", _ANY_NUMBER, each.name) for each in listed)
        return {str(each) for each in named if _ANY_NUMBER in each.name}


def digest_of(path: str) -> str | None:
    """Of a file's content, or of the names in a series. None if there is none."""
    if _ANY_NUMBER in path:
        folder, name = os.path.split(path)
        names = glob.glob(glob.escape(name).replace(_ANY_NUMBER, "[0-9]*"), root_dir=folder)  # noqa: PTH207
        return fingerprint(sorted(names)) if names else None
    with contextlib.suppress(InputError):
        return digests([Path(path)])[0] if _stamp(path) else None
    return None


@functools.cache
def _install() -> None:
    """Python reports each file that it opens. safetensors opens its own, so it is asked to tell."""
    import safetensors

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        is_news = (
            _watching and event in ("open", "os.listdir", "os.scandir") and type(arguments[0]) is not int
        )
        # Every import lists the folders of sys.path.
        if is_news and (event == "open" or "importlib" not in sys._getframe(1).f_code.co_filename):
            _watching[-1]._note(event, arguments)

    def safe_open(filename: Any, *arguments: Any, **options: Any) -> Any:
        hook("open", (filename, "r", os.O_RDONLY))
        return original(filename, *arguments, **options)

    sys.addaudithook(hook)
    original: Any = safetensors.safe_open
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "safetensors" and vars(module).get("safe_open") is original:
            vars(module)["safe_open"] = safe_open


def _users_modules(names: set[str]) -> Iterator[str]:
    """Their files, but for those that are fingerprinted and those that a library has generated."""
    for name in names:
        file = str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))
        is_on_path = (
            file.removesuffix(".py").removesuffix(f"{os.sep}__init__").endswith(name.replace(".", os.sep))
        )
        if is_on_path and _is_users(path := os.path.abspath(file)) and Path(path) not in _by_source:  # noqa: PTH100
            yield path


def _is_users(path: str) -> bool:
    """Nothing of the system, Python or a cache, and no hidden file, which may hold a secret."""
    folder, name = os.path.split(path)
    is_installed = folder.endswith((".dist-info", ".egg-info")) or "site-packages" in folder
    return bool(_HUB_COMMIT.search(path)) or not (
        name.startswith(".") or is_installed or path.startswith(_foreign())
    )


@functools.cache
def _foreign() -> tuple[str, ...]:
    python = [sys.prefix, sys.base_prefix, site.getusersitepackages(), str(Path(__file__).parents[2])]
    caches = [str(cache_folder().parent), *(os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE"))]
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
