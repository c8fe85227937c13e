"""The source files of a user's code, found without running it. Their content is part of each batch's key."""

import ast
from collections.abc import Iterator
from pathlib import Path

from samescore._errors import InputError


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


def string_literals(path: Path) -> set[str]:
    nodes = (node for source in with_neighbours(path).values() for node in _nodes(source))
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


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
