"""What tells one torch module, or one step, from another that would give other outputs.

A setting is a number or text that the code reads, or a tuple or dict of such. What the code itself assigns to, such
as a counter, is none.
"""

import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from samescore._core.fingerprint import fingerprint


def module_likeness(module: Any, *, settings: bool) -> str:
    """Its weights and buffers; with `settings`, also each layer's class and settings, and its own `forward`."""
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


def function_likeness(function: Any, above: tuple[Any, ...] = ()) -> Any:
    """Its code, the settings that it captures, and the same of the functions of its module that it names."""
    if isinstance(function, functools.partial):
        given = [*enumerate(function.args), *function.keywords.items()]
        return [function_likeness(function.func), _settings(dict(given))]
    if not inspect.isfunction(function):
        owner = function.__self__ if inspect.ismethod(function) else function
        method = inspect.unwrap(getattr(function, "__func__", type(function).__call__))
        if not inspect.isfunction(method):
            return getattr(function, "__qualname__", type(function).__qualname__)
        return [function_likeness(method), _settings(getattr(owner, "__dict__", {}), method.__code__)]
    codes = list(_nested(function.__code__))
    names = [name for code in codes for name in code.co_names if name in function.__globals__]
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    captured: dict[Any, Any] = {name: function.__globals__[name] for name in names}
    captured |= {name: getattr(cell, "cell_contents", None) for name, cell in cells}
    captured |= dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
    above = (*above, function)
    return [
        [[code.co_code, code.co_names, list(filter(_is_setting, code.co_consts))] for code in codes],
        _settings(captured, function.__code__),
        [
            function_likeness(each, above)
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
    forward = inspect.unwrap(type(layer).forward)
    public = {name: value for name, value in vars(layer).items() if name[0] != "_"}
    is_library = type(layer).__module__.startswith(("torch.", "transformers.", "timm."))
    code = None if is_library else function_likeness(forward)
    return [type(layer).__qualname__, _settings(public, getattr(forward, "__code__", None)), code]


def _settings(values: dict[Any, Any], code: CodeType | None = None) -> list[Any]:
    assigned = _assigned(code) if code else frozenset()
    return [[name, value] for name, value in values.items() if name not in assigned and _is_setting(value)]


@functools.lru_cache(256)
def _assigned(code: CodeType) -> frozenset[str]:
    return frozenset(
        instruction.argval
        for each in _nested(code)
        for instruction in dis.get_instructions(each)
        if instruction.opname in ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")
    )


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
