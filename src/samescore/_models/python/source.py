"""Users' own Python, named as `file.py:name`."""

import functools
import hashlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from samescore._errors import InputError, suggestion

REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")

#: Those of users' files that were added to `sys.path`.
_folders: list[Path] = []


def load_object(reference: str) -> Any:
    """The object that `file.py:name` names. The file runs once, and can import its neighbours as a script can."""
    match = REFERENCE.fullmatch(reference)
    if match is None:
        raise InputError(f"{reference!r} does not have the form file.py:name.")
    path, name = Path(match["file"]), match["name"]
    try:
        path = path.expanduser()
        found = path.is_file()
    except (OSError, RuntimeError, ValueError):  # A name that is too long, or an unknown user.
        found = False
    if not found:
        raise InputError(f"There is no file {path}, which {reference} names.")
    _prefer(path.resolve().parent)
    module = _run(path.resolve(), path.read_bytes())
    if not hasattr(module, name):
        raise InputError(f"{path} defines no {name!r}.{suggestion(name, vars(module))}")
    return getattr(module, name)


def _prefer(folder: Path) -> None:
    """Two folders may each have a `net.py`. From now on, that name means the one in this folder."""
    if str(folder) not in sys.path and folder not in _folders:
        _folders.append(folder)
    others = [each for each in _folders if each != folder]
    if folder in _folders:
        order = [str(each) for each in (folder, *others)]
        sys.path[:] = [*(entry for entry in sys.path if entry not in order), *order]
    for name, module in list(sys.modules.items()) if others else ():
        top = name.partition(".")[0]
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_others = any(
            file.startswith((f"{each}{os.sep}{top}.py", f"{each}{os.sep}{top}{os.sep}")) for each in others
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
