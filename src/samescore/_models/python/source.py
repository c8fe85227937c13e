"""Users' own Python, named as `file.py:Name` or `package.module:Name`."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Collection
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from samescore._errors import InputError, suggestion
from samescore._models.backend import hashed
from samescore._models.python.imports import with_neighbours

#: Either the group `file` or the group `module` matches.
REFERENCE = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>(?!\d)\w+(?:\.\w+)*)):(?P<name>\w+)")

#: The folders of users' files that were added to `sys.path`.
_folders: list[Path] = []


def load_object(reference: str) -> Any:
    """A file runs once, and can import its neighbours as a script can. A module is imported as usual."""
    match, path = _parsed(reference), source_file(reference)
    if match["module"]:
        module = importlib.import_module(match["module"])
    else:
        _prefer(path.resolve().parent)
        module = _run(path.resolve(), path.read_bytes())
    if not hasattr(module, name := match["name"]):
        raise InputError(f"{path} defines no {name!r}.{suggestion(name, vars(module))}")
    return getattr(module, name)


def source_file(reference: str) -> Path:
    """The file that defines the object, found without running any of the user's code."""
    match = _parsed(reference)
    if match["module"]:
        return _module_file(match["module"], reference)
    with contextlib.suppress(
        OSError, RuntimeError, ValueError
    ):  # A name that is too long, or an unknown user.
        if (path := Path(match["file"]).expanduser()).is_file():
            return path
    raise InputError(f"There is no file {match['file']}, which {reference} names.")


def forget_modules(files: Collection[str]) -> None:
    """The next `load_object` runs these files again."""
    _run.cache_clear()
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") in files:
            del sys.modules[name]


def source_fingerprint(path: str | Path) -> str:
    """A hash of a Python file and of the modules beside it that it imports. Its own name and place do not count."""
    path = Path(path).expanduser().resolve()
    return hashed(
        {
            "" if file == path else _relative(file, path.parent): hashlib.sha256(source).hexdigest()
            for file, source in with_neighbours(path).items()
        }
    )


def _relative(file: Path, folder: Path) -> str:
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()


def _parsed(reference: str) -> re.Match[str]:
    if match := REFERENCE.fullmatch(reference):
        return match
    raise InputError(f"{reference!r} does not have the form file.py:name or package.module:name.")


def _module_file(module: str, reference: str) -> Path:
    """Installed packages come first, then the working folder."""
    top, *parts = module.split(".")
    if (spec := importlib.util.find_spec(top)) is None:
        _prefer(Path.cwd())
        spec = importlib.util.find_spec(top)
    for part in parts:  # find_spec would import each parent package.
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if not (spec and spec.has_location and spec.origin):
        raise InputError(
            f"There is no module {module}, which {reference} names. Install its package, or give file.py:name."
        )
    return Path(spec.origin)


def _prefer(folder: Path) -> None:
    """Two folders may each have a `net.py`. From now on, that name means the one in this folder."""
    if str(folder) not in sys.path and folder not in _folders:
        _folders.append(folder)
    others = [each for each in _folders if each != folder]
    if folder in _folders:
        order = [str(each) for each in (folder, *others)]
        sys.path[:] = [*(entry for entry in sys.path if entry not in order), *order]
    prefixes = tuple(f"{each}{os.sep}" for each in others)
    for name, module in list(sys.modules.items()) if others else ():
        top = name.partition(".")[0]
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_others = file.startswith(prefixes) and any(
            file.startswith((f"{each}{top}.py", f"{each}{top}{os.sep}")) for each in prefixes
        )
        if is_others and any((folder / each).exists() for each in (top, f"{top}.py")):
            del sys.modules[name]


@functools.cache
def _run(path: Path, source: bytes) -> ModuleType:
    # A name of our own, since the file's may be that of an installed module.
    name = f"_samescore_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module
