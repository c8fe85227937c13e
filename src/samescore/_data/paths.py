"""The paths in a suite, made absolute so that they mean the same to every worker."""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from samescore._errors import InputError, suggestion
from samescore._files.columns.naming import Column
from samescore._models.python.source import REFERENCE
from samescore._specs import Spec, parse

#: The options of a metric that may name a folder.
_FOLDER_OPTIONS = ("model", "encoder")


def data_file(text: str, base: Path) -> str:
    if text == "-":
        return text
    path = _absolute(text, base)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long.)
        raise InputError(f"Cannot read {near(path)}: No such file or directory.{_similar(path)}")
    if path.is_dir():
        raise InputError(f"Cannot read {near(path)}: it is a folder. Name a file, or give it as `hub`.")
    return str(path)


def existing(text: str, base: Path) -> str:
    """A file or a folder."""
    path = _absolute(text, base)
    if not _exists(text, base):
        raise InputError(f"There is no file or folder {near(path)}.{_similar(path)}")
    return str(path)


def column(text: str, base: Path) -> str:
    """`COLUMN` stays as it is, and `[LABEL=]FILE:COLUMN` gets its file's whole path."""
    for pattern in (r"()(.+)(:[^:]+)", r"([^=]+=)(.+)(:[^:]+)"):
        if (found := re.fullmatch(pattern, text)) and _exists(found[2], base):
            return f"{found[1]}{_absolute(found[2], base)}{found[3]}"
    return text


def split_column(text: str) -> Column:
    """Parse what `column` returned. Only a whole path counts, so a header may hold a colon."""
    with contextlib.suppress(OSError):
        if (found := Column.parse(text)).file and Path(found.file).is_absolute():
            return Column(found.name, near(found.file), found.label)
    return Column(text)


def python_object(text: str, base: Path) -> str:
    """`file.py:name` gets its file's whole path, and `package.module:name` stays as it is."""
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        return text
    path = _absolute(file, base)
    if not _exists(file, base):
        raise InputError(f"There is no file {near(path)}, which {text} names.{_similar(path)}")
    return f"{path}:{name}"


def folder_or_hub_name(text: str, base: Path) -> str:
    path = _absolute(text, base)
    if _exists(text, base):
        return str(path)
    if text.startswith(("/", ".", "~")) or text.count("/") > 1:
        raise InputError(f"There is no folder {near(path)}, and {text!r} is no hub name.{_similar(path)}")
    return text


def metric_specs(text: str, base: Path, models: Collection[str] = ()) -> list[str]:
    """One text for each metric, in one spelling. A judge may name one of the suite's `models`, which is no path.

    >>> metric_specs("mcc, top = accuracy( top_k=[1, 5], classes=[a, '2'] )", Path())
    ['mcc', "top=accuracy(top_k=(1, 5), classes=('a', '2'))"]
    """
    return [_spelled(spec, base, models) for spec in parse(text)]


def judge_among(spec: Spec, models: Collection[str]) -> str | None:
    """The one of a suite's `models` that this metric names as its judge, if any."""
    model = str(spec.options.get("model"))
    return model if spec.name == "judge" and not spec.options.get("url") and model in models else None


def near(path: str | Path) -> str:
    """A path for messages: from the working directory, if it lies below that."""
    here = Path.cwd()
    is_below = Path(path).is_relative_to(here) and Path(path) != here / "-"
    return str(Path(path).relative_to(here)) if is_below else str(path)


def _spelled(spec: Spec, base: Path, models: Collection[str]) -> str:
    name, options, is_own = spec.name, dict(spec.options), REFERENCE.fullmatch(spec.name)
    if is_own:
        name = python_object(name, base)
        name = repr(name) if re.search(r"""[=,'"()\[\]{}]""", name) else name
    if (
        isinstance(rubric := options.get("rubric"), str)
        and rubric.endswith((".txt", ".md"))
        and _exists(rubric, base)
    ):
        options["rubric"] = str(_absolute(rubric, base))
    for option in () if options.get("url") or judge_among(spec, models) else _FOLDER_OPTIONS:
        # A user's metric may mean anything by a name that is no path.
        if isinstance(value := options.get(option), str) and value and (not is_own or _exists(value, base)):
            is_code = REFERENCE.fullmatch(value) and not _exists(value, base)
            options[option] = (python_object if is_code else folder_or_hub_name)(value, base)
    listed = ", ".join(f"{option}={_literal(value)}" for option, value in options.items())
    return (f"{spec.label}=" if spec.label else "") + (f"{name}({listed})" if listed else name)


def _literal(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"[\w./-]+", value):
        return value if parse(f"_(_={value})")[0].options["_"] == value else repr(value)
    return repr(value).replace("inf", "1e999") if isinstance(value, float) else repr(value)


def _absolute(text: str, base: Path) -> Path:
    """A link keeps its own name, which may tell the file's format."""
    if "\0" in text:
        raise InputError(f"{text!r} is no path.")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user.)
    if path.is_absolute():
        return path
    path = base / path
    return (
        Path(os.path.realpath(path)) if path.name == ".." else Path(os.path.realpath(path.parent), path.name)
    )


def _exists(text: str, base: Path) -> bool:
    return os.path.exists(_absolute(text, base))  # noqa: PTH110


def _similar(path: Path) -> str:
    try:
        return suggestion(path.name, (each.name for each in path.parent.iterdir()))
    except OSError:
        return ""
