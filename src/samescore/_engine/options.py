"""A metric's options: checked against their annotations, and spelled the same in every process."""

import dataclasses
import functools
import hashlib
import math
import numbers
import os
import re
import sys
import types
import typing
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from typing import Any, Literal

import numpy as np

from samescore._arrays import as_array, is_array, to_host
from samescore._errors import InputError

#: The bare words of a spec that are not strings.
NAMED_VALUES: dict[str, Any] = {"True": True, "true": True, "False": False, "false": False, "None": None}
NAMED_VALUES["inf"] = math.inf

_MISFIT = object()
_WORDS = {bool: "True or False", int: "an integer", float: "a number", str: "a string", type(None): "None"}


def options_of(instance: Any, *, defaults: bool) -> dict[str, Any]:
    """A dataclass's compared fields, or any other object's public attributes, by name."""
    instance = getattr(
        instance, "_unloaded", instance
    )  # Attributes set by a scorer's `load` are not options.
    if not dataclasses.is_dataclass(instance):
        attributes = getattr(instance, "__dict__", {})
        return {name: value for name, value in sorted(attributes.items()) if not name.startswith("_")}
    return {
        field.name: getattr(instance, field.name)
        for field in sorted(dataclasses.fields(instance), key=lambda field: field.name)
        if field.compare and field.init
        if defaults or spell(getattr(instance, field.name)) != spell(field.default)
    }


def spec_of(name: str, instance: Any) -> str:
    """`name(option=value, ...)`. Defaults are left out, so a new option leaves stored states readable."""
    options = ", ".join(
        f"{key}={spell(value)}" for key, value in options_of(instance, defaults=False).items()
    )
    return f"{name}({options})" if options else name


def spell(value: Any) -> str:
    """A short text for a value, free of memory addresses and of the order of sets."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        bare = re.fullmatch(r"[A-Za-z_][\w./-]*", value) and value not in NAMED_VALUES
        return value if bare else repr(value)
    if value is None or isinstance(value, numbers.Number | Enum | bytes | os.PathLike | re.Pattern):
        return str(value)
    if isinstance(value, functools.partial):
        return spell((value.func, value.args, value.keywords))
    if isinstance(value, Mapping):
        text = ",".join(sorted(f"{spell(key)}:{spell(item)}" for key, item in value.items()))
    elif isinstance(value, Set):
        text = ",".join(sorted(map(spell, value)))
    elif isinstance(value, Sequence):
        text = ",".join(map(spell, value))
    elif hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    elif is_array(value):
        return spell(to_host(as_array(value, "option")).tolist())
    else:
        return (
            spec_of(type(value).__name__, value) if dataclasses.is_dataclass(value) else type(value).__name__
        )
    return f"({text})" if len(text) <= 80 else f"#{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def conform(instance: Any, name: str) -> None:
    """Check a frozen dataclass's fields against their annotations, and freeze lists into tuples."""
    cls: Any = type(instance)
    for option, annotation in annotations_of(cls).items():
        value = getattr(instance, option)
        conformed = _conformed(value, annotation)
        if conformed is _MISFIT:
            huge = " That number does not fit 64 bits." if type(value) is int and abs(value) >= 2**63 else ""
            raise InputError(f"{name}: {option} is {value!r}, but it must be {describe(annotation)}.{huge}")
        object.__setattr__(instance, option, conformed)


@functools.cache
def annotations_of(cls: Any) -> dict[str, Any]:
    """The annotation of each field of a dataclass."""
    try:
        hints = typing.get_type_hints(cls)
    except NameError:  # A user's subclass may name types that exist only for a type checker.
        hints = {}
    return {field.name: hints.get(field.name, Any) for field in dataclasses.fields(cls) if field.init}


def describe(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(describe, arguments))
    if origin is Sequence:
        return f"a list in which each is {describe(arguments[0])}"
    return _WORDS.get(annotation, getattr(annotation, "__name__", str(annotation)))


def _conformed(value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        fits = (_conformed(value, argument) for argument in arguments)
        return next((fit for fit in fits if fit is not _MISFIT), _MISFIT)
    if origin not in (Literal, Sequence) and annotation not in _WORDS:
        return value
    if isinstance(value, np.generic) or (origin is Sequence and hasattr(value, "tolist")):
        value = value.tolist()
    if origin is Literal:
        return next((choice for choice in arguments if spell(choice) == spell(value)), _MISFIT)
    if origin is Sequence:
        if not isinstance(value, Sequence) or isinstance(value, str):
            return _MISFIT
        items = tuple(_conformed(item, arguments[0]) for item in value)
        return _MISFIT if any(item is _MISFIT for item in items) else items
    if annotation is float and isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if abs(value) <= sys.float_info.max or abs(value) == math.inf else _MISFIT
    if annotation is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if annotation is int and isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**63 else _MISFIT
    return value if isinstance(value, annotation) else _MISFIT
