"""What tells one torch module, or one step, from another that would give other outputs.

A setting is a number or text that the code reads, a tuple, list or dict of such, or an array. What the code itself
changes, such as a counter or a log, is none.
"""

import contextlib
import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

import numpy as np

from samescore._errors import InputError
from samescore._store.fingerprint import fingerprint

#: Code that has one of these among its names or instructions may be filling a list or an array.
_FILLERS = frozenset({"append", "extend", "insert", "pop", "STORE_SUBSCR", "STORE_SLICE"})


def module_hash(module: Any, *, settings: bool) -> str:
    """Its weights and buffers; with `settings`, also each layer's class, settings, hooks and own code."""
    module = getattr(module, "_orig_mod", module)  # torch.compile only wraps it.
    tensors = dict(module.state_dict()) | dict(module.named_buffers())
    parts = [fingerprint(name, *_tensor(value)) for name, value in tensors.items()]
    if settings:
        parts += [fingerprint(name, _layer(layer)) for name, layer in module.named_modules()]
        for name in ("config", "generation_config"):
            if hasattr(config := getattr(module, name, None), "to_dict"):
                options = config.to_dict()  # type: ignore[union-attr]
                parts.append(fingerprint({key: options[key] for key in sorted(options) if key[0] != "_"}))
    return fingerprint(parts)


def function_hash(function: Any, above: tuple[Any, ...] = ()) -> Any:
    """Its code, the settings that it captures, and the same of the functions of its module that it names."""
    if isinstance(function, functools.partial):
        given = [*enumerate(function.args), *function.keywords.items()]
        return [function_hash(function.func), _settings(dict(given))]
    if not inspect.isfunction(function):
        owner = function.__self__ if inspect.ismethod(function) else function
        method = inspect.unwrap(getattr(function, "__func__", type(function).__call__))
        if not inspect.isfunction(method):
            return getattr(function, "__qualname__", type(function).__qualname__)
        methods = _methods(type(owner), method)
        return [*(function_hash(each, above) for each in methods), _attributes(owner, methods)]
    codes = list(_nested(function.__code__))
    names = [name for code in codes for name in code.co_names if name in function.__globals__]
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    captured: dict[Any, Any] = {name: function.__globals__[name] for name in names}
    captured |= {name: getattr(cell, "cell_contents", None) for name, cell in cells}
    captured |= dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
    above = (*above, function)
    return [
        [[code.co_code, code.co_names, list(filter(_is_setting, code.co_consts))] for code in codes],
        _settings(captured, [function.__code__]),
        [
            function_hash(each, above)
            for each in captured.values()
            if inspect.isfunction(each) and each.__module__ == function.__module__ and each not in above
        ],
    ]


def _tensor(value: Any) -> tuple[Any, ...]:
    if getattr(value, "is_quantized", False):
        value = value.dequantize()
    return (
        tuple(part for each in value for part in _tensor(each))
        if isinstance(value, tuple)
        else (
            str(getattr(value, "dtype", "")),
            value,
        )
    )


def _layer(layer: Any) -> Any:
    kind, own = type(layer), vars(layer)
    if isinstance(layer, sys.modules["torch"].jit.ScriptModule):
        code = re.sub(r"___torch_mangle_\d+\.", "", getattr(layer, "code", ""))
        return [
            code,
            _settings({name: getattr(layer, name, None) for name in re.findall(r"self\.(\w+)", code)}),
        ]
    added = [
        *own.get("_forward_pre_hooks", {}).values(),
        *own.get("_forward_hooks", {}).values(),
        *filter(None, [own.get("forward")]),
    ]
    methods = _methods(kind, kind.forward)
    return [
        kind.__qualname__,
        _attributes(layer, methods),
        [function_hash(each) for each in (*methods, *added) if not _is_librarys(each)],
    ]


def _is_librarys(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith(
        ("torch.", "transformers.", "timm.", "accelerate.")
    )


def _methods(kind: type, first: Any) -> list[Any]:
    """That method, and the class's other methods and properties that it names, however indirectly."""
    found, waiting = [], [first]
    while waiting:
        method = inspect.unwrap(waiting.pop())
        if inspect.isfunction(method) and method not in found:
            found.append(method)
            names = () if _is_librarys(method) else _names([method.__code__])
            members = (vars(base)[name] for name in names for base in kind.__mro__ if name in vars(base))
            waiting += (getattr(each, "fget", None) or getattr(each, "__func__", each) for each in members)
    return found


def _attributes(owner: Any, methods: Sequence[Any]) -> list[Any]:
    """The public ones that are plain, and whichever the user's own methods name."""
    named = _names([each.__code__ for each in methods if not _is_librarys(each)])
    chosen = {
        name: value
        for name, value in getattr(owner, "__dict__", {}).items()
        if name in named or (name[0] != "_" and _is_setting(value))
    }
    return _settings(chosen, [each.__code__ for each in methods])


def _settings(values: dict[Any, Any], codes: Sequence[CodeType] = ()) -> list[Any]:
    assigned = frozenset().union(*map(_assigned, codes))
    may_fill = not _FILLERS.isdisjoint([*assigned, *_names(codes)])
    torch, found = sys.modules.get("torch"), []
    for name, value in values.items():
        if name in assigned:
            continue
        if _is_setting(value) or (isinstance(value, list) and not may_fill and _is_setting(tuple(value))):
            found.append([name, value])
        elif torch and isinstance(value, torch.nn.Module):
            found.append([name, module_hash(value, settings=False)])
        elif (
            isinstance(value, (np.ndarray, torch.Tensor) if torch else np.ndarray)
            and "STORE_SUBSCR" not in assigned
        ):
            with contextlib.suppress(InputError, NotImplementedError):  # A complex one, or one without data.
                found.append([name, fingerprint(*_tensor(value))])
    return found


@functools.lru_cache(256)
def _assigned(code: CodeType) -> frozenset[str]:
    """The names that it stores to, and the instructions with which it stores into something."""
    return frozenset(
        instruction.opname if instruction.opname in _FILLERS else instruction.argval
        for each in _nested(code)
        for instruction in dis.get_instructions(each)
        if instruction.opname in ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", *_FILLERS)
    )


def _names(codes: Sequence[CodeType]) -> dict[str, None]:
    return dict.fromkeys(name for code in codes for each in _nested(code) for name in each.co_names)


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_setting, value))
    if isinstance(value, dict):  # As in generate(**options).
        return all(isinstance(key, str) and _is_setting(item) for key, item in value.items())
    return value is None or isinstance(value, str | bytes | int | float)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
