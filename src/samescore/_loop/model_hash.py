"""Hashes of a torch module and of a step: their code, and every value that the code names.

Saved batches are found by these hashes, so the layout of what is hashed never changes.
"""

import copyreg
import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Set
from itertools import pairwise
from types import CellType, CodeType
from typing import Any

from samescore._arrays import is_array
from samescore._errors import InputError
from samescore._store.digests import is_installed
from samescore._store.fingerprint import fingerprint

#: The layers of these packages are known by their class and their settings, without their code.
_LIBRARIES = ("torch.", "transformers.", "timm.", "accelerate.")


def weights_hashes(module: Any) -> list[str]:
    module = getattr(module, "_orig_mod", module)  # torch.compile only wraps it.
    tensors = dict(module.state_dict()) | dict(module.named_buffers())
    return [fingerprint(name, *_tensor(value)) for name, value in tensors.items()]


class Hasher:
    def __init__(self) -> None:
        #: By id. The value is kept, so that no other gets its id.
        self._seen: dict[int, tuple[Any, Any]] = {}
        #: The globals and attributes that the code seen so far names.
        self._names: dict[str, None] = {}

    def module(self, module: Any) -> str:
        """Hash of the weights and buffers, and of each layer's class, attributes, hooks and code."""
        module = getattr(module, "_orig_mod", module)
        parts = [fingerprint(name, self._layer(layer)) for name, layer in module.named_modules()]
        for name in ("config", "generation_config"):
            if hasattr(config := getattr(module, name, None), "to_dict"):
                options = config.to_dict()  # type: ignore[union-attr]
                parts.append(fingerprint({key: options[key] for key in sorted(options) if key[0] != "_"}))
        return fingerprint(weights_hashes(module) + parts)

    def step(self, step: Any, model: Any) -> Any:
        """The step, and what it names of the model that the model's own hash leaves out."""
        described = self._function(step) if inspect.isfunction(step) else self._value(step, "step")
        model = getattr(model, "_orig_mod", model)
        own = {name: each for name, each in vars(model).items() if name in self._names}
        more = self._values({name: each for name, each in own.items() if not _is_setting(name, each)}, [])
        if methods := _methods(type(model), [name for name in self._names if name != "forward"]):
            more += self._members(model, methods)
        return [described, more] if more else described

    def _layer(self, layer: Any) -> Any:
        if isinstance(layer, sys.modules["torch"].jit.ScriptModule):
            code = re.sub(r"___torch_mangle_\d+\.", "", getattr(layer, "code", ""))
            values = {name: getattr(layer, name, None) for name in re.findall(r"self\.(\w+)", code)}
            return [code, self._values(values, [])]
        hooks = [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]
        hooks += filter(None, [vars(layer).get("forward")])
        *methods, attributes = self._members(layer, _methods(type(layer), ["forward"]))
        hooks = [self._value(each, "a hook") for each in hooks if not _is_librarys(each)]
        return [type(layer).__qualname__, attributes, methods + hooks]

    def _members(self, owner: Any, methods: list[Any], named: Iterable[str] = ()) -> list[Any]:
        """The methods, then the settings and whichever other attributes are named."""
        names = _names(methods) | dict.fromkeys(named)
        own = {} if inspect.isclass(owner) else getattr(owner, "__dict__", {})
        values = {name: each for name, each in own.items() if name in names or _is_setting(name, each)}
        shared = {name: inspect.getattr_static(owner, name, None) for name in names if name[:2] != "__"}
        values |= {
            name: each for name, each in shared.items() if each is not None and not hasattr(each, "__get__")
        }
        return [*map(self._function, methods), self._values(values, methods)]

    def _function(self, function: Any) -> Any:
        names, scope = _names([function]), function.__globals__
        self._names |= names
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        loaded = {each.argval for each in _instructions([function]) if each.opname == "LOAD_GLOBAL"}
        values: dict[Any, Any] = {
            name: scope[name]
            for name in names
            if name in scope and (name in loaded or _is_plain(scope[name]))
        }
        values |= {name: cell.cell_contents for name, cell in cells.items() if cell != CellType()}
        values |= dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
        values.pop("__class__", None)  # Of `super()`.
        called = [
            name for name, each in values.items() if inspect.isfunction(each) and not _is_installed(each)
        ]
        codes = [
            [code.co_code, code.co_names, [*filter(_is_plain, code.co_consts)]] for code in _codes([function])
        ]
        helpers = [self._value(values.pop(name), name) for name in called]
        return [codes, self._values(values, [function]), helpers]

    def _values(self, values: dict[Any, Any], functions: list[Any]) -> list[Any]:
        """Counters and logs are left out, and so are devices and what is imported from installed packages."""
        found, counters = [], set(_counters(functions))
        for name, value in values.items():
            if inspect.ismodule(value) and not _is_installed(value):
                own = [[each, vars(value)[each]] for each in _names(functions) if each in vars(value)]
                found.append([name, self._value(own, name)])
            elif _is_installed(value):
                found += [] if inspect.ismodule(value) or value.__name__ == name else [[name, value.__name__]]
            elif name not in counters and not isinstance(value, sys.modules["torch"].device):
                found.append([name, self._value(value, name)])
        return found

    def _value(self, value: Any, name: Any) -> Any:
        if _is_plain(value):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            try:
                self._seen[id(value)] = value, self._described(value, name)
            except InputError:
                raise
            except (TypeError, RuntimeError, ValueError):
                raise InputError(
                    f"checkpoint= cannot hash `{name}`, which the step or the model reads: it is or holds a "
                    f"{type(value).__name__}. Pass checkpoint_key=, a text that you change whenever the outputs would."
                ) from None
        return self._seen[id(value)][1]

    def _described(self, value: Any, name: Any) -> Any:
        if isinstance(value, sys.modules["torch"].nn.Module):
            return self.module(value)
        if _is_installed(value):
            return value.__name__
        if inspect.isfunction(value):
            return self._function(value)
        if inspect.isclass(value):
            methods = [each for each in _methods(value, dir(value)) if not _is_installed(each)]
            return [value.__qualname__, self._members(value, methods, self._names)]
        if is_array(value):
            return fingerprint(*_tensor(value))
        if isinstance(value, list | tuple | Set):
            items = [self._value(each, name) for each in value]
            return sorted(map(fingerprint, items)) if isinstance(value, Set) else items
        if isinstance(value, functools.partial):
            given = dict(enumerate(value.args)) | value.keywords
            return [self._value(value.func, name), self._values(given, [])]
        owner, method = (value.__self__, value.__name__) if inspect.ismethod(value) else (value, "__call__")
        if _methods(type(owner), [method]) and not isinstance(owner, sys.modules["torch"].nn.Module):
            return self._members(owner, _methods(type(owner), [*self._names, method]), self._names)
        # What `copy` takes: the class, its arguments, the state and the items. A file, a lock or a socket has none.
        reduced = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
        parts = [[*each] if isinstance(each, Iterator) else each for each in reduced]
        return fingerprint(self._value([*parts, getattr(value, "__wrapped__", None)], name))


def _tensor(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return tuple(part for each in value for part in _tensor(each))
    value = value.dequantize() if getattr(value, "is_quantized", False) else value
    return str(getattr(value, "dtype", "")), value


def _methods(kind: type, names: Iterable[str]) -> list[Any]:
    """These methods and properties of a class, and those that they name, however indirectly."""
    found, waiting = [], [inspect.getattr_static(kind, name, None) for name in names]
    while waiting:
        member = waiting.pop()
        method = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "__func__", member))
        if inspect.isfunction(method) and method not in found and not _is_librarys(method):
            found.append(method)
            waiting += (
                vars(base)[name] for name in _names([method]) for base in kind.__mro__ if name in vars(base)
            )
    return found


def _instructions(functions: Iterable[Any]) -> Iterator[dis.Instruction]:
    return (
        each for code in _codes(functions) for each in dis.get_instructions(code) if each.opname != "SWAP"
    )


def _counters(functions: Iterable[Any]) -> Iterator[str]:
    """The names in `name += ...` and `name.append(...)`."""
    for first, second in pairwise(_instructions(functions)):
        if first.argrepr == "+=" and second.opname in ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"):
            yield second.argval
        elif second.argval in ("append", "extend") and second.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield first.argval


def _codes(functions: Iterable[Any]) -> Iterator[CodeType]:
    for code in (getattr(each, "__code__", each) for each in functions):
        yield code
        yield from _codes(each for each in code.co_consts if isinstance(each, CodeType))


def _names(functions: Iterable[Any]) -> dict[str, None]:
    return dict.fromkeys(name for code in _codes(functions) for name in code.co_names)


def _is_librarys(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith(_LIBRARIES)


def _is_installed(value: Any) -> bool:
    """Whether it is a module, a class or a function of Python itself or of an installed package."""
    if inspect.isbuiltin(value):  # Or a method, such as a dict's `get`.
        return inspect.ismodule(value.__self__) or value.__self__ is None
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)
    spec = getattr(inspect.getmodule(value), "__spec__", None) if is_code else None
    return bool(spec and (not spec.has_location or is_installed(spec.origin)))


def _is_setting(name: str, value: Any) -> bool:
    return name[0] != "_" and _is_plain(value)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    return value is None or isinstance(value, str | bytes | int | float)
