"""Users' own Python, named as `file.py:name`."""

import functools
import hashlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from samescore._errors import InputError, suggestion

REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")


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
    module = _run(path.resolve(), path.read_bytes())
    if not hasattr(module, name):
        raise InputError(f"{path} defines no {name!r}.{suggestion(name, vars(module))}")
    return getattr(module, name)


@functools.cache
def _run(path: Path, source: bytes) -> ModuleType:
    # A name of our own, since the file's may be that of an installed module.
    name = f"_samescore_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module
