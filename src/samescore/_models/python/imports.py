"""What a user's Python file depends on, found without running it: the modules beside it, and variables."""

import ast
from collections.abc import Iterator
from pathlib import Path

from samescore._errors import InputError

_READERS = ("environ", "environ.get", "environ.setdefault", "getenv")


def with_neighbours(path: Path) -> dict[Path, bytes]:
    """The file and all that it imports from its own folder, however indirectly, each with its content."""
    found: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in found:
            try:
                found[file] = file.read_bytes()
            except OSError as error:
                raise InputError(f"Cannot read {file}: {error.strerror}.") from None
            waiting += _imported(file, found[file], path.parent)
    return found


def named_variables(path: Path) -> set[str]:
    """The environment variables that the file and its neighbours read by a literal name."""
    names = set()
    for node in (node for source in with_neighbours(path).values() for node in _nodes(source)):
        match node:
            case ast.Subscript(reader, ast.Constant(str(name)), ast.Load()) | ast.Call(
                reader, [ast.Constant(str(name)), *_]
            ) if ast.unparse(reader).endswith(_READERS):
                names.add(name)
    return names


def _nodes(source: bytes) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return iter(())  # Running it will say so, with the place.


def _imported(file: Path, source: bytes, root: Path) -> Iterator[Path]:
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files(root, alias.name)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            start = file.parents[node.level - 1] if node.level else root
            for alias in node.names:
                yield from _files(start, f"{node.module or ''}.{alias.name}")
        elif isinstance(node, ast.Call) and node.args and isinstance(name := node.args[0], ast.Constant):
            function = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if function in ("import_module", "__import__"):
                yield from _files(root, str(name.value))


def _files(folder: Path, module: str) -> Iterator[Path]:
    """Importing `a.b` runs `a` too. A last part of `*` stands for any module of the package."""
    for part in filter(None, module.split(".")):
        if part == "*":
            yield from sorted(folder.glob("*.py"))
        yield from filter(Path.is_file, (folder / part / "__init__.py", folder / f"{part}.py"))
        folder = folder / part
